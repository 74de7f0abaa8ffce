/* flowfs status */
#include "base/words.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "control/metrics_text.h"
#include "control/reach.h"
#include "control/status_text.h"

#define LISTING_PATIENCE_NS (500 * NS_PER_MS)

static json_t *command_named(const char *name)
{
	return json_pack("{s:s}", "command", name);
}

struct survey {
	const char *command;
	int64_t patience_ns;
	json_t *replies;
};

static void add_mount(const struct mount_entry *entry, void *context)
{
	const struct survey *survey = context;
	json_t *status = NULL;
	struct error error;

	if (!entry->flowfs || (entry->owner != getuid() && getuid() != 0))
		return;

	int r = live_ask_entry(entry, command_named(survey->command), survey->patience_ns, &status,
			       &error);
	if (r < 0 && !(*entry->socket ? channel_is_offered(entry) : mounts_still_has(entry)))
		return;
	if (r < 0)
		status = json_pack("{s:o,s:o}", "mount", printable_json(entry->point), "error",
				   printable_json(error.text));
	json_array_append_new(survey->replies, status);
}

static void print_mount(const json_t *status)
{
	const json_t *in_flight = json_object_get(status, "in_flight");

	if (json_object_get(status, "error")) {
		printf("%s\n", member_text(status, "error"));
		return;
	}
	printf("%s: pid %lld, %zu in flight", member_text(status, "mount"),
	       (long long)member_integer(status, "pid"), json_array_size(in_flight));
	if (json_array_size(in_flight) > 0)
		printf(" (the oldest for %s)",
		       words_duration(member_number(json_array_get(in_flight, 0), "age_ns")).text);
	if (json_array_size(json_object_get(status, "blocked")) > 0)
		printf(", %zu blocked in the kernel",
		       json_array_size(json_object_get(status, "blocked")));
	printf(", %s, %s\n",
	       words_count(member_integer(json_object_get(status, "totals"), "timeouts"), "timeout")
		       .text,
	       json_is_object(json_object_get(status, "tracing")) ? "tracing" : "not tracing");
}

static int list_mounts(bool json)
{
	AUTO_JSON json_t *listing = json_pack("{s:[]}", "mounts");
	json_t *mounts = json_object_get(listing, "mounts");
	const json_t *status;
	size_t i;

	if (reach_each(add_mount, &(struct survey){"status", LISTING_PATIENCE_NS, mounts}) < 0)
		return cli_fail(EXIT_FAILURE, "cannot read /proc/self/mountinfo");
	if (json) {
		print_json(listing);
		return EXIT_SUCCESS;
	}
	json_array_foreach(mounts, i, status)
		print_mount(status);
	if (json_array_size(mounts) == 0)
		puts("You have no flowfs mounts on this host.");
	return EXIT_SUCCESS;
}

/* A daemon answers once for each of its directories. */
static bool has_run(const json_t *runs, const json_t *reply)
{
	const json_t *run;
	size_t i;

	json_array_foreach(runs, i, run)
		if (json_equal(json_object_get(run, "labels"), json_object_get(reply, "labels")))
			return true;
	return false;
}

/* Of the run on MOUNTPOINT, or with null of all. */
static int print_metrics(const char *mountpoint)
{
	AUTO_JSON json_t *replies = json_array();
	AUTO_JSON json_t *runs = json_array();
	int status = EXIT_SUCCESS;
	json_t *reply = NULL;
	struct error error;
	size_t i;

	if (mountpoint) {
		if (live_ask(mountpoint, command_named("metrics"), LIVE_PATIENCE_NS, &reply,
			     &error) < 0)
			return cli_fail(EXIT_FAILURE, "%s", error.text);
		json_array_append_new(replies, reply);
	} else if (reach_each(add_mount, &(struct survey){"metrics", LIVE_PATIENCE_NS, replies}) <
		   0) {
		return cli_fail(EXIT_FAILURE, "cannot read /proc/self/mountinfo");
	}
	json_array_foreach(replies, i, reply) {
		if (json_object_get(reply, "error"))
			status = cli_fail(EXIT_FAILURE, "%s", member_text(reply, "error"));
		else if (!has_run(runs, reply))
			json_array_append(runs, reply);
	}
	metrics_print(stdout, runs, METRICS_OPENMETRICS);
	return status;
}

int cli_status(int argc, char **argv)
{
	bool json = false, openmetrics = false;
	const struct flag flags[] = {
		{"json", NULL, "print one JSON object", .set = &json},
		{"openmetrics", NULL, "print metrics, as OpenMetrics text", .set = &openmetrics},
		{0},
	};
	struct operands operands;

	int r = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 0, 1, &operands);
	if (r != ARGUMENTS_OK)
		return r;
	if (json && openmetrics)
		return cli_fail(EXIT_USAGE, "give --json or --openmetrics, not both");
	if (openmetrics)
		return print_metrics(operands.count ? operands.words[0] : NULL);
	if (operands.count == 0)
		return list_mounts(json);

	AUTO_JSON json_t *status = NULL;
	struct error error;
	if (live_ask(operands.words[0], command_named("status"), LIVE_PATIENCE_NS, &status,
		     &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	if (json)
		print_json(status);
	else
		status_print(stdout, status);
	return EXIT_SUCCESS;
}
