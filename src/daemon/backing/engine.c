/* Setting up the engine, and each thread's share of it. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/proc.h"
#include "daemon/backing/backing.h"
#include "daemon/backing/wide_uring.h"

int backing_engine_init(struct backing_engine *engine, long fd_budget)
{
	*engine = (struct backing_engine){.fds_left = fd_budget};
	engine->proc_fds = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
	return engine->proc_fds < 0 ? -errno : 0;
}

void backing_engine_destroy(struct backing_engine *engine)
{
	close(engine->proc_fds);
}

int backing_try_uring(struct io_uring *uring)
{
	io_uring_prep_nop(io_uring_get_sqe(uring));
	return MIN(io_uring_submit_and_wait(uring, 1), 0);
}

int backing_engine_probe(struct backing_engine *engine)
{
	struct io_uring uring;
	int r = io_uring_queue_init(1, &uring, 0);
	if (r < 0)
		return r;

	struct io_uring_probe *probe = io_uring_get_probe_ring(&uring);
	r = backing_try_uring(&uring);

	/* Helpers that are not the submitter's threads ignore its umask and /proc/self. */
	if (r == 0 && (!probe || !(uring.features & IORING_FEAT_NATIVE_WORKERS)))
		r = -EOPNOTSUPP;
	for (int opcode = 0; r == 0 && opcode < (int)COUNT_OF(engine->opcodes); opcode++)
		engine->opcodes[opcode] = io_uring_opcode_supported(probe, opcode);
	engine->uring = r == 0;

	io_uring_free_probe(probe);
	io_uring_queue_exit(&uring);
	return r;
}

bool backing_reserve_fd(struct backing_engine *engine)
{
	if (atomic_fetch_sub(&engine->fds_left, 1) > 0)
		return true;
	backing_return_fd(engine);
	return false;
}

void backing_return_fd(struct backing_engine *engine)
{
	atomic_fetch_add(&engine->fds_left, 1);
}

void backing_init(struct backing *backing, struct backing_engine *engine, int cpu)
{
	backing->engine = engine;
	backing->cpu = cpu;

	/* Before the uring exists, so that its kernel helpers share this thread's umask. */
	backing->own_umask = unshare(CLONE_FS) == 0;
	umask(0);

	/* They share its working directory too, which thus says whose they are. */
	if (backing->own_umask && chdir("/proc/thread-self") < 0)
		return;
}

/* A helper's name has its owner's id as the host sees it, which in a pid namespace is not ours. */
pid_t backing_helper_owner(pid_t tid)
{
	char name[32];
	char path[64];
	char directory[64] = "";

	if (proc_read_line(tid, "comm", name, sizeof(name)) < 0 || strstr(name, "flowfs") == name)
		return 0;

	snprintf(path, sizeof(path), "/proc/self/task/%d/cwd", tid);
	bool marked =
		readlink(path, directory, sizeof(directory) - 1) > 0 && strstr(directory, "/task/");
	const char *number = marked ? strrchr(directory, '/') : strrchr(name, '-');
	return number ? (pid_t)strtol(number + 1, NULL, 10) : 0;
}

static bool make_uring(struct backing *backing)
{
	struct io_uring *uring = &backing->uring;
	bool wide = backing->engine->wide_urings;

	int r = wide ? wide_uring_open(uring, 2, 4)
		     : io_uring_queue_init(2, uring,
					   IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
	if (r == -EINVAL && !wide)
		r = io_uring_queue_init(2, uring, 0);
	if (r < 0)
		return false;

	/* Buffered writes and most metadata calls pass through a helper: keep it on our CPU. */
	if (backing->cpu >= 0) {
		cpu_set_t set;

		CPU_ZERO(&set);
		CPU_SET(backing->cpu, &set);
		io_uring_register_iowq_aff(uring, sizeof(set), &set);
	}
	return true;
}

struct io_uring *backing_uring(struct backing *backing)
{
	if (!backing->has_uring && backing_reserve_fd(backing->engine)) {
		backing->has_uring = make_uring(backing);
		if (!backing->has_uring)
			backing_return_fd(backing->engine);
	}
	return backing->has_uring ? &backing->uring : NULL;
}

long backing_await(struct io_uring *uring)
{
	struct io_uring_cqe *completion;

	do {
		int r = io_uring_submit_and_wait(uring, 1);
		if (r < 0 && r != -EINTR)
			clock_sleep_ns(NS_PER_MS);
	} while (io_uring_peek_cqe(uring, &completion) != 0);

	long result = completion->res;
	io_uring_cqe_seen(uring, completion);
	return result;
}

void backing_destroy(struct backing *backing)
{
	if (!backing->has_uring)
		return;
	if (backing->engine->wide_urings)
		wide_uring_close(&backing->uring);
	else
		io_uring_queue_exit(&backing->uring);
	backing_return_fd(backing->engine);
}

void backing_reset(struct backing *backing)
{
	backing->io_ns = 0;
	atomic_store_explicit(&backing->via, VIA_NONE, memory_order_relaxed);
}

void backing_note_route(struct backing *backing, enum via via)
{
	if (atomic_load_explicit(&backing->via, memory_order_relaxed) == VIA_NONE)
		atomic_store_explicit(&backing->via, via, memory_order_relaxed);
}

mode_t backing_apply_umask(struct backing *backing, mode_t mode, mode_t mask)
{
	/* Masking by hand is second best: a default ACL should override the umask. */
	if (!backing->own_umask)
		return mode & ~mask;

	if (backing->umask != mask)
		umask(mask);
	backing->umask = mask;
	return mode;
}
