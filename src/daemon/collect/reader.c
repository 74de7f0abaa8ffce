#include "daemon/collect/reader.h"

#include <linux/futex.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/config.h"

#define MOST_DROPPED (UINT64_C(1) << 40)
#define GIVE_BACK_BYTES (64 * KIB) /* of room at a time, so that no cache line is fought over */
#define FRAME_TRIES 4
#define MOST_ERRNO 4095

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

static void take_numbers(struct span_call *call, const struct call_values *values)
{
	static const char *const locks[] = {NULL, "read", "write", "unlock"};
	struct record_request *request = &call->request;
	unsigned traits = values->traits;

	call->number = values->number;
	call->traits = traits;
	request->op = values->op;
	request->has = values->has & ~(values->offset < 0 ? HAS_OFFSET : 0) &
		       ~(values->new_offset < 0 ? HAS_NEW_OFFSET : 0);
	request->set = values->set & (2 * SET_MTIME - 1);
	request->lock = locks[values->lock % COUNT_OF(locks)];
	request->offset = values->offset;
	request->new_offset = values->new_offset;
	request->size = values->size;
	request->flags = request->command = values->flags;
	request->mode = values->mode & (S_IFMT | ALLPERMS);
	request->owner = values->owner;
	request->group = values->group;
	request->datasync = traits & CALL_DATASYNC;
	request->wait = traits & CALL_WAITS;
	request->deleted = traits & CALL_DELETED;
	request->injected = traits & CALL_INJECTED;
	request->unfinished = traits & CALL_UNFINISHED;
	request->writeback = request->mapped = false;
}

/* The path moves down by a byte, so that it and the text after it both get a terminator. */
static bool take_call(struct span_item *item, const struct span_entry *entry, int64_t now_ns)
{
	struct span_call *call = &item->call;
	struct record_request *request = &call->request;
	struct call_values values;

	if (item->length < sizeof(values) || item->length > sizeof(values) + 2 * CALL_PATH_MAX)
		return false;
	memcpy(&values, item->text, sizeof(values));

	size_t length = item->length - sizeof(values);
	char *path = item->text + sizeof(values) - 1;
	if (values.op >= OP_COUNT || values.path_length > length || values.ret < -MOST_ERRNO ||
	    entry->dur_ns < 0 || entry->dur_ns > now_ns + LEAD_NS - entry->start_ns)
		return false;
	memmove(path, path + 1, values.path_length);
	path[values.path_length] = item->text[item->length] = '\0';

	const char *other = length > values.path_length ? path + values.path_length + 1 : NULL;
	bool is_xattr = op_table[values.op].category == CATEGORY_XATTR;
	take_numbers(call, &values);
	request->span = entry->outer;
	request->start_ns = entry->start_ns;
	request->name = request->comp = NULL;
	request->stack = NULL;
	request->value_count = 0;
	request->path = *path == '/' ? path : NULL;
	request->target = values.op == OP_SYMLINK ? other : NULL;
	request->xattr = is_xattr ? other : NULL;
	request->new_path = other && *other == '/' && !is_xattr && !request->target ? other : NULL;
	call->token = entry->flow;
	call->result = (struct record_result){
		.ret = values.ret,
		.dur_ns = entry->dur_ns,
		.io_ns = entry->dur_ns,
		.cpu_ns = MIN(entry->cpu_ns, entry->dur_ns),
		.via = VIA_SHORTCUT,
	};
	return true;
}

/* Out of range stays out of range. */
static int64_t our_time(const struct span_reader *reader, int64_t theirs_ns)
{
	int64_t ours_ns;

	return __builtin_add_overflow(theirs_ns, reader->clock_offset_ns, &ours_ns) ? 0 : ours_ns;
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
	if (entry->kind == SPAN_ENTRY_CALL)
		return take_call(item, entry, now_ns);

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
	entry->start_ns = our_time(reader, entry->start_ns);
	reader->tail += room;
	return true;
}

bool span_reader_is_last_call(const struct span_reader *reader, const struct span_call *call)
{
	return reader->last_call.number == call->number &&
	       reader->last_call.start_ns == call->request.start_ns;
}

static uint64_t take_dropped(struct span_reader *reader, size_t kind)
{
	uint64_t count = reader->memory->dropped[kind] - reader->dropped[kind];

	reader->dropped[kind] += count;
	return count < MOST_DROPPED ? count : 1;
}

struct span_losses span_reader_drain(struct span_reader *reader, int64_t now_ns,
				     span_visitor *visit, void *context)
{
	struct span_memory *memory = reader->memory;
	uint64_t head = atomic_load_explicit(&memory->head, memory_order_acquire);
	struct span_losses lost = {take_dropped(reader, 0), take_dropped(reader, 1)};
	struct span_entry entry;
	struct span_item item;

	for (uint64_t given = reader->tail; reader->tail != head;) {
		if (!copy_entry(reader, head, &entry, &item)) {
			reader->tail = head;
			lost.spans++;
		} else if (!take_entry(&item, &entry, now_ns)) {
			lost.spans++;
		} else if (item.kind == SPAN_ENTRY_CALL) {
			if (!span_reader_is_last_call(reader, &item.call)) {
				reader->last_call =
					(struct call_mark){item.call.number, entry.start_ns};
				visit(&item, context);
			}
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

bool span_reader_take_end(struct span_reader *reader, struct span_end *end)
{
	uint64_t count = reader->memory->end_count, next = reader->ends_taken;

	if (next == count)
		return false;
	next = count - next < SPAN_ENDS ? next : count - SPAN_ENDS + 1;
	*end = reader->memory->ends[next % SPAN_ENDS];
	atomic_signal_fence(memory_order_seq_cst);
	end->outer = span_is_flow(end->outer) ? end->outer : 0;
	end->end_ns = our_time(reader, end->end_ns);
	reader->ends_taken = next + 1;
	return true;
}

unsigned span_reader_next_level(const struct span_reader *reader, unsigned level)
{
	const struct span_memory *memory = reader->memory;
	unsigned loose_count = memory->loose_count;

	if (level < SPAN_DEPTH && level < memory->depth)
		return level;
	for (level = MAX(level, SPAN_DEPTH); level < SPAN_DEPTH + MIN(loose_count, SPAN_LOOSE);
	     level++)
		if (memory->frames[level].flow)
			return level;
	return SPAN_FRAMES;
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
	if (flow != entry.flow || flow != frame->flow ||
	    level != span_reader_next_level(reader, level))
		return false;

	entry.kind = SPAN_ENTRY_SPAN;
	entry.start_ns = our_time(reader, entry.start_ns);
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

int64_t span_reader_library_start(const struct span_reader *reader, unsigned level)
{
	const struct span_frame *frame = &reader->memory->frames[level];
	const char *comp = frame->text + frame->entry.name_length;
	size_t length = frame->entry.comp_length;

	for (const char *const *name = library_names; *name; name++)
		if (text_equals(comp, length, *name))
			return our_time(reader, frame->entry.start_ns);
	return 0;
}

bool span_reader_call(const struct span_reader *reader, unsigned level, int64_t now_ns,
		      struct span_item *item)
{
	const struct call_frame *frame = &reader->memory->calls[level];
	uint64_t number = frame->number;
	struct span_entry entry = frame->entry;

	atomic_signal_fence(memory_order_seq_cst);
	item->length = MIN(entry.values_length, sizeof(frame->values) + sizeof(frame->text));
	memcpy(item->text, (const char *)frame + offsetof(struct call_frame, values), item->length);
	atomic_thread_fence(memory_order_acquire);
	if (number == 0 || number != frame->number)
		return false;

	entry.kind = SPAN_ENTRY_CALL;
	entry.start_ns = our_time(reader, entry.start_ns);
	entry.dur_ns = entry.start_ns > 0 ? MAX(now_ns - entry.start_ns, 0) : 0;
	entry.cpu_ns = -1;
	return take_entry(item, &entry, now_ns);
}
