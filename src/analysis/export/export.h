/* Traces in the formats of other tools. See docs/exports.md. */
#pragma once

#include <stdio.h>

#include "analysis/reader/traces.h"

struct alias_key;

struct export_job {
	struct traces *traces;
	const struct filter *filter;
	FILE *out;
	struct error *error;
	struct alias_key *key;                /* of anonymous and aliases */
	double unread_requests, unread_spans; /* in the sums that export_read() passed over */
	char remarks[4 * KIB]; /* lines for the user, about an export that succeeded */
};

/*
 * The table of formats. Each is a function export_NAME(), which may fail without setting the
 * error: when memory runs out, or when OUT has failed.
 */
#define EXPORT_FORMATS(FIRST, NEXT, LAST)                                                          \
	FIRST(perfetto) NEXT(dftracer) NEXT(csv) NEXT(fio) NEXT(anonymous) LAST(aliases)

#define EXPORT_DECLARE(name) int export_##name(struct export_job *job);
EXPORT_FORMATS(EXPORT_DECLARE, EXPORT_DECLARE, EXPORT_DECLARE)

/* The names as a sentence has them, "a, b or c", and as a synopsis has them, "a|b|c". */
#define EXPORT_NAME(name) #name
#define EXPORT_COMMA(name) ", " #name
#define EXPORT_OR(name) " or " #name
#define EXPORT_BAR(name) "|" #name
#define EXPORT_NAMES EXPORT_FORMATS(EXPORT_NAME, EXPORT_COMMA, EXPORT_OR)
#define EXPORT_CHOICES EXPORT_FORMATS(EXPORT_NAME, EXPORT_BAR, EXPORT_BAR)
