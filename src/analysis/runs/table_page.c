/* The table of runs as one page that works offline. runs.js draws it. */
#include "analysis/page/page_parts.h"
#include "analysis/runs/table.h"
#include "base/json.h"

/* The files of this folder, and those that it shares with the report's page. */
extern const unsigned char runs_body_html[], runs_script_js[];

/* A list of the values of the columns, with long texts cut. */
static json_t *list_values(const json_t *row)
{
	json_t *values = row ? json_array() : NULL;

	for (const char *const *column = run_columns; *column; column++) {
		json_t *value = json_object_get(row, *column);

		json_array_append_new(values, json_is_string(value)
						      ? page_text(json_string_value(value))
						      : json_incref(value));
	}
	return values;
}

int run_table_print_page(FILE *out, const struct run_table *table)
{
	json_t *columns = json_array();

	for (const char *const *column = run_columns; *column; column++)
		json_array_append_new(columns, json_string(*column));

	AUTO_JSON json_t *about =
		json_pack("{s:s,s:s,s:o,s:O,s:O}", "version", FLOWFS_VERSION, "order", table->order,
			  "columns", columns, "events", table->events, "skipped", table->skipped);
	fprintf(out, "%s<style>\n%s</style>\n%s", page_head_html, page_style_css, runs_body_html);
	fputs("<script id=\"data\" type=\"application/json\">[", out);
	if (page_print_json(out, about) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < table->count; i++) {
		AUTO_JSON json_t *row = run_table_row(table, i);
		AUTO_JSON json_t *values = list_values(row);

		fputs(",\n", out);
		if (page_print_json(out, values) < 0)
			return -ENOMEM;
	}
	fprintf(out, "]</script>\n<script>\n%s</script>\n", runs_script_js);
	return 0;
}
