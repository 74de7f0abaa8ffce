#include "library/spans/loose.h"

#include "library/spans/entries.h"
#include "library/spans/stack.h"
#include "library/system.h"

_Static_assert(sizeof(struct loose_span) <= 8 * sizeof(uint64_t), "see flowfs.py");

/* The child of a fork has copies of its parent's. */
static bool is_open_here(const struct loose_span *span)
{
	return span->frame && span->pid == library_pid();
}

/* Without room in the shared memory it gets one that only its end brings to the daemon. */
static void find_frame(struct loose_span *span)
{
	struct span_memory *memory = span->memory;
	int error = errno;

	for (uint32_t slot = SPAN_DEPTH; slot < SPAN_FRAMES; slot++) {
		if (memory->frames[slot].flow)
			continue;
		span->slot = slot;
		span->frame = &memory->frames[slot];
		if (slot - SPAN_DEPTH >= memory->loose_count)
			memory->loose_count = slot - SPAN_DEPTH + 1;
		return;
	}
	span->frame = aligned_alloc(_Alignof(struct span_frame), sizeof(*span->frame));
	if (span->frame) {
		span->frame->version = 0;
		memory->unframed++;
	}
	errno = error;
}

static void show(struct thread *thread, const struct loose_span *span)
{
	bool is_own = span && span->frame && span->memory == thread->memory;

	thread->shown = (struct level){.flow = span ? span->flow : 0,
				       .frame = is_own && span->slot ? span->slot : NO_FRAME};
	thread->shown_depth = is_own ? MIN(span->depth, thread->depth) : thread->depth;
	thread_show_innermost(thread);
}

int64_t flowfs_loose_begin(struct loose_span *span, const char *comp, const char *name)
{
	ENTER(thread, FOR_SPAN);

	if (!thread || !thread_has_memory(thread, FOR_SPAN))
		return 0;

	struct span_entry entry = {.flow = thread_take_flow(thread), .outer = thread->innermost};
	*span = (struct loose_span){
		.depth = thread->depth, .memory = thread->memory, .pid = thread->pid};
	if (entry.flow)
		find_frame(span);
	if (!span->frame) {
		thread->memory->dropped[FOR_SPAN]++;
		return 0;
	}
	entry.start_ns = system_now_ns();
	name = span_or_unnamed(name);
	span_frame_fill(span->frame, &entry, span_or_other(comp), name, strlen(name));
	span->flow = entry.flow;
	show(thread, span);
	if (thread->memory->debug)
		span_queue_frame(thread, span->frame, SPAN_ENTRY_START, 0, 0);
	return span_cpu_at(thread, entry.start_ns);
}

int64_t flowfs_loose_show(const struct loose_span *span)
{
	ENTER(thread, span ? FOR_SPAN : FOR_NO_RECORD);

	if (!thread || (span && !thread_has_memory(thread, FOR_SPAN)))
		return 0;
	show(thread, span);
	return span_cpu_at(thread, system_now_ns());
}

void flowfs_loose_int(struct loose_span *span, const char *key, int64_t value)
{
	if (is_open_here(span))
		span_frame_set_value(span->frame, span_or_unnamed(key), false, &value,
				     sizeof(value));
}

void flowfs_loose_text(struct loose_span *span, const char *key, const char *value)
{
	if (is_open_here(span))
		span_frame_set_value(span->frame, span_or_unnamed(key), true, value, strlen(value));
}

bool flowfs_loose_deadline(struct loose_span *span, double seconds)
{
	if (!is_open_here(span) || !span->slot)
		return !is_open_here(span);
	span->frame->deadline_ns = span_allowed_ns(seconds);
	span->memory->has_deadlines = true;
	return true;
}

void flowfs_loose_end(struct loose_span *span, int64_t cpu_ns, bool is_lent)
{
	ENTER(thread, FOR_SPAN);
	struct span_frame *frame = span->frame;

	if (!is_open_here(span))
		return;

	/* The daemon has accounted for the spans of a thread that has ended. */
	if (thread && !span->memory->ended && thread_has_memory(thread, FOR_SPAN))
		span_queue_end(thread, frame, system_now_ns(), cpu_ns, is_lent);
	span->frame = NULL;
	if (span->slot) {
		frame->flow = 0;
	} else {
		free(frame);
		span->memory->unframed--;
	}
}

uint64_t flowfs_loose_lend(void)
{
	return span_lend();
}
