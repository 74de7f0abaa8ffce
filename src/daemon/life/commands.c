#include "daemon/life/commands.h"

#include "base/text.h"
#include "daemon/life/metrics.h"
#include "daemon/life/recording.h"
#include "daemon/life/runs.h"
#include "daemon/life/shutdown.h"
#include "daemon/life/status.h"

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

static json_t *command_inject(const struct control_command *command)
{
	struct error error;

	return change_rules(command->daemon, command->message, &error) < 0
		       ? event_error(error.text)
		       : json_pack("{s:s}", "event", "ok");
}

static json_t *command_status(const struct control_command *command)
{
	json_t *status = status_gather(command->daemon, command->mount);

	if (member_is_true(command->message, "watch"))
		json_object_set_new(status, "activity",
				    activity_watch(&command->daemon->monitor.activity));
	json_object_set_new(status, "event", json_string("status"));
	return status;
}

static json_t *command_metrics(const struct control_command *command)
{
	json_t *metrics = metrics_gather(command->daemon, false);

	json_object_set_new(metrics, "event", json_string("metrics"));
	return metrics;
}

static json_t *command_mark(const struct control_command *command)
{
	struct trace_feed *feed = trace_feed_new(command->daemon->tracer, true);
	char text[MARK_TEXT_MAX + 1];

	message_unpack_bytes(command->message, "text", text, sizeof(text));
	bool recorded = feed && trace_mark(feed, text, clock_now_ns());
	trace_feed_free(feed);
	return json_pack("{s:s,s:b}", "event", "ok", "recorded", recorded);
}

/* Lets the daemon of another run reach the store without passing through this mount. */
static json_t *command_lend(const struct control_command *command)
{
	if (!command->daemon->plan.for_run || command->daemon->config->shortcut)
		return event_error("the mount is not a run's");
	return json_pack("{s:s,s:i,s:s}", "event", "ok", "fd", command->mount->root_fd, "fs_type",
			 command->mount->backing.type);
}

/* Each returns its reply, or null if that is sent otherwise. */
static const struct {
	const char *name;
	json_t *(*run)(const struct control_command *command);
} commands[] = {
	{"status", command_status},     {"metrics", command_metrics},
	{"inject", command_inject},     {"trace-start", recording_start},
	{"trace-stop", recording_stop}, {"mark", command_mark},
	{"stop", runs_leave},           {"join", runs_join},
	{"lend", command_lend},         {"unmount", shutdown_unmount},
};

static struct mount *find_mount(struct daemon *daemon, const json_t *message)
{
	const char *addressee = member_text(message, "identity");

	/* Launchers name no mount. */
	FOR_EACH_DIRECTORY(mount, daemon)
	if (!*addressee || strcmp(addressee, identity_text(mount->place->identity).text) == 0)
		return mount;
	return NULL;
}

static json_t *run_command(const struct control_command *command)
{
	const char *name = member_text(command->message, "command");
	char refusal[512];

	if (!command->mount)
		return event_error("the command has reached the daemon of another mount");

	snprintf(refusal, sizeof(refusal), "unknown control command '%.64s': use", name);
	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		if (strcmp(name, commands[i].name) == 0)
			return commands[i].run(command);
		text_append(refusal, sizeof(refusal), "%s %s", i ? "," : "", commands[i].name);
	}
	return event_error(refusal);
}

void commands_handle(void *context, uint64_t client, const json_t *message)
{
	struct daemon *daemon = context;

	/* The command sees all that has finished, and the program what the command has changed. */
	spans_catch_up(daemon->monitor.spans);
	json_t *reply = run_command(
		&(struct control_command){daemon, find_mount(daemon, message), client, message});
	spans_refresh(daemon->monitor.spans);
	if (reply)
		connections_send(daemon->connections, client, reply);
}
