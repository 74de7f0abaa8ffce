#include "daemon/serve/request.h"

#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/serve/admission.h"
#include "daemon/serve/answer.h"
#include "daemon/serve/connection.h"
#include "daemon/serve/wire.h"

void request_init(struct request *rq, enum op op)
{
	struct worker *worker = worker_current();

	*rq = (struct request){
		.worker = worker,
		.backing = &worker->backing,
		.header = worker->message,
		.scratch = worker->scratch,
		.paths = {worker->paths[0], worker->paths[1]},
		.record.op = worker->tmpfile ? OP_TMPFILE : op,
		.record.start_ns = worker->received_ns,
		.record.rank = NO_RANK,
		.work = {.record = &rq->record, .tid = worker->tid, .via = &worker->backing.via},
		.essential = wire_is_essential(worker->message),
	};
}

int request_act_as(struct request *rq, const struct creds *creds)
{
	return creds_assume(&rq->worker->creds, creds);
}

void request_note_landed(struct request *rq)
{
	fence_open(&rq->worker->server->fences, &rq->claim);
}

bool request_any_abandoned(const struct request *rq)
{
	return rq->worker->server->fences.count > 0;
}

/* Under the deadline, since a look at the caller's environment can wait. */
static void identify_caller(struct request *rq)
{
	struct worker *worker = rq->worker;
	struct callers *callers = worker->server->setup.monitor->callers;
	struct watch *users = worker->server->setup.monitor->users;
	uint64_t span = 0; /* none for writeback and release, which no thread waits for */

	rq->caller.process.rank = NO_RANK;
	if (rq->record.tid > 0) {
		callers_identify(callers, worker->feed, rq->record.tid, rq->record.start_ns,
				 rq->cautious, rq->opener, &rq->caller);
		span = monitor_span_of(worker->server->setup.monitor, &rq->caller);
		if (users)
			watch_add(users, rq->caller.process.pid);
	} else if (rq->opener && rq->opener->tid != 0) {
		rq->caller = *rq->opener;
		callers_announce(callers, worker->feed, &rq->caller.process, rq->record.start_ns);
	}

	pthread_mutex_lock(&worker->lock);
	rq->record.pid = rq->caller.process.pid;
	rq->record.tid = rq->caller.tid;
	rq->record.rank = rq->caller.process.rank;
	rq->record.comm = rq->caller.process.comm;
	rq->record.span = span;
	pthread_mutex_unlock(&worker->lock);
}

static void debug_start(const struct request *rq)
{
	const struct server_setup *setup = &rq->worker->server->setup;

	log_debug(setup->log, "start '%s', deadline %s: %s", op_table[rq->record.op].name,
		  rq->work.timer.allowed_ns ? units_duration(rq->work.timer.allowed_ns).text
					    : "none",
		  request_describe(&rq->record, tracer_host(setup->tracer)).text);
}

static void debug_end(const struct request *rq, const struct record_result *result)
{
	const char *error = result->ret < 0 ? text_errno_name((int)-result->ret) : NULL;

	log_debug(rq->worker->server->setup.log, "end '%s' after %s%s: ret %lld%s%s, flow %llu",
		  op_table[rq->record.op].name, units_duration(result->dur_ns).text,
		  rq->abandoned ? " (late)" : "", (long long)result->ret, error ? " " : "",
		  error ? error : "", (unsigned long long)rq->record.flow);
}

static void begin_trial(struct request *rq, const struct passage *passage)
{
	pthread_mutex_lock(&rq->worker->lock);
	if (rq->work.timer.allowed_ns && !rq->abandoned) {
		rq->work.timer.allowed_ns = passage->allowed_ns;
		rq->work.behind = passage->behind;
	}
	pthread_mutex_unlock(&rq->worker->lock);
}

/* Keeps callers that the kernel has queued behind a hung call from each waiting as long again. */
static int heed_hangs(struct request *rq)
{
	struct server *server = rq->worker->server;

	if (rq->claim.of_name && server->fences.count > 0)
		rq->claim.born_ns = proc_birth_ns(rq->claim.tid);

	struct passage passage =
		fence_judge(&server->fences, &rq->claim, rq->work.timer.allowed_ns);
	if (passage.first_refusal)
		log_message(server->setup.log,
			    "refusing requests like '%s' on %s until flow %llu returns",
			    op_table[rq->record.op].name, rq->record.path,
			    (unsigned long long)passage.behind);
	if (passage.refused && !rq->essential && (rq->work.timer.allowed_ns || rq->claim.changed)) {
		rq->blocked_by = passage.behind;
		return -ETIMEDOUT;
	}
	if (passage.trial)
		begin_trial(rq, &passage);
	if (passage.behind && !rq->essential && proc_is_killed((pid_t)rq->header->pid, false))
		return -EINTR;
	return 0;
}

/* The reasons not to run a request at all. */
static int admit(struct request *rq, const struct request_steps *steps)
{
	struct server *server = rq->worker->server;

	int r = admission_enter(rq);
	if (r == 0 && !rq->for_opener)
		r = heed_hangs(rq);
	if (r < 0)
		return r;

	do {
		rq->blocked_by = fence_pass(&server->fences, &rq->claim, rq->record.writeback,
					    &rq->abandoned);
		if (rq->abandoned && (!rq->essential || r == -EAGAIN))
			return -ECANCELED;
		r = rq->blocked_by ? -ETIMEDOUT : steps->queue(rq);
	} while (r == -EAGAIN);
	return r;
}

/* A delay counts as the store's time. As with a slow store, the call lands past a deadline too. */
static long handle_with_faults(struct request *rq, const struct request_steps *steps)
{
	struct injector *injector = &rq->worker->server->setup.monitor->injector;
	struct fault fault;

	/* Nobody would hear of a failed release, and failed writeback loses data. */
	if (!injector_choose(injector, &rq->record, !rq->for_opener, &fault))
		return steps->handle(rq);

	pthread_mutex_lock(&rq->worker->lock);
	rq->record.injected = true;
	pthread_mutex_unlock(&rq->worker->lock);

	int64_t began_ns = clock_now_ns();
	injector_delay(injector, &fault);
	rq->backing->io_ns += clock_now_ns() - began_ns;
	if (fault.error && !rq->essential)
		return fault.error;

	long r = steps->handle(rq);
	return fault.error ? fault.error : r;
}

void request_serve(struct request *rq, const struct request_steps *steps)
{
	struct worker *worker = rq->worker;
	struct server *server = worker->server;
	bool debug = server->setup.config->debug;
	bool cpu = tracer_categories(server->setup.tracer) & CATEGORY_BIT(CATEGORY_CPU);
	int64_t cpu_began_ns = cpu ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
	struct record_result result = {0};

	worker->busy = true;
	backing_reset(rq->backing);
	monitor_begin(server->setup.monitor, &rq->work);
	rq->record.pid = rq->record.tid = rq->for_opener ? 0 : (int32_t)rq->header->pid;
	answer_publish(rq);
	if (server->watchdog.asleep)
		watchdog_rouse(&server->watchdog);
	identify_caller(rq);
	if (worker->transport->place)
		worker->transport->place(worker,
					 rq->for_opener || rq->caller.tid == 0 ? NULL : &rq->caller,
					 rq->overlaps);
	if (debug)
		debug_start(rq);

	result.ret = admit(rq, steps);
	if (result.ret == 0)
		result.ret = server->setup.monitor->injector.count ? handle_with_faults(rq, steps)
								   : steps->handle(rq);
	steps->finish(rq, result.ret);

	/* Taken before the answer, which may hand this CPU to the caller for a long time. */
	int64_t end_ns = clock_now_ns();
	result.dur_ns = worker->served_ns = end_ns - rq->record.start_ns;
	result.io_ns = rq->backing->io_ns;
	result.via = rq->backing->via;
	result.blocked_by = rq->blocked_by;
	result.cpu_ns = cpu ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_began_ns : -1;

	answer_conclude(rq, steps, &result);
	if (debug)
		debug_end(rq, &result);
	worker->busy = false;
}

static void expect_wait(struct worker *worker)
{
	if (worker->transport->expect_wait)
		worker->transport->expect_wait(worker);
}

void request_drop_pages(struct request *rq, uint64_t node, off_t offset, off_t length)
{
	struct server *server = rq->worker->server;

	if (offset >= 0)
		expect_wait(rq->worker);
	server->invalidations++;
	fuse_lowlevel_notify_inval_inode(server->setup.session, node, offset, length);
	server->invalidations--;
}

bool request_may_await_writeback(const struct request *rq)
{
	return rq->worker != rq->worker->server->reserve.worker;
}

/*
 * The kernel raises the size before it fetches the byte that we claim to store there. That byte is
 * at no address, so the fetch fails, and no page changes.
 */
void request_raise_size(struct request *rq, uint64_t node, off_t size)
{
	struct server *server = rq->worker->server;
	struct {
		struct fuse_out_header header;
		struct fuse_notify_store_out body;
	} notice = {
		{.len = sizeof(notice) + 1, .error = FUSE_NOTIFY_STORE},
		{.nodeid = node, .offset = size - 1, .size = 1},
	};
	const struct iovec parts[] = {{&notice, sizeof(notice)}, {NULL, 1}};

	server->invalidations++;
	if (writev(server->fd, parts, COUNT_OF(parts)) < 0 && errno != EFAULT)
		log_debug(server->setup.log, "cannot raise a size: %s", strerror(errno));
	server->invalidations--;
}

void request_note_lost_write(struct request *rq)
{
	rq->worker->server->setup.monitor->lost_writes++;
}

struct invalidation *request_begin_drop(struct request *rq, uint64_t node, off_t offset,
					off_t length)
{
	expect_wait(rq->worker);

	struct invalidation *job = invalidation_begin(rq->worker->server, node, offset, length);
	if (!job)
		admission_warn_no_thread(rq->worker->server);
	return job;
}

bool request_may_hold_all_pages(const struct request *rq)
{
	return rq->worker->server->old_kernel.may_hold_all_pages;
}

long request_peek(struct request *rq, uint64_t node, void *buffer, size_t size, off_t offset)
{
	expect_wait(rq->worker);
	return peek_read(rq->worker->server, node, buffer, size, offset);
}

static void mask_wake_signal(int how)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGNAL_WAKE);
	pthread_sigmask(how, &set, NULL);
}

static void note_wait(struct request *rq, bool waits)
{
	pthread_mutex_lock(&rq->worker->lock);
	if (!rq->abandoned)
		monitor_note_lock_wait(rq->worker->server->setup.monitor, &rq->work, waits);
	pthread_mutex_unlock(&rq->worker->lock);
}

int request_begin_wait(struct request *rq)
{
	int r = admission_enter_wait(rq->worker->server);
	if (r < 0)
		return r;

	expect_wait(rq->worker);
	note_wait(rq, true);
	mask_wake_signal(SIG_UNBLOCK);
	return 0;
}

void request_end_wait(struct request *rq)
{
	mask_wake_signal(SIG_BLOCK);
	note_wait(rq, false);
	admission_leave_wait(rq->worker->server);
}
