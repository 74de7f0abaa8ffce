/* Which operations a trace has, and by which route they reached the store. */
#pragma once

#include "analysis/reader/entry.h"

struct coverage {
	struct {
		int64_t count;
		int64_t errors;
		int64_t uring;
		int64_t syscall;
		int64_t shortcut;
	} ops[OP_COUNT];
};

void coverage_add(struct coverage *coverage, const struct entry *entry);

/* The verdict's keys "coverage" and "ior_posix". */
json_t *coverage_json(const struct coverage *coverage);
json_t *coverage_ior_json(const struct coverage *coverage);
void coverage_print(FILE *out, const json_t *verdict);
