/* The pieces of a line of JSON, for the encoders. None checks for room. */
#pragma once

#include "base/text.h"
#include "daemon/trace/encode.h"
#include "daemon/trace/flags.h"

/* Every put_*() takes the place to write at, and returns the place after what it wrote. */
#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof(literal) - 1))
#define LABEL(out, name) PUT(out, ",\"" name "\":")
#define NAME(out, key, text, limit) put_name(LABEL(out, key), key, text, limit)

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
static inline char *put_unsigned(char *out, uint64_t value)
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

static inline char *put_signed(char *out, int64_t value)
{
	if (value < 0)
		return put_unsigned(PUT(out, "-"), -(uint64_t)value);
	return put_unsigned(out, (uint64_t)value);
}

static inline char *put_hex_byte(char *out, unsigned char byte)
{
	static const char digits[] = "0123456789abcdef";

	*out++ = digits[byte >> 4];
	*out++ = digits[byte & 15];
	return out;
}

/* For our own words, which need no escapes. */
static inline char *put_word(char *out, const char *word)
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

static inline char *put_ascii(char *out, char c)
{
	if (c < ' ')
		return put_hex_byte(PUT(out, "\\u00"), (unsigned char)c);
	if (c == '"' || c == '\\')
		*out++ = '\\';
	*out++ = c;
	return out;
}

/* Sets *LOSSY if a byte had to be replaced by U+FFFD. */
static inline char *put_escaped(char *out, const char *text, size_t length, bool *lossy)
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

static inline char *put_string(char *out, const char *text, size_t limit)
{
	bool lossy = false;

	return put_escaped(out, text, strnlen(text, limit), &lossy);
}

/* A name from the filesystem: if it is not UTF-8, its exact bytes follow as KEY_hex. */
static inline char *put_name(char *out, const char *key, const char *text, size_t limit)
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

static inline char *put_time(char *out, const struct encoder *encoder, int64_t monotonic_ns)
{
	return put_signed(LABEL(out, "ts_us"), encoder_time_us(encoder, monotonic_ns));
}

static inline char *put_host(char *out, const struct encoder *encoder)
{
	return mempcpy(out, encoder->host, encoder->host_length);
}

static inline char *put_error(char *out, int64_t ret)
{
	const char *name = ret > INT32_MIN ? text_errno_name((int)-ret) : NULL;

	if (name)
		return put_word(out, name);
	/* Network filesystems let the kernel's private numbers through. */
	out = put_unsigned(PUT(out, "\"E"), -(uint64_t)ret);
	return PUT(out, "\"");
}

static inline char *put_flags(char *out, enum op op, uint32_t flags)
{
	out = flags_put(PUT(out, "\""), op, flags);
	return PUT(out, "\"");
}

static inline char *put_inner(char *out, const struct record_inner *inner)
{
#define PUT_INNER(name)                                                                            \
	out = inner->name ? put_unsigned(LABEL(out, "inner_" #name), inner->name) : out;
	INNER_COUNTS(PUT_INNER)
#undef PUT_INNER
	return out;
}

static inline size_t end_line(const char *line, char *out)
{
	return (size_t)(PUT(out, "}\n") - line);
}
