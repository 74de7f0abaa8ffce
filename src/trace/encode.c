#include "trace/encode.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/flags.h"

/* Every put_*() takes the place to write at, and returns the place after what it wrote. */
#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define LABEL(out, name) PUT(out, ",\"" name "\":")
#define NAME(out, key, text, limit) put_name(LABEL(out, key), key, text, limit)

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
	char *end = put_string(LABEL(encoder->host, "host"), host, ENCODE_HOST_MAX);
	encoder->host_length = (size_t)(end - encoder->host);
}

int64_t encoder_time_us(const struct encoder *encoder, int64_t monotonic_ns)
{
	return (monotonic_ns + encoder->epoch_offset_ns) / NS_PER_US;
}

static char *put_time(char *out, const struct encoder *encoder, int64_t monotonic_ns)
{
	return put_signed(LABEL(out, "ts_us"), encoder_time_us(encoder, monotonic_ns));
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

static char *put_error(char *out, int64_t ret)
{
	const char *name = ret > INT32_MIN ? text_errno_name((int)-ret) : NULL;

	if (name)
		return put_word(out, name);
	/* Network filesystems let the kernel's private numbers through. */
	out = put_unsigned(PUT(out, "\"E"), -(uint64_t)ret);
	return PUT(out, "\"");
}

static char *put_flags(char *out, const struct record_request *request)
{
	out = flags_put(PUT(out, "\""), request->op, request->flags);
	return PUT(out, "\"");
}

static char *put_command(char *out, uint32_t command)
{
	return out + snprintf(out, 16, "\"0x%x\"", command);
}

/* The forms of keys.def. */
#define PUT_WORD(out, key, value) put_word(LABEL(out, key), value)
#define PUT_STRING(out, key, value) put_string(LABEL(out, key), value, ENCODE_WORD_MAX)
#define PUT_PATH(out, key, value) NAME(out, key, value, RECORD_PATH_MAX)
#define PUT_TARGET(out, key, value) NAME(out, key, value, TARGET_MAX)
#define PUT_XATTR(out, key, value) NAME(out, key, value, XATTR_MAX)
#define PUT_SIGNED(out, key, value) put_signed(LABEL(out, key), value)
#define PUT_UNSIGNED(out, key, value) put_unsigned(LABEL(out, key), value)
#define PUT_TRUE(out, key, value) PUT(out, ",\"" key "\":true")
#define PUT_HOST(out, key, value) put_host(out, value)
#define PUT_FLAGS(out, key, value) put_flags(LABEL(out, key), value)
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

	return finish(out, put_keys(at, encoder, request, result, NULL));
}

size_t encode_wait(char *out, const struct encoder *encoder, enum record_type type,
		   const struct record_request *request, const struct record_wait *wait)
{
	char *at = put_word(PUT(out, "{\"type\":"), type == RECORD_SLOW ? "slow" : "timeout");

	return finish(out, put_keys(at, encoder, request, NULL, wait));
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
	return finish(out, at);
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

	at = put_unsigned(LABEL(at, "count"), ops + others);
	return finish(out, put_unsigned(LABEL(at, "ops"), ops));
}

size_t encode_footer(char *out, const struct encoder *encoder, const struct record_totals *totals,
		     int64_t now_ns)
{
	char *at = put_host(put_time(PUT(out, "{\"type\":\"footer\""), encoder, now_ns), encoder);

	at = put_unsigned(LABEL(at, "requests"), totals->requests);
	at = put_unsigned(LABEL(at, "ops"), totals->ops);
	at = put_unsigned(LABEL(at, "dropped"), totals->dropped_ops);
	at = put_unsigned(LABEL(at, "dropped_other"), totals->dropped_other);
	return finish(out, put_unsigned(LABEL(at, "timeouts"), totals->timeouts));
}
