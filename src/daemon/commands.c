/* What clients can ask of the daemon. These run in the main thread, and so must not wait. */
#include "base/text.h"
#include "daemon/internal.h"

static void command_unmount(struct daemon *daemon, uint64_t client, const json_t *message)
{
	connections_set_role(daemon->connections, client, ROLE_WATCHER);
	if (member_is_true(message, "force"))
		shutdown_begin(daemon, true);
	else
		shutdown_if_idle(daemon, daemon_find_mount(daemon, message), client);
}

static void command_status(struct daemon *daemon, uint64_t client, const json_t *message)
{
	json_t *status = status_gather(daemon, daemon_find_mount(daemon, message));

	if (member_is_true(message, "watch"))
		json_object_set_new(status, "activity", activity_watch(&daemon->monitor.activity));
	json_object_set_new(status, "event", json_string("status"));
	connections_send(daemon->connections, client, status);
}

static int change_rules(struct daemon *daemon, const json_t *message, struct error *error)
{
	struct injector *injector = &daemon->monitor.injector;
	struct rule rule;
	char text[2 * sizeof(rule.text)];

	if (member_is_true(message, "clear")) {
		injector_clear(injector);
		log_message(daemon->log, "the rules for injected faults are cleared");
		return 0;
	}

	int r = rule_parse(&rule, message_unpack_bytes(message, "rule", text, sizeof(text)), error);
	if (r < 0)
		return r;
	if (injector_add(injector, &rule) < 0)
		return error_set(error, -ENOSPC, "the mount has %d rules already: use --clear",
				 MAX_RULES);
	log_message(daemon->log, "injecting faults: %s", rule.text);
	return 0;
}

static void command_inject(struct daemon *daemon, uint64_t client, const json_t *message)
{
	struct error error;

	connections_send(daemon->connections, client,
			 change_rules(daemon, message, &error) < 0
				 ? event_error(error.text)
				 : json_pack("{s:s}", "event", "ok"));
}

static const struct {
	const char *name;
	void (*run)(struct daemon *daemon, uint64_t client, const json_t *message);
} commands[] = {
	{"status", command_status},
	{"inject", command_inject},
	{"trace-start", recording_start},
	{"trace-stop", recording_stop},
	{"mark", recording_mark},
	{"stop", runs_leave},
	{"join", runs_join},
	{"lend", stores_lend},
	{"unmount", command_unmount},
};

void commands_handle(void *context, uint64_t client, const json_t *message)
{
	struct daemon *daemon = context;
	const char *name = member_text(message, "command");
	char refusal[512];

	if (!daemon_find_mount(daemon, message)) {
		connections_send(
			daemon->connections, client,
			event_error("the command has reached the daemon of another mount"));
		return;
	}

	snprintf(refusal, sizeof(refusal), "unknown control command '%.64s': use", name);
	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		if (strcmp(name, commands[i].name) == 0) {
			commands[i].run(daemon, client, message);
			return;
		}
		text_append(refusal, sizeof(refusal), "%s %s", i ? "," : "", commands[i].name);
	}
	connections_send(daemon->connections, client, event_error(refusal));
}
