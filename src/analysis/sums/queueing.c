#include "analysis/sums/queueing.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"

#define MOST_HELD (1 << 16)
#define WRITERS 1024          /* direct-mapped */
#define HANDOVER_NS NS_PER_MS /* to wake the next writer and fetch its data */
#define LONGEST_NS (3600 * NS_PER_S)

#define LEAST_WRITES 10
#define LEAST_NS 100e6
#define LEAST_SHARE 0.25 /* of the time in writes */

struct shared_write {
	const char *path;
	uint64_t mount;
	int64_t start_ns;
	int64_t end_ns;
	uint64_t end_offset;
	int32_t tid;
	uint32_t trip_ns : 31;
	uint32_t one_writer : 1;
};

struct last_write {
	const struct shared_write *write;
	int64_t taken_ns; /* the file's, when it ended */
	bool is_eager;    /* its thread has written twice in a row without a rest */
};

/* A turn is an interval of time in which some write is always running. */
struct writing_turn {
	int64_t start_ns;
	int64_t end_ns;
	int64_t taken_ns; /* by all turns before it */
	bool exclusive;   /* it is one write, for which the kernel would keep others out */
	bool extends;
};

static int by_file_and_time(const void *left, const void *right)
{
	const struct shared_write *a = left, *b = right;

	return COMPARE(a->mount, b->mount) ?: COMPARE((uintptr_t)a->path, (uintptr_t)b->path)
				     ?: COMPARE(a->start_ns, b->start_ns);
}

static bool same_file(const struct shared_write *a, const struct shared_write *b)
{
	return a->path == b->path && a->mount == b->mount;
}

/*
 * On a busy host the next writer waits for a CPU too, which long writes leave time for. It takes a
 * quick handover to show a queue, but a slower one does not end it.
 */
static bool follows_at_once(const struct shared_write *write, const struct writing_turn *before,
			    bool is_queue)
{
	int64_t length_ns = before->end_ns - before->start_ns;

	return write->start_ns - before->end_ns <
	       MAX(HANDOVER_NS, is_queue ? 2 * length_ns : length_ns / 2);
}

/* One that needs no rest has waited, if others held the file for much of its silence. */
static bool was_kept_out(const struct shared_write *write, const struct last_write *last,
			 const struct writing_turn *turn)
{
	return last->is_eager &&
	       turn->taken_ns - last->taken_ns >= (write->start_ns - last->write->end_ns) / 3;
}

static void follow_file(struct queueing *queueing, const struct shared_write *write,
			const struct shared_write *end, struct last_write *writers)
{
	const char *path = write->path;
	struct writing_turn before = {0}, turn = {0};
	uint64_t size = 0;
	bool is_queue = false;
	double waited_ns = 0, writing_ns = 0;

	for (; write < end; write++) {
		struct last_write *last = &writers[write->tid % WRITERS];
		bool extends = write->end_offset > size;

		if (write->start_ns >= turn.end_ns) {
			bool alone = write + 1 == end || write[1].start_ns >= write->end_ns;

			before = turn;
			turn = (struct writing_turn){
				.start_ns = write->start_ns,
				.taken_ns = before.taken_ns + before.end_ns - before.start_ns +
					    write->trip_ns,
				.exclusive = alone && (extends || write->one_writer),
				.extends = alone && extends,
			};
		}
		turn.end_ns = MAX(turn.end_ns, write->end_ns);
		size = MAX(size, write->end_offset);
		writing_ns += (double)(write->end_ns - write->start_ns + write->trip_ns);

		bool is_again = last->write && last->write->tid == write->tid &&
				same_file(last->write, write);
		bool is_eager =
			is_again && (last->is_eager || (last->write->end_ns == before.end_ns &&
							follows_at_once(write, &before, false)));

		is_queue &= follows_at_once(write, &before, true);
		if (is_again && (before.exclusive || turn.exclusive) &&
		    last->write->end_ns < before.end_ns &&
		    (follows_at_once(write, &before, is_queue) ||
		     was_kept_out(write, last, &turn))) {
			is_queue = true;
			waited_ns += (double)MAX(MIN(turn.taken_ns - last->taken_ns,
						     write->start_ns - last->write->end_ns) -
							 write->trip_ns,
						 0);
			queueing->writes++;
			queueing->not_extending += !before.extends && !turn.extends;
		}
		*last = (struct last_write){write, turn.taken_ns + write->end_ns - turn.start_ns,
					    is_eager};
	}

	queueing->waited_ns += waited_ns;
	queueing->writing_ns += waited_ns > 0 ? writing_ns : 0;
	if (waited_ns > queueing->worst_ns) {
		queueing->worst_ns = waited_ns;
		snprintf(queueing->worst_path, sizeof(queueing->worst_path), "%s", path);
	}
}

static void follow_held(struct queueing *queueing)
{
	struct shared_write *held = queueing->held;
	struct last_write writers[WRITERS] = {0};

	if (queueing->count == 0)
		return;
	qsort(held, queueing->count, sizeof(*held), by_file_and_time);
	for (size_t first = 0, next = 1; first < queueing->count; next++) {
		if (next < queueing->count && same_file(&held[first], &held[next]))
			continue;
		follow_file(queueing, &held[first], &held[next], writers);
		first = next;
	}
	queueing->count = 0;
}

int queueing_add(struct queueing *queueing, const struct entry *entry, const char *path,
		 int64_t start_ns, const struct mount_traits *mount)
{
	if (!queueing->held)
		queueing->held = calloc(MOST_HELD, sizeof(*queueing->held));
	if (!queueing->held)
		return -ENOMEM;
	if (queueing->count == MOST_HELD)
		follow_held(queueing);

	queueing->held[queueing->count++] = (struct shared_write){
		.path = path,
		.mount = entry->mount,
		.start_ns = start_ns,
		.end_ns = start_ns + MIN(entry->dur_ns, LONGEST_NS),
		.end_offset = (uint64_t)MAX(entry->offset, 0) + entry_bytes(entry),
		.tid = entry->tid,
		.trip_ns = (uint32_t)mount->trip_ns & INT32_MAX,
		.one_writer = mount->one_writer,
	};
	return 0;
}

double queueing_finish(struct queueing *queueing)
{
	follow_held(queueing);
	if (queueing->writes < LEAST_WRITES || queueing->waited_ns < LEAST_NS ||
	    queueing->waited_ns < LEAST_SHARE * queueing->writing_ns)
		return 0;
	return queueing->waited_ns;
}

void queueing_merge(struct queueing *into, struct queueing *from)
{
	follow_held(from);
	into->writes += from->writes;
	into->not_extending += from->not_extending;
	into->waited_ns += from->waited_ns;
	into->writing_ns += from->writing_ns;
	if (from->worst_ns > into->worst_ns) {
		into->worst_ns = from->worst_ns;
		memcpy(into->worst_path, from->worst_path, sizeof(into->worst_path));
	}
}

void queueing_free(struct queueing *queueing)
{
	free(queueing->held);
}
