#include "daemon/kernel/records.h"

#include <math.h>
#include <stdio.h>

#include "daemon/trace/feed.h"
#include "daemon/trace/put.h"

#define COUNTER_NAME_MAX 320
#define FIXED_SIZE (TAG_SIZE + ENCODE_FIXED_MAX)

/* An escape takes six bytes, and the hexadecimal copy two more. */
static size_t name_bound(const char *name)
{
	return name ? 8 * strlen(name) : 0;
}

static char *put_subject(char *out, const struct subject *subject)
{
	out = put_signed(LABEL(out, "pid"), subject->pid);
	out = put_signed(LABEL(out, "tid"), subject->tid);
	if (subject->rank != NO_RANK)
		out = put_signed(LABEL(out, "rank"), subject->rank);
	return out;
}

static char *put_period(char *out, const struct trace_feed *feed, int64_t start_ns, int64_t dur_ns)
{
	out = put_time(out, feed_encoder(feed), start_ns);
	return put_signed(LABEL(out, "dur_ns"), dur_ns);
}

static size_t finish(const char *line, char *out, const struct trace_feed *feed)
{
	return end_line(line + TAG_SIZE, put_host(out, feed_encoder(feed)));
}

void trace_stretch(const struct subject *subject, const struct stretch *stretch)
{
	static const char *const states[STATE_COUNT] = {"running", "runnable", "waiting"};
	char line[FIXED_SIZE];

	if (!subject->feed)
		return;

	char *out = PUT(line + TAG_SIZE, "{\"type\":\"thread\"");
	out = put_word(LABEL(out, "state"), states[stretch->state]);
	out = put_period(out, subject->feed, stretch->start_ns, stretch->dur_ns);
	if (stretch->precision == PRECISION_MERGED)
		out = PUT(out, ",\"merged\":true");
	if (stretch->precision == PRECISION_SAMPLED)
		out = PUT(out, ",\"sampled\":true");
	feed_put(subject->feed, RECORD_THREAD, stretch->start_ns, subject->pid, line,
		 finish(line, put_subject(out, subject), subject->feed));
}

static size_t encode_fault(char *line, const struct subject *subject,
			   const struct record_fault *fault)
{
	char *out = PUT(line + TAG_SIZE, "{\"type\":\"fault\"");

	out = put_period(out, subject->feed, fault->start_ns, fault->dur_ns);
	out = put_unsigned(LABEL(out, "count"), fault->count);
	out = put_unsigned(LABEL(out, "major"), fault->major);
	if (fault->path) {
		out = NAME(out, "path", fault->path, RECORD_PATH_MAX);
		out = put_signed(LABEL(out, "offset"), fault->offset);
	}
	if (fault->sampled)
		out = PUT(out, ",\"sampled\":true");
	return finish(line, put_subject(out, subject), subject->feed);
}

void trace_fault(const struct subject *subject, const struct record_fault *fault)
{
	if (!subject->feed)
		return;

	AUTO_FREE char *line = malloc(FIXED_SIZE + name_bound(fault->path));
	feed_put(subject->feed, RECORD_FAULT, fault->start_ns, subject->pid, line,
		 line ? encode_fault(line, subject, fault) : 0);
}

/* With three decimals, whatever the locale. */
static char *put_value(char *out, double value)
{
	uint64_t thousandths = (uint64_t)llround(fmin(fmax(value, 0), 1e15) * 1000);
	uint32_t fraction = thousandths % 1000;

	out = put_unsigned(out, thousandths / 1000);
	if (fraction == 0)
		return out;
	out = put_up_to_2_digits(PUT(out, "."), fraction / 100);
	return put_2_digits(out, fraction % 100);
}

static size_t encode_counter(char *line, const struct trace_feed *feed,
			     const struct record_counter *counter)
{
	char name[COUNTER_NAME_MAX];
	char *out = PUT(line + TAG_SIZE, "{\"type\":\"counter\"");

	snprintf(name, sizeof(name), "%.255s%s%s", counter->device ? counter->device : "",
		 counter->device ? "." : "", counter->name);
	out = put_string(LABEL(out, "name"), name, sizeof(name));
	out = put_value(LABEL(out, "value"), counter->value);
	out = put_word(LABEL(out, "unit"), counter->unit);
	out = put_period(out, feed, counter->start_ns, counter->dur_ns);
	if (counter->device)
		out = put_string(LABEL(out, "device"), counter->device, COUNTER_NAME_MAX);
	if (counter->path)
		out = NAME(out, "path", counter->path, RECORD_PATH_MAX);
	return finish(line, out, feed);
}

void trace_counter(struct trace_feed *feed, const struct record_counter *counter)
{
	AUTO_FREE char *line =
		malloc(FIXED_SIZE + name_bound(counter->path) + 2 * name_bound(counter->device));

	feed_put(feed, RECORD_COUNTER, counter->start_ns, 0, line,
		 line ? encode_counter(line, feed, counter) : 0);
}
