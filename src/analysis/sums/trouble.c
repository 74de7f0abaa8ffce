#include "analysis/sums/trouble.h"

#include <stdio.h>
#include <string.h>

#include "analysis/reader/recordings.h"
#include "analysis/sums/stack_groups.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"
#include "base/text.h"

#define MAX_WATCHED 10000
#define MAX_ERROR_KINDS 1000
#define SETTLED_ROUNDS 100 /* of a habit, after which its requests are no longer kept */

struct error_kind {
	uint64_t count;
	json_t *first;
};

void trouble_init(struct trouble *trouble)
{
	trouble->watched = INTERN_OF(struct watched);
	trouble->errors = INTERN_OF(struct error_kind);
	trouble->categories = CATEGORIES_ALL;
	blocked_waits_init(&trouble->blocked);
	habits_init(&trouble->habits);
	sites_init(&trouble->sites);
}

void trouble_free(struct trouble *trouble)
{
	for (size_t i = 0; i < trouble->watched.count; i++) {
		struct watched *watched = intern_at(&trouble->watched, i);

		json_decref(watched->record);
		json_decref(watched->answer);
	}
	for (size_t i = 0; i < trouble->errors.count; i++)
		json_decref(((struct error_kind *)intern_at(&trouble->errors, i))->first);
	json_decref(trouble->header);
	intern_free(&trouble->watched);
	intern_free(&trouble->errors);
	blocked_waits_free(&trouble->blocked);
	habits_free(&trouble->habits);
	sites_free(&trouble->sites);
	unseen_sum_free(&trouble->unseen);
}

/* Under a mount the kernel gives these answers itself, from what a lookup has told it. */
static bool tells_of_name(const struct entry *entry)
{
	return entry->ret == -ENOENT || entry->ret == -EEXIST || entry->ret == -ENOTDIR ||
	       entry->ret == -EISDIR || entry->ret == -ELOOP ||
	       (entry->op == OP_READLINK && entry->ret == -EINVAL);
}

/* Answers to a question, which every healthy program gets. */
static bool is_routine(const struct entry *entry)
{
	if (entry->via == VIA_SHORTCUT && !entry->injected && tells_of_name(entry))
		return true;

	switch (entry->op) {
	case OP_LOOKUP:
	case OP_STAT:
	case OP_ACCESS:
		return entry->ret == -ENOENT;
	case OP_GETXATTR:
	case OP_LISTXATTR:
	case OP_REMOVEXATTR:
		return entry->ret == -ENODATA || entry->ret == -ERANGE || entry->ret == -EOPNOTSUPP;
	case OP_IOCTL:
		return entry->ret == -ENOTTY;
	case OP_LSEEK:
		return entry->ret == -ENXIO;
	case OP_SETLK:
	case OP_FLOCK:
		/* A signal ends a wait, and the kernel or the program then asks again. */
		return (entry->ret == -EAGAIN && entry->via != VIA_NONE) ||
		       (entry->ret == -EINTR && entry->wait);
	default:
		return false;
	}
}

static int add_error(struct trouble *trouble, const struct entry *entry)
{
	char key[96];
	int length =
		snprintf(key, sizeof(key), "%.64s %lld %d", entry->op_name ? entry->op_name : "",
			 (long long)entry->ret, entry->injected);

	if (trouble->errors.count >= MAX_ERROR_KINDS && !intern_find(&trouble->errors, key, length))
		return 0;
	struct error_kind *kind = intern_get(&trouble->errors, key, length);
	if (!kind)
		return -ENOMEM;

	kind->count += entry->count;
	if (!kind->first) {
		kind->first =
			json_pack("{s:o,s:o,s:I,s:b}", "op",
				  printable_json(entry->op_name ? entry->op_name : "?"), "error",
				  printable_json(entry->error ? entry->error : "?"), "flow",
				  (json_int_t)entry->flow, "injected", entry->injected);
		member_set_name(kind->first, "path", entry->path ? entry->path : "");
	}
	return 0;
}

static void note_answer(struct watched *watched, const struct answer *answer)
{
	/* These are what flowfs says in place of a call that has not returned. */
	watched->given_up |= answer->ret == -ENOTCONN && !watched->returned;
	watched->blocked_by = answer->blocked_by;
	if (!watched->given_up) {
		watched->returned = true;
		watched->ret = answer->ret;
		watched->dur_ns = answer->dur_ns;
	}
}

/* Leaves *WATCHED null if a new one finds MOST there already. */
static int watch(struct trouble *trouble, uint64_t mount, uint64_t flow, size_t most,
		 struct watched **watched)
{
	const uint64_t key[] = {mount, flow};
	const struct answer *answer = &trouble->recent[flow % RECENT_ANSWERS];

	*watched = intern_find(&trouble->watched, key, sizeof(key));
	if (*watched || trouble->watched.count >= most)
		return 0;
	*watched = intern_get(&trouble->watched, key, sizeof(key));
	if (!*watched)
		return -ENOMEM;
	(*watched)->mount = mount;
	if (memcmp(answer->key, key, sizeof(key)) == 0)
		note_answer(*watched, answer);
	return 0;
}

/* Takes an op record, or the record of a span that ended. */
static void add_answer(struct trouble *trouble, const struct entry *entry)
{
	/* The watchdog looks no more often than this. */
	bool is_notable = entry->dur_ns >= NS_PER_MS || entry->ret == -ETIMEDOUT;

	if (!is_notable && trouble->watched.count == 0)
		return;

	const struct answer answer = {
		{entry->mount, entry->flow}, entry->ret, entry->dur_ns, entry->blocked_by};
	struct watched *watched = intern_find(&trouble->watched, answer.key, sizeof(answer.key));
	if (watched)
		note_answer(watched, &answer);
	else if (is_notable)
		trouble->recent[entry->flow % RECENT_ANSWERS] = answer;
}

static int keep_long(struct trouble *trouble, const struct entry *entry)
{
	struct habit_keys keys = habit_keys_of(entry);
	bool is_settled = habits_explain(&trouble->habits, &keys, entry->dur_ns, SETTLED_ROUNDS);
	struct watched *watched;
	int r = watch(trouble, entry->mount, entry->flow, is_settled ? 0 : MAX_WATCHED, &watched);

	if (watched && !watched->answer) {
		watched->answer = entry_to_json(entry);
		watched->habits = keys;
		watched->injected |= entry->injected;
	}
	return r;
}

static int add_cut_off(struct trouble *trouble, const struct entry *entry)
{
	struct watched *watched;
	int r = watch(trouble, entry->mount, entry->flow, (size_t)MAX_WATCHED * 2, &watched);

	if (watched && !watched->answer) {
		watched->answer = entry_to_json(entry);
		watched->habits = habit_keys_of(entry);
		watched->injected |= entry->injected;
		watched->cut_off = true;
		watched->dur_ns = entry->dur_ns;
	}
	return r;
}

static int add_request(struct trouble *trouble, const struct entry *entry)
{
	struct watched *blocker = NULL;
	int r = 0;

	if (entry->unfinished)
		return add_cut_off(trouble, entry);

	add_answer(trouble, entry);
	if (trouble->blocked.waits.count > 0)
		blocked_waits_resume(&trouble->blocked, entry);
	if (trouble->habits.ops || entry->dur_ns >= LONG_REQUEST_NS)
		r = habits_add(&trouble->habits, entry);
	if (r == 0 && request_is_long(entry))
		r = keep_long(trouble, entry);
	if (r == 0 && entry->blocked_by)
		r = watch(trouble, entry->mount, entry->blocked_by, MAX_WATCHED, &blocker);
	if (blocker)
		blocker->held_back++;
	return r == 0 && entry->ret < 0 && !is_routine(entry) ? add_error(trouble, entry) : r;
}

static int add_sum(struct trouble *trouble, const struct entry *entry)
{
	int r = trouble->habits.ops ? habits_add(&trouble->habits, entry) : 0;

	return r == 0 && entry->ret < 0 && !is_routine(entry) ? add_error(trouble, entry) : r;
}

static void note_report(struct watched *watched, const struct entry *entry)
{
	if (entry->type == RECORD_LATE) {
		watched->given_up = watched->returned = true;
		watched->ret = entry->ret;
		watched->dur_ns = entry->dur_ns;
		return;
	}
	if (entry->type == RECORD_TIMEOUT) {
		bool failed = !watched->is_span && entry->via != VIA_SHORTCUT &&
			      strcmp(member_text(entry->json, "action"), "warn") != 0;

		/* The answer that we took for the call's own was the deadline's. */
		if (failed && !watched->given_up)
			watched->returned = false;
		watched->given_up |= failed;
		watched->timed_out = true;
	}
	if (entry->type == RECORD_TIMEOUT || !watched->record) {
		AUTO_JSON json_t *earlier = watched->record;

		watched->record = json_deep_copy(entry->json);
		stack_inherit(watched->record, earlier);
	}
}

static int add_report(struct trouble *trouble, const struct entry *entry)
{
	bool is_span = entry_is_of_span(entry);
	struct watched *watched;

	if (is_span && entry->type == RECORD_SLOW)
		return 0;
	trouble->timeout_count += entry->type == RECORD_TIMEOUT;
	trouble->span_timeout_count += is_span;

	/* Slow requests must not crowd out timeouts. */
	int r = watch(trouble, entry->mount, entry->flow,
		      (size_t)MAX_WATCHED * (entry->type == RECORD_SLOW ? 1 : 2), &watched);
	if (!watched)
		return r;
	watched->is_span = is_span;
	watched->injected |= entry->injected;
	watched->op_expected |= recording_expects_answer(
		entry->trace == trouble->headed_trace ? trouble->header : NULL, entry);
	note_report(watched, entry);
	return 0;
}

int trouble_add(struct trouble *trouble, const struct entry *entry)
{
	int r = sites_add(&trouble->sites, entry);
	if (r < 0)
		return r;

	if (entry->type == ENTRY_UNSEEN)
		return unseen_sum_add(&trouble->unseen, entry);

	switch (entry->type) {
	case RECORD_OP:
		return add_request(trouble, entry);
	case RECORD_SUM:
		return entry_is_span_sum(entry) ? 0 : add_sum(trouble, entry);
	case RECORD_SPAN:
		if (!entry->is_open)
			add_answer(trouble, entry);
		return 0;
	case RECORD_SLOW:
	case RECORD_TIMEOUT:
	case RECORD_LATE:
		return add_report(trouble, entry);
	case RECORD_BLOCKED:
		return blocked_waits_add(&trouble->blocked, entry);
	case RECORD_HEADER:
		json_decref(trouble->header);
		trouble->header = json_deep_copy(entry->json);
		trouble->headed_trace = entry->trace;
		trouble->categories =
			recording_categories(json_object_get(entry->json, "categories"));
		return 0;
	default:
		return 0;
	}
}

static int merge_errors(struct trouble *into, const struct trouble *from)
{
	for (size_t i = 0; i < from->errors.count; i++) {
		const struct error_kind *part = intern_at(&from->errors, i);
		size_t length;
		const char *key = intern_key(&from->errors, part, &length);

		if (into->errors.count >= MAX_ERROR_KINDS &&
		    !intern_find(&into->errors, key, length))
			continue;

		struct error_kind *kind = intern_get(&into->errors, key, length);
		if (!kind)
			return -ENOMEM;
		if (kind->count == 0)
			kind->first = json_incref(part->first);
		kind->count += part->count;
	}
	return 0;
}

int trouble_merge(struct trouble *into, const struct trouble *from)
{
	into->timeout_count += from->timeout_count;
	into->span_timeout_count += from->span_timeout_count;
	for (size_t i = 0; i < from->watched.count; i++) {
		const struct watched *part = intern_at(&from->watched, i);

		if (into->watched.count >= MAX_WATCHED * (part->timed_out ? 2 : 1))
			continue;

		struct watched *watched = intern_counterpart(&into->watched, &from->watched, i);
		if (!watched)
			return -ENOMEM;
		json_decref(watched->record);
		json_decref(watched->answer);
		*watched = *part;
		json_incref(watched->record);
		json_incref(watched->answer);
	}
	if (habits_merge(&into->habits, &from->habits) < 0 ||
	    sites_merge(&into->sites, &from->sites) < 0 ||
	    unseen_sum_merge(&into->unseen, &from->unseen) < 0)
		return -ENOMEM;
	return blocked_waits_merge(&into->blocked, &from->blocked) ?: merge_errors(into, from);
}

static json_t *list_errors(const struct trouble *trouble)
{
	json_t *list = json_array();

	for (size_t i = 0; i < trouble->errors.count; i++) {
		const struct error_kind *kind = intern_at(&trouble->errors, i);

		json_object_set_new(kind->first, "count", json_integer((json_int_t)kind->count));
		json_array_append(list, kind->first);
	}
	return sort_by_member(list, "count", DESCENDING);
}

json_t *watched_error(const struct watched *watched)
{
	if (!watched->returned || watched->ret >= 0)
		return NULL;

	int number = (int)MIN(-watched->ret, INT32_MAX);
	return text_errno_name(number) ? json_string(text_errno_name(number))
				       : json_sprintf("E%d", number);
}

void trouble_report(const struct trouble *trouble, json_t *report)
{
	json_t *timeouts = json_array();
	json_t *unfinished = json_array();

	for (size_t i = 0; i < trouble->watched.count; i++) {
		const struct watched *watched = intern_at(&trouble->watched, i);

		if (!watched->record && watched->cut_off)
			json_array_append(unfinished, watched->answer);
		if (!watched->record)
			continue;
		if (watched->is_span && watched->returned)
			json_object_set_new(watched->record, "late_dur_ns",
					    json_integer(watched->dur_ns));
		else if (watched->returned)
			json_object_update_new(watched->record,
					       json_pack("{s:I,s:o*,s:I}", "late_ret",
							 (json_int_t)watched->ret, "late_error",
							 watched_error(watched), "late_dur_ns",
							 (json_int_t)watched->dur_ns));
		else if (!watched->is_span &&
			 (watched->given_up || watched->op_expected || watched->cut_off))
			json_array_append(unfinished, watched->record);
		else if (!watched->is_span)
			json_object_set_new(watched->record, "end_unrecorded", json_true());
		if (watched->timed_out)
			json_array_append(timeouts, watched->record);
	}
	blocked_waits_report(&trouble->blocked, report);
	unseen_sum_report(&trouble->unseen, report);
	json_object_set_new(report, "span_timeout_count",
			    json_integer((json_int_t)trouble->span_timeout_count));
	json_object_update_new(report, json_pack("{s:o,s:I,s:o,s:o}", "timeouts",
						 sort_by_member(timeouts, "ts_us", ASCENDING),
						 "timeout_count",
						 (json_int_t)trouble->timeout_count, "unfinished",
						 sort_by_member(unfinished, "ts_us", ASCENDING),
						 "errors", list_errors(trouble)));
}
