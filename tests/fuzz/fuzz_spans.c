/* libFuzzer's target: whatever a program leaves in its shared memory, the records are sound JSON.
 */
#include <jansson.h>

#include "base/clock.h"
#include "base/util.h"
#include "daemon/collect/reader.h"
#include "daemon/trace/encode_span.h"

#define NOW_NS (1000 * NS_PER_S)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The rest of the input is both what the queue holds at TAIL, and one frame's entry. */
struct scribble {
	uint64_t tail;
	uint64_t length;
	uint64_t dropped;
	int64_t clock_offset_ns;
	uint32_t depth;
	uint32_t version;
	uint8_t level;
	uint8_t mends; /* if odd, the first entry gets numbers that chance would seldom find */
};

static void check_call(struct span_call *call, const struct encoder *encoder)
{
	struct record_request *request = &call->request;

	request->flow = request->open_flow = 1;
	request->pid = request->tid = request->rank = 1;

	AUTO_FREE char *line = malloc(encode_bound(request));
	size_t length = encode_result(line, encoder, RECORD_OP, request, &call->result);
	json_auto_t *json = json_loadb(line, length, JSON_REJECT_DUPLICATES, NULL);
	if (!json || length > ENCODE_LINE_MAX || call->result.dur_ns < 0 ||
	    request->start_ns + call->result.dur_ns <= 0 ||
	    (request->path && *request->path != '/'))
		abort();
}

static void check_item(struct span_item *item, void *encoder)
{
	if (item->kind == SPAN_ENTRY_CALL) {
		check_call(&item->call, encoder);
		return;
	}

	const struct record_span *span = &item->record;
	bool is_list = item->kind == SPAN_ENTRY_FUNCTIONS;
	bool is_link = item->kind == SPAN_ENTRY_LINK;
	AUTO_FREE char *line = malloc(is_list   ? ENCODE_FUNCTIONS_BOUND(item->length)
				      : is_link ? ENCODE_FIXED_MAX
						: ENCODE_SPAN_MAX);

	item->record.pid = item->record.tid = item->record.rank = 1;
	size_t length = is_list   ? encode_functions(line, encoder, 1, item->text, item->length, 1)
			: is_link ? encode_link(line, encoder, span)
				  : encode_span(line, encoder, span);
	json_auto_t *json = json_loadb(line, length, JSON_REJECT_DUPLICATES, NULL);
	if (!json || json_object_get(json, "text_hex") || length > ENCODE_LINE_MAX)
		abort();
	if (!is_list && !is_link &&
	    (!span_is_flow(span->flow) || span->dur_ns < 0 || span->cpu_ns > span->dur_ns ||
	     span->start_ns + span->dur_ns <= 0))
		abort();
}

static void mend(struct span_entry *entry, size_t size)
{
	size_t fixed = sizeof(*entry) + entry->name_length + entry->comp_length;

	entry->flow = SPAN_FIRST_FLOW + 1;
	entry->outer = 0;
	entry->start_ns = entry->dur_ns = entry->cpu_ns = 1;
	entry->values_length = size > fixed ? (uint32_t)(size - fixed) : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct span_memory memory;
	static struct span_item item;
	struct encoder encoder;
	struct scribble scribble;
	struct span_entry first;

	if (size < sizeof(scribble) + sizeof(first) || size > SPAN_ENTRY_MAX)
		return 0;
	memcpy(&scribble, data, sizeof(scribble));
	data += sizeof(scribble);
	size -= sizeof(scribble);
	memcpy(&first, data, sizeof(first));
	if (scribble.mends % 2) {
		mend(&first, size);
		scribble.length = span_entry_room(size);
		scribble.clock_offset_ns %= 2;
	}
	encoder_init(&encoder, "host", 0);

	struct span_reader reader = {.memory = &memory,
				     .tail = scribble.tail,
				     .clock_offset_ns = scribble.clock_offset_ns};
	char *place = memory.queue + scribble.tail % SPAN_QUEUE_BYTES;
	memcpy(place, data, size);
	memcpy(place, &first, sizeof(first));
	memory.head = scribble.tail + scribble.length;
	memory.dropped[scribble.level % 2] = scribble.dropped;
	struct span_losses lost = span_reader_drain(&reader, NOW_NS, check_item, &encoder);
	if (lost.spans + lost.calls > INT64_MAX >> 20 || reader.tail != memory.head)
		abort();

	struct span_frame *frame = &memory.frames[scribble.level];
	frame->entry = first;
	frame->flow = first.flow;
	frame->version = scribble.version;
	memcpy(frame->text, data + sizeof(first), MIN(size - sizeof(first), sizeof(frame->text)));
	memory.depth = scribble.depth;
	if (span_reader_frame(&reader, scribble.level, NOW_NS, &item))
		check_item(&item, &encoder);

	struct call_frame *call = &memory.calls[scribble.level % CALL_DEPTH];
	size_t kept = MIN(size, sizeof(*call) - offsetof(struct call_frame, entry));
	memcpy((char *)call + offsetof(struct call_frame, entry), place, kept);
	call->number = scribble.version;
	if (span_reader_call(&reader, scribble.level % CALL_DEPTH, NOW_NS, &item))
		check_item(&item, &encoder);

	memset(call, 0, offsetof(struct call_frame, entry) + kept);
	memset(place, 0, size);
	memset(frame, 0, sizeof(*frame));
	return 0;
}
