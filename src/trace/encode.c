#include "trace/encode.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/flags.h"

/* Every put_*() takes the place to write at, and returns the place after what it wrote. */
#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define KEY(out, name) PUT(out, ",\"" name "\":")
#define NAME(out, key, text, limit) put_name(KEY(out, key), key, text, limit)

#define TARGET_MAX 4095
#define XATTR_MAX 255

#define DECADE(d) d "0" d "1" d "2" d "3" d "4" d "5" d "6" d "7" d "8" d "9"
static const char digit_pairs[] = DECADE("0") DECADE("1") DECADE("2") DECADE("3") DECADE("4")
	DECADE("5") DECADE("6") DECADE("7") DECADE("8") DECADE("9");

static inline char *put_2_digits(char *out, uint32_t value)
{
	return mempcpy(out, digit_pairs + (size_t)value * 2, 2);
}

static inline char *put_4_digits(char *out, uint32_t value)
{
	return put_2_digits(put_2_digits(out, value / 100), value % 100);
}

static inline char *put_8_digits(char *out, uint32_t value)
{
	return put_4_digits(put_4_digits(out, value / 10000), value % 10000);
}

static inline char *put_up_to_2_digits(char *out, uint32_t value)
{
	if (value >= 10)
		return put_2_digits(out, value);
	*out = (char)('0' + value);
	return out + 1;
}

static inline char *put_up_to_4_digits(char *out, uint32_t value)
{
	if (value < 100)
		return put_up_to_2_digits(out, value);
	return put_2_digits(put_up_to_2_digits(out, value / 100), value % 100);
}

static inline char *put_up_to_8_digits(char *out, uint32_t value)
{
	if (value < 10000)
		return put_up_to_4_digits(out, value);
	return put_4_digits(put_up_to_4_digits(out, value / 10000), value % 10000);
}

/* Groups of digits do not depend on each other, so the processor works on several at once. */
static char *put_unsigned(char *out, uint64_t value)
{
	const uint64_t group = 100000000;

	if (value < group)
		return put_up_to_8_digits(out, (uint32_t)value);

	uint64_t high = value / group;
	if (high < group)
		out = put_up_to_8_digits(out, (uint32_t)high);
	else
		out = put_8_digits(put_up_to_4_digits(out, (uint32_t)(high / group)),
				   (uint32_t)(high % group));
	return put_8_digits(out, (uint32_t)(value % group));
}

static char *put_signed(char *out, int64_t value)
{
	if (value < 0)
		return put_unsigned(PUT(out, "-"), -(uint64_t)value);
	return put_unsigned(out, (uint64_t)value);
}

static char *put_hex_byte(char *out, unsigned char byte)
{
	static const char digits[] = "0123456789abcdef";

	*out++ = digits[byte >> 4];
	*out++ = digits[byte & 15];
	return out;
}

/* For our own words, which need no escapes. */
static char *put_word(char *out, const char *word)
{
	*out++ = '"';
	while (*word)
		*out++ = *word++;
	*out++ = '"';
	return out;
}

/* Whether none of eight bytes is a control character, a quote, a backslash or beyond ASCII. */
static inline bool are_plain(const char *text)
{
	const uint64_t each = UINT64_C(0x0101010101010101);
	uint64_t bytes;

	memcpy(&bytes, text, sizeof(bytes));
	uint64_t special = bytes | (bytes - each * ' ') | ((bytes ^ each * '"') - each) |
			   ((bytes ^ each * '\\') - each);
	return (special & each * 0x80) == 0;
}

static char *put_ascii(char *out, char c)
{
	if (c < ' ')
		return put_hex_byte(PUT(out, "\\u00"), (unsigned char)c);
	if (c == '"' || c == '\\')
		*out++ = '\\';
	*out++ = c;
	return out;
}

/* Sets *LOSSY if a byte had to be replaced by U+FFFD. */
static char *put_escaped(char *out, const char *text, size_t length, bool *lossy)
{
	const char *end = text + length;

	*out++ = '"';
	while (text < end) {
		size_t left = (size_t)(end - text);

		if (left >= 8 && are_plain(text)) {
			out = mempcpy(out, text, 8);
			text += 8;
		} else if ((unsigned char)*text < 0x80) {
			out = put_ascii(out, *text++);
		} else {
			size_t size = text_utf8_length(text, left);

			out = size ? mempcpy(out, text, size) : PUT(out, "\xef\xbf\xbd");
			*lossy |= size == 0;
			text += MAX(size, 1);
		}
	}
	*out++ = '"';
	return out;
}

static char *put_string(char *out, const char *text, size_t limit)
{
	bool lossy = false;

	return put_escaped(out, text, strnlen(text, limit), &lossy);
}

/* A name from the filesystem: if it is not UTF-8, its exact bytes follow as KEY_hex. */
static char *put_name(char *out, const char *key, const char *text, size_t limit)
{
	size_t length = strnlen(text, limit);
	bool lossy = false;

	out = put_escaped(out, text, length, &lossy);
	if (!lossy)
		return out;
	out = stpcpy(PUT(out, ",\""), key);
	out = PUT(out, "_hex\":\"");
	for (size_t i = 0; i < length; i++)
		out = put_hex_byte(out, (unsigned char)text[i]);
	return PUT(out, "\"");
}

void encoder_init(struct encoder *encoder, const char *host, int64_t epoch_offset_ns)
{
	*encoder = (struct encoder){.epoch_offset_ns = epoch_offset_ns};
	char *end = put_string(KEY(encoder->host, "host"), host, ENCODE_HOST_MAX);
	encoder->host_length = (size_t)(end - encoder->host);
}

int64_t encoder_time_us(const struct encoder *encoder, int64_t monotonic_ns)
{
	return (monotonic_ns + encoder->epoch_offset_ns) / NS_PER_US;
}

static char *put_time(char *out, const struct encoder *encoder, int64_t monotonic_ns)
{
	return put_signed(KEY(out, "ts_us"), encoder_time_us(encoder, monotonic_ns));
}

static char *put_host(char *out, const struct encoder *encoder)
{
	return mempcpy(out, encoder->host, encoder->host_length);
}

static size_t finish(const char *line, char *out)
{
	return (size_t)(PUT(out, "}\n") - line);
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
		       length_of(request->xattr, XATTR_MAX);

	/* At worst a byte takes six as an escape, and two more in hexadecimal. */
	return ENCODE_FIXED_MAX + 8 * bytes;
}

static char *put_identity(char *out, const struct encoder *encoder,
			  const struct record_request *request)
{
	const struct op_info *op = &op_table[request->op];

	out = put_word(KEY(out, "op"), op->name);
	out = put_word(KEY(out, "cat"), category_names[op->category]);
	if (request->flow)
		out = put_unsigned(KEY(out, "flow"), request->flow);
	if (request->open_flow)
		out = put_unsigned(KEY(out, "open_flow"), request->open_flow);
	return put_time(out, encoder, request->start_ns);
}

static char *put_caller(char *out, const struct record_request *request)
{
	if (request->pid)
		out = put_signed(KEY(out, "pid"), request->pid);
	if (request->tid)
		out = put_signed(KEY(out, "tid"), request->tid);
	if (request->rank != NO_RANK)
		out = put_signed(KEY(out, "rank"), request->rank);
	return out;
}

static char *put_names(char *out, const struct record_request *request)
{
	if (request->path)
		out = NAME(out, "path", request->path, RECORD_PATH_MAX);
	if (request->new_path)
		out = NAME(out, "new_path", request->new_path, RECORD_PATH_MAX);
	if (request->target)
		out = NAME(out, "target", request->target, TARGET_MAX);
	if (request->xattr)
		out = NAME(out, "xattr", request->xattr, XATTR_MAX);
	if (request->lock)
		out = put_string(KEY(out, "lock"), request->lock, ENCODE_WORD_MAX);
	return out;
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

static char *put_numbers(char *out, const struct record_request *request)
{
	if (request->has & HAS_OFFSET)
		out = put_signed(KEY(out, "offset"), request->offset);
	if (request->has & HAS_NEW_OFFSET)
		out = put_signed(KEY(out, "new_offset"), request->new_offset);
	/* Many readers, jansson among them, refuse a line with an integer beyond int64_t. */
	if (request->has & HAS_SIZE)
		out = put_unsigned(KEY(out, "size"), MIN(request->size, (uint64_t)INT64_MAX));
	if (request->has & HAS_FLAGS) {
		out = flags_put(PUT(out, ",\"flags\":\""), request->op, request->flags);
		out = PUT(out, "\"");
	}
	if (request->has & HAS_MODE)
		out = put_mode(KEY(out, "mode"), request->mode);
	if (request->has & HAS_OWNER)
		out = put_unsigned(KEY(out, "new_uid"), request->owner);
	if (request->has & HAS_GROUP)
		out = put_unsigned(KEY(out, "new_gid"), request->group);
	if (request->has & HAS_COMMAND)
		out += snprintf(out, 32, ",\"cmd\":\"0x%x\"", request->command);
	return out;
}

static char *put_set(char *out, unsigned set)
{
	static const char *const names[] = {"size", "uid", "gid", "mode", "atime", "mtime"};
	char *first = out = PUT(out, ",\"set\":[");

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (set & 1U << i)
			out = put_word(out == first ? out : PUT(out, ","), names[i]);
	return PUT(out, "]");
}

static char *put_arguments(char *out, const struct record_request *request)
{
	out = put_numbers(put_names(put_caller(out, request), request), request);
	if (request->set)
		out = put_set(out, request->set);
	if (request->datasync)
		out = PUT(out, ",\"datasync\":true");
	if (request->wait)
		out = PUT(out, ",\"wait\":true");
	if (request->deleted)
		out = PUT(out, ",\"deleted\":true");
	if (request->writeback)
		out = PUT(out, ",\"writeback\":true");
	if (request->injected)
		out = PUT(out, ",\"injected\":true");
	return out;
}

static char *put_via(char *out, enum via via)
{
	if (via == VIA_URING)
		return PUT(out, ",\"via\":\"uring\"");
	return via == VIA_SYSCALL ? PUT(out, ",\"via\":\"syscall\"") : out;
}

static char *put_error(char *out, int64_t ret)
{
	const char *name = ret > INT32_MIN ? text_errno_name((int)-ret) : NULL;

	if (name)
		return put_word(KEY(out, "error"), name);
	/* Network filesystems let the kernel's private numbers through. */
	out = put_unsigned(PUT(out, ",\"error\":\"E"), -(uint64_t)ret);
	return PUT(out, "\"");
}

size_t encode_result(char *out, const struct encoder *encoder, enum record_type type,
		     const struct record_request *request, const struct record_result *result)
{
	char *at =
		type == RECORD_OP ? PUT(out, "{\"type\":\"op\"") : PUT(out, "{\"type\":\"late\"");

	at = put_identity(at, encoder, request);
	at = put_signed(KEY(at, "dur_ns"), result->dur_ns);
	at = put_signed(KEY(at, "io_ns"), result->io_ns);
	if (result->cpu_ns >= 0)
		at = put_signed(KEY(at, "cpu_ns"), result->cpu_ns);
	at = put_arguments(put_host(at, encoder), request);
	at = put_signed(KEY(at, "ret"), result->ret);
	if (result->ret < 0)
		at = put_error(at, result->ret);
	if (result->blocked_by)
		at = put_unsigned(KEY(at, "blocked_by"), result->blocked_by);
	return finish(out, put_via(at, result->via));
}

size_t encode_wait(char *out, const struct encoder *encoder, enum record_type type,
		   const struct record_request *request, const struct record_wait *wait)
{
	char *at = put_word(PUT(out, "{\"type\":"), type == RECORD_SLOW ? "slow" : "timeout");

	at = put_identity(at, encoder, request);
	at = put_signed(KEY(at, "age_ns"), wait->age_ns);
	if (wait->deadline_ns)
		at = put_signed(KEY(at, "deadline_ns"), wait->deadline_ns);
	at = put_arguments(put_host(at, encoder), request);
	if (wait->action)
		at = put_string(KEY(at, "action"), wait->action, ENCODE_WORD_MAX);
	if (wait->wchan && *wait->wchan)
		at = put_string(KEY(at, "wchan"), wait->wchan, ENCODE_WORD_MAX);
	return finish(out, put_via(at, wait->via));
}

size_t encode_blocked(char *out, const struct encoder *encoder,
		      const struct record_blocked *blocked)
{
	char *at = put_time(PUT(out, "{\"type\":\"blocked\""), encoder, blocked->start_ns);

	at = put_signed(KEY(at, "age_ns"), blocked->age_ns);
	if (blocked->deadline_ns)
		at = put_signed(KEY(at, "deadline_ns"), blocked->deadline_ns);
	at = put_signed(KEY(put_host(at, encoder), "pid"), blocked->pid);
	at = put_signed(KEY(at, "tid"), blocked->tid);
	if (blocked->rank != NO_RANK)
		at = put_signed(KEY(at, "rank"), blocked->rank);
	if (*blocked->comm)
		at = put_string(KEY(at, "comm"), blocked->comm, ENCODE_WORD_MAX);
	if (*blocked->syscall)
		at = put_string(KEY(at, "syscall"), blocked->syscall, ENCODE_WORD_MAX);
	if (*blocked->wchan)
		at = put_string(KEY(at, "wchan"), blocked->wchan, ENCODE_WORD_MAX);
	if (*blocked->path)
		at = NAME(at, "path", blocked->path, RECORD_PATH_MAX);
	if (blocked->blocked_by)
		at = put_unsigned(KEY(at, "blocked_by"), blocked->blocked_by);
	if (blocked->action)
		at = put_string(KEY(at, "action"), blocked->action, ENCODE_WORD_MAX);
	return finish(out, at);
}

size_t encode_process(char *out, const struct encoder *encoder,
		      const struct record_process *process, int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"process\""), encoder, now_ns), encoder);

	at = put_signed(KEY(at, "pid"), process->pid);
	at = put_string(KEY(at, "comm"), process->comm, sizeof(process->comm));
	at = put_unsigned(KEY(at, "uid"), process->uid);
	if (process->rank != NO_RANK)
		at = put_signed(KEY(at, "rank"), process->rank);
	if (process->world_size > 0)
		at = put_signed(KEY(at, "world_size"), process->world_size);
	if (process->job[0])
		at = put_string(KEY(at, "job"), process->job, sizeof(process->job));
	if (process->step[0])
		at = put_string(KEY(at, "step"), process->step, sizeof(process->step));
	return finish(out, at);
}

size_t encode_mark(char *out, const struct encoder *encoder, const char *text, int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"mark\""), encoder, now_ns), encoder);

	return finish(out, NAME(at, "text", text, MARK_TEXT_MAX));
}

size_t encode_dropped(char *out, const struct encoder *encoder, uint64_t ops, uint64_t others,
		      int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"dropped\""), encoder, now_ns), encoder);

	at = put_unsigned(KEY(at, "count"), ops + others);
	return finish(out, put_unsigned(KEY(at, "ops"), ops));
}

size_t encode_footer(char *out, const struct encoder *encoder, const struct record_totals *totals,
		     int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"footer\""), encoder, now_ns), encoder);

	at = put_unsigned(KEY(at, "requests"), totals->requests);
	at = put_unsigned(KEY(at, "ops"), totals->ops);
	at = put_unsigned(KEY(at, "dropped"), totals->dropped_ops);
	at = put_unsigned(KEY(at, "dropped_other"), totals->dropped_other);
	return finish(out, put_unsigned(KEY(at, "timeouts"), totals->timeouts));
}
