#include "cli/live.h"

#include "base/units.h"
#include "control/reach.h"

/* A client that waits for long also gets the daemon's news. */
static int receive_reply(struct channel *channel, int64_t until_ns, json_t **reply)
{
	for (;;) {
		int r = channel_receive(channel, until_ns, reply);
		if (r < 0 || !(message_is(*reply, "log") || message_is(*reply, "abort") ||
			       message_is(*reply, "done") || message_is(*reply, "ready")))
			return r;
		json_decref(*reply);
		*reply = NULL;
	}
}

int live_ask_entry(const struct mount_entry *entry, json_t *command, int64_t patience_ns,
		   json_t **reply, struct error *error)
{
	AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
	AUTO_JSON json_t *owned = command;
	AUTO_JSON json_t *message = NULL;

	int r = channel_connect(&channel, entry, error);
	if (r < 0)
		return r;

	/* If this fails the daemon has hung up, and may have left its reason to read. */
	channel_send(&channel, json_incref(owned));
	r = receive_reply(&channel, clock_now_ns() + patience_ns, &message);
	if (r == -ETIMEDOUT)
		return error_set(error, r, "the daemon of %s has not answered in %s", entry->point,
				 units_duration(patience_ns).text);
	if (r < 0)
		return error_set(error, r, "the daemon of %s ended without an answer",
				 entry->point);
	if (message_is(message, "error"))
		return error_set(error, -EINVAL, "%s", member_text(message, "text"));

	json_object_del(message, "event");
	*reply = json_incref(message);
	return 0;
}

int live_ask(const char *mountpoint, json_t *command, int64_t patience_ns, json_t **reply,
	     struct error *error)
{
	AUTO_JSON json_t *owned = command;
	struct mount_entry entry;

	int r = reach_find(mountpoint, &entry, error);
	return r < 0 ? r : live_ask_entry(&entry, json_incref(owned), patience_ns, reply, error);
}
