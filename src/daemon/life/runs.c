#include "daemon/life/runs.h"

#include "base/exit.h"
#include "base/launch.h"
#include "base/text.h"
#include "control/meeting.h"
#include "daemon/life/messages.h"
#include "daemon/life/shutdown.h"

/* A rank with little to do can end before its neighbours have started. */
#define LATE_RUN_WAIT_NS (3 * NS_PER_S)

/* A scheduler kills the daemon with the step that started it, under any other that had joined. */
static bool is_of_another_step(const json_t *request)
{
	return strcmp(member_text(request, "job"), meeting_job()) != 0 ||
	       strcmp(member_text(request, "step"), meeting_step()) != 0;
}

static void name_conflicts(json_t *ours, json_t *theirs, char *text, size_t size)
{
	AUTO_JSON json_t *all = json_copy(ours);
	const char *name;
	json_t *ignored;

	json_object_update(all, theirs);
	json_object_foreach(all, name, ignored) {
		if (json_equal(json_object_get(ours, name), json_object_get(theirs, name)))
			continue;

		AUTO_FREE char *mine = json_dumps(json_object_get(ours, name), JSON_ENCODE_ANY);
		AUTO_FREE char *yours = json_dumps(json_object_get(theirs, name), JSON_ENCODE_ANY);
		text_append(text, size, "%s%s%s is %s there and %s here", *text ? "; " : "",
			    strcmp(name, "DIR") == 0 ? "" : "--", name, mine ? mine : "unset",
			    yours ? yours : "unset");
	}
}

static void dismiss(struct daemon *daemon, uint64_t client)
{
	connections_send(daemon->connections, client,
			 json_pack("{s:s,s:I,s:I}", "event", "left", "failed",
				   (json_int_t)daemon->monitor.failed, "lost_writes",
				   (json_int_t)daemon->monitor.lost_writes));
	connections_set_role(daemon->connections, client, ROLE_VISITOR);
}

json_t *runs_join(const struct control_command *command)
{
	struct daemon *daemon = command->daemon;
	const json_t *message = command->message;
	struct runs *runs = &daemon->runs;
	char conflicts[2 * KIB] = "";
	char refusal[2 * PATH_MAX];

	/* It tries again when we have gone. */
	if (daemon_is_ending(daemon) || daemon->monitor.aborting)
		return NULL;

	if (daemon->plan.for_run && member_is_true(message, "may_move") &&
	    is_of_another_step(message)) {
		daemon_send_elsewhere(daemon, command->client,
				      "another job or step has a mount there");
		return NULL;
	}

	name_conflicts(runs->terms, json_object_get(message, "terms"), conflicts,
		       sizeof(conflicts));
	if (!daemon->plan.for_run || *conflicts) {
		snprintf(refusal, sizeof(refusal), "flowfs is already mounted on %s%s%s",
			 daemon->mounts->place->point,
			 daemon->plan.for_run ? " by a run with other options: " : "",
			 daemon->plan.for_run ? conflicts : "");
		return event_error(refusal);
	}

	launch_meet(json_object_get(message, "run"));
	runs->joined++;
	connections_set_role(daemon->connections, command->client, ROLE_OWNER);
	if (runs->last_client)
		dismiss(daemon, runs->last_client);
	runs->last_client = 0;
	return daemon_ready_event(daemon);
}

static void note_status(struct runs *runs, const json_t *status)
{
	if (!json_is_integer(status) || json_integer_value(status) < 0)
		return;
	if (!runs->failure)
		runs->failure = (int)json_integer_value(status);
	runs->ended++;
}

int runs_status(const struct daemon *daemon)
{
	const struct runs *runs = &daemon->runs;
	int unless_failed = runs->ended > runs->joined ? 0 : STATUS_UNKNOWN;

	if (!daemon->plan.for_run)
		return STATUS_UNKNOWN;
	return exit_status_of_run(runs->failure ?: unless_failed, daemon->monitor.failed > 0,
				  daemon->monitor.lost_writes > 0);
}

json_t *runs_leave(const struct control_command *command)
{
	struct daemon *daemon = command->daemon;
	struct runs *runs = &daemon->runs;

	note_status(runs, json_object_get(command->message, "status"));
	if (!daemon_is_ending(daemon) && connections_count(daemon->connections, ROLE_OWNER) > 1) {
		dismiss(daemon, command->client);
	} else if (!daemon_is_ending(daemon) && runs->joined + 1 < runs->expected &&
		   !daemon->monitor.aborting && !member_is_true(command->message, "signalled")) {
		runs->last_client = command->client;
		runs->wait_until_ns = clock_now_ns() + LATE_RUN_WAIT_NS;
	} else {
		runs->last_client = 0;
		shutdown_begin(daemon,
			       member_is_true(command->message, "force") ? ENDING_FORCED : 0);
	}
	return NULL;
}

int runs_check_wait(struct daemon *daemon)
{
	struct runs *runs = &daemon->runs;
	int64_t left_ns = runs->wait_until_ns - clock_now_ns();

	if (runs->last_client && left_ns > 0)
		return (int)howmany(left_ns, NS_PER_MS);
	if (runs->last_client)
		shutdown_begin(daemon, 0);
	runs->last_client = 0;
	return -1;
}
