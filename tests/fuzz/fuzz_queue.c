/* libFuzzer's target: whatever a program leaves in its queue, the daemon takes only sense from it.
 */
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "daemon/shortcut/queue.h"

#define NOW_NS (1000 * NS_PER_S)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What the program has written when the daemon next looks. */
struct scribble {
	uint64_t head;
	uint64_t tail;
	uint64_t dropped;
	uint32_t busy;
	uint16_t slot;
	struct transfer transfer;
};

static void check_start(const struct transfer *transfer)
{
	if (transfer->size <= 0 || transfer->offset < 0 || transfer->start_ns <= 0)
		abort();
}

static void check_finished(const struct transfer *transfer, void *visits)
{
	check_start(transfer);
	if (transfer->ret > transfer->size || transfer->ret <= -4096 ||
	    transfer->start_ns + transfer->dur_ns < transfer->start_ns)
		abort();
	++*(uint64_t *)visits;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct queue queue;
	struct queue_reader reader = {.queue = &queue};
	struct scribble scribble;
	size_t steps = size / sizeof(scribble);

	for (size_t i = 0; i < steps; i++) {
		struct transfer current;
		uint64_t visits = 0;

		memcpy(&scribble, data + i * sizeof(scribble), sizeof(scribble));
		queue.slots[scribble.slot % QUEUE_SLOTS] = scribble.transfer;
		queue.head = scribble.head;
		queue.tail = scribble.tail;
		queue.dropped = scribble.dropped;
		queue.busy = scribble.busy;
		uint64_t lost = queue_drain(&reader, NOW_NS, check_finished, &visits);
		if (visits >= QUEUE_SLOTS || lost > INT64_MAX >> 20 || queue.tail != scribble.head)
			abort();
		if (queue_peek(&reader, NOW_NS, &current))
			check_start(&current);
	}
	for (size_t i = 0; i < steps; i++) {
		memcpy(&scribble, data + i * sizeof(scribble), sizeof(scribble));
		queue.slots[scribble.slot % QUEUE_SLOTS] = (struct transfer){0};
	}
	return 0;
}
