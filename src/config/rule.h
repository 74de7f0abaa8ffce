/* A rule for rehearsing faults, such as "op=write,rank=1,after=100,delay=5s". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define MAX_RULES 32
#define DELAY_FOR_EVER INT64_MAX

struct rule {
	char text[512];

	/* Which requests. */
	uint64_t ops;       /* a bit for each */
	char path[256];     /* a glob, or empty */
	int64_t first_rank; /* negative for any caller */
	int64_t last_rank;
	int64_t after; /* matches that are let through first */
	int64_t count; /* the most that are hit */
	double probability;
	int64_t seed;

	/* What happens to them. */
	int64_t delay_ns;
	int error; /* a positive errno, or 0 */
};

struct rules {
	unsigned count;
	struct rule list[MAX_RULES];
};

/* WHY gets what is wrong and what is allowed, without the rule's text. */
int rule_parse(struct rule *rule, const char *text, struct error *why);

/* Whether an item of a comma-separated list could be part of a rule. */
bool rule_has_item(const char *item, size_t length);
