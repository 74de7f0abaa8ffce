#include "trace/order.h"

#include <stdint.h>
#include <string.h>

#include "base/util.h"

#define TYPE_AT (sizeof("{\"type\":\"") - 1)
#define TIME_KEY "\"ts_us\":"

struct sorted_line {
	const char *text;
	size_t length;
	int64_t ts_us;
	size_t stage;
};

static struct sorted_line describe(const char *text, size_t length)
{
	/* The records of one request share its time: process, slow, timeout, op, late. */
	static const char stages[] = "pstol";
	const char *stage = length > TYPE_AT ? strchr(stages, text[TYPE_AT]) : NULL;
	const char *time = memmem(text, length, TIME_KEY, strlen(TIME_KEY));

	return (struct sorted_line){
		.text = text,
		.length = length,
		.ts_us = time ? strtoll(time + strlen(TIME_KEY), NULL, 10) : 0,
		.stage = stage ? (size_t)(stage - stages) : 0,
	};
}

static int compare(const void *left, const void *right)
{
	const struct sorted_line *a = left;
	const struct sorted_line *b = right;

	if (a->ts_us != b->ts_us)
		return a->ts_us < b->ts_us ? -1 : 1;
	if (a->stage != b->stage)
		return a->stage < b->stage ? -1 : 1;
	return (a->text > b->text) - (a->text < b->text);
}

void order_lines(char *lines, size_t length)
{
	size_t count = 0;

	for (const char *at = lines; (at = memchr(at, '\n', lines + length - at)); at++)
		count++;
	if (count < 2)
		return;

	AUTO_FREE struct sorted_line *list = calloc(count, sizeof(*list));
	AUTO_FREE char *copy = malloc(length);
	if (!list || !copy)
		return;

	const char *at = memcpy(copy, lines, length);
	for (size_t i = 0; i < count; at += list[i++].length)
		list[i] = describe(at, (const char *)rawmemchr(at, '\n') + 1 - at);
	qsort(list, count, sizeof(*list), compare);
	for (size_t i = 0; i < count; i++)
		lines = mempcpy(lines, list[i].text, list[i].length);
}
