#include "daemon/trace/encode.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/trace/encode_span.h"
#include "daemon/trace/put.h"

#define TARGET_MAX 4095
#define XATTR_MAX 255

void encoder_init(struct encoder *encoder, const char *host, int64_t epoch_offset_ns)
{
	*encoder = (struct encoder){.epoch_offset_ns = epoch_offset_ns};
	char *end = put_string(LABEL(encoder->host, "host"), host, ENCODE_HOST_MAX);
	encoder->host_length = (size_t)(end - encoder->host);
}

int64_t encoder_time_us(const struct encoder *encoder, int64_t monotonic_ns)
{
	return (monotonic_ns + encoder->epoch_offset_ns) / NS_PER_US;
}

static size_t length_of(const char *text, size_t limit)
{
	return text ? strnlen(text, limit) : 0;
}

size_t encode_bound(const struct record_request *request)
{
	size_t bytes = length_of(request->path, RECORD_PATH_MAX) +
		       length_of(request->new_path, RECORD_PATH_MAX) +
		       length_of(request->target, TARGET_MAX) +
		       length_of(request->xattr, XATTR_MAX) +
		       length_of(request->name, SPAN_NAME_MAX) +
		       (request->name && request->comp ? SPAN_COMP_MAX + SPAN_VALUES_BYTES : 0) +
		       (request->stack ? sizeof(*request->stack) : 0);

	/* At worst a byte takes six as an escape, and two more in hexadecimal. */
	return ENCODE_FIXED_MAX + 8 * bytes;
}

/* As a programmer writes it, "0644": four digits, or more with a file's type. */
static char *put_mode(char *out, uint32_t mode)
{
	int shift = 6;

	while (shift < 30 && mode >> (shift + 3))
		shift += 3;
	out = PUT(out, "\"0");
	for (; shift >= 0; shift -= 3)
		*out++ = (char)('0' + (mode >> shift & 7));
	return PUT(out, "\"");
}

static char *put_set(char *out, unsigned set)
{
	static const char *const names[] = {"size", "uid", "gid", "mode", "atime", "mtime"};
	char *first = out = PUT(out, "[");

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (set & 1U << i)
			out = put_word(out == first ? out : PUT(out, ","), names[i]);
	return PUT(out, "]");
}

static char *put_via(char *out, enum via via)
{
#define VIA(id, name) via == VIA_##id ? PUT(out, "\"" name "\""):
	return VIAS(VIA) out;
#undef VIA
}

static char *put_command(char *out, uint32_t command)
{
	return out + snprintf(out, 16, "\"0x%x\"", command);
}

static char *put_stack(char *out, const struct record_stack *stack)
{
	if (!stack)
		return out;
	if (stack->count > 0) {
		const char *frame = stack->frames;

		out = PUT(LABEL(out, "stack"), "[");
		for (unsigned i = 0; i < stack->count; i++, frame += strlen(frame) + 1)
			out = put_string(i ? PUT(out, ",") : out, frame, STACK_FRAMES_BYTES);
		out = PUT(out, "]");
	}
	if (stack->own >= 0)
		out = put_signed(LABEL(out, "own_frame"), stack->own);
	return *stack->note ? put_string(LABEL(out, "stack_note"), stack->note, STACK_NOTE_MAX)
			    : out;
}

/* The forms of keys.def. */
#define PUT_WORD(out, key, value) put_word(LABEL(out, key), value)
#define PUT_STRING(out, key, value) put_string(LABEL(out, key), value, ENCODE_WORD_MAX)
#define PUT_SPAN_NAME(out, key, value) put_string(LABEL(out, key), value, SPAN_NAME_MAX)
#define PUT_PATH(out, key, value) NAME(out, key, value, RECORD_PATH_MAX)
#define PUT_TARGET(out, key, value) NAME(out, key, value, TARGET_MAX)
#define PUT_XATTR(out, key, value) NAME(out, key, value, XATTR_MAX)
#define PUT_SIGNED(out, key, value) put_signed(LABEL(out, key), value)
#define PUT_UNSIGNED(out, key, value) put_unsigned(LABEL(out, key), value)
#define PUT_TRUE(out, key, value) PUT(out, ",\"" key "\":true")
#define PUT_HOST(out, key, value) put_host(out, value)
#define PUT_FLAGS(out, key, value) put_flags(LABEL(out, key), (value)->op, (value)->flags)
#define PUT_MODE(out, key, value) put_mode(LABEL(out, key), value)
#define PUT_COMMAND(out, key, value) put_command(LABEL(out, key), value)
#define PUT_SET(out, key, value) put_set(LABEL(out, key), value)
#define PUT_ERROR(out, key, value) put_error(LABEL(out, key), value)
#define PUT_VIA(out, key, value) put_via(LABEL(out, key), value)

/* Inlined, so that each caller is left with the rows of its own records. */
static inline __attribute__((always_inline)) char *
put_keys(char *out, const struct encoder *encoder, const struct record_request *request,
	 const struct record_result *result, const struct record_wait *wait)
{
#define KEY(key, form, when, value) out = (when) ? PUT_##form(out, #key, value) : out;
#define KEPT(key, form, when, value, member, kind) KEY(key, form, when, value)
#include "flowfs/keys.def"
#undef KEPT
#undef KEY
	return out;
}

size_t encode_result(char *out, const struct encoder *encoder, enum record_type type,
		     const struct record_request *request, const struct record_result *result)
{
	char *at =
		type == RECORD_OP ? PUT(out, "{\"type\":\"op\"") : PUT(out, "{\"type\":\"late\"");

	return end_line(out, put_keys(at, encoder, request, result, NULL));
}

size_t encode_wait(char *out, const struct encoder *encoder, enum record_type type,
		   const struct record_request *request, const struct record_wait *wait)
{
	char *at = put_word(PUT(out, "{\"type\":"), type == RECORD_SLOW ? "slow" : "timeout");

	at = put_keys(at, encoder, request, NULL, wait);
	if (request->comp) {
		at = put_string(LABEL(at, "comp"), request->comp, SPAN_COMP_MAX);
		at = put_values(at, request->values, request->value_count);
	}
	return end_line(out, put_stack(at, request->stack));
}

size_t encode_blocked(char *out, const struct encoder *encoder,
		      const struct record_blocked *blocked)
{
	char *at = put_time(PUT(out, "{\"type\":\"blocked\""), encoder, blocked->start_ns);

	at = put_signed(LABEL(at, "age_ns"), blocked->age_ns);
	if (blocked->deadline_ns)
		at = put_signed(LABEL(at, "deadline_ns"), blocked->deadline_ns);
	at = put_signed(LABEL(put_host(at, encoder), "pid"), blocked->pid);
	at = put_signed(LABEL(at, "tid"), blocked->tid);
	if (blocked->rank != NO_RANK)
		at = put_signed(LABEL(at, "rank"), blocked->rank);
	if (*blocked->comm)
		at = put_string(LABEL(at, "comm"), blocked->comm, ENCODE_WORD_MAX);
	if (*blocked->syscall)
		at = put_string(LABEL(at, "syscall"), blocked->syscall, ENCODE_WORD_MAX);
	if (*blocked->wchan)
		at = put_string(LABEL(at, "wchan"), blocked->wchan, ENCODE_WORD_MAX);
	if (*blocked->path)
		at = NAME(at, "path", blocked->path, RECORD_PATH_MAX);
	if (blocked->blocked_by)
		at = put_unsigned(LABEL(at, "blocked_by"), blocked->blocked_by);
	if (blocked->action)
		at = put_string(LABEL(at, "action"), blocked->action, ENCODE_WORD_MAX);
	return end_line(out, put_stack(at, blocked->stack));
}

size_t encode_unseen(char *out, const struct encoder *encoder, const struct record_unseen *unseen)
{
	static const char *const reasons[UNSEEN_REASON_COUNT] = {"no_library", "mapping",
								 "io_uring", "raw_calls"};
	char *at = put_host(put_time(PUT(out, "{\"type\":\"unseen\""), encoder, unseen->time_ns),
			    encoder);

	at = put_signed(LABEL(at, "pid"), unseen->pid);
	at = put_string(LABEL(at, "comm"), unseen->comm, sizeof(unseen->comm));
	at = put_word(LABEL(at, "reason"), reasons[unseen->reason]);
	return end_line(out, unseen->path ? NAME(at, "path", unseen->path, RECORD_PATH_MAX) : at);
}

size_t encode_process(char *out, const struct encoder *encoder,
		      const struct record_process *process, int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"process\""), encoder, now_ns), encoder);

	at = put_signed(LABEL(at, "pid"), process->pid);
	at = put_string(LABEL(at, "comm"), process->comm, sizeof(process->comm));
	at = put_unsigned(LABEL(at, "uid"), process->uid);
	if (process->rank != NO_RANK)
		at = put_signed(LABEL(at, "rank"), process->rank);
	if (process->world_size > 0)
		at = put_signed(LABEL(at, "world_size"), process->world_size);
	if (process->job[0])
		at = put_string(LABEL(at, "job"), process->job, sizeof(process->job));
	if (process->step[0])
		at = put_string(LABEL(at, "step"), process->step, sizeof(process->step));
	return end_line(out, at);
}

size_t encode_mark(char *out, const struct encoder *encoder, const char *text, int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"mark\""), encoder, now_ns), encoder);

	return end_line(out, NAME(at, "text", text, MARK_TEXT_MAX));
}

size_t encode_dropped(char *out, const struct encoder *encoder, uint64_t ops, uint64_t others,
		      int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"dropped\""), encoder, now_ns), encoder);

	at = put_unsigned(LABEL(at, "count"), ops + others);
	return end_line(out, put_unsigned(LABEL(at, "ops"), ops));
}

size_t encode_footer(char *out, const struct encoder *encoder, const struct record_totals *totals,
		     struct record_ending ending, int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"footer\""), encoder, now_ns), encoder);

	at = put_unsigned(LABEL(at, "requests"), totals->requests);
	at = put_unsigned(LABEL(at, "ops"), totals->ops);
	at = put_unsigned(LABEL(at, "dropped"), totals->dropped_ops);
	at = put_unsigned(LABEL(at, "dropped_other"), totals->dropped_other);
	at = put_unsigned(LABEL(at, "timeouts"), totals->timeouts);
	if (totals->summed)
		at = put_unsigned(LABEL(at, "summed"), totals->summed);
	if (ending.cut_by)
		at = NAME(at, "cut_by", ending.cut_by, 16);
	if (ending.status >= 0)
		at = put_unsigned(LABEL(at, "status"), ending.status);
	return end_line(out, at);
}
