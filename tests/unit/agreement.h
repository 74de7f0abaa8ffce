/* Holds the scanner against jansson, for the property test and the fuzzer. */
#pragma once

#include "analysis/reader/decode.h"
#include "analysis/reader/fields.h"
#include "analysis/reader/scan.h"

enum verdict {
	VERDICT_DECLINED, /* the scanner left the line to jansson */
	VERDICT_AGREED,
	VERDICT_DIFFERENT,
};

static inline bool same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static inline bool same_entry(const struct entry *a, const struct entry *b)
{
#define SAME_TEXT same_text
#define SAME_BOOL(x, y) ((x) == (y))
#define SAME_VIA SAME_BOOL
#define SAME_INT32 SAME_BOOL
#define SAME_INT64 SAME_BOOL
#define SAME(type, kind, absent, least, most, member) same &= SAME_##kind(a->member, b->member);
#define SAME_UNUSED(member)
#define KEY(...)
#define KEPT(key, form, when, value, member, kind) KEPT_##kind(SAME, member)
	bool same = a->type == b->type && a->op == b->op && a->path_length == b->path_length &&
		    a->json == b->json;

#include "analysis/reader/kept.def"
#undef KEPT
#undef KEY
	return same;
}

/* The line gets just the slack that the scanner asks for, so that ASan sees any overreach. */
static inline enum verdict judge_line(struct scanner *scanner, const char *text, size_t length)
{
	AUTO_FREE char *line = malloc(length + SCAN_SLACK);
	CLEANUP(decoder_clear) struct decoder decoder = {0};
	struct entry scanned;
	struct entry decoded;
	struct error why;

	if (!line)
		abort();
	memcpy(line, text, length);
	memset(line + length, '1', SCAN_SLACK);
	line[length] = '\n';

	bool was_decoded = decode_line(&decoder, line, length, &decoded, &why) == 0;
	if (!scan_line(scanner, line, length, &scanned))
		return VERDICT_DECLINED;
	return was_decoded && same_entry(&scanned, &decoded) ? VERDICT_AGREED : VERDICT_DIFFERENT;
}
