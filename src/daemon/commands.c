/* What clients can ask of the daemon. These run in the main thread, and so must not wait. */
#include "base/text.h"
#include "daemon/internal.h"

/* From the launcher: its command has ended, or it got a signal. */
static void command_stop(struct daemon *daemon, uint64_t client, const json_t *message)
{
	(void)client;
	shutdown_begin(daemon, member_is_true(message, "force"));
}

static void command_unmount(struct daemon *daemon, uint64_t client, const json_t *message)
{
	listener_set_role(daemon->listener, client, ROLE_WATCHER);
	if (member_is_true(message, "force"))
		shutdown_begin(daemon, true);
	else
		shutdown_if_idle(daemon, client);
}

static const struct {
	const char *name;
	void (*run)(struct daemon *daemon, uint64_t client, const json_t *message);
} commands[] = {
	{"stop", command_stop},
	{"unmount", command_unmount},
};

void commands_handle(void *context, uint64_t client, const json_t *message)
{
	struct daemon *daemon = context;
	const char *name = member_text(message, "command");
	char refusal[512];

	snprintf(refusal, sizeof(refusal), "unknown control command '%.64s': use", name);
	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		if (strcmp(name, commands[i].name) == 0) {
			commands[i].run(daemon, client, message);
			return;
		}
		text_append(refusal, sizeof(refusal), "%s %s", i ? "," : "", commands[i].name);
	}
	listener_send(daemon->listener, client, event_error(refusal));
}
