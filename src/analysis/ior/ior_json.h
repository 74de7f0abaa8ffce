/* What IOR calls JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct ior_json {
	json_t *root;
	bool cut;            /* ROOT then has what was complete */
	const char *end;     /* of what was read */
	const char *problem; /* at END; ROOT is then null */
};

/* Reads the object with which TEXT starts. */
struct ior_json ior_json_read(const char *text);
