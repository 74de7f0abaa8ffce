/* flowfs report */
#include "analysis/report/report.h"

#include <limits.h>

#include "analysis/export/output.h"
#include "analysis/ior/ior.h"
#include "analysis/page/page.h"
#include "analysis/text/story.h"
#include "base/json.h"
#include "cli/cli.h"
#include "cli/reading.h"

static int take_measure(void *context, const char *name, const char *value, struct error *error)
{
	for (enum sort_measure measure = 0; measure < SORT_COUNT; measure++) {
		if (strcmp(value, sort_names[measure]) == 0) {
			*(enum sort_measure *)context = measure;
			return 0;
		}
	}
	return error_set(error, -EINVAL, "--%s takes time, bytes or requests, not '%s'", name,
			 value);
}

static int gather(const struct reading *reading, enum sort_measure measure, const char *ior,
		  json_t **report, struct error *error)
{
	json_t *comparison = NULL;
	json_t *stories = NULL;

	int r = report_build(reading->traces, reading->filter, measure, report, error);
	if (r == 0 && ior)
		r = ior_compare(ior, reading->traces, reading->filter, &comparison, error);
	if (comparison)
		json_object_set_new(*report, "ior", comparison);
	if (r == 0 && filter_has_flow(reading->filter))
		r = story_build(reading->traces, reading->filter, &stories, error);
	if (stories)
		json_object_set_new(*report, "flows", stories);
	return r;
}

static int write_page(const struct reading *reading, const char *path, const json_t *report,
		      struct error *error)
{
	CLEANUP(output_discard) struct output output = {0};

	int r = output_open(&output, path, reading->operands.words, reading->operands.count, error);
	if (r == 0)
		r = page_write(output.file, reading->traces, reading->filter, report, error);
	return r < 0 ? r : output_finish(&output, error);
}

int cli_report(int argc, char **argv)
{
	AUTO_READING struct reading reading = {0};
	bool json = false, all = false;
	const char *html = NULL;
	const char *ior = NULL;
	enum sort_measure measure = SORT_TIME;
	const struct flag flags[] = {
		{"all", NULL, "print every table, with more rows", .set = &all},
		{"json", NULL, "print one JSON object", .set = &json},
		{"html", "FILE", "write one page that works offline", .value = &html},
		{"ior", "SUMMARY.json", "set IOR's own figures beside the trace's", .value = &ior},
		{"sort", "MEASURE", "rank lists by time (the default), bytes or requests",
		 .take = take_measure, .context = &measure},
		{0},
	};
	int status = reading_parse(&reading, argc, argv, flags, 1, INT_MAX);
	if (status != ARGUMENTS_OK)
		return status;
	if (json && html)
		return cli_fail(EXIT_USAGE, "give --json or --html, not both");

	AUTO_JSON json_t *report = NULL;
	struct error error;
	if (reading_open(&reading, 0, reading.operands.count, &error) < 0 ||
	    gather(&reading, measure, ior, &report, &error) < 0 ||
	    (html && write_page(&reading, html, report, &error) < 0))
		return cli_fail(EXIT_FAILURE, "%s", error.text);

	reading_warn(&reading);
	if (json)
		print_json(report);
	else if (!html && json_object_get(report, "flows"))
		story_print(stdout, json_object_get(report, "flows"));
	else if (!html)
		report_print(stdout, report, all ? REPORT_ALL : REPORT_NORMAL);
	return EXIT_SUCCESS;
}
