/* A sample of spans with their values, so that a finding can say which value was slow. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/intern.h"

/* The item of a table, by mount and flow. */
struct valued_span {
	uint64_t mount;
	uint64_t outer; /* a flow, or 0 */
	int64_t dur_ns;
	char *line; /* its record, if that has values */
};

void valued_free(struct intern *spans);

/* Takes a span's record. The first ones show what is usual; later ones must be long. */
int valued_add(struct intern *spans, const struct entry *entry);
int valued_merge(struct intern *into, struct intern *from);

/* Null for one that is not in the sample. */
const struct valued_span *valued_find(struct intern *spans, uint64_t mount, uint64_t flow);
