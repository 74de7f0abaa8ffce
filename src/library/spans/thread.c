#include "library/spans/thread.h"

#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/util.h"
#include "library/shortcut/protocol.h"
#include "library/spans/entries.h"

#define LEVELS 65536
#define CPU_TRUSTED_NS (10 * NS_PER_US) /* how long a reading of the CPU clock is carried on */
#define NO_FRAME UINT32_MAX

/* Null unless the shortcut's library is loaded. */
#pragma weak flowfs_shortcut_follow

/* An open span. One without a frame is not recorded: it is too deep, or a parent process's. */
struct level {
	struct span_key key;
	uint64_t flow; /* its own, or else that of the nearest around it */
	uint32_t frame;
};

struct thread {
	struct span_channel channel;
	pid_t pid;
	uint64_t innermost;
	uint64_t unreported; /* spans that were dropped while there was no channel */
	int64_t cpu_ns;
	int64_t cpu_read_ns; /* when */
	size_t depth;
	size_t excess; /* open spans that have no level */
	struct level levels[LEVELS];
};

/* A library in other people's programs has nowhere else to keep these. */
bool span_library_on;
static pthread_key_t thread_end;
static atomic_bool has_thread_end;
static _Atomic pid_t *process_id; /* in a page that a fork, however it is made, leaves empty */
static uint64_t process_outer;

/* Any other model may allocate at first use, which a signal handler must not. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
	struct thread *thread;
	const char *volatile busy; /* the stack frame of the call that the thread is in */
} self;

/* One call into the library. THREAD is null if it is to do nothing. */
struct call {
	struct thread *thread;
	int error;
};

static void show_innermost(struct thread *thread)
{
	thread->innermost = thread->depth ? thread->levels[thread->depth - 1].flow : process_outer;
	if (thread->channel.memory)
		atomic_store_explicit(&thread->channel.memory->innermost, thread->innermost,
				      memory_order_relaxed);
}

static void follow_fork(struct thread *thread)
{
	if (*process_id == 0)
		*process_id = getpid();
	span_channel_disown(&thread->channel);
	for (size_t i = 0; i < thread->depth; i++)
		thread->levels[i].frame = NO_FRAME;
	thread->pid = *process_id;
	thread->unreported = 0;
	thread->cpu_read_ns = 0;
}

static struct thread *make_thread(void)
{
	struct thread *thread = span_map_private(NULL, sizeof(*thread));

	if (!thread)
		return NULL;
	madvise(thread, sizeof(*thread), MADV_NOHUGEPAGE);
	follow_fork(thread);
	show_innermost(thread);
	self.thread = thread;
	if (has_thread_end)
		pthread_setspecific(thread_end, thread);
	return thread;
}

/* A signal handler that has interrupted a call runs below it. One that jumped out does not. */
static bool is_nested(const char *frame)
{
	stack_t alternate;

	return frame < self.busy ||
	       (sigaltstack(NULL, &alternate) == 0 && alternate.ss_flags & SS_ONSTACK);
}

static inline __attribute__((always_inline)) struct call enter(bool makes_record)
{
	const char *frame = __builtin_frame_address(0);
	struct call call = {self.thread, errno};

	if (self.busy && is_nested(frame)) {
		if (makes_record && call.thread && call.thread->channel.memory)
			call.thread->channel.memory->dropped++;
		return (struct call){NULL, call.error};
	}
	if (!call.thread && !(makes_record && span_library_on))
		return call;

	self.busy = frame;
	atomic_signal_fence(memory_order_seq_cst);
	if (!call.thread)
		call.thread = make_thread();
	else if (call.thread->pid != atomic_load_explicit(process_id, memory_order_relaxed))
		follow_fork(call.thread);
	if (!call.thread)
		self.busy = NULL;
	return call;
}

static inline void leave(const struct call *call)
{
	atomic_signal_fence(memory_order_seq_cst);
	if (call->thread)
		self.busy = NULL;
	errno = call->error;
}

#define ENTER(thread, makes_record)                                                                \
	CLEANUP(leave) struct call call = enter(makes_record);                                     \
	struct thread *const thread = call.thread

/* The child of a vfork() has our memory, but is another process. */
static bool join(struct thread *thread)
{
	if (!span_channel_is_due() || thread->pid != getpid() ||
	    !span_channel_open(&thread->channel))
		return false;
	thread->channel.memory->dropped += thread->unreported;
	thread->unreported = 0;
	show_innermost(thread);
	if (flowfs_shortcut_follow)
		flowfs_shortcut_follow(&thread->innermost, thread->channel.memory->daemon);
	return true;
}

/* Counts a record as dropped if there is none. */
static bool has_channel(struct thread *thread)
{
	if (thread->channel.memory || join(thread))
		return true;
	thread->unreported++;
	return false;
}

/* The thread's CPU time at NOW_NS. */
static int64_t cpu_at(struct thread *thread, int64_t now_ns)
{
	if (now_ns - thread->cpu_read_ns > CPU_TRUSTED_NS) {
		thread->cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		thread->cpu_read_ns = now_ns;
	}
	return thread->cpu_ns + (now_ns - thread->cpu_read_ns);
}

static void open_frame(struct thread *thread, struct level *level, const char *comp,
		       const char *name, size_t length)
{
	struct span_memory *memory = thread->channel.memory;
	uint32_t depth = atomic_load_explicit(&memory->depth, memory_order_relaxed);
	uint64_t flow = depth < SPAN_DEPTH ? span_channel_take_flow(&thread->channel) : 0;

	if (!flow) {
		memory->dropped++;
		return;
	}

	struct span_entry entry = {.flow = flow, .outer = level->flow, .start_ns = clock_now_ns()};
	entry.cpu_ns = cpu_at(thread, entry.start_ns);
	span_frame_fill(&memory->frames[depth], &entry, comp, name, length);
	level->flow = flow;
	level->frame = depth;
}

void span_push(const char *comp, const char *name, size_t length, struct span_key key)
{
	ENTER(thread, true);

	if (!thread)
		return;

	struct level level = {key, thread->innermost, NO_FRAME};
	bool joined = has_channel(thread);
	struct span_memory *memory = thread->channel.memory;
	if (thread->depth == LEVELS) {
		thread->excess++;
		if (joined)
			memory->dropped++;
		return;
	}
	if (joined)
		open_frame(thread, &level, comp, name, length);

	/* In this order, so that a handler that jumps out leaves no frame without its level. */
	thread->levels[thread->depth] = level;
	atomic_signal_fence(memory_order_seq_cst);
	thread->depth++;
	show_innermost(thread);
	if (level.frame == NO_FRAME)
		return;
	atomic_store_explicit(&memory->depth, level.frame + 1, memory_order_release);
	if (memory->debug)
		span_queue_frame(&thread->channel, &memory->frames[level.frame], SPAN_ENTRY_START,
				 0, 0);
}

static void close_frame(struct thread *thread, uint32_t index, int64_t now_ns)
{
	struct span_memory *memory = thread->channel.memory;
	const struct span_frame *frame = &memory->frames[index];
	int64_t dur_ns = now_ns - frame->entry.start_ns;
	int64_t cpu_ns = cpu_at(thread, now_ns) - frame->entry.cpu_ns;

	span_queue_frame(&thread->channel, frame, SPAN_ENTRY_SPAN, dur_ns,
			 MAX(MIN(cpu_ns, dur_ns), 0));
	atomic_store_explicit(&memory->depth, index, memory_order_release);
}

static void unwind(struct thread *thread, size_t depth)
{
	int64_t now_ns = thread->channel.memory ? clock_now_ns() : 0;

	for (; thread->depth > depth; thread->depth--)
		if (thread->channel.memory && thread->levels[thread->depth - 1].frame != NO_FRAME)
			close_frame(thread, thread->levels[thread->depth - 1].frame, now_ns);
	show_innermost(thread);
}

static inline void pop(struct thread *thread, struct span_key key, bool any_frame)
{
	if (thread->excess > 0) {
		thread->excess--;
		return;
	}
	for (size_t depth = thread->depth; depth-- > 0;) {
		const struct span_key *found = &thread->levels[depth].key;

		if (found->function == key.function && (any_frame || found->frame == key.frame)) {
			unwind(thread, depth);
			return;
		}
	}
}

void span_pop(struct span_key key)
{
	ENTER(thread, false);

	if (thread)
		pop(thread, key, false);
}

void span_pop_own(void)
{
	ENTER(thread, false);

	if (thread)
		pop(thread, (struct span_key){0}, true);
}

bool span_innermost_key(struct span_key *key)
{
	ENTER(thread, false);

	if (!thread || thread->depth == 0 || thread->excess > 0)
		return false;
	*key = thread->levels[thread->depth - 1].key;
	return true;
}

static struct span_frame *innermost_frame(struct thread *thread)
{
	if (!thread || thread->depth == 0 || thread->excess > 0)
		return NULL;

	uint32_t index = thread->levels[thread->depth - 1].frame;
	return index == NO_FRAME ? NULL : &thread->channel.memory->frames[index];
}

void span_set_value(const char *key, bool is_text, const void *value, size_t length)
{
	ENTER(thread, false);
	struct span_frame *frame = innermost_frame(thread);

	if (frame)
		span_frame_set_value(frame, key, is_text, value, length);
}

void span_set_deadline(int64_t allowed_ns)
{
	ENTER(thread, false);
	struct span_frame *frame = innermost_frame(thread);

	if (!frame)
		return;
	atomic_store_explicit(&frame->deadline_ns, allowed_ns, memory_order_relaxed);
	atomic_store_explicit(&thread->channel.memory->has_deadlines, true, memory_order_release);
}

void span_link(const char *name, int64_t id, enum link_phase phase)
{
	ENTER(thread, true);

	if (thread && has_channel(thread))
		span_queue_link(&thread->channel,
				&(struct span_entry){.kind = SPAN_ENTRY_LINK,
						     .phase = phase,
						     .flow = (uint64_t)id,
						     .outer = thread->innermost,
						     .start_ns = clock_now_ns()},
				name);
}

void span_make_inheritable(void)
{
	ENTER(thread, false);

	if (thread && thread->innermost)
		span_channel_export(thread->innermost);
}

void span_send_functions(const char *object, const char *const *names, size_t count)
{
	ENTER(thread, true);

	if (thread && has_channel(thread))
		span_queue_functions(&thread->channel, object, names, count);
}

static void end_thread(void *unused)
{
	ENTER(thread, false);

	(void)unused;
	if (!thread)
		return;
	if (flowfs_shortcut_follow)
		flowfs_shortcut_follow(NULL, 0);
	self.thread = NULL;
	span_channel_close(&thread->channel);
	syscall(SYS_munmap, thread, sizeof(*thread));
}

/* The child may never make a span of its own, and its requests still belong to the parent's. */
static void start_child(void)
{
	ENTER(thread, false);

	if (thread && thread->depth > 0)
		join(thread);
}

__attribute__((constructor(101))) static void start_library(void)
{
	int error = errno;

	if (span_channel_init(&process_outer))
		process_id = span_map_private(NULL, sizeof(*process_id));
	span_library_on = process_id &&
			  madvise((void *)process_id, sizeof(*process_id), MADV_WIPEONFORK) == 0 &&
			  pthread_key_create(&thread_end, end_thread) == 0;
	if (span_library_on) {
		has_thread_end = true;
		*process_id = getpid();
		pthread_atfork(NULL, NULL, start_child);
	}
	errno = error;
}

/* At exit(), or at dlclose(), after which no thread may call end_thread(). */
__attribute__((destructor(101))) static void end_library(void)
{
	ENTER(thread, false);

	if (thread && thread->pid == getpid()) {
		thread->excess = 0;
		unwind(thread, 0);
	}
	if (atomic_exchange(&has_thread_end, false))
		pthread_key_delete(thread_end);
}
