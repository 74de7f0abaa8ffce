#include "daemon/collect/spans.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/thread.h"
#include "daemon/collect/state.h"
#include "daemon/trace/spans.h"

#define IDLE_TICK_NS (20 * NS_PER_MS)
#define LAST_PATIENCE_NS (2 * NS_PER_S)
#define HANDSHAKE_PATIENCE_NS (100 * NS_PER_MS)

static void give_flows(struct span_thread *thread)
{
	struct spans *spans = thread->spans;

	spans->last_flows += SPAN_FLOW_BLOCK;
	if (!span_is_flow(spans->last_flows) || !span_is_flow(spans->last_flows + SPAN_FLOW_BLOCK))
		spans->last_flows = SPAN_FIRST_FLOW;
	thread->flows[1] = thread->flows[0];
	thread->flows[0] = spans->last_flows;
	thread->reader.memory->next_flows = spans->last_flows;
}

void spans_renew_flows(struct span_thread *thread)
{
	if (thread->reader.memory->next_flows)
		return;
	pthread_rwlock_wrlock(&thread->spans->lock);
	give_flows(thread);
	pthread_rwlock_unlock(&thread->spans->lock);
}

static void free_thread(struct span_thread *thread)
{
	munmap(thread->reader.memory, sizeof(struct span_memory));
	free(thread->timers);
	free(thread->watched);
	free(thread);
}

static void tell_settings(const struct spans *spans, struct span_memory *memory)
{
	struct monitor *monitor = spans->monitor;

	memory->debug = monitor->config->debug;
	memory->wants_cpu = tracer_categories(monitor->tracer) & CATEGORY_BIT(CATEGORY_CPU);
	memory->clearings = (uint32_t)monitor->injector.clearings;
	memory->injected_ops = monitor->injector.ops;
}

void spans_refresh(struct spans *spans)
{
	struct span_thread *thread;

	if (!spans)
		return;

	/* From now on a new thread must not make its first call before it has heard from us. */
	const struct monitor *monitor = spans->monitor;
	if ((monitor->config->debug || monitor->injector.ops ||
	     spans->listening.needs_living_peers ||
	     tracer_categories(monitor->tracer) & CATEGORY_BIT(CATEGORY_CPU)) &&
	    atomic_exchange(&spans->is_quick, false))
		shutdown(spans->listening.quick_fd, SHUT_RDWR);
	pthread_rwlock_rdlock(&spans->lock);
	pthread_mutex_lock(&spans->refresh_lock);
	LIST_FOREACH(thread, &spans->threads, link)
		tell_settings(spans, thread->reader.memory);
	pthread_mutex_unlock(&spans->refresh_lock);
	pthread_rwlock_unlock(&spans->lock);
}

static int insert(struct spans *spans, struct span_thread *thread)
{
	uint64_t hash = hash_mix(0, (uint64_t)thread->caller.tid);

	if (spans->stopped)
		return -ESHUTDOWN;
	if (!spans->draining) {
		int r = thread_start(&spans->drainer, "flowfs-spans", spans_drain, spans);
		if (r < 0)
			return r;
		spans->draining = true;
	}

	/* The earlier of two with the same ID has called exec. */
	for (struct hash_link *link = hash_first(&spans->by_tid, hash); link;
	     link = hash_next(link)) {
		struct span_thread *other = CONTAINER_OF(link, struct span_thread, by_tid);

		if (other->program != thread->program)
			(other->joined_ns < thread->joined_ns ? other : thread)->gone = true;
	}
	tell_settings(spans, thread->reader.memory);
	give_flows(thread);
	hash_insert(&spans->by_tid, &thread->by_tid, hash);
	LIST_INSERT_HEAD(&spans->threads, thread, link);
	spans->count++;
	return 0;
}

int spans_add_thread(struct spans *spans, const struct span_thread *model,
		     struct span_memory *memory)
{
	struct span_thread *thread = malloc(sizeof(*thread));
	if (!thread) {
		munmap(memory, sizeof(*memory));
		return -ENOMEM;
	}
	*thread = *model;
	thread->spans = spans;
	thread->reader.memory = memory;
	memory->recording = true;
	callers_expect_spans(spans->monitor->callers, spans_find_outer, spans->name);

	pthread_rwlock_wrlock(&spans->lock);
	int r = insert(spans, thread);
	pthread_rwlock_unlock(&spans->lock);
	if (r < 0) {
		free_thread(thread);
		return r;
	}
	pthread_mutex_lock(&spans->idle_lock);
	pthread_cond_signal(&spans->wake);
	pthread_mutex_unlock(&spans->idle_lock);
	return 0;
}

void spans_remove_thread(struct span_thread *thread)
{
	struct spans *spans = thread->spans;

	pthread_rwlock_wrlock(&spans->lock);
	hash_remove(&spans->by_tid, &thread->by_tid);
	LIST_REMOVE(thread, link);
	spans->count--;
	pthread_rwlock_unlock(&spans->lock);
	free_thread(thread);
}

struct span_thread *spans_first_thread(struct spans *spans)
{
	pthread_rwlock_rdlock(&spans->lock);
	struct span_thread *first = LIST_FIRST(&spans->threads);
	pthread_rwlock_unlock(&spans->lock);
	return first;
}

/* A socket that is shut for good is always ready, and may still have some waiting. */
static void *watch(void *argument)
{
	struct spans *spans = argument;
	struct round *round = &spans->round;
	int quick_fd = spans->listening.quick_fd;
	bool has_room = true;

	for (int64_t due_ns = 0; !spans->stopped;) {
		if (clock_now_ns() >= due_ns)
			due_ns = spans_keep_deadlines(spans) ? round->next_ns
							     : round->now_ns + IDLE_TICK_NS;

		struct timespec left =
			clock_timespec(MIN(MAX(due_ns - clock_now_ns(), 0),
					   has_room ? IDLE_TICK_NS : SHORTEST_TICK_NS));
		struct pollfd sockets[] = {{spans->listening.fd, POLLIN, 0}, {quick_fd, POLLIN, 0}};
		bool idle = has_room && spans->handshakes == 0 && spans->count == 0;

		ppoll(sockets, has_room ? COUNT_OF(sockets) : 0, idle ? NULL : &left, NULL);
		has_room = true;
		for (size_t i = 0; i < COUNT_OF(sockets); i++) {
			int r = sockets[i].revents ? spans_admit(spans, sockets[i].fd) : 0;

			has_room &= r == 0 || r == -EAGAIN;
			if (i == 1 && r == -EAGAIN && sockets[i].revents & POLLHUP)
				quick_fd = -1;
		}
	}
	return NULL;
}

static void destroy(void *context)
{
	struct spans *spans = context;

	for (struct span_thread *thread = LIST_FIRST(&spans->threads), *next; thread;
	     thread = next) {
		next = LIST_NEXT(thread, link);
		free_thread(thread);
	}
	cleanup_close(&spans->listening.fd);
	cleanup_close(&spans->listening.quick_fd);
	intern_free(&spans->unseen);
	intern_free(&spans->collectives.ended);
	free(spans->ends.slots);
	free(spans->held.list);
	open_flows_destroy(&spans->open_flows);
	function_lists_destroy(&spans->functions);
	hash_destroy(&spans->by_tid);
	round_destroy(&spans->round);
	trace_feed_free(spans->feed);
	free(spans);
}

int spans_start(struct monitor *monitor, const struct spans_listening *listening)
{
	struct spans *spans = malloc(sizeof(*spans));
	if (!spans) {
		close(listening->fd);
		close(listening->quick_fd);
		return -ENOMEM;
	}

	*spans = (struct spans){
		.monitor = monitor,
		.source = {spans_innermost, spans_name, destroy, spans},
		.listening = *listening,
		.drain_lock = PTHREAD_MUTEX_INITIALIZER,
		.root_length = listening->root ? strlen(listening->root) : 0,
		.is_quick = listening->quick_fd >= 0,
		.notes_lock = PTHREAD_MUTEX_INITIALIZER,
		.collectives = COLLECTIVES_INIT,
		.unseen = INTERN_OF(struct unseen_note),
		.idle_lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.lock = PTHREAD_RWLOCK_INITIALIZER,
		.refresh_lock = PTHREAD_MUTEX_INITIALIZER,
		.feed = trace_feed_new(monitor->tracer, false),
	};
	snprintf(spans->name, sizeof(spans->name), "%s", listening->name);

	int r = spans->feed ? hash_init(&spans->by_tid) : -ENOMEM;
	if (r == 0)
		r = function_lists_init(&spans->functions);
	if (r == 0)
		r = open_flows_init(&spans->open_flows);
	if (r == 0)
		r = span_ends_init(&spans->ends);
	if (r == 0)
		spans_refresh(spans);
	if (r == 0)
		r = round_init(&spans->round, monitor);
	if (r == 0)
		r = thread_start(&spans->watcher, "flowfs-accept", watch, spans);
	if (r < 0) {
		destroy(spans);
		return r;
	}
	trace_spans_before_stop(spans->feed, spans_conclude, spans);
	monitor->spans = spans;
	monitor->span_source = &spans->source;
	return 0;
}

bool spans_stop(struct spans *spans)
{
	if (!spans)
		return true;

	/* A short process may have come and gone, and have all its records in memory that waits
	 * here. */
	spans_await_handshakes(spans, clock_now_ns() + LAST_PATIENCE_NS);
	pthread_rwlock_wrlock(&spans->lock);
	spans->stopped = true;
	pthread_rwlock_unlock(&spans->lock);
	pthread_mutex_lock(&spans->idle_lock);
	pthread_cond_signal(&spans->wake);
	pthread_mutex_unlock(&spans->idle_lock);

	/* This also refuses new callers, though the guardian shares the descriptor. */
	shutdown(spans->listening.fd, SHUT_RDWR);
	shutdown(spans->listening.quick_fd, SHUT_RDWR);
	pthread_join(spans->watcher, NULL);
	if (spans->draining)
		pthread_join(spans->drainer, NULL);
	spans_conclude(spans);

	/* Whoever still waits for an answer gets a reset. */
	for (int fd; (fd = accept4(spans->listening.fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
		close(fd);
	return spans_await_handshakes(spans, clock_now_ns() + HANDSHAKE_PATIENCE_NS);
}

void spans_add_totals(struct spans *spans, struct tally *totals)
{
	if (!spans)
		return;
	pthread_mutex_lock(&spans->notes_lock);
	tally_merge(totals, &spans->totals);
	pthread_mutex_unlock(&spans->notes_lock);
}

uint64_t spans_count(const struct spans *spans)
{
	return spans ? spans->taken : 0;
}

const char *spans_socket(const struct spans *spans)
{
	return spans ? spans->name : NULL;
}
