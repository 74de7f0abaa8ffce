#include "library/shortcut/transfer.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/util.h"
#include "library/shortcut/grants.h"

#define LARGEST_TRANSFER 0x7ffff000L /* the kernel cuts longer ones short */
#define PLAIN_FLAGS (RWF_HIPRI | RWF_DSYNC | RWF_SYNC)
#define ROOM_PATIENCE_NS (500 * NS_PER_MS)
#define ROOM_POLL_NS (200 * NS_PER_US)
#define CLEARING_POLL_NS (10 * NS_PER_MS)

_Static_assert(sizeof(long) == sizeof(off_t), "offsets are passed to system calls whole");

static _Atomic uint64_t handled; /* signals that have ever had a handler */

static _Thread_local struct {
	const char *frame;    /* of the transfer that this thread is in */
	uint64_t stuck_since; /* 1 + the tail at which the daemon last failed to make room */
	const uint64_t *span;
	int32_t span_daemon;
} thread;

void flowfs_shortcut_follow(const uint64_t *span, int32_t daemon)
{
	thread.span_daemon = daemon;
	thread.span = span;
}

/* The C library's is a cancellation point, and nothing here may end halfway. */
static void pause_for(int64_t ns)
{
	struct timespec span = clock_timespec(ns);

	syscall(SYS_nanosleep, &span, NULL);
}

/* A signal handler that has interrupted a transfer runs below it. One that jumped out does not. */
static bool is_nested(const char *frame)
{
	stack_t alternate;

	return thread.frame && (frame < thread.frame || (sigaltstack(NULL, &alternate) == 0 &&
							 alternate.ss_flags & SS_ONSTACK));
}

/* The kernel reads a vector before it refuses the flags, and so makes no request. */
static bool can_read_parts(const struct attempt *attempt)
{
	return !attempt->is_vector ||
	       or_errno(syscall(attempt->writes ? SYS_pwritev2 : SYS_preadv2, attempt->fd,
				attempt->parts, attempt->count, 0L, 0L, ~0)) == -EOPNOTSUPP;
}

/* Negative if the kernel should say what is wrong. */
static int64_t add_up(const struct attempt *attempt)
{
	int64_t size = 0;

	if (attempt->count > IOV_MAX || attempt->offset < 0 || !can_read_parts(attempt))
		return -1;
	for (int i = 0; i < attempt->count; i++)
		if (attempt->parts[i].iov_len > INT64_MAX ||
		    __builtin_add_overflow(size, (int64_t)attempt->parts[i].iov_len, &size))
			return -1;
	return size;
}

static bool allows(int flags, bool writes)
{
	return flags >= 0 && !(flags & O_PATH) &&
	       ((flags & O_ACCMODE) == O_RDWR ||
		(flags & O_ACCMODE) == (writes ? O_WRONLY : O_RDONLY));
}

static long call_store(const struct attempt *attempt, int fd, off_t offset)
{
	if (attempt->count == 1 && !attempt->flags)
		return or_errno(syscall(attempt->writes ? SYS_pwrite64 : SYS_pread64, fd,
					attempt->parts->iov_base, attempt->parts->iov_len, offset));
	return or_errno(syscall(attempt->writes ? SYS_pwritev2 : SYS_preadv2, fd, attempt->parts,
				attempt->count, offset, 0L, attempt->flags));
}

static void sit_out(const struct board *board, const struct fault_request *fault)
{
	int64_t began_ns = clock_now_ns();

	for (int64_t left_ns; (left_ns = fault->delay_ns - (clock_now_ns() - began_ns)) > 0 &&
			      board->clearings == fault->clearings;)
		pause_for(MIN(left_ns, CLEARING_POLL_NS));
}

/* The offset is where the store put the bytes, as far as its size can tell. */
static void follow_append(const struct attempt *attempt, int store_fd, struct transfer *transfer)
{
	struct statx file;

	if (syscall(SYS_statx, store_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE,
		    &file) < 0)
		return;
	transfer->offset = MAX((int64_t)file.stx_size - transfer->ret, 0);
	if (!attempt->positioned)
		syscall(SYS_lseek, attempt->fd, (long)file.stx_size, SEEK_SET);
}

/* A daemon that has stopped costs one wait, and after that only records. */
static void publish(struct queue *queue, uint64_t head)
{
	for (int64_t until_ns = 0; head + 1 - queue->tail >= QUEUE_SLOTS; pause_for(ROOM_POLL_NS)) {
		if (!until_ns)
			until_ns = clock_now_ns() + ROOM_PATIENCE_NS;
		if (thread.stuck_since == queue->tail + 1 || clock_now_ns() > until_ns) {
			thread.stuck_since = queue->tail + 1;
			queue->dropped++;
			return;
		}
	}
	atomic_store_explicit(&queue->head, head + 1, memory_order_release);
}

/*
 * The descriptor's offset is the kernel's, so that it is shared as the program expects. Moving it
 * first reserves the range against others who share it.
 */
static bool perform(const struct attempt *attempt, const struct held_grant *grant,
		    struct queue *queue, int64_t size, long *result)
{
	const struct board *board = grant->board;
	bool appends = attempt->writes && grant->flags & O_APPEND;
	long reserved = attempt->positioned || appends ? 0 : MIN(size, LARGEST_TRANSFER);
	struct fault_request fault = {.writes = attempt->writes};

	long end = reserved ? syscall(SYS_lseek, attempt->fd, reserved, SEEK_CUR) : attempt->offset;
	if (end < 0)
		return false;
	if (board->injecting && syscall(SYS_ioctl, attempt->fd, SHORTCUT_FAULT, &fault) < 0)
		fault.hit = false;

	uint64_t head = atomic_load_explicit(&queue->head, memory_order_relaxed);
	struct transfer *slot = &queue->slots[head % QUEUE_SLOTS];
	int64_t cpu_ns = board->wants_cpu ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) : -1;
	struct transfer transfer = {
		.grant = grant->id,
		.writes = attempt->writes,
		.injected = fault.hit,
		.start_ns = clock_now_ns(),
		.offset = end - reserved,
		.size = size,
		.span = thread.span && thread.span_daemon == board->daemon ? *thread.span : 0,
	};
	*slot = transfer;
	queue->busy = grant->id;

	bool granted = board->grants[grant->id % GRANT_SLOTS] == grant->id;
	if (granted && fault.hit)
		sit_out(board, &fault);
	if (granted)
		transfer.ret = fault.hit && fault.error
				       ? fault.error
				       : call_store(attempt, grant->store_fd, transfer.offset);
	transfer.dur_ns = clock_now_ns() - transfer.start_ns;
	transfer.cpu_ns = cpu_ns < 0 ? -1 : clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	atomic_store_explicit(&queue->busy, 0, memory_order_release);

	/* Another thread has closed our descriptor, so nothing has happened. */
	if (transfer.ret == -EBADF && !fault.hit)
		granted = false;
	if (MAX(transfer.ret, 0) < reserved)
		syscall(SYS_lseek, attempt->fd, MAX(transfer.ret, 0) - reserved, SEEK_CUR);
	if (appends && transfer.ret > 0)
		follow_append(attempt, grant->store_fd, &transfer);
	if (granted) {
		*slot = transfer;
		publish(queue, head);
	}
	*result = transfer.ret;
	return granted;
}

static void ask_for_size(int fd)
{
	struct statx file;

	syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &file);
}

/*
 * A handler that jumped out between a write's reservation and its call would leave a hole. The
 * signals that end a hung program stay open, as do the C library's own two. Holding the rest
 * takes two system calls, which a program that handles only its own crashes is spared.
 */
static bool hold_signals(uint64_t *before)
{
	const uint64_t held = ~(SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) |
				SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(__SIGRTMIN) |
				SIGNAL_BIT(__SIGRTMIN + 1));
	const uint64_t crashes = SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) |
				 SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGABRT);

	return handled & held & ~crashes &&
	       syscall(SYS_rt_sigprocmask, SIG_BLOCK, &held, before, sizeof(held)) == 0;
}

void transfer_note_handler(int number, void (*handler)(int))
{
	if (number > 0 && number <= 64 && handler != SIG_DFL && handler != SIG_IGN)
		handled |= SIGNAL_BIT(number);
}

static bool try_on_our_file(const struct attempt *attempt, const struct statx *file, long *result)
{
	const char *frame = __builtin_frame_address(0);
	int flags = (int)syscall(SYS_fcntl, attempt->fd, F_GETFL);
	int64_t size = add_up(attempt);
	bool done = false;

	if (size > 0 && allows(flags, attempt->writes) && !(attempt->flags & ~PLAIN_FLAGS) &&
	    !is_nested(frame)) {
		struct queue *queue;
		uint64_t mask;

		pthread_testcancel();
		bool holding = attempt->writes && !attempt->positioned && hold_signals(&mask);
		thread.frame = frame;
		struct held_grant *grant =
			grants_take(attempt->fd, file, flags & GRANTED_FLAGS, &queue);
		if (grant) {
			done = perform(attempt, grant, queue, size, result);
			grants_put(grant);
		}
		thread.frame = NULL;
		if (holding)
			syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
	}
	if (!done && attempt->writes &&
	    (attempt->flags & RWF_APPEND || (flags > 0 && flags & O_APPEND)))
		ask_for_size(attempt->fd);
	return done;
}

bool transfer_try(const struct attempt *attempt, ssize_t *result)
{
	int error = errno;
	struct statx file;
	long r = 0;

	bool done = grants_is_ours(attempt->fd, &file) && try_on_our_file(attempt, &file, &r);
	errno = done && r < 0 ? (int)-r : error;
	*result = MAX(r, -1);
	return done;
}

static void refresh(int fd, uint64_t end, bool recall)
{
	int error = errno;
	struct statx file;

	if (grants_is_ours(fd, &file) && file.stx_size < end) {
		if (recall)
			syscall(SYS_ioctl, fd, SHORTCUT_RECALL, NULL);
		ask_for_size(fd);
	}
	errno = error;
}

void transfer_reach(int fd, uint64_t end)
{
	refresh(fd, end, false);
}

void transfer_recall(int fd)
{
	refresh(fd, UINT64_MAX, true);
}
