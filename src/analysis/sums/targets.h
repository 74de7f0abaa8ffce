/* What the requests add up to by Lustre's OSTs. */
#pragma once

#include "analysis/sums/layouts.h"
#include "analysis/sums/peers.h"
#include "analysis/sums/sites.h"
#include "analysis/sums/tallies.h"

#define COUNTED_CALLERS 16

/* Tells one of some things from several. */
struct variety {
	uint64_t first; /* a hash, or 0 */
	bool several;
};

/* A request counts for each OST that it touches, with that one's share of its bytes and time. */
struct target_sum {
	struct tally totals;
	uint32_t number;
	struct variety files;
	struct variety callers;
	bool shares_files; /* with other OSTs */
};

/* One host's requests of an OST, with their whole times. */
struct target_load {
	struct target_load_key {
		uint64_t host; /* a hash */
		uint32_t target;
		uint32_t is_wide; /* they needed other OSTs too */
	} key;
	struct request_classes classes;
};

/* The transfers of a file's range that lies on one stripe. */
struct narrow_file {
	struct tally totals;
	uint64_t mount;
	uint32_t target;
	int64_t start, end;
	unsigned caller_count;
	uint64_t callers[COUNTED_CALLERS];
};

struct targets {
	const struct layouts *layouts; /* null if the set has none; not owned */
	struct intern sums;            /* by number */
	struct intern loads;
	struct intern narrow_files; /* by path */
	uint64_t unplaced_bytes;
};

void targets_init(struct targets *targets);
void targets_free(struct targets *targets);

/* Takes every request. ALIKE is its class, which has no count if it is not to be compared. */
int targets_add(struct targets *targets, const struct entry *entry, const struct tally *one,
		const struct request_class *alike);
int targets_merge(struct targets *into, const struct targets *from);

/* Sets "targets", "unplaced_bytes" and "single_stripe_files". */
int targets_report(const struct targets *targets, struct sites *sites, enum sort_measure measure,
		   json_t *report);
