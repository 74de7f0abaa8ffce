#include "daemon/collect/reader.h"

#include <linux/futex.h>

#include "base/clock.h"
#include "base/util.h"

#define MOST_DROPPED (UINT64_C(1) << 40)
#define GIVE_BACK_BYTES (64 * KIB) /* of room at a time, so that no cache line is fought over */
#define FRAME_TRIES 4

/* A thread may go on while we read, so its clock may be somewhat ahead of ours. */
#define LEAD_NS (3600 * NS_PER_S)

static bool is_repeated(const struct record_span *span, const struct record_value *value)
{
	for (const struct record_value *other = span->values; other < value; other++)
		if (!other->text == !value->text && other->key_length == value->key_length &&
		    memcmp(other->key, value->key, value->key_length) == 0)
			return true;
	return false;
}

static bool take_values(struct record_span *span, const char *at, size_t length)
{
	struct span_value_head head;

	for (span->value_count = 0; length > 0; span->value_count++) {
		if (length < sizeof(head) || span->value_count == SPAN_VALUES_MAX)
			return false;
		memcpy(&head, at, sizeof(head));

		struct record_value *value = &span->values[span->value_count];
		size_t size = sizeof(head) + head.key_length + head.length;
		if (size > length || (!head.is_text && head.length != sizeof(value->number)))
			return false;

		const char *bytes = at + sizeof(head) + head.key_length;
		*value = (struct record_value){at + sizeof(head), head.is_text ? bytes : NULL,
					       head.key_length, head.length, 0};
		if (!head.is_text)
			memcpy(&value->number, bytes, sizeof(value->number));
		if (is_repeated(span, value))
			return false;
		at += size;
		length -= size;
	}
	return true;
}

static bool take_span(struct span_item *item, const struct span_entry *entry, int64_t now_ns)
{
	struct record_span *span = &item->record;
	const char *comp = item->text + entry->name_length;

	if (!span_is_flow(entry->flow) || entry->flow == entry->outer ||
	    entry->comp_length > SPAN_COMP_MAX || entry->values_length > SPAN_VALUES_BYTES ||
	    entry->dur_ns < 0 || entry->dur_ns > now_ns + LEAD_NS - entry->start_ns ||
	    entry->cpu_ns > entry->dur_ns)
		return false;
	*(char *)mempcpy(span->comp, comp, entry->comp_length) = '\0';
	span->flow = entry->flow;
	span->dur_ns = entry->dur_ns;
	span->cpu_ns = entry->cpu_ns;
	span->open = false;

	/* A signal handler may have jumped out of a change, and the span is still good. */
	if (!take_values(span, comp + entry->comp_length, entry->values_length))
		span->value_count = 0;
	return true;
}

/* ITEM has the text that follows ENTRY. */
static bool take_entry(struct span_item *item, const struct span_entry *entry, int64_t now_ns)
{
	struct record_span *record = &item->record;

	item->kind = entry->kind;
	if (entry->kind == SPAN_ENTRY_FUNCTIONS)
		return item->length > 0 && item->text[item->length - 1] == '\0';
	if (entry->start_ns <= 0 || entry->start_ns > now_ns + LEAD_NS ||
	    (entry->outer && !span_is_flow(entry->outer)))
		return false;

	*(char *)mempcpy(record->name, item->text, entry->name_length) = '\0';
	record->span = entry->outer;
	record->start_ns = entry->start_ns;
	if (entry->kind == SPAN_ENTRY_LINK) {
		record->id = (int64_t)entry->flow;
		record->phase = entry->phase;
		return entry->phase < LINK_PHASE_COUNT;
	}
	return (entry->kind == SPAN_ENTRY_SPAN || entry->kind == SPAN_ENTRY_START) &&
	       take_span(item, entry, now_ns);
}

/* Returns false if there is no telling where the next entry starts. */
static bool copy_entry(struct span_reader *reader, uint64_t head, struct span_entry *entry,
		       struct span_item *item)
{
	const char *at = reader->memory->queue + reader->tail % SPAN_QUEUE_BYTES;

	memcpy(entry, at, sizeof(*entry));
	atomic_signal_fence(memory_order_seq_cst); /* or the compiler might read it twice */

	uint64_t room = span_entry_room(span_entry_length(entry));
	if (room > SPAN_ENTRY_MAX || room > head - reader->tail ||
	    head - reader->tail > SPAN_QUEUE_BYTES)
		return false;
	item->length = span_entry_length(entry) - sizeof(*entry);
	memcpy(item->text, at + sizeof(*entry), item->length);
	reader->tail += room;
	return true;
}

uint64_t span_reader_drain(struct span_reader *reader, int64_t now_ns, span_visitor *visit,
			   void *context)
{
	struct span_memory *memory = reader->memory;
	uint64_t head = atomic_load_explicit(&memory->head, memory_order_acquire);
	uint64_t dropped = memory->dropped;
	uint64_t lost = dropped - reader->dropped < MOST_DROPPED ? dropped - reader->dropped : 1;
	struct span_entry entry;
	struct span_item item;

	reader->dropped = dropped;
	for (uint64_t given = reader->tail; reader->tail != head;) {
		if (!copy_entry(reader, head, &entry, &item)) {
			reader->tail = head;
			lost++;
		} else if (!take_entry(&item, &entry, now_ns)) {
			lost++;
		} else if (item.kind != SPAN_ENTRY_SPAN) {
			visit(&item, context);
		} else if (entry.flow != reader->last_flow) {
			/* A span comes twice if a signal handler has jumped out of its end. */
			reader->last_flow = entry.flow;
			visit(&item, context);
		}
		if (reader->tail - given >= GIVE_BACK_BYTES || reader->tail == head) {
			given = reader->tail;
			atomic_store_explicit(&memory->tail, given, memory_order_release);
		}
	}
	return lost;
}

unsigned span_reader_depth(const struct span_reader *reader)
{
	unsigned depth = reader->memory->depth;

	return MIN(depth, SPAN_DEPTH);
}

uint64_t span_reader_innermost(const struct span_reader *reader)
{
	uint64_t flow = reader->memory->innermost;

	return span_is_flow(flow) ? flow : 0;
}

bool span_reader_has_ended(const struct span_reader *reader)
{
	return reader->memory->ended ||
	       __atomic_load_n(&reader->memory->life.__data.__lock, __ATOMIC_ACQUIRE) &
		       FUTEX_OWNER_DIED;
}

/* Returns whether the values held still. */
static bool copy_frame(const struct span_frame *frame, struct span_entry *entry,
		       struct span_item *item)
{
	uint32_t version = frame->version;

	*entry = frame->entry;
	atomic_signal_fence(memory_order_seq_cst);
	item->length = MIN(span_entry_length(entry) - sizeof(*entry), sizeof(frame->text));
	memcpy(item->text, frame->text, item->length);
	item->deadline_ns = frame->deadline_ns;
	atomic_thread_fence(memory_order_acquire);
	return version % 2 == 0 && version == frame->version;
}

bool span_reader_frame(const struct span_reader *reader, unsigned level, int64_t now_ns,
		       struct span_item *item)
{
	const struct span_frame *frame = &reader->memory->frames[level];
	uint64_t flow = frame->flow;
	struct span_entry entry;
	bool steady = false;

	for (int tries = 0; tries < FRAME_TRIES && !steady; tries++)
		steady = copy_frame(frame, &entry, item);
	if (flow != entry.flow || flow != frame->flow || level >= span_reader_depth(reader))
		return false;

	entry.kind = SPAN_ENTRY_SPAN;
	entry.dur_ns = entry.start_ns > 0 ? MAX(now_ns - entry.start_ns, 0) : 0;
	entry.cpu_ns = -1;
	if (!steady)
		entry.values_length = 0;
	if (!take_entry(item, &entry, now_ns))
		return false;
	item->record.open = true;
	item->deadline_ns = MAX(item->deadline_ns, 0);
	return true;
}
