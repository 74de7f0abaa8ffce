#include "base/words.h"

#include <math.h>
#include <stdarg.h>

#include "base/describe.h"
#include "base/json.h"
#include "base/text.h"

struct words words_count(int64_t count, const char *noun)
{
	struct words out;

	snprintf(out.text, sizeof(out.text), "%lld %s%s", (long long)count, noun,
		 count == 1 ? "" : "s");
	return out;
}

struct units_text words_duration(double ns)
{
	return units_duration((int64_t)fmin(fmax(ns, 0), 0x1p62));
}

struct words words_rate(double bytes_per_s)
{
	struct words out;

	snprintf(out.text, sizeof(out.text), "%s/s",
		 units_size((uint64_t)fmin(fmax(bytes_per_s, 0), 0x1p62)).text);
	return out;
}

struct units_text words_since(const json_t *report, const json_t *record)
{
	return words_duration(
		1e3 * (member_number(record, "ts_us") - member_number(report, "origin_us")));
}

static bool has_integer(const json_t *record, const char *key)
{
	return json_is_integer(json_object_get(record, key));
}

struct words words_request(const json_t *record)
{
	struct words path = words_fit(member_text(record, "path"), 160, false);
	struct words new_path = words_fit(member_text(record, "new_path"), 160, false);
	struct record_request request = {
		.has = (has_integer(record, "offset") ? HAS_OFFSET : 0) |
		       (has_integer(record, "size") ? HAS_SIZE : 0),
		.flow = member_integer(record, "flow"),
		.pid = (int32_t)member_integer(record, "pid"),
		.rank = has_integer(record, "rank") ? (int32_t)member_integer(record, "rank")
						    : NO_RANK,
		.path = path.text,
		.new_path = *new_path.text ? new_path.text : NULL,
		.offset = member_integer(record, "offset"),
		.size = member_integer(record, "size"),
		.injected = member_is_true(record, "injected"),
	};
	struct words out;

	snprintf(out.text, sizeof(out.text), "%.32s %s", member_text(record, "op"),
		 request_describe(&request, member_text(record, "host")).text);
	return out;
}

struct words words_blocked(const json_t *record)
{
	const char *syscall = member_text(record, "syscall");
	const char *path = member_text(record, "path");
	const char *wchan = member_text(record, "wchan");
	long long pid = member_integer(record, "pid");
	long long tid = member_integer(record, "tid");
	struct words out;
	const size_t size = sizeof(out.text);

	snprintf(out.text, size, "%.32s%s%s%s%.64s", *syscall ? syscall : "a wait",
		 *path ? " " : "", words_fit(path, 160, false).text, *wchan ? " in " : "", wchan);
	if (member_integer(record, "blocked_by"))
		text_append(out.text, size, ", behind flow %lld",
			    (long long)member_integer(record, "blocked_by"));
	if (json_object_get(record, "rank"))
		text_append(out.text, size, ", rank %lld",
			    (long long)member_integer(record, "rank"));
	text_append(out.text, size, ", pid %lld", pid);
	if (*member_text(record, "comm"))
		text_append(out.text, size, " (%.32s)", member_text(record, "comm"));
	if (tid != pid)
		text_append(out.text, size, ", tid %lld", tid);
	text_append(out.text, size, ", host %.64s", member_text(record, "host"));
	return out;
}

/* Of the character that starts with this byte. Those from U+1000 on are often wide. */
static size_t columns_of(unsigned char byte)
{
	if ((byte & 0xc0) == 0x80)
		return 0;
	return byte > 0xe0 && byte != 0xe2 ? 2 : 1;
}

struct words words_fit(const char *name, size_t columns, bool pad)
{
	struct words out;
	char safe[4 * sizeof(out.text)];
	size_t length = strlen(name);
	size_t used = 0;

	text_printable(safe, sizeof(safe), name + (length > 900 ? length - 900 : 0));
	for (const char *at = safe; *at; at++)
		used += columns_of(*at);

	const char *start = safe;
	if (used > columns)
		for (used += 3; *start && (used > columns || columns_of(*start) == 0); start++)
			used -= columns_of(*start);
	snprintf(out.text, sizeof(out.text), "%s%s%*s", start > safe ? "..." : "", start,
		 pad && used < columns ? (int)(columns - used) : 0, "");
	return out;
}

/* How many bytes of TEXT go on a line: up to a space if there is one. */
static size_t line_length(const char *text, size_t room)
{
	size_t at = 0;
	size_t space = 0;

	for (size_t used = 0; text[at] && (used += columns_of(text[at])) <= room; at++)
		if (text[at] == ' ')
			space = at;
	return !text[at] || text[at] == ' ' || space == 0 ? at : space;
}

void words_wrap(FILE *out, const char *lead, const char *format, ...)
{
	char text[10 * KIB];
	char safe[4 * sizeof(text)];
	int indent = (int)MIN(strlen(lead), WIDTH / 2);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	for (const char *at = text_printable(safe, sizeof(safe), text); *at; lead = "") {
		size_t length = line_length(at, WIDTH - indent);

		fprintf(out, "%*s%.*s\n", indent, lead, (int)length, at);
		at += length + strspn(at + length, " ");
	}
}

void words_row(FILE *out, const char *format, ...)
{
	char text[4 * KIB];
	size_t columns = 0;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	size_t length = strlen(text);
	while (length > 0 && text[length - 1] == ' ')
		text[--length] = '\0';
	for (size_t at = 0; at < length; at++)
		columns += columns_of(text[at]);
	for (size_t at = length; columns > WIDTH && at > 1; at--) {
		if (text[at - 1] == ' ' && text[at - 2] == ' ') {
			memmove(text + at - 1, text + at, strlen(text + at) + 1);
			columns--;
		}
	}
	fprintf(out, "%s\n", text);
}

struct words words_target(const json_t *target)
{
	struct words out = words_fit(member_text(target, "name"), 64, false);

	if (*member_text(target, "server"))
		text_append(out.text, sizeof(out.text), " on %s", member_text(target, "server"));
	return out;
}
