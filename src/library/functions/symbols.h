/* The functions of one program or shared library, from its file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ENTRY_HOOK "__cyg_profile_func_enter"

struct symbol {
	uintptr_t offset; /* from where the object was loaded */
	char *name;       /* null if it is left out */
	size_t length;    /* of the name: the program may have an instrumented strlen() */
	bool own;         /* compiled from this object's source, not a stub or start-up code */
};

struct symbols {
	struct symbol *all; /* by offset */
	size_t count;
	bool instrumented;
};

/* PATTERNS have commas between them. Null selects all. */
bool symbols_select(const char *patterns, const char *name);

/* A file that cannot be read has no symbols. */
struct symbols symbols_read(int fd, const char *patterns);
void symbols_free(struct symbols *symbols);

const struct symbol *symbols_find(const struct symbols *symbols, uintptr_t offset);
