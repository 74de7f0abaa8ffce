#include "cli/top_frame.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define SLOW_NS NS_PER_S
#define FIGURES_COLUMNS 59
#define LEAST_NAME_COLUMNS 15
#define MOST_NAME_COLUMNS 100
#define HEADING_ROWS 2 /* a blank line and a title */

static const struct table {
	const char *list;
	const char *key;
	const char *title;
} tables[] = {{"ops", "op", "OPERATION"}, {"files", "path", "FILE"}, {"ranks", "rank", "RANK"}};

static size_t count_slow(const json_t *oldest_first)
{
	size_t count = 0;

	while (member_integer(json_array_get(oldest_first, count), "age_ns") >= SLOW_NS)
		count++;
	return count;
}

/* These two return the rows that they took. */
static size_t print_waiting(FILE *out, const char *title, const json_t *list, size_t count,
			    size_t most, struct words (*describe)(const json_t *))
{
	size_t shown = MIN(count, most);

	if (count == 0)
		return 0;
	fprintf(out, "%s: %zu\n", title, count);
	for (size_t i = 0; i < shown; i++) {
		const json_t *request = json_array_get(list, i);
		char line[2 * sizeof(struct words)];

		fprintf(out, "%9s  %s\n", words_duration(member_number(request, "age_ns")).text,
			text_printable(line, sizeof(line), describe(request).text));
	}
	return 1 + shown;
}

static size_t print_summary(FILE *out, const json_t *status, size_t rows)
{
	const json_t *in_flight = json_object_get(status, "in_flight");
	const json_t *abandoned = json_object_get(status, "abandoned");
	const json_t *blocked = json_object_get(status, "blocked");
	int64_t timeouts = member_integer(json_object_get(status, "totals"), "timeouts");
	size_t most = MAX(rows / 5, 1);

	fprintf(out, "%s: up %s, %zu in flight, %s%s%s\n",
		words_fit(member_text(status, "mount"), 30, false).text,
		words_duration(member_number(status, "uptime_ns")).text, json_array_size(in_flight),
		words_count(timeouts, "timeout").text,
		json_array_size(json_object_get(status, "rules")) ? ", injecting" : "",
		member_is_true(status, "ending") ? ", ending" : "");

	size_t used = 1 + print_waiting(out, "Slow", in_flight, count_slow(in_flight), most,
					words_request);
	used += print_waiting(out, "Blocked in the kernel", blocked, json_array_size(blocked), most,
			      words_blocked);
	return used + print_waiting(out, "Given up on, and not returned", abandoned,
				    json_array_size(abandoned), most, words_request);
}

static double per_second(const json_t *activity, double amount)
{
	return amount * NS_PER_S / MAX(member_number(activity, "interval_ns"), 1);
}

static void print_throughput(FILE *out, const json_t *activity)
{
	double read = 0, written = 0, requests = 0;
	const json_t *load;
	size_t i;

	if (member_integer(activity, "interval_ns") == 0) {
		fputs("Measuring...\n", out);
		return;
	}
	json_array_foreach(json_object_get(activity, "ops"), i, load) {
		read += member_number(load, "bytes_read");
		written += member_number(load, "bytes_written");
		requests += member_number(load, "requests");
	}
	fprintf(out, "Read %s, written %s, %.1f requests/s\n",
		words_rate(per_second(activity, read)).text,
		words_rate(per_second(activity, written)).text, per_second(activity, requests));
}

static void print_load(FILE *out, const json_t *activity, const json_t *load, const char *key,
		       size_t name_columns)
{
	double requests = member_number(load, "requests");
	double bytes = member_number(load, "bytes_read") + member_number(load, "bytes_written");
	const char *name = json_string_value(json_object_get(load, key));
	char number[24];

	snprintf(number, sizeof(number), "%lld", (long long)member_integer(load, key));
	fprintf(out, "%s %11.1f %13s %11s %11s %8lld\n",
		words_fit(name ? name : number, name_columns, true).text,
		per_second(activity, requests),
		bytes > 0 ? words_rate(per_second(activity, bytes)).text : "-",
		words_duration(member_number(load, "dur_ns") / MAX(requests, 1)).text,
		words_duration(member_number(load, "max_ns")).text,
		(long long)member_integer(load, "errors"));
}

/* A row to each list in turn, so that a long one crowds out no other. */
static void share_rows(const json_t *activity, size_t room, size_t *shown)
{
	for (size_t row = 0, before = 0; room != before; row++) {
		size_t cost = row == 0 ? HEADING_ROWS + 1 : 1;

		before = room;
		for (size_t i = 0; i < COUNT_OF(tables) && room >= cost; i++) {
			if (shown[i] == row &&
			    row < json_array_size(json_object_get(activity, tables[i].list))) {
				shown[i]++;
				room -= cost;
			}
		}
	}
}

void top_frame_print(FILE *out, const json_t *status, size_t rows, size_t columns)
{
	const json_t *activity = json_object_get(status, "activity");
	size_t name_columns = MAX(columns, FIGURES_COLUMNS + LEAST_NAME_COLUMNS) - FIGURES_COLUMNS;
	size_t shown[COUNT_OF(tables)] = {0};
	size_t used = print_summary(out, status, rows) + 1;

	name_columns = MIN(name_columns, MOST_NAME_COLUMNS);
	print_throughput(out, activity);
	share_rows(activity, rows - MIN(used, rows), shown);
	for (size_t i = 0; i < COUNT_OF(tables); i++) {
		const json_t *list = json_object_get(activity, tables[i].list);

		if (shown[i] > 0)
			fprintf(out, "\n%-*s %11s %13s %11s %11s %8s\n", (int)name_columns,
				tables[i].title, "REQUESTS/S", "THROUGHPUT", "MEAN", "LONGEST",
				"ERRORS");
		for (size_t row = 0; row < shown[i]; row++)
			print_load(out, activity, json_array_get(list, row), tables[i].key,
				   name_columns);
	}
}
