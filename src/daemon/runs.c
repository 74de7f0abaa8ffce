/* The `flowfs run`s that share this daemon. The mount lasts until the last of them has left. */
#include "base/launch.h"
#include "base/text.h"
#include "control/meeting.h"
#include "daemon/internal.h"

/* A rank with little to do can end before its neighbours have started. */
#define LINGER_NS (3 * NS_PER_S)

json_t *runs_terms(const struct daemon_plan *plan)
{
	static const char *const own_to_a_run[] = {"mountpoint", "namespace", "kill-after"};
	json_t *terms = config_to_json(plan->config);
	json_t *directories = json_array();

	for (int i = 0; i < plan->count; i++) {
		char directory[PATH_MAX] = "";

		path_tidy(plan->directories[i], directory);
		json_array_append_new(directories, printable_json(directory));
	}
	if (plan->config->mountpoint || plan->count > 1)
		json_object_set(terms, "DIR",
				plan->count > 1 ? directories : json_array_get(directories, 0));
	json_decref(directories);
	for (size_t i = 0; i < COUNT_OF(own_to_a_run); i++)
		json_object_del(terms, own_to_a_run[i]);
	return terms;
}

json_t *runs_request(const struct daemon_plan *plan)
{
	return json_pack("{s:s,s:o,s:o,s:o,s:b,s:o}", "command", "join", "terms", runs_terms(plan),
			 "job", printable_json(meeting_job()), "step",
			 printable_json(meeting_step()), "may_move", plan->may_move, "run",
			 launch_introduction());
}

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
			 json_pack("{s:s,s:I}", "event", "left", "failed",
				   (json_int_t)daemon_state(daemon).failed));
	connections_set_role(daemon->connections, client, ROLE_VISITOR);
}

void runs_join(struct daemon *daemon, uint64_t client, const json_t *message)
{
	struct runs *runs = &daemon->runs;
	char conflicts[2 * KIB] = "";
	char refusal[2 * PATH_MAX];

	/* It tries again when we have gone. */
	if (daemon->stopping)
		return;

	if (daemon->plan.for_run && member_is_true(message, "may_move") &&
	    is_of_another_step(message)) {
		daemon_send_elsewhere(daemon, client, "another job or step has a mount there");
		return;
	}

	name_conflicts(runs->terms, json_object_get(message, "terms"), conflicts,
		       sizeof(conflicts));
	if (!daemon->plan.for_run || *conflicts) {
		snprintf(refusal, sizeof(refusal), "flowfs is already mounted on %s%s%s",
			 daemon->mounts->place->point,
			 daemon->plan.for_run ? " by a run with other options: " : "",
			 daemon->plan.for_run ? conflicts : "");
		connections_send(daemon->connections, client, event_error(refusal));
		return;
	}

	launch_meet(json_object_get(message, "run"));
	runs->joined++;
	connections_set_role(daemon->connections, client, ROLE_OWNER);
	connections_send(daemon->connections, client, daemon_ready_event(daemon));
	if (runs->lingerer)
		dismiss(daemon, runs->lingerer);
	runs->lingerer = 0;
}

void runs_leave(struct daemon *daemon, uint64_t client, const json_t *message)
{
	struct runs *runs = &daemon->runs;

	if (!daemon->stopping && connections_count(daemon->connections, ROLE_OWNER) > 1) {
		dismiss(daemon, client);
	} else if (!daemon->stopping && runs->joined + 1 < runs->expected &&
		   !member_is_true(message, "signalled")) {
		runs->lingerer = client;
		runs->linger_until_ns = clock_now_ns() + LINGER_NS;
	} else {
		runs->lingerer = 0;
		shutdown_begin(daemon, member_is_true(message, "force"));
	}
}

int runs_check_linger(struct daemon *daemon)
{
	struct runs *runs = &daemon->runs;
	int64_t left_ns = runs->linger_until_ns - clock_now_ns();

	if (runs->lingerer && left_ns > 0)
		return (int)howmany(left_ns, NS_PER_MS);
	if (runs->lingerer)
		shutdown_begin(daemon, false);
	runs->lingerer = 0;
	return -1;
}
