/* Which spans are open: for a request, for a message, and for the status. */

#include <envz.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/proc.h"
#include "base/sort.h"
#include "base/text.h"
#include "daemon/collect/state.h"
#include "daemon/trace/spans.h"

#define MOST_NAMED 8 /* spans in a message */

struct span_thread *spans_find_thread(struct spans *spans, pid_t tid)
{
	for (struct hash_link *link = hash_first(&spans->by_tid, hash_mix(0, (uint64_t)tid)); link;
	     link = hash_next(link)) {
		struct span_thread *thread = CONTAINER_OF(link, struct span_thread, by_tid);

		if (!span_thread_has_ended(thread))
			return thread;
	}
	return NULL;
}

uint64_t spans_find_outer(pid_t tid, const char *socket)
{
	AUTO_FREE char *environment = NULL;
	ssize_t size = proc_read(tid, "environ", &environment);

	if (size <= 0)
		return 0;
	return span_parse_outer(envz_get(environment, (size_t)size, SPAN_OUTER_VARIABLE), socket);
}

uint64_t spans_innermost(void *context, const struct caller *caller)
{
	struct spans *spans = context;

	if (spans->count == 0 && !caller->outer_span)
		return 0;

	pthread_rwlock_rdlock(&spans->lock);
	const struct span_thread *thread = spans_find_thread(spans, caller->tid);
	uint64_t flow = thread ? span_reader_innermost(&thread->reader) : caller->outer_span;
	if (flow)
		flow = span_ends_resolve(spans, thread, flow, clock_now_ns());
	pthread_rwlock_unlock(&spans->lock);
	return flow;
}

static bool find_in_thread(const struct span_thread *thread, uint64_t flow, struct span_item *item)
{
	FOR_EACH_LEVEL(level, &thread->reader)
		if (thread->reader.memory->frames[level].flow == flow)
			return span_reader_frame(&thread->reader, level, clock_now_ns(), item);
	return false;
}

/* Returns the thread in which the span is open. LIKELY, which may be null, is tried first. */
static const struct span_thread *find_span(struct spans *spans, const struct span_thread *likely,
					   uint64_t flow, struct span_item *item)
{
	const struct span_thread *thread;

	if (likely && find_in_thread(likely, flow, item))
		return likely;
	LIST_FOREACH(thread, &spans->threads, link)
		if (find_in_thread(thread, flow, item))
			break;
	return thread;
}

void spans_name(void *context, pid_t tid, uint64_t flow, char *text, size_t size)
{
	struct spans *spans = context;
	struct span_item item;

	text[0] = '\0';
	pthread_rwlock_rdlock(&spans->lock);
	const struct span_thread *thread = spans_find_thread(spans, tid);
	for (int count = 0; flow && (thread = find_span(spans, thread, flow, &item)); count++) {
		if (count == MOST_NAMED || strlen(text) + strlen(item.record.name) + 20 > size) {
			text_append(text, size, " in ...");
			break;
		}
		text_append(text, size, "%s in '%s'", count ? "" : ",", item.record.name);
		flow = span_ends_resolve(spans, thread, item.record.span, clock_now_ns());
	}
	pthread_rwlock_unlock(&spans->lock);
}

static void add_thread(json_t *threads, const struct span_thread *thread)
{
	json_t *open = json_array();
	int64_t now_ns = clock_now_ns();
	struct span_item item;

	FOR_EACH_LEVEL(level, &thread->reader) {
		if (!span_reader_frame(&thread->reader, level, now_ns, &item))
			continue;
		span_thread_sign(thread, &item.record);

		json_t *span = trace_span_to_json(thread->spans->feed, &item.record);
		json_object_set_new(span, "age_ns", json_integer(item.record.dur_ns));
		if (item.deadline_ns)
			json_object_set_new(span, "deadline_ns", json_integer(item.deadline_ns));
		json_array_append_new(open, span);
	}

	const struct record_process *process = &thread->caller.process;
	if (json_array_size(open) == 0)
		json_decref(open);
	else
		json_array_insert_new(
			threads, 0,
			json_pack("{s:i,s:i,s:o*,s:o,s:o}", "pid", process->pid, "tid",
				  thread->caller.tid, "rank",
				  process->rank == NO_RANK ? NULL : json_integer(process->rank),
				  "comm", printable_json(process->comm), "open",
				  sort_by_member(open, "flow", ASCENDING)));
}

json_t *spans_to_json(struct spans *spans)
{
	json_t *threads = json_array();
	const struct span_thread *thread;

	if (!spans)
		return threads;
	pthread_rwlock_rdlock(&spans->lock);
	LIST_FOREACH(thread, &spans->threads, link)
		if (!span_thread_has_ended(thread))
			add_thread(threads, thread);
	pthread_rwlock_unlock(&spans->lock);
	return threads;
}
