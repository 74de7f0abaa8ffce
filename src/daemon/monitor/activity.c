#include "daemon/monitor/activity.h"

#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define SHORTEST_INTERVAL_NS (200 * NS_PER_MS)
#define WATCH_NS (15 * NS_PER_S)
#define MOST_COUNTED 16384
#define MOST_LISTED 100

void tally_add_result(struct tally *tally, enum op op, const struct record_result *result)
{
	uint64_t bytes = MAX(result->ret, 0);

	tally_merge(tally, &(struct tally){
				   .requests = 1,
				   .errors = result->ret < 0,
				   .bytes_read = op_table[op].moves == MOVES_READ ? bytes : 0,
				   .bytes_written = op_table[op].moves == MOVES_WRITTEN ? bytes : 0,
				   .dur_ns = (double)result->dur_ns,
				   .max_ns = result->dur_ns,
			   });
}

json_t *tally_to_status(const struct tally *tally)
{
	return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I}", "requests", (json_int_t)tally->requests,
			 "errors", (json_int_t)tally->errors, "bytes_read",
			 (json_int_t)tally->bytes_read, "bytes_written",
			 (json_int_t)tally->bytes_written, "dur_ns", (json_int_t)tally->dur_ns,
			 "max_ns", (json_int_t)tally->max_ns);
}

void activity_init(struct activity *activity)
{
	pthread_mutex_init(&activity->lock, NULL);
	activity->files = activity->ranks = INTERN_OF(struct tally);
}

void activity_destroy(struct activity *activity)
{
	intern_free(&activity->files);
	intern_free(&activity->ranks);
	json_decref(activity->latest);
}

static void add_under(struct intern *table, const void *key, size_t length, enum op op,
		      const struct record_result *result)
{
	struct tally *tally =
		(table->count < MOST_COUNTED ? intern_get : intern_find)(table, key, length);

	if (tally)
		tally_add_result(tally, op, result);
}

void activity_add(struct activity *activity, const struct record_request *request,
		  const struct record_result *result)
{
	if (request->start_ns + result->dur_ns > activity->watched_until_ns)
		return;

	pthread_mutex_lock(&activity->lock);
	tally_add_result(&activity->ops[request->op], request->op, result);
	if (request->path)
		add_under(&activity->files, request->path, strlen(request->path), request->op,
			  result);
	if (request->rank != NO_RANK)
		add_under(&activity->ranks, &request->rank, sizeof(request->rank), request->op,
			  result);
	pthread_mutex_unlock(&activity->lock);
}

static json_t *list_ops(const struct tally *ops)
{
	json_t *list = json_array();

	for (int op = 0; op < OP_COUNT; op++) {
		json_t *item = ops[op].requests ? tally_to_status(&ops[op]) : NULL;

		if (item && json_array_append_new(list, item) == 0)
			json_object_set_new(item, "op", json_string(op_table[op].name));
	}
	return sort_by_member(list, "dur_ns", DESCENDING);
}

/* Frees the table. */
static json_t *list_busiest(struct intern *table, bool ranks)
{
	json_t *list = json_array();

	for (size_t i = 0; i < table->count; i++) {
		const struct tally *tally = intern_at(table, i);
		const void *key = intern_key(table, tally, NULL);
		json_t *item = tally_to_status(tally);

		if (ranks)
			json_object_set_new(item, "rank", json_integer(*(const int32_t *)key));
		else
			member_set_name(item, "path", key);
		json_array_append_new(list, item);
	}
	intern_free(table);
	return sort_keep_first(sort_by_member(list, "dur_ns", DESCENDING), MOST_LISTED);
}

static json_t *end_interval(struct activity *activity, int64_t now_ns)
{
	struct tally ops[OP_COUNT];

	pthread_mutex_lock(&activity->lock);
	struct intern files = activity->files;
	struct intern ranks = activity->ranks;
	memcpy(ops, activity->ops, sizeof(ops));
	memset(activity->ops, 0, sizeof(ops));
	activity->files = activity->ranks = INTERN_OF(struct tally);
	pthread_mutex_unlock(&activity->lock);

	json_int_t interval_ns = now_ns - activity->since_ns;
	activity->since_ns = now_ns;
	return json_pack("{s:I,s:o,s:o,s:o}", "interval_ns", interval_ns, "ops", list_ops(ops),
			 "files", list_busiest(&files, false), "ranks", list_busiest(&ranks, true));
}

json_t *activity_watch(struct activity *activity)
{
	int64_t now_ns = clock_now_ns();
	bool fresh = now_ns > activity->watched_until_ns;

	/* What an earlier viewer left behind is thrown away. */
	if (fresh)
		json_decref(end_interval(activity, now_ns));
	if (fresh || now_ns - activity->since_ns >= SHORTEST_INTERVAL_NS) {
		json_decref(activity->latest);
		activity->latest = end_interval(activity, now_ns);
	}
	activity->watched_until_ns = now_ns + WATCH_NS;
	return json_incref(activity->latest);
}
