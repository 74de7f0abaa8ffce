/*
 * The device transport: which workers listen on /dev/fuse, and where they run. It runs on every
 * mount, since the greeting, interrupts and forgets come only this way.
 *
 * A wake-up across CPUs costs more than serving a small request, and the kernel wakes listeners in
 * turn. So each CPU with a busy caller has a seat, held by one worker that is pinned there, and no
 * more listen than there are such callers. A spare is woken only if requests may overlap beyond
 * that, since always keeping one would halve a lone caller's speed. Should a request hang when
 * nobody listens, the watchdog brings one within 7 ms.
 *
 * That must not depend on starting a thread then, so some worker is always listening or parked. The
 * last one takes on a request only if it can start a successor. Till then it waits, and further
 * requests stay in the kernel's queue.
 */
#include <sys/resource.h>

#include "base/proc.h"
#include "daemon/serve/admission.h"
#include "daemon/serve/connection.h"
#include "daemon/serve/room.h"
#include "daemon/serve/wire.h"

#define IDLE_LIFE_NS (3 * NS_PER_S)
#define SEAT_KEPT_NS (3 * NS_PER_MS) /* after its CPU's last request */
#define LONG_REQUEST_NS (2 * NS_PER_MS)
#define EAGER_NS (20 * NS_PER_MS)
#define RELAXED memory_order_relaxed

/* A CPU's place among the listeners. */
struct seat {
	_Alignas(CACHE_LINE) unsigned cpu;
	bool allowed;      /* the CPU is in the daemon's set */
	_Atomic pid_t tid; /* the latest caller from here, and when */
	_Atomic int64_t active_ns;
	atomic_bool held;                  /* changes under the device's lock, */
	LIST_HEAD(, device_worker) parked; /* as does this */
};

/* The reserve worker has none. */
struct device_worker {
	struct seat *seat;
	long sleeps_before; /* 0 unless the caller shares its seat */
	bool holds_seat;
	bool served_neighbour; /* the caller is bound to our CPU */

	/* Under the device's lock. */
	LIST_ENTRY(device_worker) parked_link;
	pthread_cond_t unparked;
	bool parked;
};

struct device {
	pthread_mutex_t lock;
	unsigned seat_count;
	atomic_uint held_seats;
	atomic_uint workers;
	atomic_uint parked;
	struct worker *seeker; /* the latest to wait for a successor; under the lock */

	/* What every request writes shares one cache line. */
	_Alignas(CACHE_LINE) atomic_uint listeners; /* with those on their way */
	_Atomic int64_t taken_ns;                   /* when a listener last got a message */
	_Atomic int64_t eager_until_ns;             /* till then, a spare always listens */
	struct seat seats[];
};

static void serve(struct worker *worker);

static bool spawn(struct server *server, struct seat *seat, bool holds_seat)
{
	struct device_worker *own = malloc(sizeof(*own));
	struct worker_setup setup = {"flowfs-worker", &device_transport, own, serve,
				     seat->allowed ? (int)seat->cpu : -1};

	if (own)
		*own = (struct device_worker){.seat = seat,
					      .holds_seat = holds_seat,
					      .unparked = PTHREAD_COND_INITIALIZER};
	server->device->workers++;
	if (worker_spawn(server, own ? &setup : NULL) == 0)
		return true;
	server->device->workers--;
	free(own);
	return false;
}

/* These three need the device's lock. */
static bool unpark(struct device *device, struct seat *seat, bool to_hold)
{
	struct device_worker *own = LIST_FIRST(&seat->parked);
	if (!own)
		return false;

	LIST_REMOVE(own, parked_link);
	device->parked--;
	own->parked = false;
	own->holds_seat = to_hold;
	pthread_cond_signal(&own->unparked);
	return true;
}

static bool unpark_any(struct device *device)
{
	for (unsigned cpu = 0; cpu < device->seat_count; cpu++)
		if (unpark(device, &device->seats[cpu], false))
			return true;
	return false;
}

static bool add_listener(struct server *server, struct seat *seat, bool to_hold)
{
	struct device *device = server->device;

	if (!unpark(device, seat, to_hold) &&
	    (room_is_crowded(server) || !spawn(server, seat, to_hold)) &&
	    (to_hold || !unpark_any(device)))
		return false;
	device->listeners++;
	if (to_hold) {
		seat->held = true;
		device->held_seats++;
	}
	return true;
}

/*
 * If none can be started, one may yet return from a healthy call, however slow. Should that one
 * find the next request at once, it takes over the wait.
 */
static bool find_successor(struct worker *worker)
{
	struct device_worker *own = worker->own;
	struct server *server = worker->server;
	struct device *device = server->device;
	bool may_wait = wire_is_request(worker->message);

	for (bool waits = false;; waits = true) {
		pthread_mutex_lock(&device->lock);
		bool found = (waits && device->seeker != worker) || device->listeners > 0 ||
			     device->parked > 0 || add_listener(server, own->seat, false);
		if (!found && may_wait)
			device->seeker = worker;
		pthread_mutex_unlock(&device->lock);
		if (found || !may_wait)
			return found;

		if (device->workers <= room_count_stuck(server) + 1 ||
		    !room_is_worth_waiting(worker))
			return false;
		clock_sleep_ns(NS_PER_MS);
		worker->received_ns = clock_now_ns();
	}
}

static void stop_listening(struct worker *worker)
{
	struct server *server = worker->server;
	struct device *device = server->device;

	atomic_store_explicit(&device->taken_ns, worker->received_ns, RELAXED);
	worker->last = --device->listeners == 0 && device->parked == 0 && !find_successor(worker);
	if (server->watchdog.asleep)
		watchdog_rouse(&server->watchdog);
}

static void ensure_listener(struct server *server, struct seat *seat)
{
	struct device *device = server->device;

	if (device->listeners > 0)
		return;
	pthread_mutex_lock(&device->lock);
	if (device->listeners == 0 && !server->disconnected)
		add_listener(server, seat, false);
	pthread_mutex_unlock(&device->lock);
}

static void expect_wait(struct worker *worker)
{
	const struct device_worker *own = worker->own;
	struct device *device = worker->server->device;

	room_note_dependence(worker);
	atomic_store_explicit(&device->eager_until_ns, clock_now_ns() + EAGER_NS, RELAXED);
	ensure_listener(worker->server, own ? own->seat : device->seats);
}

static bool is_active(const struct seat *seat, int64_t now_ns)
{
	return now_ns - atomic_load_explicit(&seat->active_ns, RELAXED) < SEAT_KEPT_NS;
}

/* For a caller that may run anywhere: the seat that it has, or a free one, or any. */
static struct seat *seat_for_roamer(struct device *device, struct seat *own, pid_t tid,
				    int64_t now_ns)
{
	struct seat *free_seat = NULL;
	struct seat *any = own;

	for (unsigned i = 0, allowed = 0; i < device->seat_count; i++) {
		struct seat *seat = &device->seats[(own->cpu + i) % device->seat_count];

		if (!seat->allowed)
			continue;
		if (atomic_load_explicit(&seat->tid, RELAXED) == tid)
			return seat;
		if (!free_seat && !is_active(seat, now_ns))
			free_seat = seat;
		if (hash_mix(now_ns, i) % ++allowed == 0)
			any = seat;
	}
	return free_seat ? free_seat : any;
}

/* Returns whether another thread has just used the seat too. */
static bool occupy(struct server *server, struct seat *seat, pid_t tid, int64_t now_ns)
{
	bool shared = atomic_load_explicit(&seat->tid, RELAXED) != tid && is_active(seat, now_ns);

	atomic_store_explicit(&seat->tid, tid, RELAXED);
	atomic_store_explicit(&seat->active_ns, now_ns, RELAXED);
	if (!seat->held) {
		pthread_mutex_lock(&server->device->lock);
		if (!seat->held)
			add_listener(server, seat, true);
		pthread_mutex_unlock(&server->device->lock);
	}
	return shared;
}

/* Never 0. */
static long count_sleeps(void)
{
	struct rusage usage = {0};

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw + 1;
}

static void place(struct worker *worker, const struct caller *caller, bool overlaps)
{
	struct device_worker *own = worker->own;
	struct device *device = worker->server->device;
	int64_t now_ns = worker->received_ns;

	if (!own || worker->last)
		return;

	struct seat *seat = own->seat;
	if (caller) {
		bool bound = (unsigned)caller->cpu < device->seat_count &&
			     device->seats[caller->cpu].allowed;

		seat = bound ? &device->seats[caller->cpu]
			     : seat_for_roamer(device, seat, caller->tid, now_ns);
		own->served_neighbour = bound && seat == own->seat;
		if (occupy(worker->server, seat, caller->tid, now_ns))
			own->sleeps_before = count_sleeps();
	}
	if (overlaps)
		atomic_store_explicit(&device->eager_until_ns, now_ns + EAGER_NS, RELAXED);
	if (now_ns < atomic_load_explicit(&device->eager_until_ns, RELAXED))
		ensure_listener(worker->server, seat);
}

static bool watch(struct server *server, int64_t now_ns)
{
	struct device *device = server->device;

	if (!device || device->listeners > 0 || server->disconnected)
		return false;
	if (now_ns - atomic_load_explicit(&device->taken_ns, RELAXED) > LONG_REQUEST_NS) {
		atomic_store_explicit(&device->eager_until_ns, now_ns + EAGER_NS, RELAXED);
		ensure_listener(server, seat_for_roamer(device, device->seats, -1, now_ns));
	}
	return true;
}

/* Returns false if nobody has wanted it for a long time. Needs the device's lock. */
static bool park(struct worker *worker)
{
	struct device_worker *own = worker->own;
	struct server *server = worker->server;
	struct device *device = server->device;
	int64_t until_ns = clock_now_ns() + IDLE_LIFE_NS;

	/* Near a limit, the job or an unmount may need the thread. */
	if (device->parked > 0 && worker->received_ns < server->pool.short_until_ns)
		return false;

	own->parked = true;
	device->parked++;
	LIST_INSERT_HEAD(&own->seat->parked, own, parked_link);
	while (own->parked && !server->disconnected) {
		if (thread_wait_until(&own->unparked, &device->lock, until_ns))
			continue;
		if (device->parked > 1)
			break;
		until_ns = clock_now_ns() + IDLE_LIFE_NS;
	}
	if (own->parked) {
		LIST_REMOVE(own, parked_link);
		device->parked--;
	}
	return !own->parked;
}

static bool resume_listening(struct worker *worker)
{
	struct device_worker *own = worker->own;
	struct device *device = worker->server->device;
	struct seat *seat = own->seat;
	bool eager = worker->received_ns < atomic_load_explicit(&device->eager_until_ns, RELAXED);

	/*
	 * With several seats, the first to wait in read() would get the next request from any CPU.
	 * Letting our own caller run first makes it likely that its request is what we find there.
	 */
	if (own->served_neighbour && device->held_seats > 1 && !eager)
		sched_yield();
	own->served_neighbour = false;

	/* Callers that share a CPU gain from more workers only if their calls sleep. */
	bool slept = own->sleeps_before ? count_sleeps() != own->sleeps_before
					: worker->served_ns > LONG_REQUEST_NS;
	own->sleeps_before = 0;
	if (slept)
		atomic_store_explicit(&device->eager_until_ns, clock_now_ns() + EAGER_NS, RELAXED);
	if (own->holds_seat ? is_active(seat, worker->received_ns) || device->held_seats == 1
			    : eager && device->listeners < device->held_seats + 1) {
		device->listeners++;
		return true;
	}

	pthread_mutex_lock(&device->lock);
	if (own->holds_seat) {
		own->holds_seat = false;
		seat->held = false;
		device->held_seats--;
	}

	/* A holder that is in a short request will be back before it matters. */
	bool needed = device->listeners == 0 && (eager || worker->last || device->held_seats == 0);
	device->listeners += needed;
	bool stays = needed || park(worker);
	pthread_mutex_unlock(&device->lock);
	return stays;
}

/* Returns the message's length, or 0 when the connection has ended. */
static size_t receive(struct worker *worker)
{
	struct server *server = worker->server;

	for (;;) {
		ssize_t length =
			read(server->fd, worker->message, MAX_TRANSFER + server->page_size);
		if (length > 0)
			return length;

		/* ENOENT: the request was interrupted before we got it. */
		if (length < 0 && (errno == EINTR || errno == EAGAIN || errno == ENOENT))
			continue;
		if (length < 0 && errno != ENODEV && errno != ECONNABORTED)
			log_message(server->setup.log, "cannot read /dev/fuse: %s",
				    strerror(errno));
		server_raise(server, &server->disconnected);
		return 0;
	}
}

static void serve(struct worker *worker)
{
	/* Whoever started us holds the lock until we are counted among the listeners. */
	pthread_mutex_lock(&worker->server->device->lock);
	pthread_mutex_unlock(&worker->server->device->lock);

	for (size_t length; (length = receive(worker)) > 0;) {
		worker->received_ns = clock_now_ns();
		worker->served_ns = 0;
		stop_listening(worker);
		admission_dispatch(worker, length);
		if (!resume_listening(worker))
			break;
	}
	worker->server->device->workers--;
	free(worker->own);
}

static ssize_t answer(struct worker *worker, const struct iovec *parts, int count)
{
	return writev(worker->server->fd, parts, count);
}

/* Past libfuse, whose locks it must not wait for. */
static void fail(struct worker *worker, int error)
{
	struct server *server = worker->server;
	struct fuse_out_header out = {sizeof(out), error, worker->request->header->unique};

	/* Both errors mean that the mount has ended, and that the caller is free already. */
	if (write(server->fd, &out, sizeof(out)) < 0 && errno != ENOENT && errno != ENODEV)
		log_message(server->setup.log, "cannot answer a request: %s", strerror(errno));
}

static int start(struct server *server)
{
	unsigned cpus = proc_possible_cpus();
	struct device *device =
		aligned_alloc(CACHE_LINE, sizeof(*device) + cpus * sizeof(struct seat));
	cpu_set_t allowed = {0};

	if (!device)
		return -ENOMEM;
	*device = (struct device){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.seat_count = cpus,
		.taken_ns = INT64_MAX, /* so that the watchdog leaves the first listener to us */
	};
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (unsigned cpu = 0; cpu < cpus; cpu++)
		device->seats[cpu] = (struct seat){.cpu = cpu, .allowed = CPU_ISSET(cpu, &allowed)};
	server->device = device;

	pthread_mutex_lock(&device->lock);
	unsigned here = (unsigned)sched_getcpu();
	bool started = add_listener(server, &device->seats[here < cpus ? here : 0], true);
	pthread_mutex_unlock(&device->lock);
	return started ? 0 : -EAGAIN;
}

static void dismiss(struct server *server)
{
	struct device *device = server->device;
	struct device_worker *own;

	if (!device)
		return;
	pthread_mutex_lock(&device->lock);
	for (unsigned cpu = 0; cpu < device->seat_count; cpu++)
		LIST_FOREACH(own, &device->seats[cpu].parked, parked_link)
			pthread_cond_signal(&own->unparked);
	pthread_mutex_unlock(&device->lock);
}

static void stop(struct server *server)
{
	free(server->device);
}

const struct transport_ops device_transport = {
	.start = start,
	.dismiss = dismiss,
	.stop = stop,
	.watch = watch,
	.answer = answer,
	.fail = fail,
	.serve_deferred = wire_dispatch,
	.place = place,
	.expect_wait = expect_wait,
};
