/*
 * A span takes along what was summed within it, and later sums would be lost to it. Other threads'
 * queues may still hold some, so a span that was lent waits here until a whole pass has followed
 * its end. So do the spans around it.
 */
#include "base/clock.h"
#include "daemon/collect/state.h"
#include "daemon/trace/spans.h"

#define MOST_HELD 65536
#define LONGEST_HOLD_NS (2 * NS_PER_S) /* while programs keep joining */

struct held_span {
	struct record_span record;
	char text[];
};

static const char *carry(char **room, const char *text, size_t length)
{
	char *copy = *room;

	*room += length;
	return text ? memcpy(copy, text, length) : NULL;
}

static struct held_span *copy_of(const struct record_span *span)
{
	size_t comm_size = strlen(span->comm) + 1, size = comm_size;

	for (unsigned i = 0; i < span->value_count; i++)
		size += (size_t)span->values[i].key_length + span->values[i].text_length;

	struct held_span *held = malloc(sizeof(*held) + size);
	if (!held)
		return NULL;

	char *room = held->text;
	held->record = *span;
	held->record.comm = carry(&room, span->comm, comm_size);
	for (unsigned i = 0; i < span->value_count; i++) {
		struct record_value *value = &held->record.values[i];

		value->key = carry(&room, value->key, value->key_length);
		value->text = carry(&room, value->text, value->text_length);
	}
	return held;
}

bool held_add(struct span_thread *thread, const struct record_span *span)
{
	struct spans *spans = thread->spans;
	struct held_spans *held = &spans->held;

	if (!trace_sums_quick_spans(spans->feed) || held->count == MOST_HELD ||
	    (!span->open && span->start_ns > thread->held_start_ns &&
	     !span_ends_has(&spans->ends, span->flow)))
		return false;
	held->list = held->list ?: calloc(MOST_HELD, sizeof(void *));

	struct held_span *copy = held->list ? copy_of(span) : NULL;
	if (!copy)
		return false;
	held->list[held->count++] = copy;
	thread->held_start_ns = MAX(thread->held_start_ns, span->start_ns);
	return true;
}

int64_t held_ripe_ns(struct spans *spans)
{
	int64_t now_ns = clock_now_ns();

	return spans->held.count && spans_await_handshakes(spans, 0) ? now_ns
								     : now_ns - LONGEST_HOLD_NS;
}

static int innermost_first(const void *left, const void *right)
{
	const struct held_span *const *a = left, *const *b = right;

	return COMPARE((*b)->record.start_ns, (*a)->record.start_ns)
		       ?: COMPARE((*a)->record.dur_ns, (*b)->record.dur_ns);
}

void held_release(struct spans *spans, int64_t ripe_ns)
{
	struct held_spans *held = &spans->held;
	size_t kept = 0;

	if (held->count)
		qsort(held->list, held->count, sizeof(void *), innermost_first);
	for (size_t i = 0; i < held->count; i++) {
		struct held_span *span = held->list[i];

		if (span->record.start_ns + span->record.dur_ns > ripe_ns) {
			held->list[kept++] = span;
			continue;
		}
		trace_span(spans->feed, &span->record);
		free(span);
	}
	held->count = kept;
}
