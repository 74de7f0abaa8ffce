#include "library/spans/stack.h"

#include "library/spans/entries.h"
#include "library/system.h"

static void open_frame(struct thread *thread, struct level *level, const struct span_start *start)
{
	struct span_memory *memory = thread->memory;
	uint32_t depth = atomic_load_explicit(&memory->depth, memory_order_relaxed);
	uint64_t flow = depth < SPAN_DEPTH ? thread_take_flow(thread) : 0;

	if (!flow) {
		memory->dropped[FOR_SPAN]++;
		return;
	}

	struct span_entry entry = {.flow = flow, .outer = level->flow, .start_ns = system_now_ns()};
	bool has_cpu = !start->only_shown && (!start->is_call || memory->wants_cpu);
	entry.cpu_ns = has_cpu ? span_cpu_at(thread, entry.start_ns) : -1;
	if (!start->only_shown)
		level->flow = flow;
	span_frame_fill(&memory->frames[depth], &entry, start->comp, start->name,
			start->name_length);
	if (start->values_length)
		span_frame_add_values(&memory->frames[depth], start->values, start->values_length);
	level->frame = depth;
}

void span_push_start(const struct span_start *start, struct span_key key)
{
	ENTER(thread, FOR_SPAN);

	if (!thread)
		return;

	struct level level = {key, thread->innermost, NO_FRAME, start->only_shown};
	bool joined = thread_has_memory(thread, FOR_SPAN);
	struct span_memory *memory = thread->memory;
	if (thread->depth == SPAN_LEVELS) {
		thread->excess++;
		if (joined)
			memory->dropped[FOR_SPAN]++;
		return;
	}
	if (joined)
		open_frame(thread, &level, start);

	/* In this order, so that a handler that jumps out leaves no frame without its level. */
	thread->levels[thread->depth] = level;
	atomic_signal_fence(memory_order_seq_cst);
	thread->depth++;
	thread_show_innermost(thread);
	if (level.frame == NO_FRAME)
		return;
	atomic_store_explicit(&memory->depth, level.frame + 1, memory_order_release);
	if (memory->debug && !level.only_shown)
		span_queue_frame(thread, &memory->frames[level.frame], SPAN_ENTRY_START, 0, 0);
}

void span_push(const char *comp, const char *name, size_t length, struct span_key key)
{
	span_push_start(&(struct span_start){.comp = comp, .name = name, .name_length = length},
			key);
}

static void close_frame(struct thread *thread, const struct level *level, int64_t now_ns)
{
	const struct span_frame *frame = &thread->memory->frames[level->frame];

	if (!level->only_shown)
		span_queue_end(thread, frame, now_ns,
			       frame->entry.cpu_ns < 0
				       ? 0
				       : span_cpu_at(thread, now_ns) - frame->entry.cpu_ns,
			       thread->depth <= thread->lent_depth);
	atomic_store_explicit(&thread->memory->depth, level->frame, memory_order_release);
}

static void unwind(struct thread *thread, size_t depth)
{
	int64_t now_ns = thread->memory ? system_now_ns() : 0;

	for (; thread->depth > depth; thread->depth--)
		if (thread->memory && thread->levels[thread->depth - 1].frame != NO_FRAME)
			close_frame(thread, &thread->levels[thread->depth - 1], now_ns);
	thread->lent_depth = MIN(thread->lent_depth, depth);
	thread->shown_depth = MIN(thread->shown_depth, depth);
	thread_show_innermost(thread);
}

static inline void pop(struct thread *thread, struct span_key key, bool any_frame,
		       const char *values, size_t length)
{
	if (thread->excess > 0) {
		thread->excess--;
		return;
	}
	for (size_t depth = thread->depth; depth-- > 0;) {
		const struct level *found = &thread->levels[depth];

		if (found->key.function == key.function &&
		    (any_frame || found->key.frame == key.frame)) {
			if (length && thread->memory && found->frame != NO_FRAME)
				span_frame_add_values(&thread->memory->frames[found->frame], values,
						      length);
			unwind(thread, depth);
			return;
		}
	}
}

void span_pop(struct span_key key)
{
	ENTER(thread, FOR_NO_RECORD);

	if (thread)
		pop(thread, key, false, NULL, 0);
}

void span_pop_with(struct span_key key, const char *values, size_t length)
{
	ENTER(thread, FOR_NO_RECORD);

	if (thread)
		pop(thread, key, false, values, length);
}

void span_pop_own(void)
{
	ENTER(thread, FOR_NO_RECORD);

	if (thread)
		pop(thread, (struct span_key){0}, true, NULL, 0);
}

bool span_innermost_key(struct span_key *key)
{
	ENTER(thread, FOR_NO_RECORD);

	if (!thread || thread->depth == 0 || thread->excess > 0)
		return false;
	*key = thread->levels[thread->depth - 1].key;
	return true;
}

static struct span_frame *innermost_frame(struct thread *thread)
{
	if (!thread || thread->excess > 0 || (thread->depth == 0 && !thread->shown.flow))
		return NULL;

	const struct level *level =
		thread_shows_loose(thread) ? &thread->shown : &thread->levels[thread->depth - 1];
	struct span_frame *frame =
		level->frame == NO_FRAME ? NULL : &thread->memory->frames[level->frame];
	return frame && frame->flow == level->flow ? frame : NULL;
}

void span_set_value(const char *key, bool is_text, const void *value, size_t length)
{
	ENTER(thread, FOR_NO_RECORD);
	struct span_frame *frame = innermost_frame(thread);

	if (frame)
		span_frame_set_value(frame, key, is_text, value, length);
}

void span_set_deadline(int64_t allowed_ns)
{
	ENTER(thread, FOR_NO_RECORD);
	struct span_frame *frame = innermost_frame(thread);

	if (!frame)
		return;
	atomic_store_explicit(&frame->deadline_ns, allowed_ns, memory_order_relaxed);
	atomic_store_explicit(&thread->memory->has_deadlines, true, memory_order_release);
}

void span_link(const char *name, int64_t id, enum link_phase phase)
{
	ENTER(thread, FOR_SPAN);

	if (thread && thread_has_memory(thread, FOR_SPAN))
		span_queue_link(thread,
				&(struct span_entry){.kind = SPAN_ENTRY_LINK,
						     .phase = phase,
						     .flow = (uint64_t)id,
						     .outer = thread->innermost,
						     .start_ns = system_now_ns()},
				name);
}

uint64_t span_lend(void)
{
	ENTER(thread, FOR_NO_RECORD);

	return thread ? thread_lend(thread) : 0;
}

void span_send_functions(const char *object, const char *const *names, size_t count)
{
	ENTER(thread, FOR_SPAN);

	if (thread && thread_has_memory(thread, FOR_SPAN))
		span_queue_functions(thread, object, names, count);
}

__attribute__((destructor(101))) static void end_open_spans(void)
{
	ENTER(thread, FOR_NO_RECORD);

	if (thread && thread->depth > 0 && thread->pid == SYSTEM(getpid)) {
		thread->excess = 0;
		unwind(thread, 0);
	}
}
