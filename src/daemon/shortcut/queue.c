#include "daemon/shortcut/queue.h"

#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "library/protocol.h"

#define MOST_ERRNO 4095
#define MOST_DROPPED (UINT64_C(1) << 40)

/* A thread may go on while we read, so its clock may be somewhat ahead of ours. */
#define LEAD_NS (3600 * NS_PER_S)

static struct transfer copy_slot(const struct queue_reader *reader)
{
	struct transfer copy;

	memcpy(&copy, &reader->queue->slots[reader->tail % QUEUE_SLOTS], sizeof(copy));
	return copy;
}

static bool began_sensibly(const struct transfer *transfer, int64_t now_ns)
{
	return transfer->grant != 0 && transfer->start_ns > 0 &&
	       transfer->start_ns < now_ns + LEAD_NS && transfer->offset >= 0 &&
	       transfer->size > 0 && (!transfer->span || span_is_flow(transfer->span));
}

static bool ended_sensibly(const struct transfer *transfer, int64_t now_ns)
{
	return transfer->dur_ns >= 0 && transfer->dur_ns < now_ns + LEAD_NS - transfer->start_ns &&
	       transfer->cpu_ns < now_ns + LEAD_NS && transfer->ret >= -MOST_ERRNO &&
	       transfer->ret <= MIN(transfer->size, INT32_MAX);
}

uint64_t queue_drain(struct queue_reader *reader, int64_t now_ns,
		     void (*visit)(const struct transfer *transfer, void *context), void *context)
{
	struct queue *queue = reader->queue;
	uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
	uint64_t dropped = queue->dropped;
	uint64_t lost = dropped - reader->dropped < MOST_DROPPED ? dropped - reader->dropped : 1;

	reader->dropped = dropped;
	if (head - reader->tail >= QUEUE_SLOTS) {
		reader->tail = head;
		lost++;
	}
	while (reader->tail != head) {
		struct transfer transfer = copy_slot(reader);

		/* Room is given back as we go, but not so often that its cache line is fought over.
		 */
		if (++reader->tail % 256 == 0)
			atomic_store_explicit(&queue->tail, reader->tail, memory_order_release);
		if (began_sensibly(&transfer, now_ns) && ended_sensibly(&transfer, now_ns))
			visit(&transfer, context);
		else
			lost++;
	}
	atomic_store_explicit(&queue->tail, reader->tail, memory_order_release);
	return lost;
}

bool queue_peek(const struct queue_reader *reader, int64_t now_ns, struct transfer *transfer)
{
	struct queue *queue = reader->queue;

	if (!queue->busy)
		return false;
	*transfer = copy_slot(reader);

	/* Unlike a load, an addition cannot be made before the copy. */
	return atomic_fetch_add(&queue->busy, 0) == transfer->grant &&
	       queue->head == reader->tail && began_sensibly(transfer, now_ns);
}
