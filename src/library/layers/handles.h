/* What is known of a library's open files and datasets, ready to be copied into their spans. */
#pragma once

#include <stdbool.h>

#include "library/protocol.h"

/* Of a dataset's name or a list of ranks. A span has room for it, a file's path and the numbers. */
#define DETAIL_MAX 880

/* As a span's frame has them. */
struct values {
	size_t length;
	char bytes[SPAN_VALUES_BYTES];
};

static inline void values_add(struct values *values, const char *key, bool is_text,
			      const void *value, size_t length)
{
	struct span_value_head head = {is_text, (uint8_t)strlen(key), (uint16_t)length};
	size_t size = sizeof(head) + head.key_length + length;

	if (values->length + size > sizeof(values->bytes))
		return;

	char *at = mempcpy(values->bytes + values->length, &head, sizeof(head));
	memcpy(mempcpy(at, key, head.key_length), value, length);
	values->length += size;
}

static inline void values_add_int(struct values *values, const char *key, int64_t value)
{
	values_add(values, key, false, &value, sizeof(value));
}

enum handle_kind {
	HANDLE_OPEN,  /* its ID is the library's */
	HANDLE_NAMED, /* its ID is a hash of text */
};

struct handle_key {
	const void *provider;
	enum handle_kind kind;
	uint64_t id;
};

struct facts {
	uint64_t named;       /* the ID of a HANDLE_NAMED that goes with it, or 0 */
	uint16_t file_length; /* of its first value, the file; 0 if that is not traced */
	uint8_t list_type;    /* what HDF5 calls a property list; 0 unless the file is parallel */
	bool is_counted;      /* in that one */
	uint8_t type;
	uint64_t epoch; /* in which its points were counted, or 0 */
	int64_t points;
};

void handles_init(void);

/* Replaces what was there, but for its count. Without memory, the handle stays unknown. */
void handles_put(struct handle_key key, const struct facts *facts, const struct values *values);
void handles_update(struct handle_key key, const struct facts *facts);

/* VALUES may be null. */
bool handles_get(struct handle_key key, struct facts *facts, struct values *values);

/* Adds to its count, and returns that. It is made if need be, and dropped when that is 0. */
int64_t handles_count(struct handle_key key, int change);

void handles_drop(struct handle_key key);
void handles_drop_all(const void *provider);
