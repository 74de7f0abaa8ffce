#include "daemon/collect/collectives.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/ranks.h"
#include "base/sort.h"
#include "base/text.h"
#include "control/status_text.h"
#include "daemon/collect/state.h"

#define MOST_ENDED 100000 /* then all are forgotten, and each rank's next call brings it back */
#define MOST_RANKS (1 << 24)
#define MOMENT_NS (100 * NS_PER_MS) /* in which ends may not have reached us yet */

static const struct record_value *find_value(const struct record_span *span, const char *key,
					     bool is_text)
{
	for (unsigned i = 0; i < span->value_count; i++)
		if (!span->values[i].text == !is_text &&
		    text_equals(span->values[i].key, span->values[i].key_length, key))
			return &span->values[i];
	return NULL;
}

static struct words text_of(const struct record_span *span, const char *key)
{
	const struct record_value *value = find_value(span, key, true);
	struct words out = {""};

	if (value)
		text_append(out.text, sizeof(out.text), "%.*s", value->text_length, value->text);
	return out;
}

bool collective_of(const struct record_span *span, struct collective *collective)
{
	const struct record_value *sequence =
		strcmp(span->comp, "mpiio") == 0 ? find_value(span, "sequence", false) : NULL;
	const struct record_value *file = sequence ? find_value(span, "file", true) : NULL;
	const struct record_value *ranks = file ? find_value(span, "ranks", true) : NULL;

	if (!ranks)
		return false;
	collective->family = hash_bytes(hash_bytes(0, file->text, file->text_length), ranks->text,
					ranks->text_length);
	collective->sequence = sequence->number;
	collective->id = hash_bytes(hash_mix(collective->family, (uint64_t)sequence->number),
				    span->name, strlen(span->name));
	return true;
}

void collectives_note_end(struct collectives *collectives, const struct record_span *span)
{
	struct collective call;

	if (span->open || span->rank == NO_RANK || !collective_of(span, &call))
		return;

	const uint64_t key[] = {call.family, (uint64_t)span->rank};
	pthread_mutex_lock(&collectives->lock);
	if (collectives->ended.count == MOST_ENDED) {
		intern_free(&collectives->ended);
		collectives->ended = INTERN_OF(struct collective);
	}

	struct collective *latest = intern_get(&collectives->ended, key, sizeof(key));
	if (latest)
		*latest = call;
	pthread_mutex_unlock(&collectives->lock);
}

static uint64_t told_key(const struct collective *collective, bool again)
{
	return hash_mix(collective->id, again);
}

bool collectives_is_first(const struct spans *spans, const struct collective *collective,
			  bool again)
{
	uint64_t key = told_key(collective, again);

	return spans->collectives.told[key % TOLD_SLOTS] != key;
}

void collectives_note_told(struct spans *spans, const struct collective *collective, bool again)
{
	struct collectives *collectives = &spans->collectives;
	uint64_t key = told_key(collective, again);

	collectives->told[key % TOLD_SLOTS] = key;
	if (collectives->news_count < TOLD_SLOTS)
		collectives->news[collectives->news_count++] = collective->id;
}

/* A rank of this host. */
struct local {
	int32_t rank;
	int32_t pid;
	int64_t doing_since_ns;
	struct words doing; /* its innermost call or span; empty if it is in none */
};

/* A collective that some thread is in. */
struct gathering {
	struct collective call;
	struct words name, file, ranks;
	int64_t start_ns;
	struct intern inside; /* of nothing, by rank */
};

struct census {
	struct intern locals;
	struct intern gatherings;
};

static void note_doing(struct local *local, int64_t start_ns, const char *name, const char *path)
{
	if (start_ns < local->doing_since_ns)
		return;
	local->doing_since_ns = start_ns;
	local->doing = (struct words){""};
	text_append(local->doing.text, sizeof(local->doing.text), "%s%s%s", name,
		    path && *path ? " on " : "", path ?: "");
}

static void note_span(struct census *census, struct local *local, const struct record_span *span)
{
	struct collective call;

	note_doing(local, span->start_ns, span->name, text_of(span, "file").text);
	if (!collective_of(span, &call))
		return;

	struct gathering *gathering = intern_get(&census->gatherings, &call.id, sizeof(call.id));
	if (!gathering)
		return;
	if (!gathering->start_ns) {
		*gathering = (struct gathering){
			call, .file = text_of(span, "file"), .ranks = text_of(span, "ranks"),
			.start_ns = span->start_ns, .inside = INTERN_OF(char)};
		text_append(gathering->name.text, sizeof(gathering->name.text), "%s", span->name);
	}
	gathering->start_ns = MIN(gathering->start_ns, span->start_ns);
	intern_get(&gathering->inside, &local->rank, sizeof(local->rank));
}

static void note_thread(struct census *census, const struct span_thread *thread)
{
	const struct record_process *process = &thread->caller.process;
	struct local *local = intern_get(&census->locals, &process->rank, sizeof(process->rank));
	struct span_item item;

	if (!local)
		return;
	local->rank = process->rank;
	local->pid = MAX(local->pid, process->pid);
	FOR_EACH_LEVEL(level, &thread->reader)
		if (span_reader_frame(&thread->reader, level, clock_now_ns(), &item))
			note_span(census, local, &item.record);
	for (unsigned level = 0; level < CALL_DEPTH; level++)
		if (span_reader_is_calling(&thread->reader, level) &&
		    span_reader_call(&thread->reader, level, clock_now_ns(), &item))
			note_doing(local, item.call.request.start_ns,
				   op_table[item.call.request.op].name, item.call.request.path);
}

/* The latest that the rank has ended on that file. Its sequence is 0 if there is none. */
static struct collective latest_of(struct collectives *collectives, uint64_t family, int32_t rank)
{
	const uint64_t key[] = {family, (uint64_t)rank};

	pthread_mutex_lock(&collectives->lock);
	const struct collective *found = intern_find(&collectives->ended, key, sizeof(key));
	struct collective latest = found ? *found : (struct collective){0};
	pthread_mutex_unlock(&collectives->lock);
	return latest;
}

static json_t *describe_absent(int32_t rank, const struct local *local)
{
	if (!local)
		return json_pack("{s:i,s:b}", "rank", rank, "ended", true);
	if (!*local->doing.text)
		return json_pack("{s:i,s:i}", "rank", rank, "pid", local->pid);
	return json_pack("{s:i,s:i,s:o,s:I}", "rank", rank, "pid", local->pid, "doing",
			 printable_json(local->doing.text), "age_ns",
			 (json_int_t)(clock_now_ns() - local->doing_since_ns));
}

static json_t *describe(struct spans *spans, struct census *census, struct gathering *gathering)
{
	const struct collective *call = &gathering->call;
	struct ranks_cursor cursor = {.rest = gathering->ranks.text};
	json_t *absent = json_array();
	json_int_t entered = 0, size = ranks_count(gathering->ranks.text);

	for (int32_t rank; size <= MOST_RANKS && (rank = ranks_next(&cursor)) >= 0;) {
		const struct local *local = intern_find(&census->locals, &rank, sizeof(rank));
		struct collective latest = latest_of(&spans->collectives, call->family, rank);

		if (intern_has(&gathering->inside, &rank, sizeof(rank)) || latest.id == call->id ||
		    latest.sequence > call->sequence)
			entered++;
		else if (local || latest.sequence)
			json_array_append_new(absent, describe_absent(rank, local));
	}
	return json_pack("{s:o,s:o,s:I,s:I,s:I,s:I,s:o}", "name",
			 printable_json(gathering->name.text), "file",
			 printable_json(gathering->file.text), "sequence",
			 (json_int_t)call->sequence, "age_ns",
			 (json_int_t)(clock_now_ns() - gathering->start_ns), "ranks", size,
			 "entered", entered, "absent", absent);
}

static bool is_among(uint64_t id, const uint64_t *ids, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (ids[i] == id)
			return true;
	return false;
}

/* With null IDS, all that have lasted for a moment. */
static json_t *list(struct spans *spans, const uint64_t *ids, size_t count)
{
	struct census census = {INTERN_OF(struct local), INTERN_OF(struct gathering)};
	const struct span_thread *thread;
	json_t *found = json_array();

	pthread_rwlock_rdlock(&spans->lock);
	LIST_FOREACH(thread, &spans->threads, link)
		if (!span_thread_has_ended(thread) && thread->caller.process.rank != NO_RANK)
			note_thread(&census, thread);
	pthread_rwlock_unlock(&spans->lock);
	for (size_t i = 0; i < census.gatherings.count; i++) {
		struct gathering *gathering = intern_at(&census.gatherings, i);

		if (ids ? is_among(gathering->call.id, ids, count)
			: clock_now_ns() - gathering->start_ns > MOMENT_NS)
			json_array_append_new(found, describe(spans, &census, gathering));
		intern_free(&gathering->inside);
	}
	intern_free(&census.locals);
	intern_free(&census.gatherings);
	return sort_by_member(found, "age_ns", DESCENDING);
}

json_t *spans_list_collectives(struct spans *spans)
{
	return spans ? list(spans, NULL, 0) : json_array();
}

json_t *collectives_take_news(struct spans *spans)
{
	size_t count = spans->collectives.news_count;

	spans->collectives.news_count = 0;
	return count ? list(spans, spans->collectives.news, count) : NULL;
}

void collectives_tell(struct spans *spans, const json_t *list)
{
	const json_t *collective;
	size_t i;

	json_array_foreach(list, i, collective)
		log_message(spans->monitor->log, "%s", status_say_collective(collective).text);
}
