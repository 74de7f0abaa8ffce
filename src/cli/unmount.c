/* flowfs unmount */
#include <string.h>

#include "base/clock.h"
#include "base/words.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "control/channel.h"
#include "control/detach.h"
#include "control/reach.h"

static int conclude(struct channel *channel, const struct mount_entry *entry, const json_t *done)
{
	AUTO_JSON json_t *nothing = NULL;
	char trace[PATH_MAX];
	struct error error;

	/* The daemon hangs up as it exits. */
	channel_receive(channel, clock_now_ns() + EXIT_PATIENCE_NS, &nothing);

	json_int_t lost = member_integer(done, "lost_writes");
	if (lost > 0)
		cli_fail(EXIT_FAILURE, LOST_WRITES_FORMAT, words_count(lost, "write").text);

	/* It knows nothing of a bind mount, or of a copy in another mount namespace. */
	bool remains =
		!entry->viewer && !member_is_true(done, "detaching") && mounts_still_has(entry);
	int r = remains ? detach_if_dead(entry, &error) : 0;
	if (r == -EALREADY)
		return cli_fail(EXIT_FAILURE, "%s is still mounted: try again", entry->point);
	if (r < 0 && r != -ESRCH)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	if (json_is_false(json_object_get(done, "complete")))
		return cli_fail(EXIT_FAILURE, "unmounted, but the trace %s is not complete",
				message_unpack_bytes(done, "trace", trace, sizeof(trace)));
	return lost > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int ask_daemon(struct channel *channel, const struct mount_entry *entry, bool force)
{
	/* If this fails the daemon has hung up, and has left us its reason to read. */
	channel_send(channel, json_pack("{s:s,s:b}", "command", "unmount", "force", force));

	for (;;) {
		AUTO_JSON json_t *message = NULL;

		if (channel_receive(channel, INT64_MAX, &message) < 0)
			return cli_fail(EXIT_FAILURE,
					"the daemon of %s died before it had completed the trace",
					entry->point);
		if (message_is(message, "done"))
			return conclude(channel, entry, message);
		if (message_is(message, "error"))
			return cli_fail(EXIT_FAILURE, "%s", member_text(message, "text"));
		if (message_is(message, "log"))
			fputs(member_text(message, "text"), stderr);
	}
}

static int unmount(const char *typed, bool force)
{
	AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
	struct mount_entry entry;
	struct error error;

	/* Our own working directory must not be what keeps the mount busy. */
	int r = reach_find(typed, &entry, &error);
	if (r == 0 && chdir("/") < 0)
		r = error_set(&error, -errno, "cannot change to /: %s", strerror(errno));
	if (r == 0)
		r = channel_connect(&channel, &entry, &error);
	if (r == 0)
		return ask_daemon(&channel, &entry, force);

	if (r == -ESHUTDOWN && detach_if_retired(&entry) == 0)
		return EXIT_SUCCESS;
	if (r == -ECONNREFUSED && !entry.viewer)
		r = detach_if_dead(&entry, &error);
	if (r == 0)
		return cli_fail(EXIT_SUCCESS, "removed a dead flowfs mount from %s", entry.point);
	if (r == -EALREADY)
		return cli_fail(
			EXIT_FAILURE,
			"the daemon of %s is in another network namespace: use fusermount3 -u",
			entry.point);
	return cli_fail(EXIT_FAILURE, "%s", error.text);
}

int cli_unmount(int argc, char **argv)
{
	bool force = false;
	const struct flag flags[] = {
		{"force", NULL, "end it even if it is in use, or if writeback is still waiting",
		 .set = &force},
		{0},
	};
	struct operands operands;

	int status =
		arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 1, 1, &operands);
	return status == ARGUMENTS_OK ? unmount(operands.words[0], force) : status;
}
