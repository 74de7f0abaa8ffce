#include "monitor/activity.h"

#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define SHORTEST_INTERVAL_NS (200 * NS_PER_MS)
#define WATCH_NS (15 * NS_PER_S)
#define MOST_COUNTED 16384
#define MOST_LISTED 100

void load_add(struct load *load, enum op op, const struct record_result *result)
{
	uint64_t bytes = MAX(result->ret, 0);

	load->requests++;
	load->errors += result->ret < 0;
	load->bytes_read += op_table[op].moves == MOVES_READ ? bytes : 0;
	load->bytes_written += op_table[op].moves == MOVES_WRITTEN ? bytes : 0;
	load->dur_ns += result->dur_ns;
	load->max_ns = MAX(load->max_ns, result->dur_ns);
}

void load_merge(struct load *into, const struct load *from)
{
	into->requests += from->requests;
	into->errors += from->errors;
	into->bytes_read += from->bytes_read;
	into->bytes_written += from->bytes_written;
	into->dur_ns += from->dur_ns;
	into->max_ns = MAX(into->max_ns, from->max_ns);
}

json_t *load_to_json(const struct load *load)
{
	return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I}", "requests", (json_int_t)load->requests,
			 "errors", (json_int_t)load->errors, "bytes_read",
			 (json_int_t)load->bytes_read, "bytes_written",
			 (json_int_t)load->bytes_written, "dur_ns", (json_int_t)load->dur_ns,
			 "max_ns", (json_int_t)load->max_ns);
}

void activity_init(struct activity *activity)
{
	pthread_mutex_init(&activity->lock, NULL);
	activity->files = activity->ranks = INTERN_OF(struct load);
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
	struct load *load =
		(table->count < MOST_COUNTED ? intern_get : intern_find)(table, key, length);

	if (load)
		load_add(load, op, result);
}

void activity_add(struct activity *activity, const struct record_request *request,
		  const struct record_result *result)
{
	if (request->start_ns + result->dur_ns > activity->watched_until_ns)
		return;

	pthread_mutex_lock(&activity->lock);
	load_add(&activity->ops[request->op], request->op, result);
	if (request->path)
		add_under(&activity->files, request->path, strlen(request->path), request->op,
			  result);
	if (request->rank != NO_RANK)
		add_under(&activity->ranks, &request->rank, sizeof(request->rank), request->op,
			  result);
	pthread_mutex_unlock(&activity->lock);
}

static json_t *list_ops(const struct load *ops)
{
	json_t *list = json_array();

	for (int op = 0; op < OP_COUNT; op++) {
		json_t *item = ops[op].requests ? load_to_json(&ops[op]) : NULL;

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
		const struct load *load = intern_at(table, i);
		const void *key = intern_key(table, load, NULL);
		json_t *item = load_to_json(load);

		if (ranks)
			json_object_set_new(item, "rank", json_integer(*(const int32_t *)key));
		else
			member_set_name(item, "path", key);
		json_array_append_new(list, item);
	}
	intern_free(table);
	sort_by_member(list, "dur_ns", DESCENDING);
	while (json_array_size(list) > MOST_LISTED)
		json_array_remove(list, json_array_size(list) - 1);
	return list;
}

static json_t *end_interval(struct activity *activity, int64_t now_ns)
{
	struct load ops[OP_COUNT];

	pthread_mutex_lock(&activity->lock);
	struct intern files = activity->files;
	struct intern ranks = activity->ranks;
	memcpy(ops, activity->ops, sizeof(ops));
	memset(activity->ops, 0, sizeof(ops));
	activity->files = activity->ranks = INTERN_OF(struct load);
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
