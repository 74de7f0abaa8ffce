/* flowfs runs */
#include <limits.h>

#include "analysis/export/output.h"
#include "analysis/reader/sources.h"
#include "analysis/runs/table.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/cli.h"

static int take_order(void *context, const char *name, const char *value, struct error *error)
{
	char keys[512] = "";

	if (run_table_can_sort(value)) {
		*(const char **)context = value;
		return 0;
	}
	for (const char *const *column = run_columns; *column; column++)
		text_append(keys, sizeof(keys), ", %s", *column);
	return error_set(error, -EINVAL, "--%s cannot take '%.100s': use one of time, bytes%s",
			 name, value, keys);
}

/* It must not take the place of a trace anywhere in the tree, even of one that is damaged. */
static int open_page(struct output *output, const char *path, const struct tree *tree,
		     struct error *error)
{
	AUTO_FREE char **inputs = calloc(tree->files.count + 1, sizeof(*inputs));
	size_t count = 0;

	if (!inputs)
		return error_set(error, -ENOMEM, "out of memory");
	for (size_t i = 0; i < tree->files.count; i++) {
		const struct tree_file *file = intern_at(&tree->files, i);

		if (file->is_trace || is_named_like_trace(file->name))
			inputs[count++] = file->path;
	}
	return output_open(output, path, inputs, count, error);
}

int cli_runs(int argc, char **argv)
{
	bool json = false, csv = false;
	const char *html = NULL, *order = "started";
	const struct flag flags[] = {
		{"json", NULL, "print one JSON object", .set = &json},
		{"csv", NULL, "print CSV, with a line for each run", .set = &csv},
		{"html", "FILE", "write one page that plots the runs side by side", .value = &html},
		{"sort", "KEY", "sort by time, bytes or a column of the CSV", .take = take_order,
		 .context = (void *)&order},
		{0},
	};
	struct operands operands;

	int status = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 1, INT_MAX,
				     &operands);
	if (status != ARGUMENTS_OK)
		return status;
	if (json && csv)
		return cli_fail(EXIT_USAGE, "give --json or --csv, not both");
	if (html && strcmp(html, "-") == 0 && (json || csv))
		return cli_fail(EXIT_USAGE, "--html - and --%s both write to standard output",
				json ? "json" : "csv");

	CLEANUP(tree_free) struct tree tree = {0};
	CLEANUP(run_table_free) struct run_table table = {0};
	AUTO_OUTPUT struct output page = {0};
	struct error error;

	int r = tree_find(&tree, operands.words, operands.count);
	if (r == 0 && html && open_page(&page, html, &tree, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	r = r ?: run_table_build(&table, &tree, order);
	if (r == 0 && table.count && html)
		r = run_table_print_page(page.file, &table);
	if (r == 0 && table.count && (json || csv || !html))
		r = json  ? run_table_print_json(stdout, &table)
		    : csv ? run_table_print_csv(stdout, &table)
			  : run_table_print(stdout, &table);

	/* After the table, where a terminal still shows them. */
	fflush(stdout);
	for (size_t i = 0; i < json_array_size(tree.skipped); i++)
		cli_fail(0, "skipped: %s", member_text(json_array_get(tree.skipped, i), "reason"));
	if (r < 0)
		return cli_fail(EXIT_FAILURE, "out of memory");
	if (!table.count)
		return cli_fail(EXIT_FAILURE, "found no flowfs trace to read in %s%s",
				operands.words[0], operands.count > 1 ? " or the others" : "");
	if (html && output_finish(&page, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	return tree.lacks_operand ? EXIT_FAILURE : EXIT_SUCCESS;
}
