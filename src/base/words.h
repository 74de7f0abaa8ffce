/* Phrases and layout that the reports share. Everything printed fits WIDTH columns. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/units.h"
#include "base/util.h"

#define WIDTH 80

struct words {
	char text[1024];
};

/* "1 request", "2 requests". */
struct words words_count(int64_t count, const char *noun);

/* For sums, which are doubles. */
struct units_text words_duration(double ns);

/* "1.5 GiB/s". */
struct words words_rate(double bytes_per_s);

/* How long after the start of the report's set a record began. */
struct units_text words_since(const json_t *report, const json_t *record);

/* "write /f, offset 0, size 4096, rank 3, pid 42, host n01, flow 9". */
struct words words_request(const json_t *record);

/* "openat /d/f in rpc_wait_bit_killable, behind flow 9, rank 3, pid 42 (ior), host n01". */
struct words words_blocked(const json_t *record);

/* "scratch-OST0002 on 10.0.0.2@o2ib", of an object with "name" and perhaps "server". */
struct words words_target(const json_t *target);

/* A name made harmless and cut, at its start, to at most COLUMNS; if PAD, to exactly that. */
struct words words_fit(const char *name, size_t columns, bool pad);

/* Prints a paragraph made harmless: LEAD, then the text, with later lines indented as far. */
void words_wrap(FILE *out, const char *lead, const char *format, ...) PRINTF_LIKE(3, 4);

/* Prints a row of a table. If a value overflows its column, padding gives way to it. */
void words_row(FILE *out, const char *format, ...) PRINTF_LIKE(2, 3);
