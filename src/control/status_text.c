#include "control/status_text.h"

#include "base/json.h"
#include "base/ranks.h"
#include "base/text.h"
#include "base/words.h"
#include "library/protocol.h"

/* One line each, however long, so that grep finds a request whole. */
static void print_requests(FILE *out, const char *title, const json_t *list)
{
	const json_t *request;
	size_t i;

	fprintf(out, "\n%s: %zu\n", title, json_array_size(list));
	json_array_foreach(list, i, request) {
		double deadline_ns = member_number(request, "deadline_ns");
		const char *wchan = member_text(request, "wchan");
		char line[2 * sizeof(struct words)];

		fprintf(out, "  %9s  %s, %s%s%s%s\n",
			words_duration(member_number(request, "age_ns")).text,
			text_printable(line, sizeof(line), words_request(request).text),
			deadline_ns > 0 ? "deadline " : "no deadline",
			deadline_ns > 0 ? words_duration(deadline_ns).text : "",
			*wchan ? ", waiting in " : "", wchan);
	}
}

static void print_blocked(FILE *out, const json_t *list)
{
	const json_t *thread;
	size_t i;

	if (json_array_size(list) > 0)
		fprintf(out, "\nBlocked in the kernel, with no request in flight: %zu\n",
			json_array_size(list));
	json_array_foreach(list, i, thread) {
		char line[2 * sizeof(struct words)];

		fprintf(out, "  %9s  %s\n", words_duration(member_number(thread, "age_ns")).text,
			text_printable(line, sizeof(line), words_blocked(thread).text));
	}
}

static void append_doing(struct words *out, const json_t *absent)
{
	if (member_is_true(absent, "ended"))
		text_append(out->text, sizeof(out->text), "has ended");
	else if (json_object_get(absent, "doing"))
		text_append(out->text, sizeof(out->text), "has been in %s for %s",
			    words_fit(member_text(absent, "doing"), 300, false).text,
			    words_duration(member_number(absent, "age_ns")).text);
	else
		text_append(out->text, sizeof(out->text),
			    "(pid %lld) is in no call that is watched",
			    (long long)member_integer(absent, "pid"));
}

struct words status_say_collective(const json_t *collective)
{
	const json_t *absent = json_object_get(collective, "absent");
	size_t count = json_array_size(absent);
	int64_t size = member_integer(collective, "ranks");
	int64_t entered = member_integer(collective, "entered");
	int64_t unknown = size - entered - (int64_t)count;
	AUTO_FREE int32_t *ranks = calloc(count + 1, sizeof(*ranks));
	struct words out = {""};

	text_append(out.text, sizeof(out.text), "%lld of %s%s entered %s on %s", (long long)entered,
		    words_count(size - unknown, "rank").text, unknown ? " on this host" : "",
		    member_text(collective, "name"),
		    words_fit(member_text(collective, "file"), 300, false).text);
	for (size_t i = 0; ranks && i < count; i++)
		ranks[i] = (int32_t)member_integer(json_array_get(absent, i), "rank");
	if (ranks && count) {
		int32_t first = ranks[0];

		text_append(out.text, sizeof(out.text), "; %s did not. Rank %d ",
			    ranks_words(ranks, count, (int64_t)count).text, first);
		append_doing(&out, json_array_get(absent, 0));
	}
	if (unknown)
		text_append(out.text, sizeof(out.text), ". Nothing is known here of %s",
			    words_count(unknown, "other rank").text);
	return out;
}

static void print_collectives(FILE *out, const json_t *list)
{
	const json_t *collective;
	size_t i;

	if (json_array_size(list) > 0)
		fprintf(out, "\nCollective calls that ranks wait in: %zu\n", json_array_size(list));
	json_array_foreach(list, i, collective)
		fprintf(out, "  %9s  %s\n",
			words_duration(member_number(collective, "age_ns")).text,
			status_say_collective(collective).text);
}

static void print_span(FILE *out, const json_t *span, size_t level)
{
	double deadline_ns = member_number(span, "deadline_ns");
	char name[4 * SPAN_NAME_MAX + 1];
	char comp[4 * SPAN_COMP_MAX + 1];

	fprintf(out, "  %9s  %*s%s (%s), flow %lld%s%s\n",
		words_duration(member_number(span, "age_ns")).text, (int)MIN(2 * level, 20), "",
		text_printable(name, sizeof(name), member_text(span, "name")),
		text_printable(comp, sizeof(comp), member_text(span, "comp")),
		(long long)member_integer(span, "flow"), deadline_ns > 0 ? ", deadline " : "",
		deadline_ns > 0 ? words_duration(deadline_ns).text : "");
}

static void print_spans(FILE *out, const json_t *threads)
{
	const json_t *thread, *span;
	size_t i, level;

	if (json_array_size(threads) > 0)
		fprintf(out, "\nThreads in a span: %zu\n", json_array_size(threads));
	json_array_foreach(threads, i, thread) {
		fputs("  ", out);
		if (json_object_get(thread, "rank"))
			fprintf(out, "rank %lld, ", (long long)member_integer(thread, "rank"));
		fprintf(out, "pid %lld (%s), tid %lld\n", (long long)member_integer(thread, "pid"),
			member_text(thread, "comm"), (long long)member_integer(thread, "tid"));
		json_array_foreach(json_object_get(thread, "open"), level, span)
			print_span(out, span, level);
	}
}

static void print_settings(FILE *out, const json_t *status)
{
	char text[4 * KIB] = "";
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(status, "settings"), name, value) {
		const json_t *item;
		size_t i;

		/* These can change, and have lines of their own. */
		if (strcmp(name, "inject") == 0 || strstr(name, "trace"))
			continue;
		if (json_is_true(value) || json_array_size(value) > 0)
			text_append(text, sizeof(text), " %s", name);
		else if (json_is_string(value))
			text_append(text, sizeof(text), " %s=%s", name, json_string_value(value));
		else if (json_is_integer(value))
			text_append(text, sizeof(text), " %s=%lld", name,
				    json_integer_value(value));
		json_array_foreach(value, i, item)
			text_append(text, sizeof(text), "%c%s", i ? ',' : '=',
				    json_string_value(item));
	}
	words_wrap(out, "Settings: ", "%s", text + (text[0] == ' '));
}

static void print_totals(FILE *out, const json_t *totals, bool mounted)
{
	char served[128] = "";

	if (mounted)
		text_append(served, sizeof(served), "; %s, %s",
			    words_count(member_integer(totals, "open_files"), "open file").text,
			    words_count(member_integer(totals, "workers"), "worker").text);
	words_wrap(out, "Totals:   ", "%s, %s, %s, %s written, %s read%s",
		   words_count(member_integer(totals, "requests"), "request").text,
		   words_count(member_integer(totals, "errors"), "error").text,
		   words_count(member_integer(totals, "timeouts"), "timeout").text,
		   units_size(member_integer(totals, "bytes_written")).text,
		   units_size(member_integer(totals, "bytes_read")).text, served);
}

void status_print(FILE *out, const json_t *status)
{
	const json_t *tracing = json_object_get(status, "tracing");
	const json_t *rule;
	char way[64] = "by the shortcut";
	size_t i;

	if (json_object_get(status, "engine"))
		snprintf(way, sizeof(way), "engine %s, transport %s", member_text(status, "engine"),
			 member_text(status, "transport"));
	words_wrap(out, "", "%s on %s: %s (%s), pid %lld, up %s, %s%s",
		   member_text(status, "mount"), member_text(status, "host"),
		   member_text(status, "source"), member_text(status, "fs_type"),
		   (long long)member_integer(status, "pid"),
		   words_duration(member_number(status, "uptime_ns")).text, way,
		   member_is_true(status, "ending") ? "; it is ending" : "");
	print_requests(out, "In flight, oldest first", json_object_get(status, "in_flight"));
	if (json_array_size(json_object_get(status, "abandoned")))
		print_requests(out, "Given up on, and not returned",
			       json_object_get(status, "abandoned"));
	print_blocked(out, json_object_get(status, "blocked"));
	print_collectives(out, json_object_get(status, "collectives"));
	print_spans(out, json_object_get(status, "spans"));

	fputc('\n', out);
	print_totals(out, json_object_get(status, "totals"), json_object_get(status, "engine"));
	if (json_is_object(tracing))
		words_wrap(out, "Trace:    ", "%s, %s dropped", member_text(tracing, "path"),
			   words_count(member_integer(tracing, "dropped"), "record").text);
	else
		fputs("Trace:    off\n", out);
	if (*member_text(status, "span_socket"))
		fprintf(out, "Spans:    %s=%s\n", SPAN_SOCKET_VARIABLE,
			member_text(status, "span_socket"));
	json_array_foreach(json_object_get(status, "rules"), i, rule)
		words_wrap(out, "Rule:     ", "%s, which has hit %s", member_text(rule, "rule"),
			   words_count(member_integer(rule, "hit"), "request").text);
	print_settings(out, status);
}
