/* Where files lie on Lustre. A layout is recorded after its first request, so all are read first.
 */
#pragma once

#include "analysis/reader/traces.h"
#include "base/intern.h"

/* One range of a file, from some time on. */
struct stripe_map {
	int64_t ts_us;
	int64_t start;
	int64_t end;
	int64_t stripe_size;
	size_t count;
	const uint32_t *targets; /* numbers in the table of targets */
	json_t *suspects; /* their names, if it was read for a request that waited; or null */
};

struct target_name {
	char server[64];
};

/* Once it is loaded it does not change, so threads may share it. */
struct layouts {
	struct intern targets; /* of struct target_name */
	struct intern files;   /* by mount and path */
	struct intern lists;   /* of arrays of targets, by their content */
};

/* *LAYOUTS is null if the set has none. */
int layouts_load(struct layouts **layouts, struct traces *traces, struct error *error);
void layouts_free(struct layouts *layouts);

/* What a request needed of its file. Without an offset, that is all of it. */
struct reach {
	uint64_t mount;
	const char *path;
	int64_t ts_us;
	int64_t offset;
	int64_t size;
};

typedef void stripe_visitor(void *context, const struct stripe_map *layout, uint32_t target,
			    int64_t bytes);

/* Visits each stripe that it touches, and returns how many. VISIT may be null. */
size_t layouts_visit(const struct layouts *layouts, const struct reach *reach,
		     stripe_visitor *visit, void *context);

/* Whether any file of that path has lain on TARGET. Slow. */
bool layouts_have(const struct layouts *layouts, const char *path, uint32_t target);

/* A new object with its "name", and its "server" if that is known. */
json_t *layouts_name(const struct layouts *layouts, uint32_t target);
