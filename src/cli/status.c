/* flowfs status */
#include "base/words.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "control/reach.h"
#include "control/status_text.h"

#define LISTING_PATIENCE_NS (500 * NS_PER_MS)

static json_t *status_command(void)
{
	return json_pack("{s:s}", "command", "status");
}

static void add_mount(const struct mount_entry *entry, void *list)
{
	json_t *status = NULL;
	struct error error;

	if (!entry->flowfs || (entry->owner != getuid() && getuid() != 0))
		return;

	int r = live_ask_entry(entry, status_command(), LISTING_PATIENCE_NS, &status, &error);
	if (r < 0 && !(*entry->socket ? channel_is_offered(entry) : mounts_still_has(entry)))
		return;
	if (r < 0)
		status = json_pack("{s:o,s:o}", "mount", printable_json(entry->point), "error",
				   printable_json(error.text));
	json_array_append_new(list, status);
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

	if (reach_each(add_mount, mounts) < 0)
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

int cli_status(int argc, char **argv)
{
	bool json = false;
	const struct flag flags[] = {{"json", NULL, "print one JSON object", .set = &json}, {0}};
	struct operands operands;

	int r = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 0, 1, &operands);
	if (r != ARGUMENTS_OK)
		return r;
	if (operands.count == 0)
		return list_mounts(json);

	AUTO_JSON json_t *status = NULL;
	struct error error;
	if (live_ask(operands.words[0], status_command(), LIVE_PATIENCE_NS, &status, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	if (json)
		print_json(status);
	else
		status_print(stdout, status);
	return EXIT_SUCCESS;
}
