/* The libraries in the report's text. */
#include "analysis/text/print_tables.h"
#include "base/text.h"

#define SHOWN_COLLECTIVES 3

void print_stuck_collectives(const struct sheet *sheet)
{
	const json_t *list = part(sheet, "stuck_collectives"), *line;
	size_t count = json_array_size(list),
	       shown = sheet->all ? count : MIN(count, SHOWN_COLLECTIVES);
	size_t at;

	for (size_t i = 0; i < shown; i++) {
		words_wrap(sheet->out, "", "%s", member_text(json_array_get(list, i), "title"));
		json_array_foreach(json_object_get(json_array_get(list, i), "lines"), at, line)
			words_wrap(sheet->out, "  ", "%s", json_string_value(line));
		fputc('\n', sheet->out);
	}
	if (count > shown)
		fprintf(sheet->out, "And %s, which flowfs report --all lists.\n\n",
			words_count((int64_t)(count - shown), "more stuck collective").text);
}

static struct units_text moved(const json_t *sum)
{
	double bytes = member_number(sum, "bytes_read") + member_number(sum, "bytes_written");

	return bytes > 0 ? units_size((int64_t)MIN(bytes, 0x1p62)) : (struct units_text){""};
}

static void print_below(FILE *out, const char *name, int64_t count, const char *bytes, double ns,
			const json_t *layer)
{
	if (count)
		words_row(out, "    %-27s %10lld %10s %9s %7s %7.0f%%", name, (long long)count, "",
			  bytes, words_duration(ns).text,
			  percent(ns, member_number(layer, "dur_ns")));
}

void print_layers(const struct sheet *sheet)
{
	const json_t *layer;
	size_t i;

	json_array_foreach(part(sheet, "layers"), i, layer) {
		const json_t *below = json_object_get(layer, "below");

		if (i == 0)
			fprintf(sheet->out, "\n%-31s %10s %10s %9s %7s %8s\n", "Layers", "calls",
				"collective", "bytes", "time", "of it");
		words_row(sheet->out, "  %-29s %10lld %10lld %9s %7s", member_text(layer, "name"),
			  (long long)member_integer(layer, "calls"),
			  (long long)member_integer(layer, "collective"), moved(layer).text,
			  time_of(layer, "dur_ns").text);
		if (sheet->brief)
			continue;
		print_below(sheet->out, "its calls of MPI-IO", member_integer(below, "calls"),
			    member_integer(below, "call_bytes") ? size_of(below, "call_bytes").text
								: "",
			    member_number(below, "call_ns"), layer);
		print_below(sheet->out, "its requests", member_integer(below, "requests"),
			    moved(below).text, member_number(below, "request_ns"), layer);
	}
}

void print_datasets(const struct sheet *sheet)
{
	const json_t *list = part(sheet, "datasets");
	size_t shown = MIN(json_array_size(list), sheet->most);

	if (shown > 0) {
		fputc('\n', sheet->out);
		words_row(sheet->out, "%-31s %10s %10s %9s %7s %8s",
			  table_title("Datasets", member_text(sheet->report, "sort"), shown,
				      member_integer(sheet->report, "dataset_count"))
				  .text,
			  "calls", "collective", "bytes", "time", "requests");
	}
	for (size_t i = 0; i < shown; i++) {
		const json_t *dataset = json_array_get(list, i);
		const char *file = member_text(dataset, "file");
		char label[4 * KIB] = "";

		text_append(label, sizeof(label), "%s:%s",
			    strrchr(file, '/') ? strrchr(file, '/') + 1 : file,
			    member_text(dataset, "name"));
		words_row(sheet->out, "  %s %10lld %10lld %9s %7s %8lld",
			  words_fit(label, 29, true).text,
			  (long long)member_integer(dataset, "calls"),
			  (long long)member_integer(dataset, "collective"), moved(dataset).text,
			  time_of(dataset, "dur_ns").text,
			  (long long)member_integer(json_object_get(dataset, "below"), "requests"));
	}
	if (shown > 0 && member_is_true(sheet->report, "datasets_are_cut"))
		fputs("  There were too many to follow: later ones count only in their layer.\n",
		      sheet->out);
}
