#include "daemon/life/plan.h"

#include "base/launch.h"
#include "control/meeting.h"

bool plan_traces_root(const struct daemon_plan *plan)
{
	char tidy[PATH_MAX];

	return path_tidy(plan->directories[0], tidy) == 0 && strcmp(tidy, "/") == 0;
}

json_t *plan_terms(const struct daemon_plan *plan)
{
	static const char *const own_to_a_run[] = {"mountpoint", "namespace", "kill-after", "label",
						   "fail-open"};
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

/* The ranks of one launch belong together, and so do other runs that name the same trace file. */
json_t *plan_unmounted_terms(const struct daemon_plan *plan)
{
	const char *trace = plan->config->trace;
	bool names_file =
		!plan->config->no_trace && !strstr(trace, "%p") && trace[strlen(trace) - 1] != '/';
	json_t *terms = plan_terms(plan);
	pid_t starter = launch_starter();
	char path[PATH_MAX];

	if (starter < 0 && names_file && path_tidy(trace, path) == 0)
		json_object_set_new(terms, "trace", hex_json(path));
	else
		json_object_set_new(terms, "starter",
				    json_integer(starter < 0 ? getpid() : starter));
	return terms;
}

json_t *plan_join_command(const struct daemon_plan *plan)
{
	return json_pack("{s:s,s:o,s:o,s:o,s:b,s:o}", "command", "join", "terms", plan_terms(plan),
			 "job", printable_json(meeting_job()), "step",
			 printable_json(meeting_step()), "may_move", plan->may_move, "run",
			 launch_introduction());
}
