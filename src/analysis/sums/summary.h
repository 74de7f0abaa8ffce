/* The sums that one pass over a set of traces makes. They grow with files, ranks and processes. */
#pragma once

#include "analysis/reader/traces.h"
#include "analysis/sums/access.h"
#include "analysis/sums/files.h"
#include "analysis/sums/overhead.h"
#include "analysis/sums/peers.h"
#include "analysis/sums/processes.h"
#include "analysis/sums/queueing.h"
#include "analysis/sums/rates.h"
#include "analysis/sums/scheduling.h"
#include "analysis/sums/spans.h"
#include "analysis/sums/targets.h"
#include "analysis/sums/timeline.h"
#include "analysis/sums/trouble.h"
#include "analysis/sums/waits.h"

#define SLOWEST 20
#define MAX_MARKS 10000

/* A rank or a host. Times are nanoseconds since the start of the set. */
struct party {
	struct tally totals;
	int32_t rank;
	uint32_t host;
};

struct op_sum {
	struct tally totals;
	int op;
	struct histogram latency; /* that of TOTALS */
	struct timeline timeline;
};

/* What the set has only in sums. */
struct summed {
	uint64_t requests;
	uint64_t spans;
	bool is_folded;
	bool is_filtered; /* so that the spreads are not of these sums */
	bool has_spreads;
};

struct summary {
	int64_t origin_us;
	struct intern ops; /* by name, so that those of a later release count too */
	struct op_sum *known_ops[OP_COUNT];
	struct intern files;   /* of struct file_sum */
	struct intern lookups; /* of struct failed_lookup */
	struct processes processes;
	struct intern ranks;
	struct intern hosts;
	struct intern_guesses file_guesses; /* by thread */
	struct intern_guesses rank_guesses;
	struct file_access *access;
	struct peers *peers;
	struct trouble trouble;
	struct overhead overhead;
	struct queueing queueing;
	struct rates rates;
	struct rate_handles handles;
	struct span_sums spans;
	struct layers layers;
	struct waits waits;
	struct scheduling scheduling;
	struct targets targets;

	uint64_t trace; /* the current one */
	bool cached;    /* the current trace's reads are the kernel's, and not the application's */
	bool has_sums;  /* its daemon has counted the patterns and the rates */
	struct summed summed;
	int64_t end_ns; /* of the last request or footer */
	uint64_t dropped;
	uint64_t injected;
	json_t *traces;
	json_t *marks;
	json_t *slowest;
	int64_t slow_enough_ns;
};

struct summary *summary_new(int64_t origin_us);
void summary_free(struct summary *summary);
int summary_add(void *context, const struct entry *entry);
extern const struct sharing summary_sharing;

/* These add what is new, and return null without memory. */
struct op_sum *summary_op(struct summary *summary, int op, const char *name);
struct party *summary_host(struct summary *summary, const char *name);
struct party *summary_rank(struct summary *summary, const struct party *host, int32_t number);

/* Of a request, with its times since the start of the set. */
struct tally summary_tally(const struct summary *summary, const struct entry *entry);

struct tally summary_everybody(const struct summary *summary);
const char *summary_host_name(const struct summary *summary, const struct party *party);

/* Lays at most MOST equal steps over all requests, that suit every timeline. Returns how many. */
size_t summary_steps(const struct summary *summary, size_t most, int64_t *start_ns,
		     int64_t *step_ns);
