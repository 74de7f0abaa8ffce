/*
 * A slow file makes its callers look slow, and a slow caller its files, its host and its
 * processes. This settles which of them is the cause: hosts are tried first, then ranks, then
 * processes, and the files that none of them explains are left.
 */
#include "analysis/findings/culprits.h"

#include "analysis/findings/common_cause.h"
#include "base/util.h"

#define MOST_CALLERS 16 /* of each kind, that are named */
#define MOST_FILES 3
#define MOST_TRIED 64
#define LEAST_FILES 3
#define LEAST_QUICK 3

/* A loss matters from the smaller of these on. */
#define NOTABLE_SHARE 0.02
#define NOTABLE_NS 1e9

#define REQUESTS (1U << WORK_WRITE | 1U << WORK_READ | 1U << WORK_SYNC | 1U << WORK_META)

struct suspect {
	struct culprit culprit; /* without a loss if it is not suspected */
	uint32_t number;
	struct caller *callers;
	struct suspect *next; /* of a caller's files */
	int64_t first_ns;
	int64_t last_ns;
};

/* A process. */
struct caller {
	const struct peer_process *process;
	struct caller *next;   /* of the suspect that is being tried */
	struct suspect *files; /* the slow ones that it waited for */
	bool settled;          /* its host or rank was blamed, or excused */
};

/* All the members of one kind. */
struct lineup {
	struct comparison comparison;
	struct suspect *suspects;
	size_t count;
};

struct inquiry {
	struct peers *peers;
	struct caller *callers;
	struct lineup files;
	enum own_pauses pauses;
	struct blame *blame;
};

static void lineup_free(struct lineup *lineup)
{
	comparison_free(&lineup->comparison);
	free(lineup->suspects);
}

static void add_life(struct suspect *suspect, const struct request_classes *classes)
{
	for (uint32_t i = 0; i < classes->count; i++) {
		suspect->first_ns = MIN(suspect->first_ns, classes->at[i].first_ns);
		suspect->last_ns = MAX(suspect->last_ns, classes->at[i].last_ns);
	}
}

static bool is_notable(const struct lag *lag, int64_t life_ns)
{
	return lag->lost_ns > 0 && lag->lost_ns >= MIN(NOTABLE_SHARE * (double)life_ns, NOTABLE_NS);
}

/*
 * What was slow together with most of what ran beside it met a slow time, or a step of the job
 * with other settings. Returns by how many those that were quick then outnumber the others.
 */
static long quick_beside(const struct lineup *lineup, const struct suspect *suspect)
{
	const struct lag_row *worst = &suspect->culprit.lag.worst;
	long lead = 0;

	for (size_t i = 0; i < lineup->comparison.count; i++) {
		const struct lag_row *row = &lineup->comparison.rows[i];
		const struct suspect *other = &lineup->suspects[row->member];

		if (row->alike.likeness.all == worst->alike.likeness.all && other != suspect &&
		    other->first_ns < suspect->last_ns && suspect->first_ns < other->last_ns)
			lead += 3 * row->alike.ns / (double)row->alike.count <
						worst->alike.ns / (double)worst->alike.count
					? 1
					: -1;
	}
	return lead;
}

static const struct peer_waiters *waiters_of(const struct inquiry *inquiry,
					     const struct suspect *suspect)
{
	const struct peer_file *file = intern_at(&inquiry->peers->files, suspect->number);

	return &file->waiters[suspect->culprit.lag.work];
}

static void suspect_files(struct inquiry *inquiry)
{
	const struct intern *files = &inquiry->peers->files;
	struct lineup *lineup = &inquiry->files;
	int64_t run_ns = 0;

	for (uint32_t i = 0; i < files->count; i++) {
		const struct peer_file *file = intern_at(files, i);
		struct suspect *suspect = &lineup->suspects[lineup->count++];

		*suspect = (struct suspect){.number = i, .first_ns = INT64_MAX};
		add_life(suspect, &file->classes);
		run_ns = MAX(run_ns, suspect->last_ns);
		comparison_add(&lineup->comparison, i, 0, &file->classes, file->partial);
	}
	comparison_compare(&lineup->comparison);

	for (uint32_t i = 0; i < files->count; i++) {
		struct suspect *suspect = &lineup->suspects[i];
		size_t count;
		const struct lag_row *rows = comparison_rows(&lineup->comparison, i, &count);
		struct lag lag = lag_of(rows, count, LEAST_FILES, REQUESTS);

		/* A directory takes as long to list as it is large. */
		if (!lag.steady || !is_notable(&lag, run_ns) ||
		    lag.worst.alike.likeness.op == OP_READDIR)
			continue;
		suspect->culprit = (struct culprit){
			.kind = CULPRIT_FILE,
			.lag = lag,
			.path = intern_key(files, intern_at(files, i), NULL),
		};

		const struct peer_process *waiter = waiters_of(inquiry, suspect)->one;
		if (waiter) {
			suspect->next = inquiry->callers[intern_number(waiter)].files;
			inquiry->callers[intern_number(waiter)].files = suspect;
		}
	}
}

/* Whether FILE, one of its callers', was slow for nobody but SUSPECT. */
static bool is_own(const struct inquiry *inquiry, const struct suspect *suspect,
		   const struct suspect *file)
{
	return (int)waiters_of(inquiry, file)->circle <= (int)suspect->culprit.kind;
}

/* Whether it lost its time on a file that was slow for others as well. Notes any one such file. */
static bool shares_slow_file(const struct inquiry *inquiry, struct suspect *suspect)
{
	struct culprit *culprit = &suspect->culprit;
	double shared_ns = 0;

	for (const struct caller *caller = suspect->callers; caller; caller = caller->next) {
		const struct peer_process *process = caller->process;

		if (!process->main_file)
			continue;

		const struct suspect *file =
			&inquiry->files.suspects[intern_number(process->main_file)];
		if (file->culprit.lag.lost_ns > 0 && file->culprit.lag.work == culprit->lag.work &&
		    !is_own(inquiry, suspect, file))
			shared_ns += process->main_lead_ns;
		if (process->main_lead_ns >= 0.8 * culprit->lag.lost_ns)
			culprit->path =
				intern_key(&inquiry->peers->files, process->main_file, NULL);
	}
	return shared_ns >= culprit->lag.lost_ns / 2;
}

/* Whether it is as quick as its peers once its own slow files are left out. */
static bool is_quick_elsewhere(const struct inquiry *inquiry, const struct lineup *lineup,
			       const struct suspect *suspect)
{
	size_t count, file_count;
	const struct lag_row *rows = comparison_rows(&lineup->comparison, suspect->number, &count);
	AUTO_FREE struct lag_row *rest = calloc(count, sizeof(*rest));
	uint64_t quick = 0, slow = 0;

	if (!rest)
		return false;
	memcpy(rest, rows, count * sizeof(*rest));
	for (const struct caller *caller = suspect->callers; caller; caller = caller->next) {
		for (const struct suspect *file = caller->files; file; file = file->next) {
			rows = comparison_rows(&inquiry->files.comparison, file->number,
					       &file_count);
			if (is_own(inquiry, suspect, file))
				rows_subtract(rest, count, rows, file_count);
		}
	}
	for (size_t i = 0; i < count; i++)
		if (rest[i].alike.likeness.op == suspect->culprit.lag.worst.alike.likeness.op &&
		    !rest[i].alike.likeness.pause && rest[i].peers > 1 && rest[i].alike.count > 0)
			*(row_is_steadily_slow(&rest[i]) ? &slow : &quick) += rest[i].alike.count;
	return quick >= LEAST_QUICK && quick > slow &&
	       lag_of(rest, count, 2, REQUESTS).lost_ns == 0;
}

/* A host is not slow because one of its ranks is. */
static bool most_callers_are_slow(const struct suspect *host)
{
	const struct lag_row *worst = &host->culprit.lag.worst;
	long lead = 0;

	for (const struct caller *caller = host->callers; caller; caller = caller->next) {
		const struct peer_process *process = caller->process;
		const struct request_classes *classes =
			worst->alike.likeness.pause ? &process->pauses : &process->classes;
		struct request_class sum = {0};

		for (uint32_t i = 0; i < classes->count; i++)
			if (classes_are_alike(&classes->at[i], &worst->alike))
				class_merge(&sum, &classes->at[i]);
		if (sum.count == 0)
			continue;

		/* Nearer to the host's mean than to what is usual. */
		double mean_ns = sum.ns / (double)sum.count;
		double excess_ns =
			worst->alike.ns / (double)worst->alike.count - worst->usual.mean_ns;
		lead += mean_ns - worst->usual.mean_ns >= excess_ns / 2 ? 1 : -1;
	}
	return lead > 0;
}

static bool has_one_rank(const struct suspect *host)
{
	int32_t rank = ENTRY_ABSENT;

	for (const struct caller *caller = host->callers; caller; caller = caller->next) {
		if (rank >= 0 && caller->process->key.rank >= 0 &&
		    caller->process->key.rank != rank)
			return false;
		rank = MAX(rank, caller->process->key.rank);
	}
	return rank >= 0 && rank == host->culprit.process->key.rank;
}

static void enlist(struct lineup *lineup, uint32_t number, enum culprit_kind kind,
		   struct caller *caller)
{
	const struct peer_process *process = caller->process;
	struct suspect *suspect = &lineup->suspects[number];
	uint64_t group = process->key.step;

	if (number == lineup->count) {
		*suspect = (struct suspect){.number = number, .first_ns = INT64_MAX};
		lineup->count++;
	}
	if (!suspect->culprit.process || suspect->culprit.process->key.rank < 0)
		suspect->culprit.process = process;
	if (!suspect->culprit.busiest || process->slow_ns > suspect->culprit.busiest->slow_ns)
		suspect->culprit.busiest = process;
	suspect->culprit.kind = kind;
	caller->next = suspect->callers;
	suspect->callers = caller;
	add_life(suspect, &process->classes);
	if (process->since_ns)
		suspect->first_ns = MIN(suspect->first_ns, process->since_ns);

	if (kind == CULPRIT_PROCESS)
		group = hash_bytes(group, process->key.comm, strlen(process->key.comm));
	else
		comparison_add(&lineup->comparison, number, group, &process->pauses, false);
	comparison_add(&lineup->comparison, number, group, &process->classes, false);
}

static bool line_up(const struct inquiry *inquiry, enum culprit_kind kind, struct lineup *lineup)
{
	struct intern members = {0};
	bool whole = true;

	for (size_t i = 0; i < inquiry->peers->processes.count && whole; i++) {
		const struct peer_process *process = inquiry->callers[i].process;
		const uint64_t key[] = {(uintptr_t)process->host,
					kind == CULPRIT_RANK ? process->key.rank : 0,
					kind == CULPRIT_PROCESS ? i : 0};

		if ((kind == CULPRIT_RANK && process->key.rank < 0) ||
		    (kind == CULPRIT_PROCESS && !*process->key.comm))
			continue;

		const void *member = intern_get(&members, key, sizeof(key));
		if (member)
			enlist(lineup, (uint32_t)intern_number(member), kind, &inquiry->callers[i]);
		whole = member;
	}
	intern_free(&members);
	comparison_compare(&lineup->comparison);
	return whole;
}

static void settle(const struct inquiry *inquiry, const struct suspect *suspect, bool guilty)
{
	for (struct caller *caller = suspect->callers; caller; caller = caller->next) {
		caller->settled = true;
		for (struct suspect *file = caller->files; file && guilty; file = file->next)
			if (is_own(inquiry, suspect, file))
				file->culprit.lag.lost_ns = 0;
	}
}

static void try_caller(const struct inquiry *inquiry, const struct lineup *lineup,
		       struct suspect *suspect)
{
	struct culprit *culprit = &suspect->culprit;
	size_t count;
	const struct lag_row *rows = comparison_rows(&lineup->comparison, suspect->number, &count);
	struct lag *lag = &culprit->lag;

	*lag = lag_of(rows, count, 2, REQUESTS | 1U << WORK_PAUSE);
	if (lag->work == WORK_PAUSE && inquiry->pauses != PAUSES_ALL &&
	    (inquiry->pauses == PAUSES_NONE || lag->worst.alike.likeness.op == OP_WRITE))
		*lag = lag_of(rows, count, 2, REQUESTS);

	if (suspect->callers->settled || !is_notable(lag, suspect->last_ns - suspect->first_ns) ||
	    !lag->holds_up || (culprit->kind == CULPRIT_HOST && !most_callers_are_slow(suspect))) {
		lag->lost_ns = 0;
	} else if (lag->work != WORK_PAUSE && (shares_slow_file(inquiry, suspect) ||
					       is_quick_elsewhere(inquiry, lineup, suspect))) {
		lag->lost_ns = 0;
		settle(inquiry, suspect, false);
	} else {
		culprit->one_rank = culprit->kind == CULPRIT_HOST && has_one_rank(suspect);
	}
}

static int by_loss(const void *left, const void *right)
{
	const struct suspect *a = *(struct suspect *const *)left;
	const struct suspect *b = *(struct suspect *const *)right;

	return COMPARE(b->culprit.lag.lost_ns, a->culprit.lag.lost_ns)
		       ?: COMPARE(a->number, b->number);
}

static bool stands_out(const struct lineup *lineup, const struct suspect *suspect)
{
	if (suspect->culprit.kind == CULPRIT_PROCESS)
		return quick_beside(lineup, suspect) > 0;
	return suspect->culprit.kind != CULPRIT_FILE || quick_beside(lineup, suspect) >= 0;
}

static void name_all(const struct inquiry *inquiry, struct suspect *const *guilty, size_t count,
		     size_t most_named)
{
	AUTO_FREE const struct culprit **culprits = calloc(count, sizeof(struct culprit *));
	AUTO_FREE bool *is_guilty = calloc(inquiry->peers->processes.count + 1, sizeof(bool));
	const struct convicts convicts = {inquiry->peers, culprits, count, inquiry->blame};
	enum culprit_kind kind = guilty[0]->culprit.kind;
	size_t left = 0;

	if (!culprits || !is_guilty)
		return;
	for (size_t i = 0; i < count; i++) {
		const struct culprit *culprit = &guilty[i]->culprit;

		if (kind != CULPRIT_FILE ||
		    !lies_in_slow_directory(inquiry->blame->findings, culprit->path))
			culprits[i] = culprit;
		for (const struct caller *caller = guilty[i]->callers; caller;
		     caller = caller->next)
			is_guilty[intern_number(caller->process)] = true;
	}
	if (count > 1 && kind != CULPRIT_HOST)
		name_slow_directories(&convicts);
	if (count > 1 && kind < CULPRIT_HOST)
		name_slow_values(&convicts, is_guilty);

	for (size_t i = 0; i < count; i++)
		if (culprits[i])
			culprits[left++] = culprits[i];
	for (size_t i = 0; i < MIN(left, most_named); i++)
		culprit_name(culprits[i], i + 1 == most_named ? left - most_named : 0,
			     inquiry->blame->findings);
}

/* At most half can be behind the rest, though each may be the slower at something. */
static void convict(const struct inquiry *inquiry, const struct lineup *lineup, size_t most_named)
{
	AUTO_FREE struct suspect **order = calloc(lineup->count + 1, sizeof(struct suspect *));
	size_t count = 0, guilty = 0;

	if (!order)
		return;
	for (size_t i = 0; i < lineup->count; i++)
		if (lineup->suspects[i].culprit.lag.lost_ns > 0)
			order[count++] = &lineup->suspects[i];
	qsort(order, count, sizeof(struct suspect *), by_loss);

	/* Looking beside one takes a pass over all, so the rest share the fate of the first. */
	for (size_t i = 0; i < count && guilty < lineup->count / 2; i++)
		if (i < MOST_TRIED ? stands_out(lineup, order[i]) : guilty > MOST_TRIED / 2)
			order[guilty++] = order[i];

	for (size_t i = 0; i < guilty; i++) {
		const struct culprit *culprit = &order[i]->culprit;

		settle(inquiry, order[i], true);
		inquiry->blame->lost_ns[culprit->lag.work] += culprit->lag.lost_ns;
	}
	if (guilty > 0)
		name_all(inquiry, order, guilty, most_named);
}

static void try_callers(const struct inquiry *inquiry, enum culprit_kind kind)
{
	CLEANUP(lineup_free)
	struct lineup lineup = {
		.suspects = calloc(inquiry->peers->processes.count + 1, sizeof(struct suspect)),
	};

	if (!lineup.suspects || !line_up(inquiry, kind, &lineup))
		return;
	for (size_t i = 0; i < lineup.count; i++)
		try_caller(inquiry, &lineup, &lineup.suspects[i]);
	convict(inquiry, &lineup, MOST_CALLERS);
}

void find_culprits(struct peers *peers, enum own_pauses pauses, struct blame *blame)
{
	AUTO_FREE struct caller *callers = calloc(peers->processes.count + 1, sizeof(*callers));
	struct inquiry inquiry = {
		.peers = peers,
		.callers = callers,
		.files.suspects = calloc(peers->files.count + 1, sizeof(struct suspect)),
		.pauses = pauses,
		.blame = blame,
	};

	if (callers && inquiry.files.suspects) {
		for (size_t i = 0; i < peers->processes.count; i++)
			callers[i].process = intern_at(&peers->processes, i);
		suspect_files(&inquiry);
		if (peers->hosts.count > 1)
			try_callers(&inquiry, CULPRIT_HOST);
		try_callers(&inquiry, CULPRIT_RANK);
		try_callers(&inquiry, CULPRIT_PROCESS);
		convict(&inquiry, &inquiry.files, MOST_FILES);
	}
	lineup_free(&inquiry.files);
}
