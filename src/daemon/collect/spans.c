#include "daemon/collect/spans.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/thread.h"
#include "daemon/collect/state.h"
#include "daemon/monitor/shared.h"
#include "daemon/trace/spans.h"

#define IDLE_TICK_NS (20 * NS_PER_MS)
#define HANDSHAKE_PATIENCE_NS (100 * NS_PER_MS)

static uint64_t take_flows(struct spans *spans)
{
	spans->last_flows += SPAN_FLOW_BLOCK;
	if (!span_is_flow(spans->last_flows) || !span_is_flow(spans->last_flows + SPAN_FLOW_BLOCK))
		spans->last_flows = SPAN_FIRST_FLOW;
	return spans->last_flows;
}

void spans_renew_flows(struct span_thread *thread)
{
	if (thread->reader.memory->next_flows)
		return;
	pthread_rwlock_wrlock(&thread->spans->lock);
	thread->reader.memory->next_flows = take_flows(thread->spans);
	pthread_rwlock_unlock(&thread->spans->lock);
}

static void free_thread(struct span_thread *thread)
{
	munmap(thread->reader.memory, sizeof(struct span_memory));
	free(thread->timers);
	free(thread);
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

	/* One with the same ID has called exec. */
	for (struct hash_link *link = hash_first(&spans->by_tid, hash); link;
	     link = hash_next(link))
		CONTAINER_OF(link, struct span_thread, by_tid)->gone = true;
	thread->reader.memory->next_flows = take_flows(spans);
	hash_insert(&spans->by_tid, &thread->by_tid, hash);
	LIST_INSERT_HEAD(&spans->threads, thread, link);
	spans->count++;
	return 0;
}

int spans_add_thread(struct spans *spans, const struct caller *caller)
{
	struct span_memory *memory = NULL;
	AUTO_CLOSE int fd = shared_memory_new("flowfs-spans", sizeof(*memory), (void **)&memory);
	if (fd < 0)
		return fd;

	struct span_thread *thread = malloc(sizeof(*thread));
	if (!thread) {
		munmap(memory, sizeof(*memory));
		return -ENOMEM;
	}
	*thread = (struct span_thread){.spans = spans, .caller = *caller, .reader.memory = memory};
	memory->daemon = getpid();
	memory->debug = spans->monitor->config->debug;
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
	return take_fd(&fd);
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

static void *watch(void *argument)
{
	struct spans *spans = argument;
	struct round *round = &spans->round;
	bool has_room = true;

	while (!spans->stopped) {
		int64_t until_ns = spans_keep_deadlines(spans) || !has_room
					   ? round->next_ns
					   : round->now_ns + IDLE_TICK_NS;
		struct timespec left = clock_timespec(MAX(until_ns - clock_now_ns(), 0));
		struct pollfd listening = {has_room ? spans->listening.fd : -1, POLLIN, 0};
		bool idle = has_room && spans->handshakes == 0 && spans->count == 0;

		has_room =
			ppoll(&listening, 1, idle ? NULL : &left, NULL) <= 0 || spans_admit(spans);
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
		return -ENOMEM;
	}

	*spans = (struct spans){
		.monitor = monitor,
		.source = {spans_innermost, spans_name, destroy, spans},
		.listening = *listening,
		.drain_lock = PTHREAD_MUTEX_INITIALIZER,
		.idle_lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.lock = PTHREAD_RWLOCK_INITIALIZER,
		.feed = trace_feed_new(monitor->tracer, false),
	};
	snprintf(spans->name, sizeof(spans->name), "%s", listening->name);

	int r = spans->feed ? hash_init(&spans->by_tid) : -ENOMEM;
	if (r == 0)
		r = function_lists_init(&spans->functions);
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

	pthread_rwlock_wrlock(&spans->lock);
	spans->stopped = true;
	pthread_rwlock_unlock(&spans->lock);
	pthread_mutex_lock(&spans->idle_lock);
	pthread_cond_signal(&spans->wake);
	pthread_mutex_unlock(&spans->idle_lock);

	/* This also refuses new callers, though the guardian shares the descriptor. */
	shutdown(spans->listening.fd, SHUT_RDWR);
	pthread_join(spans->watcher, NULL);
	close(take_fd(&spans->listening.fd));
	if (spans->draining)
		pthread_join(spans->drainer, NULL);
	spans_conclude(spans);

	for (int64_t until_ns = clock_now_ns() + HANDSHAKE_PATIENCE_NS; spans->handshakes > 0;
	     clock_sleep_ns(NS_PER_MS))
		if (clock_now_ns() > until_ns)
			return false;
	return true;
}

uint64_t spans_count(const struct spans *spans)
{
	return spans ? spans->taken : 0;
}

const char *spans_socket(const struct spans *spans)
{
	return spans ? spans->name : NULL;
}
