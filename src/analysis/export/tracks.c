#include "analysis/export/tracks.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

#define COUNTER_STEPS 500

void track_write_time(FILE *out, const char *key, int64_t ns)
{
	ns = MAX(ns, 0);
	fprintf(out, ",\"%s\":%" PRId64 ".%03d", key, ns / NS_PER_US, (int)(ns % NS_PER_US));
}

static void write_label(FILE *out, const char *kind, size_t pid, size_t tid, const char *name,
			size_t position)
{
	fprintf(out, ",\n{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%zu,\"tid\":%zu,", kind, pid,
		tid);
	fputs("\"args\":{\"name\":", out);
	write_json_text(out, name);
	fprintf(out,
		"}},\n{\"ph\":\"M\",\"name\":\"%s_sort_index\",\"pid\":%zu,\"tid\":%zu,"
		"\"args\":{\"sort_index\":%zu}}",
		kind, pid, tid, position);
}

static int count_origins_by_host(const struct export_timeline *timeline, struct intern *hosts)
{
	for (size_t i = 0; i < timeline->origins.count; i++) {
		const struct origin *origin = intern_at(&timeline->origins, i);
		size_t *count = intern_get(hosts, origin->host, strlen(origin->host));

		if (!count)
			return -ENOMEM;
		++*count;
	}
	return 0;
}

static void name_process(FILE *out, struct intern *hosts, const struct process *process,
			 size_t position)
{
	const struct origin *origin = process->origin;
	bool shared = *(size_t *)intern_find(hosts, origin->host, strlen(origin->host)) > 1;
	char name[1024] = "";

	text_append(name, sizeof(name), "%s%s", origin->host, origin->host[0] ? " " : "");
	if (process->pid == DAEMON_PID)
		text_append(name, sizeof(name), "flowfs");
	else if (process->rank >= 0)
		text_append(name, sizeof(name), "rank %d", process->rank);
	else
		text_append(name, sizeof(name), "pid %d", process->pid);
	if (process->comm[0])
		text_append(name, sizeof(name), " (%s)", process->comm);
	if (origin->directory && (shared || process->pid == DAEMON_PID))
		text_append(name, sizeof(name), " on %s", origin->directory);
	if (shared)
		text_append(name, sizeof(name), " #%zu", intern_number(origin) + 1);
	write_label(out, "process", track_pid(process), track_pid(process), name, position);
}

static void name_lane(FILE *out, const struct export_timeline *timeline, size_t number)
{
	const struct lane *lane = (struct lane *)timeline->lanes.items + number;
	const struct process *process = lane->thread->process;
	char name[64] = "";

	if (process->pid == DAEMON_PID)
		text_append(name, sizeof(name), "backing calls");
	else
		text_append(name, sizeof(name), "thread %d", lane->thread->tid);
	if (lane->kind != TRACK_CALLS)
		text_append(name, sizeof(name),
			    lane->kind == TRACK_STATES ? ", state" : ", faults");
	if (lane->ordinal > 0)
		text_append(name, sizeof(name), ", lane %u", lane->ordinal + 1);
	write_label(out, "thread", track_pid(process), track_tid(timeline, number), name, number);
}

/* Ranks come first, then other callers, then the daemons. */
static int64_t precedence(const struct process *process)
{
	if (process->rank >= 0)
		return process->rank;
	return (int64_t)INT32_MAX + (process->pid == DAEMON_PID ? 2 : 1);
}

static int by_precedence(const void *left, const void *right)
{
	const struct process *a = *(struct process *const *)left;
	const struct process *b = *(struct process *const *)right;
	int order = COMPARE(precedence(a), precedence(b));

	return order ? order : COMPARE(track_pid(a), track_pid(b));
}

int tracks_write_names(FILE *out, struct export_timeline *timeline)
{
	size_t count = timeline->processes.count;
	AUTO_FREE struct process **sorted = calloc(count + 1, sizeof(void *));
	CLEANUP(intern_free) struct intern hosts = INTERN_OF(size_t);

	if (!sorted || count_origins_by_host(timeline, &hosts) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		sorted[i] = intern_at(&timeline->processes, i);
	qsort(sorted, count, sizeof(void *), by_precedence);
	for (size_t i = 0; i < count; i++)
		if (sorted[i]->shown)
			name_process(out, &hosts, sorted[i], i);
	for (size_t i = 0; i < timeline->lanes.count; i++)
		name_lane(out, timeline, i);
	return 0;
}

enum counter {
	COUNTER_READ,
	COUNTER_WRITE,
	COUNTER_BUSY,
	COUNTER_COUNT
};

/* The last step stays 0, to end the graph. */
struct counters {
	double steps[COUNTER_COUNT][COUNTER_STEPS + 1];
};

/* Adds RATE to each step, in the measure in which the slice covers it. */
static void spread(double *steps, int64_t step_ns, int64_t from_ns, int64_t to_ns, double rate)
{
	for (int64_t i = from_ns / step_ns; i < COUNTER_STEPS && i * step_ns < to_ns; i++) {
		int64_t covered_ns = MIN(to_ns, (i + 1) * step_ns) - MAX(from_ns, i * step_ns);

		steps[i] += rate * (double)covered_ns / (double)step_ns;
	}
}

static void count_request(struct counters *counters, const struct placement *placed,
			  int64_t start_ns, int64_t step_ns)
{
	int64_t from_ns = MAX(placed->request.start_ns - start_ns, 0);
	int64_t to_ns = MAX(placed->request.end_ns - start_ns, from_ns + 1);
	double rate = (double)placed->bytes / MIB * NS_PER_S / (double)(to_ns - from_ns);

	spread(counters->steps[COUNTER_BUSY], step_ns, from_ns, to_ns, 1);
	if (placed->op == OP_READ || placed->op == OP_WRITE)
		spread(counters->steps[placed->op == OP_READ ? COUNTER_READ : COUNTER_WRITE],
		       step_ns, from_ns, to_ns, rate);
}

static void write_counter(FILE *out, size_t pid, enum counter counter, const double *steps,
			  int64_t step_ns)
{
	static const char *const labels[COUNTER_COUNT][2] = {
		{"read", "MiB/s"}, {"write", "MiB/s"}, {"requests", "in flight"}};

	for (int i = 0; i <= COUNTER_STEPS; i++) {
		if (i > 0 && steps[i] == steps[i - 1])
			continue;
		fprintf(out, ",\n{\"ph\":\"C\",\"name\":\"%s\",\"pid\":%zu,\"tid\":%zu",
			labels[counter][0], pid, pid);
		track_write_time(out, "ts", i * step_ns);
		fprintf(out, ",\"args\":{\"%s\":%.6g}}", labels[counter][1], steps[i]);
	}
}

int tracks_write_counters(FILE *out, struct export_timeline *timeline)
{
	int64_t step_ns =
		MAX((timeline->end_ns - timeline->start_ns) / COUNTER_STEPS + 1, NS_PER_MS);
	AUTO_FREE struct counters *all = calloc(timeline->origins.count + 1, sizeof(*all));

	if (!all)
		return -ENOMEM;
	for (size_t i = 0; i < timeline->placements.count; i++) {
		const struct placement *placed = timeline_placement(timeline, i);

		if (placed->request.drawn && timeline_is_request(placed))
			count_request(&all[placed->origin], placed, timeline->start_ns, step_ns);
	}
	for (size_t i = 0; i < timeline->origins.count; i++)
		for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
			write_counter(out, track_pid(timeline_process(timeline, i, DAEMON_PID)),
				      counter, all[i].steps[counter], step_ns);
	return 0;
}
