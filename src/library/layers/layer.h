/*
 * A layer is a library whose file calls become spans. It names its functions in a table, and has
 * something to do before and after each call. All their arguments and results are integers or
 * pointers, so one wrapper passes any of them on as words, and no header of theirs is needed. An
 * argument narrower than a word has rubbish in its high bits.
 *
 * A layer asks its library only what is answered locally and cannot fail. So it asks about an
 * argument only once it has checked it, or the call has succeeded with it.
 */
#pragma once

#include "library/layers/handles.h"
#include "library/system.h"

#define MOST_ARGUMENTS 12
#define MOST_HELPERS 20
#define FUNCTION_NAME_MAX 48 /* bytes, with a terminator */

/* In the order of the bits of LAYERS_VARIABLE. The last comes with the first. */
enum layer_index {
	LAYER_MPIIO,
	LAYER_HDF5,
	LAYER_PNETCDF,
	LAYER_WAITS,
	LAYER_COUNT,
};

enum row_trait {
	READS = 1 << 0,
	WRITES = 1 << 1,
	COLLECTIVE = 1 << 2,
	INDEPENDENT = 1 << 3,
};

struct row {
	const char *name;
	uint8_t kind; /* the layer's own */
	uint8_t traits;
	uint8_t at; /* the index of an argument that this kind has in different places */
};

/* One copy of a library in this process. */
struct provider {
	const struct layer *layer;
	const struct link_map *map;
	void *helpers[MOST_HELPERS]; /* null where it has none */
};

/* A function that the program imports, and the definition that it would have called. */
struct binding {
	void *target;
	const struct layer *layer;
	const struct provider *provider;
	struct row row;
	size_t name_length;
	char name[FUNCTION_NAME_MAX]; /* of its spans */
};

struct layer_call {
	const struct row *row;
	const struct provider *provider;
	uintptr_t arguments[MOST_ARGUMENTS];
	uintptr_t result;
	struct facts facts;   /* of its handle */
	int64_t notes[8];     /* the layer's own */
	struct values values; /* of its span */
};

struct layer {
	enum layer_index index;
	const char *comp;

	/* The functions that it calls itself. A copy of the library has all that are required. */
	const char *helpers[MOST_HELPERS];
	size_t required;

	/* Returns the name of the spans, which is an end of SYMBOL, or null if it has no row. */
	const char *(*recognise)(const char *symbol, struct row *row);

	/* Returns whether the call is a span, and gives that its first values. */
	bool (*before)(struct layer_call *call);

	/*
	 * Adds the last values, and returns whether the call has succeeded. The list has been
	 * emptied, but the bytes of the first values are still in it. Optional.
	 */
	bool (*after)(struct layer_call *call, bool is_span);
};

extern const struct layer layer_mpiio, layer_hdf5, layer_pnetcdf, layer_waits;

/* Calls one of the provider's helpers. */
#define ASK(type, call, helper, ...)                                                               \
	((type(*)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t))(   \
		 call)                                                                             \
		 ->provider->helpers[helper]) ASK_WITH(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define ASK_WITH(a, b, c, d, e, f, g, ...)                                                         \
	((uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e),           \
	 (uintptr_t)(f), (uintptr_t)(g))

static inline struct handle_key layer_key(const struct layer_call *call, enum handle_kind kind,
					  uint64_t id)
{
	return (struct handle_key){call->provider, kind, id};
}

static inline bool layer_starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* ROWS end with one that has no name. NAME need not be terminated. */
bool layer_find_row(const struct row *rows, const char *name, size_t length, struct row *row);

/* Adds the value "file" for the name that the program has given, if that file is traced. */
bool layer_add_file(struct values *values, const char *name);

/* What to call in place of BINDING's target. Null if there are too many. Not for two threads. */
void *layer_wrap(const struct binding *binding);
bool layer_is_wrapper(const void *address);
