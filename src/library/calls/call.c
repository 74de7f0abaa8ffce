#include "library/calls/call.h"

#include <alloca.h>
#include <signal.h>

#include "base/clock.h"
#include "base/hash.h"
#include "library/channel/hello.h"

#define HOLD_STEP_NS (5 * NS_PER_MS)
#define HOLD_STEPS_PER_CHECK 100
#define TOLD_SLOTS 64
#define MOST_TOLD 256

_Atomic enum calls_state calls_state;

long calls_missing(void)
{
	errno = ENOSYS;
	return -1;
}

static void queue(struct thread *thread, struct call_frame *frame)
{
	size_t length = span_entry_length(&frame->entry);
	struct span_entry *entry = thread_reserve(thread, length, FOR_CALL, true);

	if (entry) {
		memcpy(entry, &frame->entry, length);
		thread_publish(thread, length);
	}
}

static void leave_frame(struct thread *thread)
{
	struct span_memory *memory = thread->memory;

	atomic_store_explicit(&memory->calls[--thread->call_depth].number, 0, memory_order_release);
}

static void give_up_innermost(struct thread *thread)
{
	struct call_frame *frame = &thread->memory->calls[thread->call_depth - 1];

	frame->values.traits |= CALL_UNFINISHED;
	frame->values.ret = -EINTR;
	frame->entry.dur_ns = system_now_ns() - frame->entry.start_ns;
	frame->entry.cpu_ns = -1;
	if (frame->number)
		queue(thread, frame);
	leave_frame(thread);
}

/* A call lies on the stack of its wrapper, so one that is not below an earlier one has replaced it.
 */
static bool has_replaced(const struct call *call, const void *earlier)
{
	stack_t alternate = {0};

	return (const void *)call >= earlier &&
	       !(SYSTEM(sigaltstack, NULL, &alternate) == 0 && alternate.ss_flags & SS_ONSTACK &&
		 (size_t)((const char *)earlier - (char *)alternate.ss_sp) >= alternate.ss_size);
}

bool call_prepare(struct call *call, struct path path, const struct call_values *values)
{
	ENTER(thread, FOR_CALL);

	if (!thread || !thread_has_memory(thread, FOR_CALL))
		return false;
	while (thread->call_depth > 0 &&
	       has_replaced(call, thread->call_stacks[thread->call_depth - 1]))
		give_up_innermost(thread);
	if (thread->call_depth == CALL_DEPTH) {
		thread->memory->dropped[FOR_CALL]++;
		return false;
	}

	thread->call_stacks[thread->call_depth] = call;
	call->memory = thread->memory;
	call->frame = &thread->memory->calls[thread->call_depth++];
	call->number = ++thread->calls;
	call->frame->entry =
		(struct span_entry){.kind = SPAN_ENTRY_CALL, .outer = thread->innermost};
	call->frame->values = *values;
	call->frame->values.number = (uint16_t)call->number;
	call_set_path(call, path);
	return true;
}

void call_set_path(struct call *call, struct path path)
{
	struct call_frame *frame = call->frame;

	memmove(frame->text, path.text, path.length);
	frame->values.path_length = (uint16_t)path.length;
	frame->entry.values_length = (uint32_t)(sizeof(frame->values) + path.length);
}

void call_add_text(struct call *call, struct path text)
{
	struct call_frame *frame = call->frame;

	memcpy(frame->text + frame->values.path_length, text.text, text.length);
	frame->entry.values_length =
		(uint32_t)(sizeof(frame->values) + frame->values.path_length + text.length);
}

bool call_prepare_on_file(struct call *call, struct open_file *file,
			  const struct call_values *values)
{
	if (!call_prepare(call, file_path(file), values))
		return false;
	call->file = file;
	call->frame->entry.flow = file->token;
	call->frame->values.traits |= file->deleted ? CALL_DELETED : 0;
	return true;
}

void call_publish(struct call *call)
{
	struct span_entry *entry = &call->frame->entry;

	entry->cpu_ns = call->memory->wants_cpu ? system_clock_ns(CLOCK_THREAD_CPUTIME_ID) : -1;
	entry->dur_ns = -1;
	entry->start_ns = system_now_ns();
	atomic_store_explicit(&call->frame->number, call->number, memory_order_release);
}

/* Until the delay is over, the rules are cleared, or the daemon has gone. */
static void hold(const struct call *call, const struct fault_answer *fault)
{
	int64_t began_ns = system_now_ns(), left_ns;

	for (unsigned steps = 1; (left_ns = fault->delay_ns - (system_now_ns() - began_ns)) > 0 &&
				 call->memory->clearings == fault->clearings &&
				 (steps % HOLD_STEPS_PER_CHECK || hello_daemon_lives());
	     steps++)
		system_sleep_ns(MIN(left_ns, HOLD_STEP_NS));
}

void call_heed_rules(struct call *call)
{
	struct call_values *values = &call->frame->values;
	struct fault_answer fault;

	if (!(call->memory->injected_ops >> values->op & 1))
		return;

	/* The question is no part of the call. */
	call->frame->number = 0;
	bool hit = hello_ask_fault(values->op, call->frame->text, values->path_length, &fault);
	values->traits |= hit ? CALL_INJECTED | CALL_HELD : 0;
	call_publish(call);
	if (!hit)
		return;
	hold(call, &fault);
	values->traits &= ~CALL_HELD;
	call->fault = -fault.error;
}

/* Its text is null if the name is bad, or its directory unknown. */
static struct path base_of(struct operand operand, size_t *length)
{
	const struct open_file *directory = files_find(operand.fd);
	struct path base = operand.fd == AT_FDCWD ? paths_working_directory()
			   : directory            ? file_path(directory)
						  : (struct path){0};

	if (!paths_is_readable(operand.name))
		return (struct path){0};
	*length = strnlen(operand.name, CALL_PATH_MAX);
	if (operand.name[0] == '/')
		base = (struct path){"/", 1};
	return base.length > 0 && base.length + *length + 2 <= CALL_PATH_MAX ? base
									     : (struct path){0};
}

size_t call_resolve(struct operand operand, char *path)
{
	const struct open_file *file = files_find(operand.fd);
	size_t length = 0;
	bool plain;

	if (!operand.name && file)
		memcpy(path, file_path(file).text, length = file->length);
	if (!operand.name)
		return length;

	struct path base = base_of(operand, &length);
	if (!base.text)
		return 0;
	length = paths_join(path, base, operand.name, length, &plain);
	return plain || paths_is_settled((struct path){path, length}) ? length
								      : paths_settle(path, length);
}

/* Not inlined, so that only these rare calls take so much of the stack. */
__attribute__((noinline)) static bool enter_by_link(struct call *call, struct path path,
						    const struct call_values *values)
{
	char real[CALL_PATH_MAX];

	path = (struct path){real, paths_settle(memcpy(real, path.text, path.length), path.length)};
	return paths_is_traced(path) && call_prepare(call, path, values);
}

static bool prepare_on_name(struct call *call, struct operand operand,
			    const struct call_values *values)
{
	size_t length = 0;
	struct path base = base_of(operand, &length);
	bool plain;

	if (!base.text || (length == 0 && operand.fd == AT_FDCWD))
		return false;

	char *text = alloca(base.length + length + 2);
	struct path path = {text, paths_join(text, base, operand.name, length, &plain)};
	if (plain || paths_is_settled(path))
		return paths_is_traced(path) && call_prepare(call, path, values);
	if (!paths_is_traced(path))
		return enter_by_link(call, path, values);
	if (!call_prepare(call, path, values))
		return false;

	/* The look at its directory can hang as the call would, so the call is shown first. */
	call_publish(call);
	path = (struct path){call->frame->text, paths_settle(call->frame->text, path.length)};
	call_set_path(call, path);
	if (!paths_is_traced(path))
		call_discard(call);
	return call->frame;
}

size_t call_find_traced(const char *name, char *path)
{
	struct call call = {0};
	size_t length = 0;

	if (!calls_are_on()) {
		paths_follow_chdir();
		length = call_resolve(PATH(name), path);
		return paths_is_traced((struct path){path, length}) ? length : 0;
	}
	if (prepare_on_name(&call, PATH(name), DOES(OPEN)))
		memcpy(path, call_path(&call).text, length = call_path(&call).length);
	call_discard(&call);
	return length;
}

static bool prepare(struct call *call, struct operand operand, const struct call_values *values)
{
	if (operand.name && calls_are_on() &&
	    (operand.fd == AT_FDCWD || !paths_is_readable(operand.name) || *operand.name))
		return prepare_on_name(call, operand, values);

	struct open_file *file = call_traced_file(operand.fd);
	return file && call_prepare_on_file(call, file, values);
}

static bool go(struct call *call)
{
	if (!call->frame->number)
		call_publish(call);
	call_heed_rules(call);
	return true;
}

bool call_begin(struct call *call, struct operand operand, const struct call_values *values)
{
	return prepare(call, operand, values) && go(call);
}

bool call_begin_with_text(struct call *call, struct operand operand, const char *text,
			  const struct call_values *values)
{
	if (!prepare(call, operand, values))
		return false;
	if (paths_is_readable(text))
		call_add_text(call, (struct path){text, strnlen(text, CALL_PATH_MAX - 1)});
	return go(call);
}

bool call_begin_with_two(struct call *call, struct operand from, struct operand to,
			 const struct call_values *values)
{
	char text[CALL_PATH_MAX];

	if (!calls_are_on())
		return false;

	/* The look at the other name can hang too, so the call is shown first. */
	struct path path = {text, 0};
	if (prepare(call, from, values)) {
		if (!call->frame->number)
			call_publish(call);
		path.length = call_resolve(to, text);
	} else if (prepare(call, to, values)) {
		char *own = call->frame->text;

		memcpy(text, own, path.length = call_path(call).length);
		call_set_path(call, (struct path){own, call_resolve(from, own)});
	} else {
		return false;
	}
	call_add_text(call, path);
	return go(call);
}

void call_stop_clock(struct call *call)
{
	struct span_entry *entry = &call->frame->entry;

	if (entry->dur_ns >= 0)
		return;
	entry->dur_ns = system_now_ns() - entry->start_ns;
	if (entry->cpu_ns >= 0)
		entry->cpu_ns = MIN(system_clock_ns(CLOCK_THREAD_CPUTIME_ID) - entry->cpu_ns,
				    entry->dur_ns);
}

/* After a fork, or in a context that the program has switched to, the frame may be another's. */
static void finish(struct call *call, bool recorded, long result)
{
	ENTER(thread, FOR_NO_RECORD);
	struct call_frame *frame = call->frame;
	size_t level = (size_t)(frame - call->memory->calls);

	if (thread && thread->memory == call->memory && level < thread->call_depth &&
	    thread->call_stacks[level] == call) {
		while (thread->call_depth > level + 1)
			give_up_innermost(thread);
		if (recorded) {
			call_stop_clock(call);
			frame->values.ret = result;
			queue(thread, frame);
		}
		leave_frame(thread);
	}
	call->frame = NULL;
}

void call_record(struct call *call, long result)
{
	if (call->frame)
		finish(call, true, result);
}

void call_discard(struct call *call)
{
	if (call->frame)
		finish(call, false, 0);
}

void calls_tell_unseen(enum unseen_reason reason, const struct open_file *file)
{
	static _Atomic uint64_t told[TOLD_SLOTS];
	static atomic_uint counts[UNSEEN_REASON_COUNT];
	struct path path = file ? file_path(file) : (struct path){"", 0};
	uint64_t key = hash_bytes(reason, path.text, path.length) | 1;
	char *text = alloca(path.length + 1);

	if (atomic_exchange(&told[key / 2 % TOLD_SLOTS], key) == key || counts[reason] >= MOST_TOLD)
		return;
	counts[reason]++;
	*(char *)mempcpy(text, path.text, path.length) = '\0';
	hello_tell_unseen(reason, 0, NULL, text);
}
