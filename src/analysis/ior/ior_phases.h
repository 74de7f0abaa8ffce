/* The phases of an IOR run: what the summary says of each, and what the trace has of it. */
#pragma once

#include "analysis/reader/traces.h"
#include "base/intern.h"

enum ior_access {
	IOR_WRITE,
	IOR_CHECK,
	IOR_READ
};

struct ior_phase {
	enum ior_access access;
	size_t test;
	int64_t repetition;
	int64_t tasks;
	const json_t *parameters;
	const json_t *result; /* null for a check, and after an abort */

	uint64_t bytes;
	uint64_t requests;
	uint64_t errors;
	int64_t processes;
	int64_t start_us;
	int64_t end_us;
};

struct ior_run {
	const json_t *summary;
	bool cut;
	struct intern phases; /* in the order in which they ran */

	struct intern hosts;
	size_t other_processes; /* that used the test's files */
	uint64_t other_bytes;   /* of IOR's processes, in no phase */
	uint64_t dropped;
	bool cached;
	bool summed;
	bool unseen;
};

/* Fills in the rest of RUN from its summary and the traces. */
int ior_phases_find(struct ior_run *run, struct traces *traces, const struct filter *filter,
		    struct error *error);
