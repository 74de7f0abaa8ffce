/* Durations and sizes as people type and read them. */
#pragma once

#include <stdint.h>

struct units_text {
	char text[32];
};

/* "1.5s", "20ms", "2m"; a bare number is seconds. Returns -EINVAL or -ERANGE on failure. */
int units_parse_duration(const char *text, int64_t *ns);

/* "64M", "1GiB", "4k"; a bare number counts BARE_UNIT bytes. Fails in the same way. */
int units_parse_size(const char *text, uint64_t bare_unit, uint64_t *bytes);

/* For messages: "120 s", "1.5 s", "20 ms", "310 us"; "512 B", "1.5 MiB". */
struct units_text units_duration(int64_t ns);
struct units_text units_size(uint64_t bytes);

/* For settings, in a form that parses back to the same value: "1500ms", "64MiB". */
struct units_text units_exact_duration(int64_t ns);
struct units_text units_exact_size(uint64_t bytes);
