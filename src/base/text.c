#include "base/text.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <strings.h>

#define ERRNO_END 256

void text_append(char *buffer, size_t size, const char *format, ...)
{
	size_t used = strnlen(buffer, size);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(buffer + used, size - used, format, arguments);
	va_end(arguments);
}

/* Returns the character's length, or 0 for overlong forms, surrogates and other stray bytes. */
static size_t decode(const unsigned char *bytes, size_t available, uint32_t *point)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

	if (available == 0)
		return 0;
	*point = bytes[0];
	if (*point < 0x80)
		return 1;
	if (*point < 0xc0 || *point > 0xf4)
		return 0;

	size_t length = 2 + (*point >= 0xe0) + (*point >= 0xf0);
	if (length > available)
		return 0;
	*point &= 0x7fU >> length;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*point = *point << 6 | (bytes[i] & 0x3f);
	}
	if (*point < smallest[length] || *point > 0x10ffff || (*point & ~0x7ffU) == 0xd800)
		return 0;
	return length;
}

size_t text_utf8_length(const char *text, size_t available)
{
	uint32_t point;

	return decode((const unsigned char *)text, available, &point);
}

static bool is_harmless(uint32_t point)
{
	bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
	bool separator_or_override = point >= 0x2028 && point <= 0x202e;
	bool isolate = point >= 0x2066 && point <= 0x2069;
	bool direction_mark = point == 0x200e || point == 0x200f || point == 0x61c;

	return !(control || separator_or_override || isolate || direction_mark);
}

char *text_printable(char *buffer, size_t size, const char *text)
{
	const char *end = text + strlen(text);
	size_t used = 0;

	if (size == 0)
		return buffer;
	while (text < end) {
		uint32_t point = 0;
		size_t length = decode((const unsigned char *)text, (size_t)(end - text), &point);
		bool keep = length > 0 && is_harmless(point);

		if (used + (keep ? length : 4) >= size)
			break;
		if (keep) {
			memcpy(buffer + used, text, length);
			used += length;
			text += length;
		} else {
			used += (size_t)snprintf(buffer + used, 5, "\\x%02x",
						 (unsigned char)*text++);
		}
	}
	buffer[used] = '\0';
	return buffer;
}

const char *text_errno_name(int number)
{
	return number > 0 ? strerrorname_np(number) : NULL;
}

int text_errno_number(const char *name)
{
	for (int number = 1; number < ERRNO_END; number++) {
		const char *known = text_errno_name(number);

		if (known && strcasecmp(known, name) == 0)
			return number;
	}
	/* Second names, which the C library never prints. */
	if (strcasecmp(name, "ENOTSUP") == 0)
		return ENOTSUP;
	return strcasecmp(name, "EWOULDBLOCK") == 0 ? EWOULDBLOCK : 0;
}

size_t text_trim(const char **text, size_t length)
{
	while (length > 0 && strchr(" \t\r\n", (*text)[length - 1]))
		length--;
	for (; length > 0 && strchr(" \t\r\n", **text); length--)
		(*text)++;
	return length;
}

/* A name pasted from a report matches itself, even with brackets in it. */
static bool fits_glob(const char *glob, const char *name)
{
	return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

bool text_path_matches(const char *glob, const char *path)
{
	const char *slash = !path || strchr(glob, '/') ? NULL : strrchr(path, '/');

	return path && (fits_glob(glob, path) || (slash && fits_glob(glob, slash + 1)));
}

char *text_copy_all(const char **const texts[], size_t count)
{
	size_t size = 1;

	for (size_t i = 0; i < count; i++)
		size += *texts[i] ? strlen(*texts[i]) + 1 : 0;

	char *block = malloc(size);
	char *at = block;
	for (size_t i = 0; at && i < count; i++) {
		const char *original = *texts[i];

		if (original) {
			*texts[i] = at;
			at = stpcpy(at, original) + 1;
		}
	}
	return block;
}
