#include "daemon/life/status.h"

#include "control/meeting.h"
#include "control/status_text.h"
#include "daemon/collect/spans.h"
#include "daemon/life/blocked.h"

#define COMMAND_MAX (16 * KIB)
#define MOST_FILESYSTEMS 64

static void add_snapshots(struct daemon *daemon, json_t *status)
{
	struct snapshots snapshots = daemon_snapshots(daemon);
	json_t *lists[] = {json_array(), json_array()};

	for (size_t i = 0; i < snapshots.count; i++)
		json_array_append_new(lists[snapshots.list[i].abandoned],
				      tracer_wait_to_json(daemon->tracer, &snapshots.list[i].record,
							  &snapshots.list[i].wait));
	snapshots_free(&snapshots);
	json_object_set_new(status, "in_flight", lists[0]);
	json_object_set_new(status, "abandoned", lists[1]);
}

static json_t *count_totals(struct daemon *daemon)
{
	struct server_state state = daemon_state(daemon);
	json_t *totals = tally_to_status(&state.answered);
	size_t known_files = 0;

	FOR_EACH_MOUNT(mount, daemon)
		known_files += fs_count_nodes(mount->fs);
	json_object_update_new(
		totals,
		json_pack("{s:I,s:I,s:i,s:I,s:I}", "timeouts", (json_int_t)daemon->monitor.timeouts,
			  "failed", (json_int_t)daemon->monitor.failed, "workers", state.workers,
			  "open_files", (json_int_t)daemon_each_open_file(daemon, NULL, NULL),
			  "known_files", (json_int_t)known_files));
	json_object_set_new(totals, "blocked",
			    json_integer((json_int_t)blocked_count(daemon->blocked)));
	return totals;
}

static void list_mounts(const struct daemon *daemon, json_t *description)
{
	json_t *points = json_array();
	json_t *types = json_array();

	FOR_EACH_DIRECTORY(mount, daemon)
	{
		json_array_append_new(points, printable_json(mount->place->point));
		json_array_append_new(types, printable_json(mount->backing.type));
	}
	json_object_update_new(description,
			       json_pack("{s:o,s:o}", "mounts", points, "fs_types", types));
}

json_t *status_describe_mount(const struct daemon *daemon, const struct mount *mount)
{
	/* The records of several mounts have whole paths, as if there were one on the root. */
	bool as_root = !mount && daemon->plan.count > 1;
	bool shortcut = daemon->config->shortcut;

	if (!mount)
		mount = daemon->mounts;
	json_t *description = json_pack(
		"{s:o,s:o,s:o,s:s,s:s,s:o}", "source",
		printable_json(as_root ? "/" : mount->source), "mount",
		printable_json(as_root ? "/" : mount->place->point), "fs_type",
		printable_json(mount->backing.type), "capture", shortcut ? "shortcut" : "mount",
		"cache", cache_mode_names[shortcut ? CACHE_NONE : daemon->config->cache],
		"settings", config_to_json(daemon->config));
	if (!shortcut)
		json_object_update_new(
			description,
			json_pack("{s:s,s:s,s:s}", "engine",
				  engine_names[daemon->engine.uring ? ENGINE_URING : ENGINE_SYNC],
				  "transport",
				  transport_names[daemon->ring ? TRANSPORT_RING : TRANSPORT_DEVICE],
				  "namespace",
				  namespace_mode_names[daemon->plan.private ? NAMESPACE_PRIVATE
									    : NAMESPACE_HOST]));
	if (daemon->round_trip_ns)
		json_object_set_new(description, "round_trip_ns",
				    json_integer(daemon->round_trip_ns));
	if (daemon->plan.count > 1)
		list_mounts(daemon, description);
	return description;
}

static json_t *word_json(const char *word)
{
	return json_string(word) ?: printable_json(word);
}

/* A shell's glob can make it longer than a reader's line may be. */
static json_t *list_command(char *const *words)
{
	json_t *list = json_array();

	for (size_t room = COMMAND_MAX; *words; words++) {
		if (strlen(*words) >= room) {
			json_array_append_new(list, json_string("..."));
			break;
		}
		room -= strlen(*words) + 1;
		json_array_append_new(list, word_json(*words));
	}
	return list;
}

struct filesystems {
	const char *directory;
	json_t *points;
	json_t *types;
};

static void add_filesystem(struct filesystems *list, const struct mount_entry *entry)
{
	if (*entry->point && json_array_size(list->points) < MOST_FILESYSTEMS) {
		json_array_append_new(list->points, printable_json(entry->point));
		json_array_append_new(list->types, printable_json(entry->type));
	}
}

static void add_if_below(const struct mount_entry *entry, void *context)
{
	struct filesystems *list = context;

	if (mount_is_remote(entry) && path_is_within(entry->point, list->directory) &&
	    strcmp(entry->point, list->directory) != 0)
		add_filesystem(list, entry);
}

/* The one that holds each directory, and the network's below it: a trace of / has many stores. */
static void list_filesystems(const struct daemon *daemon, json_t *header)
{
	struct filesystems list = {.points = json_array(), .types = json_array()};

	FOR_EACH_DIRECTORY(mount, daemon)
	{
		list.directory = mount->source;
		add_filesystem(&list, &mount->backing);
		mounts_each(add_if_below, &list);
	}
	json_object_set_new(header, "fs_points", list.points);
	json_object_set_new(header, "fs_point_types", list.types);
}

json_t *status_describe_trace(const struct daemon *daemon, const struct config *config)
{
	json_t *header = status_describe_mount(daemon, NULL);

	list_filesystems(daemon, header);
	json_object_set_new(header, "settings", config_to_json(config));
	if (config->label)
		json_object_set_new(header, "label", word_json(config->label));
	if (!daemon->plan.command)
		return header;
	json_object_set_new(header, "command", list_command(daemon->plan.command));
	if (*meeting_job())
		json_object_set_new(header, "job", word_json(meeting_job()));
	if (*meeting_step())
		json_object_set_new(header, "step", word_json(meeting_step()));
	return header;
}

json_t *status_gather(struct daemon *daemon, const struct mount *mount)
{
	json_t *status =
		json_pack("{s:i,s:s,s:I,s:b}", "pid", getpid(), "host", tracer_host(daemon->tracer),
			  "uptime_ns", (json_int_t)clock_now_ns() - daemon->started_ns, "ending",
			  daemon_is_ending(daemon));

	add_snapshots(daemon, status);
	json_object_set_new(status, "blocked", blocked_to_json(daemon->blocked));
	json_object_set_new(status, "spans", spans_to_json(daemon->monitor.spans));
	json_object_set_new(status, "collectives", spans_list_collectives(daemon->monitor.spans));
	json_object_set_new(status, "span_socket",
			    json_string(spans_socket(daemon->monitor.spans)));
	json_object_set_new(status, "totals", count_totals(daemon));
	json_object_set_new(status, "tracing", tracer_state_to_json(daemon->tracer));
	json_object_set_new(status, "rules", injector_to_json(&daemon->monitor.injector));
	json_object_update_new(status, status_describe_mount(daemon, mount));
	return status;
}

void status_log(struct daemon *daemon)
{
	AUTO_JSON json_t *status = status_gather(daemon, daemon->mounts);
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return;
	status_print(out, status);
	fclose(out);
	for (char *rest = text; rest && *rest;) {
		const char *line = strsep(&rest, "\n");

		if (*line)
			log_message(daemon->log, "%s", line);
	}
}
