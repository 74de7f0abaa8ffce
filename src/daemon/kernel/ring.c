#include "daemon/kernel/ring.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/util.h"

#define LONGEST_RECORD (PATH_MAX + 128)
#define NEARLY_FULL 512

/* Begins a sample, and ends every other record. */
struct origin {
	uint32_t pid;
	uint32_t tid;
	uint64_t time_ns;
};

union record {
	char bytes[LONGEST_RECORD];
	struct {
		struct perf_event_header header;
		union {
			struct {
				struct origin origin;
				uint64_t address;
			} sample;
			struct {
				uint32_t pid, parent_pid, tid, parent_tid;
			} task;
			struct {
				uint32_t pid, tid;
				char comm[16];
			} name;
			struct {
				uint64_t id, count;
			} lost;
			struct {
				uint32_t pid, tid;
				uint64_t start, length, offset;
				uint32_t major, minor;
				uint64_t inode, generation;
				uint32_t protection, flags;
				char name[PATH_MAX];
			} map;
		};
	};
};

int perf_ring_map(struct perf_ring *ring, int fd, size_t size)
{
	void *page = mmap(NULL, getpagesize() + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (page == MAP_FAILED)
		return -errno;
	ring->page = page;
	ring->size = size;
	return 0;
}

void perf_ring_unmap(struct perf_ring *ring)
{
	if (ring->page)
		munmap(ring->page, getpagesize() + ring->size);
	ring->page = NULL;
}

static struct event_map *copy_map(const union record *record)
{
	size_t length = strnlen(record->map.name, sizeof(record->map.name));
	struct event_map *map = calloc(1, sizeof(*map) + length + 1);

	if (!map)
		return NULL;
	map->start = record->map.start;
	map->length = record->map.length;
	map->offset = record->map.offset;
	map->device = makedev(record->map.major, record->map.minor);
	memcpy(map->name, record->map.name, length);
	return map;
}

static bool decode(const union record *record, struct event *event)
{
	const struct perf_event_header *header = &record->header;
	struct origin origin = record->sample.origin;

	if (header->type != PERF_RECORD_SAMPLE)
		memcpy(&origin, record->bytes + header->size - sizeof(origin), sizeof(origin));
	event->time_ns = (int64_t)origin.time_ns;
	event->pid = (pid_t)origin.pid;
	event->tid = (pid_t)origin.tid;

	switch (header->type) {
	case PERF_RECORD_SWITCH:
		event->kind = !(header->misc & PERF_RECORD_MISC_SWITCH_OUT)        ? EVENT_SWITCH_IN
			      : header->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? EVENT_PREEMPTED
										   : EVENT_SLEEP;
		return true;
	case PERF_RECORD_SAMPLE:
		event->kind = header->size > sizeof(*header) + sizeof(record->sample)
				      ? EVENT_MAJOR_END
				      : EVENT_FAULT;
		event->address = record->sample.address;
		return true;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		event->kind = header->type == PERF_RECORD_FORK ? EVENT_BIRTH : EVENT_EXIT;
		event->pid = (pid_t)record->task.pid;
		event->tid = (pid_t)record->task.tid;
		event->parent = (pid_t)record->task.parent_pid;
		return true;
	case PERF_RECORD_COMM:
		event->kind = header->misc & PERF_RECORD_MISC_COMM_EXEC ? EVENT_EXEC : EVENT_NAME;
		event->tid = (pid_t)record->name.tid;
		memcpy(event->comm, record->name.comm, sizeof(event->comm));
		event->comm[sizeof(event->comm) - 1] = '\0';
		return true;
	case PERF_RECORD_MMAP2:
		event->kind = EVENT_MAP;
		event->map = copy_map(record);
		return event->map != NULL;
	default:
		return false;
	}
}

static void take_record(struct perf_ring *ring, const union record *record, struct events *events)
{
	struct event event = {.order = events->order++, .inherited = ring->shared};

	if (record->header.type == PERF_RECORD_LOST) {
		events->lost += record->lost.count;
		events->overflow |= !ring->was_full;
	} else if (!RESERVE(events->list, events->room, events->count + 1)) {
		events->lost++;
		events->overflow = true;
	} else if (decode(record, &event)) {
		events->list[events->count++] = event;
	}
	ring->was_full = false;
}

static void copy_out(const struct perf_ring *ring, uint64_t position, void *out, size_t length)
{
	const char *data = (const char *)ring->page + getpagesize();
	size_t at = position & (ring->size - 1);
	size_t first = MIN(length, ring->size - at);

	memcpy(mempcpy(out, data + at, first), data, length - first);
}

void perf_ring_drain(struct perf_ring *ring, struct events *events)
{
	if (!ring->page)
		return;

	uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	uint64_t tail = ring->page->data_tail;
	if (head == tail)
		return;

	union record record = {0};
	for (uint64_t at = tail; at < head; at += record.header.size) {
		copy_out(ring, at, &record.header, sizeof(record.header));
		if (record.header.size < sizeof(record.header) + sizeof(struct origin) ||
		    record.header.size > sizeof(record))
			break;
		copy_out(ring, at, &record, record.header.size);
		take_record(ring, &record, events);
	}

	/* The kernel tells of a loss only with its next record, which may be long in coming. */
	uint64_t used = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE) - tail;
	__atomic_store_n(&ring->page->data_tail, head, __ATOMIC_RELEASE);
	ring->was_full = used > ring->size - NEARLY_FULL;
	events->overflow |= ring->was_full;
}

void events_remove(struct events *events, size_t count)
{
	if (count == 0)
		return;
	for (size_t i = 0; i < count; i++)
		if (events->list[i].kind == EVENT_MAP)
			free(events->list[i].map);
	events->count -= count;
	memmove(events->list, events->list + count, events->count * sizeof(*events->list));
}
