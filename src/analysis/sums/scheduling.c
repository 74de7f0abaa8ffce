#include "analysis/sums/scheduling.h"

#include <math.h>

#include "analysis/sums/tallies.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"
#include "base/words.h"

#define LISTED_CALLERS 10000
#define NOTABLE_SHARE 0.1 /* of a caller's life */

enum spent {
	SPENT_RUNNING,
	SPENT_RUNNABLE,
	SPENT_WAITING,
	SPENT_STORE, /* which overlaps the others */
	SPENT_COUNT,
};

static const char *const states[] = {"running", "runnable", "waiting"};

struct caller_key {
	int32_t rank;
	int32_t pid; /* 0 with a rank */
	char host[256];
};

struct caller_time {
	double spent_ns[SPENT_COUNT];
	int64_t start_us;
	int64_t end_us; /* 0 without a thread record */
	bool sampled;
};

void scheduling_init(struct scheduling *scheduling)
{
	scheduling->callers = INTERN_OF(struct caller_time);
}

void scheduling_free(struct scheduling *scheduling)
{
	intern_free(&scheduling->callers);
}

static struct caller_time *caller_of(struct scheduling *scheduling, int32_t rank, int32_t pid,
				     const char *host)
{
	struct caller_key key;
	size_t length = strnlen(host, sizeof(key.host));

	key.rank = rank;
	key.pid = rank < 0 ? pid : 0;
	memcpy(key.host, host, length);
	return intern_get_for(&scheduling->callers, &scheduling->guesses, pid, &key,
			      offsetof(struct caller_key, host) + length);
}

static void widen(struct caller_time *caller, int64_t start_us, int64_t end_us)
{
	caller->start_us = caller->end_us ? MIN(caller->start_us, start_us) : start_us;
	caller->end_us = MAX(caller->end_us, end_us);
}

int scheduling_add(struct scheduling *scheduling, const struct entry *entry)
{
	if (entry->type != RECORD_THREAD && entry->type != RECORD_OP)
		return 0;

	struct caller_time *caller = caller_of(scheduling, entry->rank, entry->pid, entry->host);
	if (!caller)
		return -ENOMEM;
	if (entry->type == RECORD_OP) {
		if (!entry->writeback && !entry->wait && entry->op != OP_RELEASE)
			caller->spent_ns[SPENT_STORE] += (double)MIN(entry->io_ns, entry->dur_ns);
		return 0;
	}
	for (size_t i = 0; entry->state && i < COUNT_OF(states); i++)
		if (strcmp(entry->state, states[i]) == 0)
			caller->spent_ns[i] += (double)entry->dur_ns;
	caller->sampled |= entry->sampled;
	widen(caller, entry->ts_us, entry->ts_us + entry->dur_ns / NS_PER_US);
	return 0;
}

int scheduling_merge(struct scheduling *into, const struct scheduling *from)
{
	for (size_t i = 0; i < from->callers.count; i++) {
		const struct caller_time *part = intern_at(&from->callers, i);
		struct caller_time *caller = intern_counterpart(&into->callers, &from->callers, i);

		if (!caller)
			return -ENOMEM;
		for (enum spent spent = 0; spent < SPENT_COUNT; spent++)
			caller->spent_ns[spent] += part->spent_ns[spent];
		caller->sampled |= part->sampled;
		if (part->end_us)
			widen(caller, part->start_us, part->end_us);
	}
	return 0;
}

static double longer_wait_ns(const struct caller_time *caller)
{
	return fmax(caller->spent_ns[SPENT_RUNNABLE], caller->spent_ns[SPENT_STORE]);
}

/* Time asleep tells nothing: idle helper threads have plenty. */
static const char *waited_for(const struct caller_time *caller)
{
	double life_ns = (double)(caller->end_us - caller->start_us) * NS_PER_US;

	if (longer_wait_ns(caller) <= NOTABLE_SHARE * life_ns)
		return "neither";
	return caller->spent_ns[SPENT_RUNNABLE] > caller->spent_ns[SPENT_STORE] ? "cpu" : "store";
}

static json_t *times_json(const struct caller_time *caller)
{
	static const char *const keys[] = {"running_ns", "runnable_ns", "waiting_ns", "store_ns"};
	json_t *times = json_pack("{s:s,s:b}", "waited_for", waited_for(caller), "sampled",
				  caller->sampled);

	for (enum spent spent = 0; spent < SPENT_COUNT; spent++)
		json_object_set_new(times, keys[spent], whole_json(caller->spent_ns[spent]));
	return times;
}

static int by_wait(const void *left, const void *right)
{
	const struct caller_time *a = *(const struct caller_time *const *)left;
	const struct caller_time *b = *(const struct caller_time *const *)right;

	return COMPARE(longer_wait_ns(b), longer_wait_ns(a))
		       ?: COMPARE(intern_number(a), intern_number(b));
}

static json_t *caller_json(const struct scheduling *scheduling, const struct caller_time *caller)
{
	const char *key = intern_key(&scheduling->callers, caller, NULL);
	int32_t ids[2];

	memcpy(ids, key, sizeof(ids));

	json_t *item = json_pack("{s:i}", ids[0] < 0 ? "pid" : "rank", ids[ids[0] < 0]);
	member_set_name(item, "host", key + offsetof(struct caller_key, host));
	json_object_update_new(item, times_json(caller));
	return item;
}

static json_t *list_callers(const struct scheduling *scheduling)
{
	AUTO_FREE void **callers = calloc(scheduling->callers.count + 1, sizeof(void *));
	size_t count = 0;

	if (!callers)
		return NULL;
	for (size_t i = 0; i < scheduling->callers.count; i++) {
		callers[count] = intern_at(&scheduling->callers, i);
		count += ((struct caller_time *)callers[count])->end_us != 0;
	}
	qsort(callers, count, sizeof(void *), by_wait);

	json_t *list = json_array();
	for (size_t i = 0; i < MIN(count, LISTED_CALLERS); i++)
		json_array_append_new(list, caller_json(scheduling, callers[i]));
	return list;
}

int scheduling_report(struct scheduling *scheduling, json_t *report)
{
	json_t *rank;
	size_t i;

	json_array_foreach(json_object_get(report, "ranks"), i, rank) {
		const struct caller_time *caller =
			caller_of(scheduling, (int32_t)member_integer(rank, "rank"), 0,
				  member_text(rank, "host"));

		if (caller && caller->end_us)
			json_object_update_new(rank, times_json(caller));
	}
	return json_object_set_new(report, "scheduling", list_callers(scheduling)) < 0 ? -ENOMEM
										       : 0;
}

static struct units_text time_of(const json_t *object, const char *key)
{
	return words_duration(member_number(object, key));
}

static const char *cause_words(const json_t *caller)
{
	const char *cause = member_text(caller, "waited_for");

	if (strcmp(cause, "cpu") == 0)
		return "a CPU";
	return strcmp(cause, "store") == 0 ? "the store" : "neither";
}

static void explain(json_t *finding, const json_t *rank)
{
	const char *cause = member_text(rank, "waited_for");
	bool is_neither = strcmp(cause, "neither") == 0;

	json_object_set_new(finding, "waited_for", json_string(cause));
	json_object_set_new(
		finding, "text",
		json_sprintf("%s It waited %s for the store and %s for a CPU, so %s held it up.",
			     member_text(finding, "text"), time_of(rank, "store_ns").text,
			     time_of(rank, "runnable_ns").text,
			     is_neither                  ? "something else"
			     : strcmp(cause, "cpu") == 0 ? "the lack of a CPU"
							 : "the store"));
	if (strcmp(cause, "store") != 0)
		json_object_set_new(
			finding, "advice",
			json_string(
				is_neither
					? "Look at what it does between requests; spans can name that."
					: "Check its host's load, and how ranks are bound to cores."));
}

void scheduling_explain(const json_t *report, json_t *findings)
{
	json_t *finding, *rank;
	size_t f, r;

	json_array_foreach(findings, f, finding) {
		if (!json_object_get(finding, "rank") || json_object_get(finding, "pid"))
			continue;
		json_array_foreach(json_object_get(report, "ranks"), r, rank)
			if (member_integer(rank, "rank") == member_integer(finding, "rank") &&
			    strcmp(member_text(rank, "host"), member_text(finding, "host")) == 0 &&
			    json_object_get(rank, "waited_for"))
				explain(finding, rank);
	}
}

void scheduling_print(FILE *out, const json_t *report, size_t most)
{
	const json_t *callers = json_object_get(report, "scheduling");
	size_t count = json_array_size(callers);
	bool sampled = false;

	if (count > 0)
		fprintf(out, "\n%-26s %9s %9s %9s %11s %11s\n", "Threads' time", "running",
			"asleep", "for a CPU", "in store", "waited for");
	for (size_t i = 0; i < MIN(count, most); i++) {
		const json_t *caller = json_array_get(callers, i);
		const char *key = json_object_get(caller, "rank") ? "rank" : "pid";
		char name[256];

		snprintf(name, sizeof(name), "%s %lld on %s", key,
			 (long long)member_integer(caller, key),
			 words_fit(member_text(caller, "host"), 9, false).text);
		words_row(out, "  %s %9s %9s %9s %11s %11s", words_fit(name, 24, true).text,
			  time_of(caller, "running_ns").text, time_of(caller, "waiting_ns").text,
			  time_of(caller, "runnable_ns").text, time_of(caller, "store_ns").text,
			  cause_words(caller));
		sampled |= member_is_true(caller, "sampled");
	}
	if (count > most)
		fprintf(out, "  and %zu more\n", count - most);
	if (sampled)
		fputs("  These are estimates from samples.\n", out);
}
