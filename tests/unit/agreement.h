/* Holds the scanner against jansson, for the property test and the fuzzer. */
#pragma once

#include "reader/decode.h"
#include "reader/fields.h"
#include "reader/scan.h"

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
#define SAME(member) (a->member == b->member)
#define TEXT(member) same_text(a->member, b->member)
	return SAME(type) && SAME(op) && TEXT(op_name) && TEXT(host) && TEXT(path) &&
	       TEXT(new_path) && TEXT(flags) && TEXT(error) && SAME(path_length) && SAME(flow) &&
	       SAME(open_flow) && SAME(blocked_by) && SAME(ts_us) && SAME(dur_ns) && SAME(io_ns) &&
	       SAME(ret) && SAME(pid) && SAME(tid) && SAME(rank) && SAME(offset) && SAME(size) &&
	       SAME(cpu_ns) && SAME(via) && SAME(writeback) && SAME(injected) && SAME(deleted) &&
	       SAME(datasync) && SAME(wait) && SAME(json);
#undef SAME
#undef TEXT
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
