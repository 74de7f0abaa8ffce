/* The table of runs in a terminal, as JSON and as CSV. */
#include "analysis/runs/table.h"
#include "base/csv.h"
#include "base/json.h"
#include "base/words.h"

#define ROW "%-19.19s %4s %5s %8s %8s %8s %8s %6s %5s"
#define INDENT "  "
#define NAMED 8 /* runs or hosts of an event */
#define DIGITS JSON_REAL_PRECISION(12)

/* The date and time of day. */
static struct words say_start(const json_t *object)
{
	struct words out = {""};

	text_append(out.text, sizeof(out.text), "%.19s", member_text(object, "started"));
	if (strchr(out.text, 'T'))
		*strchr(out.text, 'T') = ' ';
	return out;
}

static struct units_text say_size(const json_t *row, const char *key)
{
	return member_integer(row, key) ? units_size(member_integer(row, key))
					: (struct units_text){"-"};
}

static struct units_text say_number(double value, bool applies)
{
	const char *unit = value >= 1e8 ? "M" : value >= 1e5 ? "k" : "";
	struct units_text out = {"-"};

	if (applies)
		snprintf(out.text, sizeof(out.text), value > 0 && value < 1 ? "%.2f%s" : "%.0f%s",
			 value / (*unit == 'M' ? 1e6
				  : *unit      ? 1e3
					       : 1),
			 unit);
	return out;
}

static struct units_text say_amount(const json_t *row, const char *key)
{
	return say_number(member_number(row, key), member_number(row, key) > 0);
}

static bool fits(const char *printable, size_t columns)
{
	return strcmp(words_fit(printable, columns, false).text, printable) == 0;
}

/* Prints as much of the start of TEXT as one line holds. */
static void print_line(FILE *out, const char *text)
{
	const size_t room = WIDTH - strlen(INDENT);
	char line[4 * WIDTH];

	size_t length = strlen(text_printable(line, sizeof(line), text));
	bool is_cut = !fits(line, room);
	while (is_cut && !fits(line, room - strlen("..."))) {
		while ((line[--length] & 0xc0) == 0x80)
			;
		line[length] = '\0';
	}
	if (length)
		fprintf(out, INDENT "%s%s\n", line, is_cut ? "..." : "");
}

static struct words say_job(const json_t *row)
{
	const char *job = member_text(row, "job"), *step = member_text(row, "step");
	struct words out = {""};

	if (*job)
		text_append(out.text, sizeof(out.text), "job %s%s%s", job, *step ? "." : "", step);
	return out;
}

/* A mount has no command, and so goes by its trace. */
static struct words say_name(const json_t *row)
{
	const char *label = member_text(row, "label"), *command = member_text(row, "command_text");
	struct words out = say_job(row);

	text_append(out.text, sizeof(out.text), "%s%s", *out.text && *label ? ", " : "", label);
	text_append(out.text, sizeof(out.text), "%s%s", *out.text ? ": " : "",
		    *command ? command : words_fit(member_text(row, "file"), 60, false).text);
	return out;
}

static void print_row(FILE *out, const json_t *row)
{
	const json_t *status = json_object_get(row, "status");
	struct words finding = {""};

	words_row(out, ROW, say_start(row).text,
		  json_is_null(status) && member_is_true(row, "failed")
			  ? "?"
			  : say_number(json_number_value(status), !json_is_null(status)).text,
		  say_amount(row, "ranks").text, say_size(row, "bytes_written").text,
		  say_size(row, "write_bytes_per_s").text, say_size(row, "bytes_read").text,
		  say_size(row, "read_bytes_per_s").text, say_amount(row, "meta_per_s").text,
		  say_amount(row, "incident_count").text);
	print_line(out, say_name(row).text);
	if (*member_text(row, "finding"))
		text_append(finding.text, sizeof(finding.text), "%s: %s",
			    member_text(row, "finding_kind"), member_text(row, "finding"));
	print_line(out, finding.text);
	if (*member_text(row, "doubt"))
		words_wrap(out, INDENT "Note: ", "%s", member_text(row, "doubt"));
}

static void say_rest(struct words *list, size_t count)
{
	if (count > NAMED)
		text_append(list->text, sizeof(list->text), " and %zu more", count - NAMED);
}

static int print_event(FILE *out, const struct run_table *table, const json_t *event)
{
	const json_t *runs = json_object_get(event, "runs"),
		     *hosts = json_object_get(event, "hosts");
	const char *type = member_text(event, "fs_type");
	double length_us = member_number(event, "end_us") - member_number(event, "start_us");
	struct words list = {""};

	fputc('\n', out);
	words_wrap(out, "Event: ", "at %s, %s%s%s%s hung for %s%s, and held %zu runs.",
		   say_start(event).text, words_fit(member_text(event, "store"), 200, false).text,
		   *type ? " (" : "", type, *type ? ")" : "", words_duration(length_us * 1000).text,
		   member_is_true(event, "came_back") ? "" : " or more", json_array_size(runs));
	for (size_t i = 0; i < MIN(json_array_size(hosts), NAMED); i++)
		text_append(list.text, sizeof(list.text), "%s%s", i ? ", " : "",
			    words_fit(json_string_value(json_array_get(hosts, i)), 64, false).text);
	say_rest(&list, json_array_size(hosts));
	words_wrap(out, INDENT "On ", "%s", list.text);
	for (size_t i = 0; i < MIN(json_array_size(runs), NAMED); i++) {
		AUTO_JSON json_t *row =
			run_table_row(table, json_integer_value(json_array_get(runs, i)));

		if (!row)
			return -ENOMEM;
		print_line(out, say_name(row).text);
	}
	if (json_array_size(runs) > NAMED)
		fprintf(out, INDENT "and %zu more\n", json_array_size(runs) - NAMED);
	return 0;
}

int run_table_print(FILE *out, const struct run_table *table)
{
	int r = 0;

	words_row(out, ROW, "Started", "Exit", "Ranks", "Written", "Write/s", "Read", "Read/s",
		  "Meta/s", "Hangs");
	for (size_t i = 0; i < table->count; i++) {
		AUTO_JSON json_t *row = run_table_row(table, i);

		if (!row)
			return -ENOMEM;
		print_row(out, row);
	}
	for (size_t i = 0; r == 0 && i < json_array_size(table->events); i++)
		r = print_event(out, table, json_array_get(table->events, i));
	return r;
}

/* A line for each item, so that the whole is never in memory. */
static void print_item(FILE *out, size_t place, const json_t *item)
{
	fputs(place ? ",\n  " : "\n  ", out);
	json_dumpf(item, out, DIGITS);
}

static void print_list(FILE *out, const char *key, const json_t *list)
{
	fprintf(out, ", \"%s\": [", key);
	for (size_t i = 0; i < json_array_size(list); i++)
		print_item(out, i, json_array_get(list, i));
	fputs(json_array_size(list) ? "\n]" : "]", out);
}

int run_table_print_json(FILE *out, const struct run_table *table)
{
	fputs("{\"runs\": [", out);
	for (size_t i = 0; i < table->count; i++) {
		AUTO_JSON json_t *row = run_table_row(table, i);

		if (!row)
			return -ENOMEM;
		print_item(out, i, row);
	}
	fputs("\n]", out);
	print_list(out, "events", table->events);
	print_list(out, "skipped", table->skipped);
	fputs("}\n", out);
	return 0;
}

static int print_cell(FILE *out, const json_t *value)
{
	if (json_is_string(value)) {
		size_t size = 4 * json_string_length(value) + 8;
		AUTO_FREE char *printable = malloc(size);

		if (!printable)
			return -ENOMEM;
		csv_write_text(out, json_string_value(value), printable, size);
	} else if (json_is_boolean(value)) {
		fputc(json_is_true(value) ? '1' : '0', out);
	} else if (json_is_number(value)) {
		json_dumpf(value, out, JSON_ENCODE_ANY | DIGITS);
	}
	return 0;
}

int run_table_print_csv(FILE *out, const struct run_table *table)
{
	for (const char *const *column = run_columns; *column; column++)
		fprintf(out, "%s%c", *column, column[1] ? ',' : '\n');
	for (size_t i = 0; i < table->count; i++) {
		AUTO_JSON json_t *row = run_table_row(table, i);

		for (const char *const *column = run_columns; *column; column++) {
			if (!row || print_cell(out, json_object_get(row, *column)) < 0)
				return -ENOMEM;
			fputc(column[1] ? ',' : '\n', out);
		}
	}
	return 0;
}
