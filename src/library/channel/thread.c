#include "library/channel/thread.h"

#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "library/channel/hello.h"
#include "library/system.h"

#define ROOM_PATIENCE_NS (500 * NS_PER_MS)
#define POLL_NS (100 * NS_PER_US)

/* A library in other people's programs has nowhere else to keep these. */
const char *library_socket;
static atomic_bool started;
static pthread_key_t thread_end;
static atomic_bool has_thread_end;
static _Atomic pid_t *process_id; /* in a page that a fork, however it is made, leaves empty */
static uint64_t process_outer;

/* Any other model may allocate at first use, which a signal handler must not. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
	struct thread *thread;
	const char *volatile busy; /* the stack frame from which the library was entered */
} self;

void thread_show_innermost(struct thread *thread)
{
	thread->innermost = thread_shows_loose(thread) ? thread->shown.flow
			    : thread->depth            ? thread->levels[thread->depth - 1].flow
						       : process_outer;
	if (thread->memory)
		atomic_store_explicit(&thread->memory->innermost, thread->innermost,
				      memory_order_relaxed);
}

pid_t library_pid(void)
{
	return *process_id;
}

uint64_t thread_lend(struct thread *thread)
{
	thread->lent_depth = thread->depth;
	return thread->innermost == process_outer ? 0 : thread->innermost;
}

void span_write_variable(char variable[SPAN_VARIABLE_MAX], uint64_t flow)
{
	char digits[24] = "", *first = digits + sizeof(digits) - 1;

	for (; flow; flow /= 10)
		*--first = (char)('0' + flow % 10);
	*--first = ':';
	stpcpy(stpcpy(stpcpy(variable, SPAN_OUTER_VARIABLE "="), library_socket), first);
}

size_t span_environment_size(char *const *environment)
{
	size_t count = 0;

	while (environment && environment[count])
		count++;
	return (count + 2) * sizeof(*environment);
}

char **span_copy_environment(char **copy, char *const *environment, char *variable)
{
	char **at = copy;

	for (; environment && *environment; environment++)
		if (strncmp(*environment, variable, sizeof(SPAN_OUTER_VARIABLE)) != 0)
			*at++ = *environment;
	at[0] = variable;
	at[1] = NULL;
	return copy;
}

static void follow_fork(struct thread *thread)
{
	if (*process_id == 0)
		*process_id = (pid_t)SYSTEM(getpid);

	/* It stays mapped, since after a raw clone() the C library's list of robust locks leads
	 * there. */
	if (thread->memory)
		system_map_private(thread->memory, sizeof(*thread->memory));
	for (size_t i = 0; i < thread->depth; i++)
		thread->levels[i].frame = NO_FRAME;
	thread->shown.frame = NO_FRAME;
	memset(thread, 0, offsetof(struct thread, innermost));
	thread->pid = *process_id;
	thread->cpu_read_ns = 0;
}

static struct thread *make_thread(void)
{
	struct thread *thread = system_map_private(NULL, sizeof(*thread));

	if (!thread)
		return NULL;
	SYSTEM(madvise, thread, sizeof(*thread), MADV_NOHUGEPAGE);
	follow_fork(thread);
	thread_show_innermost(thread);
	self.thread = thread;
	if (has_thread_end) {
		int error = errno;

		pthread_setspecific(thread_end, thread);
		errno = error;
	}
	return thread;
}

/* A signal handler that has interrupted the library runs below it. One that jumped out does not. */
static bool is_nested(const char *frame)
{
	stack_t alternate = {0};

	return frame < self.busy ||
	       (SYSTEM(sigaltstack, NULL, &alternate) == 0 && alternate.ss_flags & SS_ONSTACK);
}

struct thread *thread_enter(enum purpose purpose)
{
	const char *frame = __builtin_frame_address(0);
	struct thread *thread = self.thread;

	if (self.busy && is_nested(frame)) {
		if (purpose != FOR_NO_RECORD && thread && thread->memory)
			thread->memory->dropped[purpose]++;
		return NULL;
	}
	if (!thread && (purpose == FOR_NO_RECORD || !library_socket))
		return NULL;

	self.busy = frame;
	atomic_signal_fence(memory_order_seq_cst);
	if (!thread)
		thread = make_thread();
	else if (thread->pid != atomic_load_explicit(process_id, memory_order_relaxed))
		follow_fork(thread);
	if (!thread)
		self.busy = NULL;
	return thread;
}

void thread_leave(struct thread *const *thread)
{
	atomic_signal_fence(memory_order_seq_cst);
	if (*thread)
		self.busy = NULL;
}

void thread_note_jump(void)
{
	self.busy = NULL;
}

static void show_life(struct span_memory *memory)
{
	pthread_mutexattr_t attributes;

	if (pthread_mutexattr_init(&attributes) != 0)
		return;
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	if (pthread_mutex_init(&memory->life, &attributes) == 0)
		pthread_mutex_lock(&memory->life);
}

/* The child of a vfork() has our memory, but is another process. */
static bool join(struct thread *thread, enum purpose purpose)
{
	if (!hello_is_due() || thread->pid != SYSTEM(getpid))
		return false;
	thread->memory = hello_join(purpose == FOR_CALL);
	if (!thread->memory)
		return false;
	show_life(thread->memory);
	for (size_t i = 0; i < COUNT_OF(thread->unreported); i++)
		thread->memory->dropped[i] += thread->unreported[i];
	thread_show_innermost(thread);
	return true;
}

bool thread_has_memory(struct thread *thread, enum purpose purpose)
{
	if (thread->memory || join(thread, purpose))
		return true;
	thread->unreported[purpose]++;
	return false;
}

uint64_t thread_take_flow(struct thread *thread)
{
	/* A thread that brought its own memory may be ahead of the daemon. */
	for (int64_t until_ns = thread->next_flow ? 0 : system_now_ns() + ROOM_PATIENCE_NS;
	     until_ns && !thread->memory->next_flows && system_now_ns() < until_ns;)
		system_sleep_ns(POLL_NS);
	if (thread->flows_left == 0) {
		uint64_t block = atomic_exchange(&thread->memory->next_flows, 0);

		thread->next_flow = block ?: 1;
		if (!block)
			return 0;
		thread->flows_left = SPAN_FLOW_BLOCK - 1;
	}
	thread->flows_left--;
	return ++thread->next_flow;
}

/* A daemon that has stopped costs one wait, and after that only records. */
static bool await_room(struct thread *thread, uint64_t end, bool vital)
{
	struct span_memory *memory = thread->memory;

	for (int64_t until_ns = 0;; system_sleep_ns(POLL_NS)) {
		thread->tail = memory->tail;
		if (end - thread->tail <= SPAN_QUEUE_BYTES)
			return true;
		if (!(vital || memory->recording) || thread->stuck_since == thread->tail + 1)
			return false;
		if (!until_ns)
			until_ns = system_now_ns() + ROOM_PATIENCE_NS;
		if (system_now_ns() > until_ns)
			thread->stuck_since = thread->tail + 1;
	}
}

struct span_entry *thread_reserve(struct thread *thread, size_t length, enum purpose purpose,
				  bool vital)
{
	struct span_memory *memory = thread->memory;
	uint64_t head = atomic_load_explicit(&memory->head, memory_order_relaxed);
	uint64_t end = head + span_entry_room(length);

	if (end - thread->tail > SPAN_QUEUE_BYTES && !await_room(thread, end, vital)) {
		memory->dropped[purpose]++;
		return NULL;
	}
	return (struct span_entry *)(memory->queue + head % SPAN_QUEUE_BYTES);
}

void thread_publish(struct thread *thread, size_t length)
{
	_Atomic uint64_t *head = &thread->memory->head;
	uint64_t end = atomic_load_explicit(head, memory_order_relaxed) + span_entry_room(length);

	atomic_store_explicit(head, end, memory_order_release);
}

/* Another thread may yet end one. */
static bool has_loose_spans(const struct span_memory *memory)
{
	for (uint32_t i = 0; i < MIN(memory->loose_count, SPAN_LOOSE); i++)
		if (memory->frames[SPAN_DEPTH + i].flow)
			return true;
	return memory->unframed > 0;
}

static void end_thread(void *unused)
{
	ENTER(thread, FOR_NO_RECORD);

	(void)unused;
	if (!thread)
		return;
	self.thread = NULL;
	if (thread->memory) {
		thread->memory->ended = true;
		pthread_mutex_unlock(&thread->memory->life);
		if (!has_loose_spans(thread->memory))
			SYSTEM(munmap, thread->memory, sizeof(*thread->memory));
	}
	SYSTEM(munmap, thread, sizeof(*thread));
}

static void prepare_fork(void)
{
	ENTER(thread, FOR_NO_RECORD);

	if (thread)
		thread_lend(thread);
}

/*
 * The child may never make a span of its own, and its requests still belong to the parent's, as do
 * those of a program that it becomes. Another thread may have held the lock of setenv().
 */
static void start_child(void)
{
	ENTER(thread, FOR_NO_RECORD);
	uint64_t flow = thread ? thread_lend(thread) : 0;

	if (!flow)
		return;
	join(thread, FOR_SPAN);

	char *room = system_map_private(NULL, SPAN_VARIABLE_MAX + span_environment_size(environ));
	if (!room)
		return;
	span_write_variable(room, flow);
	environ = span_copy_environment((char **)(room + SPAN_VARIABLE_MAX), environ, room);
}

void library_start(void)
{
	if (atomic_exchange(&started, true))
		return;

	int error = errno;
	const char *socket = hello_init();
	process_id = socket ? system_map_private(NULL, sizeof(*process_id)) : NULL;
	if (process_id && SYSTEM(madvise, process_id, sizeof(*process_id), MADV_WIPEONFORK) == 0) {
		process_outer = span_parse_outer(secure_getenv(SPAN_OUTER_VARIABLE), socket);
		has_thread_end = pthread_key_create(&thread_end, end_thread) == 0;
		*process_id = (pid_t)SYSTEM(getpid);
		pthread_atfork(prepare_fork, NULL, start_child);
		library_socket = socket;
	}
	errno = error;
}

/* GCC ignores the priority of a function that was first declared without one. */
__attribute__((constructor(101))) static void start_library(void)
{
	library_start();
}
