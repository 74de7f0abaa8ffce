/* The tables of who and where. */
#include "analysis/text/print_tables.h"

#include <stdarg.h>
#include <string.h>

#include "base/sort.h"
#include "base/text.h"

#define DIRECTORIES_CONSIDERED 200
#define MOST_OF_A_DIRECTORY 0.8

struct words table_title(const char *name, const char *order, size_t shown, int64_t total)
{
	struct words out = {""};

	text_append(out.text, sizeof(out.text), "%s%s%s", name, *order ? " by " : "", order);
	if ((int64_t)shown < total)
		text_append(out.text, sizeof(out.text), ": %zu of %lld", shown, (long long)total);
	return out;
}

static const char *order_of(const struct sheet *sheet)
{
	return member_text(sheet->report, "sort");
}

static double measure_of(const struct sheet *sheet, const json_t *totals)
{
	if (strcmp(order_of(sheet), "bytes") == 0)
		return member_number(totals, "bytes_read") + member_number(totals, "bytes_written");
	return member_number(totals, strcmp(order_of(sheet), "time") == 0 ? "dur_ns" : "requests");
}

/* A new list of LIST's members, each with its "measure", the greatest first. */
static json_t *in_order(const struct sheet *sheet, const json_t *list)
{
	json_t *sorted = json_array();
	json_t *item;
	size_t i;

	json_array_foreach(list, i, item) {
		json_t *copy = json_copy(item);

		json_object_set_new(copy, "measure", json_real(measure_of(sheet, item)));
		json_array_append_new(sorted, copy);
	}
	return sort_by_member(sorted, "measure", DESCENDING);
}

static struct units_text size_if_any(const json_t *object, const char *key)
{
	return member_integer(object, key) ? size_of(object, key) : (struct units_text){""};
}

static struct units_text time_if_any(const json_t *object, const char *key)
{
	return json_object_get(object, key) ? time_of(object, key) : (struct units_text){""};
}

void print_ops(const struct sheet *sheet)
{
	AUTO_JSON json_t *ops = json_array();
	const char *name;
	json_t *op;

	json_object_foreach((json_t *)part(sheet, "ops"), name, op)
		json_array_append_new(ops, json_pack("{s:s,s:O,s:O,s:O,s:O}", "name", name, "op",
						     op, "dur_ns", json_object_get(op, "dur_ns"),
						     "bytes_read", json_object_get(op, "bytes"),
						     "requests", json_object_get(op, "count")));

	AUTO_JSON json_t *sorted = in_order(sheet, ops);
	size_t shown = MIN(json_array_size(sorted), sheet->most);

	if (shown > 0)
		fprintf(sheet->out, "\n%-10s %8s %6s %7s %9s %11s %7s %7s %7s\n", "Operation",
			"count", "errors", "time", "bytes", "bandwidth", "p50", "p99", "max");
	for (size_t i = 0; i < shown; i++) {
		op = json_object_get(json_array_get(sorted, i), "op");
		name = member_text(json_array_get(sorted, i), "name");

		/* The few longer names take their room from the count. */
		struct words fitted = words_fit(name, 15, false);
		int excess = MAX((int)strlen(fitted.text) - 10, 0);
		words_row(sheet->out, "%-10s %*lld %6lld %7s %9s %11s %7s %7s %7s", fitted.text,
			  MAX(8 - excess, 1), (long long)member_integer(op, "count"),
			  (long long)member_integer(op, "errors"), time_of(op, "dur_ns").text,
			  size_if_any(op, "bytes").text,
			  member_integer(op, "bytes") && json_object_get(op, "bytes_per_s")
				  ? words_rate(member_number(op, "bytes_per_s")).text
				  : "",
			  time_if_any(op, "p50_ns").text, time_if_any(op, "p99_ns").text,
			  time_of(op, "max_ns").text);
	}
}

/* A table of totals, perhaps with a column more. */
struct table {
	const char *name;
	const char *order;
	const json_t *rows;
	int64_t total;
	struct words (*label)(const json_t *row);
	const char *last_title;
	struct words (*last)(const json_t *row);
};

static void print_table(const struct sheet *sheet, const struct table *table)
{
	size_t shown = MIN(json_array_size(table->rows), sheet->most);

	if (shown == 0)
		return;
	fputc('\n', sheet->out);
	words_row(sheet->out, "%-33s %8s %9s %9s %7s %9s",
		  table_title(table->name, table->order, shown, table->total).text, "requests",
		  "written", "read", "time", table->last ? table->last_title : "");
	for (size_t i = 0; i < shown; i++) {
		const json_t *row = json_array_get(table->rows, i);

		words_row(sheet->out, "  %s %8lld %9s %9s %7s %9s",
			  words_fit(table->label(row).text, 31, true).text,
			  (long long)member_integer(row, "requests"),
			  size_if_any(row, "bytes_written").text,
			  size_if_any(row, "bytes_read").text, time_of(row, "dur_ns").text,
			  table->last ? table->last(row).text : "");
	}
}

static PRINTF_LIKE(1, 2) struct words cell(const char *format, ...)
{
	struct words out;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out.text, sizeof(out.text), format, arguments);
	va_end(arguments);
	return out;
}

static const char *command_of(const json_t *row)
{
	return *member_text(row, "comm") ? member_text(row, "comm") : "(unknown)";
}

static struct words share_cell(const json_t *row)
{
	return cell("%.0f%%", 100 * member_number(row, "io_share"));
}

static struct words command_label(const json_t *row)
{
	long long count = member_integer(row, "processes");

	return count > 1 ? cell("%.64s (%lld)", command_of(row), count)
			 : cell("%.64s", command_of(row));
}

void print_commands(const struct sheet *sheet)
{
	int64_t count = member_integer(sheet->report, "command_count");

	/* The table of processes then says the same. */
	if (sheet->all || (count > 1 && count < member_integer(sheet->report, "process_count")))
		print_table(sheet,
			    &(struct table){"Commands", order_of(sheet), part(sheet, "commands"),
					    count, command_label, "of life", share_cell});
}

static struct words process_label(const json_t *row)
{
	struct words out = member_integer(row, "pid") ? cell("%.64s %lld", command_of(row),
							     (long long)member_integer(row, "pid"))
						      : cell("%.64s *", command_of(row));

	if (json_object_get(row, "rank"))
		text_append(out.text, sizeof(out.text), ", rank %lld",
			    (long long)member_integer(row, "rank"));
	return out;
}

static struct words process_and_host_label(const json_t *row)
{
	struct words out = process_label(row);

	text_append(out.text, sizeof(out.text), ", %.*s",
		    (int)MIN(strcspn(member_text(row, "host"), "."), 64), member_text(row, "host"));
	return out;
}

void print_processes(const struct sheet *sheet)
{
	bool has_hosts = json_array_size(part(sheet, "hosts")) > 1;

	print_table(sheet, &(struct table){"Processes", order_of(sheet), part(sheet, "processes"),
					   member_integer(sheet->report, "process_count"),
					   has_hosts ? process_and_host_label : process_label,
					   "of life", share_cell});
}

static struct words party_label(const json_t *party)
{
	if (json_object_get(party, "rank"))
		return cell("%lld on %.256s", (long long)member_integer(party, "rank"),
			    member_text(party, "host"));
	if (!member_integer(party, "ranks"))
		return cell("%.256s", member_text(party, "host"));
	return cell("%.256s (%s)", member_text(party, "host"),
		    words_count(member_integer(party, "ranks"), "rank").text);
}

static void print_parties(const struct sheet *sheet, const char *name, const json_t *parties)
{
	AUTO_JSON json_t *sorted = in_order(sheet, parties);

	print_table(sheet, &(struct table){name, order_of(sheet), sorted,
					   (int64_t)json_array_size(sorted), .label = party_label});
}

void print_hosts(const struct sheet *sheet)
{
	if (json_array_size(part(sheet, "hosts")) > 1)
		print_parties(sheet, "Hosts", part(sheet, "hosts"));
}

void print_ranks(const struct sheet *sheet)
{
	int64_t count = (int64_t)json_array_size(part(sheet, "ranks"));

	if (sheet->all || (count > 1 && count != member_integer(sheet->report, "process_count")))
		print_parties(sheet, "Ranks", part(sheet, "ranks"));
}

static struct words target_label(const json_t *target)
{
	return cell("%.64s %.64s", member_text(target, "name"), member_text(target, "server"));
}

void print_targets(const struct sheet *sheet)
{
	const json_t *targets = part(sheet, "targets");

	print_table(sheet,
		    &(struct table){"OSTs", order_of(sheet), targets,
				    (int64_t)json_array_size(targets), .label = target_label});
	if (json_array_size(targets) > 0 && member_integer(sheet->report, "unplaced_bytes"))
		fprintf(sheet->out, "  No OST is known for %s.\n",
			size_of(sheet->report, "unplaced_bytes").text);
}

static struct words path_label(const json_t *row)
{
	return words_fit(member_text(row, "path"), 31, false);
}

static struct words files_cell(const json_t *row)
{
	return cell("%lld", (long long)member_integer(row, "files"));
}

static bool is_mostly_one_below(const struct sheet *sheet, const json_t *directories, size_t index)
{
	const json_t *directory = json_array_get(directories, index);
	const char *path = member_text(directory, "path");
	size_t length = strlen(path);

	for (size_t i = index + 1; i < json_array_size(directories); i++) {
		const json_t *other = json_array_get(directories, i);

		if (measure_of(sheet, other) < MOST_OF_A_DIRECTORY * measure_of(sheet, directory))
			break;
		if (strncmp(member_text(other, "path"), path, length) == 0 &&
		    member_text(other, "path")[length] == '/')
			return true;
	}
	return false;
}

/* The root, and the directories that only lead to the busy one, say nothing. */
void print_directories(const struct sheet *sheet)
{
	const json_t *directories = part(sheet, "directories");
	AUTO_JSON json_t *telling = json_array();

	for (size_t i = 0; i < MIN(json_array_size(directories), DIRECTORIES_CONSIDERED); i++)
		if (strcmp(member_text(json_array_get(directories, i), "path"), "/") != 0 &&
		    !is_mostly_one_below(sheet, directories, i))
			json_array_append(telling, json_array_get(directories, i));
	print_table(sheet, &(struct table){"Directories", order_of(sheet), telling,
					   member_integer(sheet->report, "directory_count") - 1,
					   path_label, "files", files_cell});
}

static struct words reread_cell(const json_t *row)
{
	return cell("%s%s",
		    member_is_true(row, "reread_is_estimate") && member_integer(row, "reread_bytes")
			    ? "~"
			    : "",
		    size_if_any(row, "reread_bytes").text);
}

void print_files(const struct sheet *sheet)
{
	print_table(sheet,
		    &(struct table){
			    "Files", order_of(sheet), part(sheet, "files"),
			    member_integer(sheet->report, "file_count"), path_label, "again",
			    member_integer(sheet->report, "reread_bytes") ? reread_cell : NULL});
}

void print_lookups(const struct sheet *sheet)
{
	const json_t *failed = part(sheet, "failed_lookups");
	const json_t *names = json_object_get(failed, "by_name");
	const json_t *directories = json_object_get(failed, "by_directory");
	size_t shown = MIN(MAX(json_array_size(names), json_array_size(directories)), sheet->most);

	if (shown == 0 || (!sheet->all && !has_many_failed_lookups(sheet)))
		return;
	fprintf(sheet->out, "\n%-30s %8s   %-29s %8s\n", "Failed lookups, by name", "count",
		"by directory", "count");
	for (size_t i = 0; i < shown; i++) {
		const json_t *name = json_array_get(names, i);
		const json_t *directory = json_array_get(directories, i);

		words_row(sheet->out, "  %s %8s   %s %8s",
			  words_fit(member_text(name, "name"), 28, true).text,
			  name ? cell("%lld", (long long)member_integer(name, "count")).text : "",
			  words_fit(member_text(directory, "path"), 29, true).text,
			  directory
				  ? cell("%lld", (long long)member_integer(directory, "count")).text
				  : "");
	}
}

bool has_many_failed_lookups(const struct sheet *sheet)
{
	double count = member_number(part(sheet, "failed_lookups"), "count");

	return count >= 20 && count >= member_number(sheet->report, "requests") / 100;
}
