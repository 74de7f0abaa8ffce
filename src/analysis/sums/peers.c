#include "analysis/sums/peers.h"

#include <math.h>
#include <stdio.h>

#include "analysis/reader/calls.h"
#include "analysis/sums/habits.h"
#include "analysis/sums/valued.h"
#include "base/histogram.h"
#include "base/json.h"

#define LONGEST_NS (INT64_C(1) << 60)
#define LONG_NS (100 * NS_PER_MS)
#define SLOW_NS (NS_PER_MS / 4)

/* Below this, durations say more about caches and wake-ups than about a store. */
#define FLOOR_NS 16384

/* So many files show what is usual. Beyond them, one needs a slow request to be followed. */
#define SAMPLE_FILES 50000
#define NOTABLE_NS (10 * NS_PER_MS)

/* What a pid's latest process record said, and the process of its latest request. */
struct identity {
	struct peer_key key;
	struct peer_process *process;
	int64_t since_ns;
	bool is_announced;
};

struct peers *peers_new(int64_t origin_us)
{
	struct peers *peers = calloc(1, sizeof(*peers));
	if (!peers)
		return NULL;

	peers->origin_us = origin_us;
	peers->identities = INTERN_OF(struct identity);
	peers->processes = INTERN_OF(struct peer_process);
	peers->files = INTERN_OF(struct peer_file);
	peers->spans = INTERN_OF(struct valued_span);
	return peers;
}

void peers_free(struct peers *peers)
{
	if (!peers)
		return;
	for (size_t i = 0; i < peers->processes.count; i++) {
		struct peer_process *process = intern_at(&peers->processes, i);

		free(process->classes.at);
		free(process->pauses.at);
	}
	for (size_t i = 0; i < peers->files.count; i++)
		free(((struct peer_file *)intern_at(&peers->files, i))->classes.at);
	intern_free(&peers->hosts);
	intern_free(&peers->identities);
	intern_free(&peers->processes);
	intern_free(&peers->files);
	valued_free(&peers->spans);
	free(peers);
}

enum work work_of(union likeness likeness)
{
	if (likeness.pause)
		return WORK_PAUSE;
	if (op_table[likeness.op].moves != MOVES_NOTHING)
		return op_table[likeness.op].moves == MOVES_READ ? WORK_READ : WORK_WRITE;
	return likeness.op == OP_FSYNC || likeness.op == OP_FSYNCDIR ? WORK_SYNC : WORK_META;
}

inline void class_merge(struct request_class *into, const struct request_class *from)
{
	into->count += from->count;
	into->ns += from->ns;
	into->squares += from->squares;
	into->log_sum += from->log_sum;
	into->first_ns = MIN(into->first_ns, from->first_ns);
	into->last_ns = MAX(into->last_ns, from->last_ns);
}

double class_typical_ns(const struct request_class *alike)
{
	double octaves = (double)alike->log_sum / (double)alike->count / HISTOGRAM_OCTAVE;

	return ldexp(1 + octaves - floor(octaves), (int)octaves + HISTOGRAM_BITS - 1);
}

static struct request_class *find_class(struct request_classes *classes, union likeness likeness)
{
	for (classes->latest = 0; classes->latest < classes->count; classes->latest++)
		if (classes->at[classes->latest].likeness.all == likeness.all)
			return &classes->at[classes->latest];

	struct request_class *at = reallocarray(classes->at, classes->count + 1, sizeof(*at));
	if (!at)
		return NULL;
	classes->at = at;
	at[classes->count] = (struct request_class){.likeness = likeness, .first_ns = INT64_MAX};
	return &at[classes->count++];
}

static inline int add_class(struct request_classes *classes, const struct request_class *alike)
{
	bool same = classes->latest < classes->count &&
		    classes->at[classes->latest].likeness.all == alike->likeness.all;
	struct request_class *sum =
		same ? &classes->at[classes->latest] : find_class(classes, alike->likeness);

	if (!sum)
		return -ENOMEM;
	class_merge(sum, alike);
	return 0;
}

/* Setting a field would store a byte, and the next load of the whole would have to wait for it. */
#define LIKE(field, value) ((union likeness){.field = 1}.all * (value))

static inline struct request_class class_of(union likeness likeness, int64_t start_ns, int64_t ns)
{
	likeness.all |= LIKE(length, (ns >= LONG_NS) + (ns >= STALL_NS));
	return (struct request_class){
		.likeness = likeness,
		.count = 1,
		.ns = (double)ns,
		.squares = (double)ns * (double)ns,
		.log_sum = histogram_bucket(MAX(ns, FLOOR_NS)),
		.first_ns = start_ns,
		.last_ns = start_ns + ns,
	};
}

static struct peer_process *get_process(struct peers *peers, const struct peer_key *key,
					const char *host_name)
{
	void *host = intern_get(&peers->hosts, host_name, strlen(host_name));
	if (!host)
		return NULL;

	const struct {
		struct peer_key key;
		const void *host;
	} whole = {*key, host};
	struct peer_process *process = intern_get(&peers->processes, &whole, sizeof(whole));
	if (process) {
		process->key = *key;
		process->host = intern_key(&peers->hosts, host, NULL);
	}
	return process;
}

static int64_t start_of(const struct peers *peers, const struct entry *entry)
{
	int64_t since_us = entry->ts_us - MIN(MAX(peers->origin_us, 0), FIELD_EXACT_MAX);

	return MIN(MAX(since_us, 0), LONGEST_NS >> 10) * NS_PER_US;
}

static bool is_caller(const struct peer_process *process, const struct entry *entry)
{
	return process && process->key.pid == entry->pid && process->key.rank == entry->rank &&
	       process->key.mount == entry->mount && strcmp(process->host, entry->host) == 0;
}

static struct identity *identity_of(struct peers *peers, const struct entry *entry)
{
	const uint64_t id[] = {entry->mount, entry->pid};

	return intern_get(&peers->identities, id, sizeof(id));
}

static struct peer_process *process_of(struct peers *peers, const struct entry *entry)
{
	struct peer_process **recent = &peers->recent[entry->pid % COUNT_OF(peers->recent)];
	if (is_caller(*recent, entry))
		return *recent;

	struct identity *identity = identity_of(peers, entry);
	if (!identity)
		return NULL;
	if (!is_caller(identity->process, entry)) {
		struct peer_key key = identity->key;

		key.mount = entry->mount;
		key.pid = entry->pid;
		key.rank = entry->rank;
		identity->process = get_process(peers, &key, entry->host);
		if (identity->process && !identity->process->since_ns)
			identity->process->since_ns = identity->since_ns;
	}
	return *recent = identity->process;
}

/* A sum names its own command. */
static struct peer_process *process_of_sum(struct peers *peers, const struct entry *entry)
{
	const struct identity *identity = identity_of(peers, entry);
	struct peer_key key = {entry->mount, identity ? identity->key.step : 0, entry->pid,
			       entry->rank, ""};

	snprintf(key.comm, sizeof(key.comm), "%s", member_text(entry->json, "comm"));

	struct peer_process *process = get_process(peers, &key, entry->host);
	if (process && identity && !process->since_ns)
		process->since_ns = identity->since_ns;
	return process;
}

static int add_identity(struct peers *peers, const struct entry *entry)
{
	const char *job = member_text(entry->json, "job"), *step = member_text(entry->json, "step");
	struct identity *identity = identity_of(peers, entry);
	if (!identity)
		return -ENOMEM;

	uint64_t hash = hash_mix(0, member_integer(entry->json, "world_size"));
	struct peer_key key = {
		.step = hash_bytes(hash_bytes(hash, job, strlen(job)), step, strlen(step)),
	};
	snprintf(key.comm, sizeof(key.comm), "%s", member_text(entry->json, "comm"));

	/* Lines are only roughly in order, so its first requests may have come before the record.
	 */
	if (!identity->is_announced && identity->process) {
		identity->process->key.step = key.step;
		memcpy(identity->process->key.comm, key.comm, sizeof(key.comm));
	} else if (key.step != identity->key.step || strcmp(key.comm, identity->key.comm) != 0) {
		identity->process = NULL;
	}
	identity->key = key;
	identity->since_ns = start_of(peers, entry);
	identity->is_announced = true;
	peers->recent[entry->pid % COUNT_OF(peers->recent)] = NULL;
	return 0;
}

/* Sets *FILE, to null for one that is not followed. */
static int find_file(struct peers *peers, struct peer_process *process, const struct entry *entry,
		     struct peer_file **file)
{
	size_t length = entry->path_length, known = peers->files.count;

	*file = NULL;
	if (!entry->path || entry->ret == -ENOENT)
		return 0;
	if (process->file && process->path_length == length &&
	    memcmp(process->path, entry->path, length) == 0) {
		*file = process->file;
		return 0;
	}

	bool wanted = known < SAMPLE_FILES || entry->io_ns >= NOTABLE_NS;
	*file = (wanted ? intern_get : intern_find)(&peers->files, entry->path, length);
	if (!*file)
		return wanted ? -ENOMEM : 0;
	if (peers->files.count > known)
		(*file)->partial = known >= SAMPLE_FILES;
	process->file = *file;
	process->path = intern_key(&peers->files, *file, &process->path_length);
	return 0;
}

/* The smallest circle that holds both. */
static enum circle circle_of(const struct peer_process *a, const struct peer_process *b)
{
	if (a->host != b->host)
		return CIRCLE_ALL;
	if (a->key.mount == b->key.mount && a->key.pid == b->key.pid)
		return CIRCLE_PROCESS;
	return a->key.rank >= 0 && a->key.rank == b->key.rank ? CIRCLE_RANK : CIRCLE_HOST;
}

static void add_waiter(struct peer_waiters *waiters, struct peer_process *process)
{
	/* A program's first requests may be put down to the one that exec replaced. */
	if (!waiters->one || circle_of(waiters->one, process) == CIRCLE_PROCESS)
		waiters->one = process;
	waiters->circle = MAX(waiters->circle, circle_of(waiters->one, process));
}

/* A vote for the majority, in which time is the weight. */
static void vote(struct peer_process *process, struct peer_file *file, double ns)
{
	process->main_lead_ns += process->main_file == file ? ns : -ns;
	if (process->main_lead_ns < 0) {
		process->main_file = file;
		process->main_lead_ns = -process->main_lead_ns;
	}
}

/* The same at each depth, for the file of its latest request. */
static void vote_for_directories(const struct peers *peers, struct peer_process *process, double ns)
{
	const char *path = process->path, *slash = *path ? path : NULL;

	process->slow_ns += ns;
	for (struct directory_vote *at = process->directories;
	     at < process->directories + PEER_DEPTHS; at++) {
		slash = slash ? strchr(slash + 1, '/') : NULL;

		size_t length = slash ? slash + 1 - path : 0;
		bool same = at->length == length &&
			    (!length ||
			     memcmp(intern_key(&peers->files, at->file, NULL), path, length) == 0);

		at->lead_ns += same ? ns : -ns;
		if (at->lead_ns < 0)
			*at = (struct directory_vote){slash ? process->file : NULL, length,
						      -at->lead_ns};
	}
}

static void add_to_span(struct peer_process *process, uint64_t flow, double ns)
{
	if (process->latest_span.flow != flow)
		process->latest_span = (struct span_wait){.flow = flow};
	process->latest_span.ns += ns;
	if (process->latest_span.ns > process->longest_span.ns)
		process->longest_span = process->latest_span;
}

static unsigned bits_in(uint64_t bytes)
{
	return bytes ? MIN(64 - __builtin_clzll(bytes), 63) : 0;
}

/* A sync or a close is as large as what it may have to write out, give or take a factor of 16. */
static unsigned size_of(const struct entry *entry, uint64_t *unsynced)
{
	uint64_t bytes = entry_bytes(entry), count = (uint64_t)entry->count;

	if (entry->op == OP_WRITE)
		*unsynced += bytes;
	if (entry->op != OP_FSYNC && entry->op != OP_CLOSE)
		return bits_in(count == 1 ? bytes : bytes / count);
	bytes = *unsynced / count;
	*unsynced = 0;
	return bits_in(bytes / MIB) / 4;
}

/* A sum's longest request may be a stall, so it is a class apart from the others. */
static inline size_t classes_of(const struct entry *entry, union likeness likeness,
				int64_t start_ns, struct request_class parts[2])
{
	int64_t all_ns = MIN(entry->io_ns, entry->dur_ns),
		longest_ns = MIN(entry_longest_ns(entry), all_ns);

	parts[0] = class_of(likeness, start_ns, entry->count == 1 ? all_ns : longest_ns);
	if (entry->count == 1)
		return 1;

	int64_t others = entry->count - 1, mean_ns = (all_ns - longest_ns) / others;
	parts[1] = class_of(likeness, start_ns, MIN(entry_amount(entry, "typical_ns"), mean_ns));
	parts[1].count = (uint64_t)others;
	parts[1].ns = (double)(all_ns - longest_ns);
	parts[1].squares = parts[1].ns * (double)mean_ns;
	parts[1].log_sum *= parts[1].count;
	parts[1].last_ns = start_ns + entry_length_ns(entry);
	return 2;
}

static bool is_slow(const struct request_class *alike)
{
	return alike->ns >= (double)SLOW_NS * (double)alike->count;
}

static inline int add_to_file(struct peer_file *file, struct peer_process *process, unsigned size,
			      struct request_class one)
{
	if (is_slow(&one)) {
		add_waiter(&file->waiters[work_of(one.likeness)], process);
		vote(process, file, one.ns);
	}
	one.likeness.all &= ~LIKE(size, 63);
	one.likeness.all |= LIKE(size, size);
	return add_class(&file->classes, &one);
}

/* Nobody waits for a release, and a wait for a lock or in a hang is not the store's usual work. */
static bool is_left_out(const struct entry *entry)
{
	return entry->op < 0 || entry->op == OP_RELEASE || entry->op == OP_RELEASEDIR ||
	       entry->wait || entry->blocked_by || entry->ret == -ETIMEDOUT;
}

static int add_request(struct peers *peers, const struct entry *entry)
{
	int64_t start_ns = start_of(peers, entry);
	struct peer_process *process =
		(entry->type == RECORD_SUM ? process_of_sum : process_of)(peers, entry);
	struct peer_file *file;

	if (!process || find_file(peers, process, entry, &file) < 0)
		return -ENOMEM;

	bool transfer = entry->op == OP_READ || entry->op == OP_WRITE;
	bool background = entry->mapped || entry->writeback;
	union likeness likeness = {
		.all = LIKE(op, entry->op) | LIKE(size, size_of(entry, &process->unsynced)) |
		       LIKE(direct, transfer && file && file->direct) |
		       LIKE(synced, entry->op == OP_WRITE && file && file->synced) |
		       LIKE(background, background) | LIKE(failed, entry->ret < 0),
	};
	unsigned file_size = file ? size_of(entry, &file->unsynced) : 0;
	struct request_class parts[2], one;
	size_t count = classes_of(entry, likeness, start_ns, parts);
	int r = 0;

	if (file && (entry->op == OP_OPEN || entry->op == OP_CREATE) && entry->flags) {
		file->direct = strstr(entry->flags, "O_DIRECT");
		file->synced = strstr(entry->flags, "SYNC");
	}
	for (size_t i = 0; r == 0 && i < count; i++) {
		if (file && is_slow(&parts[i]))
			vote_for_directories(peers, process, parts[i].ns);
		r = add_class(&process->classes, &parts[i])
			    ?: file ? add_to_file(file, process, file_size, parts[i])
				    : 0;
	}
	if (entry->type == RECORD_SUM)
		return r;
	peers->latest = parts[0];
	if (entry->span)
		add_to_span(process, entry->span, parts[0].ns);
	if (r == 0 && transfer && !background && process->last_ns) {
		int64_t pause_ns = MAX(start_ns - process->last_ns, 0);

		likeness.all |= LIKE(pause, 1);
		one = class_of(likeness, start_ns - pause_ns, pause_ns);
		r = add_class(&process->pauses, &one);
	}
	process->last_ns = MAX(process->last_ns, start_ns + entry->dur_ns);
	return r;
}

/* Time in a library's call goes to the span around it. */
static void leave_call(struct peers *peers, const struct entry *entry)
{
	struct peer_process *process = peers->recent[entry->pid % COUNT_OF(peers->recent)];

	if (is_caller(process, entry) && process->longest_span.flow == entry->flow)
		process->longest_span.flow = entry->span;
}

int peers_add(struct peers *peers, const struct entry *entry)
{
	peers->latest.count = 0;
	if (entry_has_requests(entry))
		return is_left_out(entry) ? 0 : add_request(peers, entry);
	if (entry->type == RECORD_SPAN && entry_layer(entry) != LAYER_NONE)
		leave_call(peers, entry);
	if (entry->type == RECORD_SPAN)
		return valued_add(&peers->spans, entry);
	return entry->type == RECORD_PROCESS ? add_identity(peers, entry) : 0;
}

int classes_merge(struct request_classes *into, const struct request_classes *from)
{
	for (uint32_t i = 0; i < from->count; i++)
		if (add_class(into, &from->at[i]) < 0)
			return -ENOMEM;
	return 0;
}

static int merge_waiters(struct peers *peers, struct peer_waiters *into,
			 const struct peer_waiters *from)
{
	if (!from->one)
		return 0;

	struct peer_process *one = get_process(peers, &from->one->key, from->one->host);
	if (!one)
		return -ENOMEM;
	add_waiter(into, one);
	into->circle = MAX(into->circle, from->circle);
	return 0;
}

int peers_merge(struct peers *into, struct peers *from)
{
	for (size_t i = 0; i < from->files.count; i++) {
		const struct peer_file *part = intern_at(&from->files, i);
		struct peer_file *file = intern_counterpart(&into->files, &from->files, i);

		if (!file || classes_merge(&file->classes, &part->classes) < 0)
			return -ENOMEM;
		file->partial |= part->partial;
		for (size_t work = 0; work < COUNT_OF(file->waiters); work++)
			if (merge_waiters(into, &file->waiters[work], &part->waiters[work]) < 0)
				return -ENOMEM;
	}
	for (size_t i = 0; i < from->processes.count; i++) {
		const struct peer_process *part = intern_at(&from->processes, i);
		struct peer_process *process = get_process(into, &part->key, part->host);

		if (!process || classes_merge(&process->classes, &part->classes) < 0 ||
		    classes_merge(&process->pauses, &part->pauses) < 0)
			return -ENOMEM;
		process->since_ns = part->since_ns;
		process->slow_ns = part->slow_ns;
		process->longest_span = part->longest_span;
		for (size_t depth = 0; depth < PEER_DEPTHS; depth++) {
			struct directory_vote *at = &process->directories[depth];

			*at = part->directories[depth];
			if (at->file && !(at->file = intern_counterpart(&into->files, &from->files,
									intern_number(at->file))))
				return -ENOMEM;
		}
		if (part->main_file)
			vote(process,
			     intern_counterpart(&into->files, &from->files,
						intern_number(part->main_file)),
			     part->main_lead_ns);
	}
	return valued_merge(&into->spans, &from->spans);
}
