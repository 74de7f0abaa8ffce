/* From an address to functions and lines. */
#pragma once

#include "daemon/stack/objects.h"

#define SOURCE_DEPTH 12
#define SOURCE_NAME_MAX 120

struct source_line {
	char function[SOURCE_NAME_MAX]; /* empty if it is not known */
	const char *file;               /* null likewise */
	int line;
};

/* The innermost first. All but the last were inlined. */
struct source_place {
	unsigned count;
	struct source_line lines[SOURCE_DEPTH];
};

/* It has one line at least, and lasts as long as the object. Null without memory. */
const struct source_place *source_find(struct object *object, uint64_t address);

/* The name of a function as its programmer knows it, if that is simple to tell. */
void source_name(const char *symbol, char name[SOURCE_NAME_MAX]);
