/* Why a report's figures are not the whole run's: its keys "partial" and "partial_kinds". */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/util.h"

/* Which records are missing. */
enum partial_kind {
	PARTIAL_TIME = 1 << 0,    /* those before or after some moment */
	PARTIAL_CALLERS = 1 << 1, /* those of some processes or hosts */
	PARTIAL_OPS = 1 << 2,
	PARTIAL_PATHS = 1 << 3,
	PARTIAL_THINNED = 1 << 4, /* any, so that a request may lack its neighbours */
	PARTIAL_UNSEEN = 1 << 5,
	PARTIAL_ANY = (1 << 6) - 1,
};

/* Sets the two keys. They start with the report's "unseen_text", if it has one. */
int partial_begin(json_t *report);

/* Adds a sentence, unless it is there already. */
void partial_add(json_t *report, unsigned kinds, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether records of any of these kinds are missing. */
bool partial_lacks(const json_t *report, unsigned kinds);

/* The lines with which a text opens, if anything is missing. */
void partial_print(FILE *out, const json_t *report);
