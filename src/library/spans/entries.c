#include "library/spans/entries.h"

#include <limits.h>

#include "base/clock.h"
#include "base/util.h"
#include "library/system.h"

#define HASH_DIGITS 8
#define LONGEST_DEADLINE_S 1e9
#define CPU_TRUSTED_NS (10 * NS_PER_US) /* how long a reading of the CPU clock is carried on */

int64_t span_allowed_ns(double seconds)
{
	/* Unlike the operators, these raise no floating-point exception for a NaN. */
	if (!__builtin_isgreater(seconds, 0) || !__builtin_isless(seconds, LONGEST_DEADLINE_S))
		return 0;
	return seconds < 1e-9 ? 1 : (int64_t)(seconds * 1e9 + 0.5);
}

int64_t span_cpu_at(struct thread *thread, int64_t now_ns)
{
	if (now_ns - thread->cpu_read_ns > CPU_TRUSTED_NS) {
		thread->cpu_ns = system_clock_ns(CLOCK_THREAD_CPUTIME_ID);
		thread->cpu_read_ns = now_ns;
	}
	return thread->cpu_ns + (now_ns - thread->cpu_read_ns);
}

size_t span_cut(const char *text, size_t length, size_t most)
{
	size_t kept = most;

	if (length <= most)
		return length;
	while (kept > most - 3 && (text[kept] & 0xc0) == 0x80)
		kept--;
	return kept;
}

static size_t measure(const char *text, size_t most)
{
	return span_cut(text, strnlen(text, most + 1), most);
}

void span_frame_fill(struct span_frame *frame, const struct span_entry *entry, const char *comp,
		     const char *name, size_t length)
{
	size_t name_length = span_cut(name, length, SPAN_NAME_MAX);
	size_t comp_length = measure(comp, SPAN_COMP_MAX);

	atomic_store_explicit(&frame->flow, 0, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	atomic_store_explicit(&frame->deadline_ns, 0, memory_order_relaxed);
	frame->entry = *entry;
	frame->entry.name_length = (uint8_t)name_length;
	frame->entry.comp_length = (uint8_t)comp_length;
	memcpy(mempcpy(frame->text, name, name_length), comp, comp_length);
	atomic_store_explicit(&frame->flow, entry->flow, memory_order_release);
}

/* Long keys that begin alike stay apart. Returns the length. */
static size_t shorten_key(char out[SPAN_KEY_MAX], const char *key)
{
	size_t length = strlen(key);
	uint32_t hash = 2166136261u;

	if (length <= SPAN_KEY_MAX)
		return (size_t)((char *)mempcpy(out, key, length) - out);
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (unsigned char)key[i]) * 16777619u;

	char *at = mempcpy(out, key, span_cut(key, length, SPAN_KEY_MAX - HASH_DIGITS - 1));
	*at++ = '_';
	for (int i = 0; i < HASH_DIGITS; i++, hash >>= 4)
		*at++ = "0123456789abcdef"[hash & 15];
	return (size_t)(at - out);
}

/* Takes out the value with this key, and counts the others. Returns their length. */
static size_t remove_value(char *values, size_t length, struct span_value_head wanted,
			   const char *key, unsigned *count)
{
	struct span_value_head head;

	for (size_t at = 0; at + sizeof(head) <= length;) {
		memcpy(&head, values + at, sizeof(head));

		size_t size = sizeof(head) + head.key_length + head.length;
		if (size > length - at)
			return at; /* a signal handler has jumped out of a change */
		if (head.is_text == wanted.is_text && head.key_length == wanted.key_length &&
		    memcmp(values + at + sizeof(head), key, head.key_length) == 0) {
			length -= size;
			memmove(values + at, values + at + size, length - at);
		} else {
			at += size;
			++*count;
		}
	}
	return length;
}

void span_frame_set_value(struct span_frame *frame, const char *key, bool is_text,
			  const void *value, size_t length)
{
	struct span_entry *entry = &frame->entry;
	char *values = frame->text + entry->name_length + entry->comp_length;
	char short_key[SPAN_KEY_MAX];
	struct span_value_head head = {is_text, (uint8_t)shorten_key(short_key, key),
				       (uint16_t)span_cut(value, length, SPAN_TEXT_MAX)};
	uint32_t version = atomic_load_explicit(&frame->version, memory_order_relaxed) | 1;
	unsigned count = 0;

	atomic_store_explicit(&frame->version, version, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);

	size_t used = remove_value(values, entry->values_length, head, short_key, &count);
	size_t size = sizeof(head) + head.key_length + head.length;
	if (count < SPAN_VALUES_MAX && used + size <= SPAN_VALUES_BYTES) {
		char *at = mempcpy(values + used, &head, sizeof(head));

		memcpy(mempcpy(at, short_key, head.key_length), value, head.length);
		used += size;
	}
	entry->values_length = (uint32_t)used;
	atomic_store_explicit(&frame->version, version + 1, memory_order_release);
}

void span_frame_add_values(struct span_frame *frame, const char *values, size_t length)
{
	struct span_entry *entry = &frame->entry;
	uint32_t version = atomic_load_explicit(&frame->version, memory_order_relaxed) | 1;

	if (entry->values_length + length > SPAN_VALUES_BYTES)
		return;
	atomic_store_explicit(&frame->version, version, memory_order_relaxed);
	atomic_thread_fence(memory_order_release);
	memcpy(frame->text + entry->name_length + entry->comp_length + entry->values_length, values,
	       length);
	entry->values_length += (uint32_t)length;
	atomic_store_explicit(&frame->version, version + 1, memory_order_release);
}

void span_queue_frame(struct thread *thread, const struct span_frame *frame,
		      enum span_entry_kind kind, int64_t dur_ns, int64_t cpu_ns)
{
	size_t length = span_entry_length(&frame->entry);
	struct span_entry *entry = thread_reserve(thread, length, FOR_SPAN, false);

	if (!entry)
		return;
	*entry = frame->entry;
	entry->kind = kind;
	entry->dur_ns = dur_ns;
	entry->cpu_ns = cpu_ns;
	memcpy(entry + 1, frame->text, length - sizeof(*entry));
	thread_publish(thread, length);
}

void span_queue_end(struct thread *thread, const struct span_frame *frame, int64_t now_ns,
		    int64_t cpu_ns, bool is_lent)
{
	struct span_memory *memory = thread->memory;
	int64_t dur_ns = now_ns - frame->entry.start_ns;

	if (is_lent) {
		memory->ends[memory->end_count % SPAN_ENDS] =
			(struct span_end){frame->entry.flow, frame->entry.outer, now_ns};
		memory->end_count++;
	}
	span_queue_frame(thread, frame, SPAN_ENTRY_SPAN, dur_ns,
			 frame->entry.cpu_ns < 0 ? -1 : MAX(MIN(cpu_ns, dur_ns), 0));
}

void span_queue_link(struct thread *thread, const struct span_entry *link, const char *name)
{
	size_t length = measure(name, SPAN_NAME_MAX);
	struct span_entry *entry = thread_reserve(thread, sizeof(*entry) + length, FOR_SPAN, false);

	if (!entry)
		return;
	*entry = *link;
	entry->name_length = (uint8_t)length;
	memcpy(entry + 1, name, length);
	thread_publish(thread, sizeof(*entry) + length);
}

static char *put_text(char *out, const char *text, size_t most)
{
	out = mempcpy(out, text, measure(text, most));
	*out = '\0';
	return out + 1;
}

void span_queue_functions(struct thread *thread, const char *object, const char *const *names,
			  size_t count)
{
	for (size_t sent = 0; sent < count;) {
		struct span_entry *entry = thread_reserve(thread, SPAN_ENTRY_MAX, FOR_SPAN, true);
		if (!entry)
			return;

		char *values = (char *)(entry + 1);
		char *at = put_text(values, object, PATH_MAX - 1);
		while (sent < count && at + SPAN_NAME_MAX < (char *)entry + SPAN_ENTRY_MAX)
			at = put_text(at, names[sent++], SPAN_NAME_MAX);
		*entry = (struct span_entry){.kind = SPAN_ENTRY_FUNCTIONS,
					     .values_length = (uint32_t)(at - values)};
		thread_publish(thread, span_entry_length(entry));
	}
}
