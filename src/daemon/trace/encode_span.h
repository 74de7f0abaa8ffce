/* The records of a program's spans, as lines. encode.h says how these functions are used. */
#pragma once

#include "daemon/trace/encode.h"

/* Keys and texts of SPAN_VALUES_BYTES in all, with every byte escaped. */
#define ENCODE_SPAN_MAX (2 * ENCODE_FIXED_MAX + 6 * SPAN_VALUES_BYTES)

/* The keys int_KEY and text_KEY, as put.h's functions write. */
char *put_values(char *out, const struct record_value *values, unsigned count);

size_t encode_span(char *out, const struct encoder *encoder, const struct record_span *span);
size_t encode_link(char *out, const struct encoder *encoder, const struct record_span *link);

/* LIST is an object's path and then names, each with its terminator. */
#define ENCODE_FUNCTIONS_BOUND(length) (ENCODE_FIXED_MAX + 6 * (length))
size_t encode_functions(char *out, const struct encoder *encoder, int32_t pid, const char *list,
			size_t length, int64_t now_ns);
