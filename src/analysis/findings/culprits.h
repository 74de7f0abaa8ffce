/* The hosts, ranks, processes and files that are to blame, each cause once. */
#pragma once

#include "analysis/findings/lag.h"
#include "base/words.h"

#define PATH_COLUMNS 200

/* The first three are circles. */
enum culprit_kind {
	CULPRIT_PROCESS = CIRCLE_PROCESS,
	CULPRIT_RANK = CIRCLE_RANK,
	CULPRIT_HOST = CIRCLE_HOST,
	CULPRIT_FILE,
};

struct culprit {
	enum culprit_kind kind;
	struct lag lag;
	const struct peer_process *process; /* one of its own; null for a file */
	const struct peer_process *busiest; /* the one that waited longest */
	bool one_rank;                      /* a host has no other callers than that one's rank */
	const char *path;                   /* the file, or the one on which it lost the time */
};

/* Findings and the time that they account for. */
struct blame {
	json_t *findings;
	double lost_ns[WORK_COUNT];
};

/* Which pauses between a caller's requests are known to be its own. */
enum own_pauses {
	PAUSES_ALL,
	PAUSES_BEFORE_READS, /* the kernel set the pace of writes */
	PAUSES_NONE,         /* they may hold requests that the trace lacks */
};

void find_culprits(struct peers *peers, enum own_pauses pauses, struct blame *blame);

/* culprit_words.c. Adds the finding. UNNAMED is how many more of its kind will get none. */
void culprit_name(const struct culprit *culprit, size_t unnamed, json_t *findings);

/* "30 writes". */
struct words words_requests(const struct lag *lag);
