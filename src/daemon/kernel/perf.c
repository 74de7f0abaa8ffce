#include "daemon/kernel/perf.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "daemon/kernel/ring.h"

#define LARGEST_RING (512 * KIB)
#define LEAST_MEMORY (2 * MIB)
#define MOST_MEMORY (128 * MIB)

/* A thread's own ring takes at most this part of the memory that is left. */
#define OWN_RING_SHARE 16

/* Each new thread of a family gets a copy of its counters, so it is dear to have many families. */
#define MOST_FAMILY_DESCRIPTORS 4096

struct tap {
	LIST_ENTRY(tap) link;
	struct perf_ring ring;
	long descriptors; /* taken from the daemon's */
	size_t count;
	int fds[];
};

struct cpu {
	int number;
	struct tap *holder; /* of the shared ring */
};

struct perf {
	struct recorder *recorder;
	int poll_fd;
	bool switches;
	bool faults;
	size_t memory_left;
	long family_descriptors;
	struct cpu *cpus;
	size_t cpu_count;
	bool has_shared_rings;
	LIST_HEAD(, tap) taps;
	struct events events;
};

static struct perf_event_attr plain_counter(uint64_t which)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(struct perf_event_attr),
		.config = which,
		.sample_period = 1,
		.sample_type = RING_SAMPLE_TYPE,
		.sample_id_all = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
		.watermark = 1,
	};
}

static int open_counter(struct perf_event_attr *attr, pid_t tid, int cpu)
{
	return (int)or_errno(
		syscall(SYS_perf_event_open, attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC));
}

static size_t smallest_ring(void)
{
	return MAX(8 * KIB, (size_t)getpagesize());
}

int perf_probe(struct error *why)
{
	struct perf_event_attr attr = plain_counter(PERF_COUNT_SW_DUMMY);
	struct perf_ring ring = {0};
	AUTO_FREE char *setting = NULL;

	attr.context_switch = 1;
	AUTO_CLOSE int fd = open_counter(&attr, 0, -1);
	int r = fd < 0 ? fd : perf_ring_map(&ring, fd, smallest_ring());
	perf_ring_unmap(&ring);
	if (r == 0)
		return 0;
	if (fd >= 0)
		return error_set(why, r, "no locked memory is left for perf events (%s; ulimit -l)",
				 strerror(-r));

	long level = proc_read_path("/proc/sys/kernel/perf_event_paranoid", &setting) > 0
			     ? strtol(setting, NULL, 10)
			     : 0;
	if (level > 2 && (r == -EACCES || r == -EPERM))
		return error_set(why, r,
				 "perf events are forbidden (kernel.perf_event_paranoid is %ld)",
				 level);
	return error_set(why, r, "perf events are refused (%s)", strerror(-r));
}

/* The list reads "0-3,8". */
static void find_cpus(struct perf *perf)
{
	AUTO_FREE char *list = NULL;
	size_t most = proc_possible_cpus();

	perf->cpus = calloc(most, sizeof(*perf->cpus));
	if (!perf->cpus || proc_read_path("/sys/devices/system/cpu/online", &list) <= 0)
		return;
	for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
		long first = strtol(at, &at, 10);
		long last = *at == '-' ? strtol(at + 1, &at, 10) : first;

		while (first <= last && perf->cpu_count < most)
			perf->cpus[perf->cpu_count++].number = (int)first++;
	}
}

struct perf *perf_new(struct recorder *recorder, int poll_fd)
{
	struct perf *perf = calloc(1, sizeof(*perf));
	struct rlimit locked = {0};

	if (!perf)
		return NULL;
	perf->recorder = recorder;
	perf->poll_fd = poll_fd;
	perf->switches = recorder->categories & CATEGORY_BIT(CATEGORY_SCHED);
	perf->faults = recorder->categories & CATEGORY_BIT(CATEGORY_VM);

	/* The kernel would allow more, but counts it against the limit of the user's urings too. */
	getrlimit(RLIMIT_MEMLOCK, &locked);
	perf->memory_left = MIN(MAX(locked.rlim_cur / 2, LEAST_MEMORY), MOST_MEMORY);
	find_cpus(perf);
	return perf;
}

size_t perf_cpus(const struct perf *perf)
{
	return perf->cpu_count;
}

static struct tap *new_tap(struct perf *perf, size_t descriptors)
{
	const struct kernel_setup *setup = perf->recorder->setup;
	struct tap *tap = calloc(1, sizeof(*tap) + descriptors * sizeof(int));

	if (!tap || !setup->take_descriptors(setup->context, (long)descriptors)) {
		free(tap);
		return NULL;
	}
	tap->descriptors = (long)descriptors;
	LIST_INSERT_HEAD(&perf->taps, tap, link);
	return tap;
}

void perf_untap(struct perf *perf, struct tap *tap)
{
	const struct kernel_setup *setup = perf->recorder->setup;

	if (tap->ring.page)
		perf->memory_left += tap->ring.size + getpagesize();
	perf->events.lost += tap->ring.was_full;
	perf_ring_unmap(&tap->ring);
	for (size_t i = 0; i < tap->count; i++)
		close(tap->fds[i]);
	setup->take_descriptors(setup->context, -tap->descriptors);
	LIST_REMOVE(tap, link);
	free(tap);
}

void perf_free(struct perf *perf)
{
	if (!perf)
		return;
	for (struct tap *tap = LIST_FIRST(&perf->taps), *next; tap; tap = next) {
		next = LIST_NEXT(tap, link);
		perf_untap(perf, tap);
	}
	events_remove(&perf->events, perf->events.count);
	free(perf->events.list);
	free(perf->cpus);
	free(perf);
}

/* With an OUTPUT_FD, it writes to the ring of that. */
static bool add_counter(struct tap *tap, struct perf_event_attr attr, pid_t tid, int cpu,
			int output_fd)
{
	int fd = open_counter(&attr, tid, cpu);

	if (fd < 0)
		return false;
	tap->fds[tap->count++] = fd;
	return output_fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, (long)output_fd) == 0;
}

/* Gives TAP its first counter, with a ring of about ROOM bytes. */
static bool add_ring(struct perf *perf, struct tap *tap, struct perf_event_attr attr, pid_t tid,
		     int cpu, size_t room)
{
	struct epoll_event filling = {.events = EPOLLIN | EPOLLET};
	size_t size = LARGEST_RING;

	while (size > room && size > smallest_ring())
		size /= 2;
	if (size + getpagesize() > perf->memory_left)
		return false;

	/* The user's other processes may have taken some of the kernel's allowance. */
	for (;; size /= 2) {
		attr.wakeup_watermark = (uint32_t)size / 4;
		if (size < smallest_ring() || !add_counter(tap, attr, tid, cpu, -1))
			return false;
		if (perf_ring_map(&tap->ring, tap->fds[0], size) == 0)
			break;
		close(tap->fds[--tap->count]);
	}
	perf->memory_left -= size + getpagesize();
	return epoll_ctl(perf->poll_fd, EPOLL_CTL_ADD, tap->fds[0], &filling) == 0;
}

static struct perf_event_attr main_counter(const struct perf *perf, bool inherit)
{
	struct perf_event_attr attr =
		plain_counter(perf->faults ? PERF_COUNT_SW_PAGE_FAULTS : PERF_COUNT_SW_DUMMY);

	attr.inherit = inherit;
	attr.context_switch = perf->switches;
	attr.task = attr.comm = attr.comm_exec = 1;
	attr.mmap = attr.mmap2 = attr.mmap_data = perf->faults;
	return attr;
}

static struct perf_event_attr major_counter(bool inherit)
{
	struct perf_event_attr attr = plain_counter(PERF_COUNT_SW_PAGE_FAULTS_MAJ);

	attr.inherit = inherit;
	attr.sample_type = RING_MAJOR_SAMPLE_TYPE;
	return attr;
}

/* They belong to idle counters on our own thread, and so outlast any of the job's. */
static bool make_shared_rings(struct perf *perf)
{
	size_t room = perf->memory_left / 2 / perf->cpu_count;

	for (size_t i = 0; !perf->has_shared_rings && i < perf->cpu_count; i++) {
		struct cpu *cpu = &perf->cpus[i];

		cpu->holder = new_tap(perf, 1);
		if (cpu->holder && add_ring(perf, cpu->holder, plain_counter(PERF_COUNT_SW_DUMMY),
					    0, cpu->number, room)) {
			cpu->holder->ring.shared = true;
			continue;
		}
		for (; cpu >= perf->cpus; cpu--)
			if (cpu->holder)
				perf_untap(perf, cpu->holder);
		perf->cpu_count = 0;
		return false;
	}
	perf->has_shared_rings = true;
	return true;
}

struct tap *perf_tap_family(struct perf *perf, pid_t tid)
{
	const struct kernel_setup *setup = perf->recorder->setup;
	size_t descriptors = perf->cpu_count * (1 + perf->faults);

	if (descriptors == 0 || perf->family_descriptors >= MOST_FAMILY_DESCRIPTORS ||
	    !make_shared_rings(perf))
		return NULL;

	/* As many again must be left for the taps of single threads. */
	if (!setup->take_descriptors(setup->context, (long)descriptors))
		return NULL;
	struct tap *tap = new_tap(perf, descriptors);
	setup->take_descriptors(setup->context, -(long)descriptors);

	for (size_t i = 0; tap && i < perf->cpu_count; i++) {
		const struct cpu *cpu = &perf->cpus[i];
		int ring_fd = cpu->holder->fds[0];

		if (add_counter(tap, main_counter(perf, true), tid, cpu->number, ring_fd) &&
		    (!perf->faults ||
		     add_counter(tap, major_counter(true), tid, cpu->number, ring_fd)))
			continue;
		perf_untap(perf, tap);
		return NULL;
	}
	perf->family_descriptors += tap ? tap->descriptors : 0;
	return tap;
}

struct tap *perf_tap_thread(struct perf *perf, pid_t tid)
{
	struct tap *tap = new_tap(perf, 1 + perf->faults);

	if (!tap)
		return NULL;
	if (add_ring(perf, tap, main_counter(perf, false), tid, -1,
		     perf->memory_left / OWN_RING_SHARE) &&
	    (!perf->faults || add_counter(tap, major_counter(false), tid, -1, tap->fds[0])))
		return tap;
	perf_untap(perf, tap);
	return NULL;
}

size_t perf_drain(struct perf *perf)
{
	struct tap *tap;

	LIST_FOREACH(tap, &perf->taps, link)
		perf_ring_drain(&tap->ring, &perf->events);
	return perf->events.count;
}

bool perf_take_overflow(struct perf *perf)
{
	bool overflow = perf->events.overflow;

	perf->events.overflow = false;
	return overflow;
}

static int compare_events(const void *left, const void *right)
{
	const struct event *a = left;
	const struct event *b = right;

	return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns)
					: (int32_t)(a->order - b->order);
}

void perf_deliver(struct perf *perf, int64_t until_ns,
		  void (*visit)(void *context, const struct event *event), void *context)
{
	struct events *events = &perf->events;
	size_t done = 0;

	if (events->count == 0)
		return;
	qsort(events->list, events->count, sizeof(*events->list), compare_events);
	for (; done < events->count && events->list[done].time_ns <= until_ns; done++)
		visit(context, &events->list[done]);
	events_remove(events, done);
}

uint64_t perf_lost(const struct perf *perf)
{
	uint64_t lost = perf->events.lost;
	const struct tap *tap;

	LIST_FOREACH(tap, &perf->taps, link)
		lost += tap->ring.was_full && perf->recorder->ending;
	return lost;
}
