#include "daemon/life/recording.h"

#include <fcntl.h>

#include "base/text.h"
#include "base/thread.h"
#include "daemon/kernel/kernel.h"
#include "daemon/life/status.h"
#include "daemon/trace/sink.h"

#define STOP_PATIENCE_NS (2 * NS_PER_S)
#define MAX_TRACE_THREADS 16

struct trace_settings recording_settings(const struct config *config)
{
	return (struct trace_settings){
		.force = config->force,
		.categories = config->categories,
		.buffer_size = config->buffer_size,
		.path_glob = config->path_glob,
		.min_duration_ns = config->min_duration_ns,
		.rotate_size = config->rotate_size,
		.keep = config->keep,
		.annotate = kernel_annotate,
	};
}

/* The mount's settings, with the client's on top. Call config_free() whatever the result. */
static int configure(struct config *config, const struct control_command *command,
		     struct error *error)
{
	const json_t *options = json_object_get(command->message, "options");
	char value[PATH_MAX];

	int r = config_copy(config, command->daemon->config);
	if (r < 0)
		return error_set(error, r, "out of memory");
	config->no_trace = false;
	for (const char *const *name = window_option_names; r == 0 && *name; name++)
		if (json_object_get(options, *name))
			r = config_set(config, *name,
				       message_unpack_bytes(options, *name, value, sizeof(value)),
				       error);
	return r < 0 ? r : config_check(config, error);
}

/* Makes the trace's absolute path. Without --trace, a later window gets its number in its name. */
static int name_trace(const struct control_command *command, const char *pattern,
		      char path[PATH_MAX])
{
	struct daemon *daemon = command->daemon;
	bool named = json_object_get(json_object_get(command->message, "options"), "trace");
	unsigned number = tracer_recordings(daemon->tracer) + 1;
	char cwd[PATH_MAX];
	char file[PATH_MAX];
	char tag[16];

	snprintf(tag, sizeof(tag), "w%u", number);
	if (!sink_expand(file, sizeof(file), pattern, tracer_host(daemon->tracer)) ||
	    (!named && number > 1 && !sink_tag_name(file, sizeof(file), tag)))
		return -ENAMETOOLONG;

	const char *base = named ? message_unpack_bytes(command->message, "cwd", cwd, sizeof(cwd))
				 : daemon->cwd;
	if (file[0] == '/' || strcmp(base, "/") == 0)
		base = "";
	int length = snprintf(path, PATH_MAX, "%s%s%s", base, file[0] == '/' ? "" : "/", file);
	return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static const struct mount *find_covering(const struct daemon *daemon, const char *path)
{
	FOR_EACH_MOUNT(mount, daemon)
		if (path_is_within(path, mount->place->point))
			return mount;
	return NULL;
}

/* A trace that was written through a mount would record its own writes without end. */
static int open_directory(const struct daemon *daemon, const char *directory)
{
	const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
	char real[PATH_MAX];

	/* By its text if possible, so that the mount is not even asked for the names. */
	bool inside = path_tidy(directory, real) == 0 && find_covering(daemon, real);
	if (!inside && !realpath(directory, real))
		return -errno;

	const struct mount *mount = find_covering(daemon, real);
	if (!mount)
		return (int)or_errno(open(real, flags));

	const char *below = real + strlen(mount->place->point);
	return (int)or_errno(openat(mount->root_fd, *below ? below + 1 : ".", flags));
}

static int start(const struct control_command *command, struct trace_start *started,
		 struct error *error)
{
	struct daemon *daemon = command->daemon;
	CLEANUP(config_free) struct config config;
	char path[PATH_MAX];
	char shown[600];

	int r = configure(&config, command, error);
	if (r < 0)
		return r;
	r = name_trace(command, config.trace, path);
	char *slash = r < 0 ? NULL : strrchr(path, '/');
	if (!slash)
		return error_set(error, -EINVAL, "the trace's path is too long, or not absolute");

	*slash = '\0';
	const char *directory = *path ? path : "/";
	AUTO_CLOSE int fd = open_directory(daemon, directory);
	if (fd < 0)
		return error_set(error, fd, "cannot write a trace in '%s': %s",
				 text_printable(shown, sizeof(shown), directory), strerror(-fd));

	AUTO_JSON json_t *header = status_describe_trace(daemon, &config);
	struct trace_settings settings = recording_settings(&config);
	json_object_set_new(header, "on_demand", json_true());
	settings.directory_fd = fd;
	settings.directory_name = directory;
	settings.path = slash + 1;
	settings.expanded = true;
	settings.own_device = command->mount->place->identity.device;
	settings.header = header;
	settings.started = started;
	return tracer_start(daemon->tracer, &settings, error);
}

static void *free_command(struct control_command *command)
{
	struct daemon *daemon = command->daemon;

	json_decref((json_t *)command->message);
	free(command);
	daemon->trace_threads--;
	return NULL;
}

static void *run_start(void *argument)
{
	struct control_command *command = argument;
	struct daemon *daemon = command->daemon;
	int64_t duration_ns = member_integer(command->message, "duration_ns");
	struct trace_start started = {0};
	struct error error;

	int r = start(command, &started, &error);
	connections_send(
		daemon->connections, command->client,
		r < 0 ? event_error(error.text)
		      : json_pack("{s:s,s:o}", "event", "ok", "trace", hex_json(started.path)));
	if (r >= 0 && duration_ns > 0)
		tracer_stop_at(daemon->tracer, started.recording,
			       clock_now_ns() + MIN(duration_ns, INT64_MAX / 2), STOP_PATIENCE_NS);
	return free_command(command);
}

static void *run_stop(void *argument)
{
	struct control_command *command = argument;
	struct daemon *daemon = command->daemon;
	struct trace_summary trace;

	connections_send(daemon->connections, command->client,
			 tracer_stop(daemon->tracer, STOP_PATIENCE_NS, &trace) < 0
				 ? event_error("no trace is being recorded")
				 : json_pack("{s:s,s:o,s:o,s:I,s:b}", "event", "ok", "trace",
					     hex_json(trace.path), "rescued",
					     hex_json(trace.rescued), "dropped",
					     (json_int_t)trace.dropped, "complete",
					     trace.complete));
	return free_command(command);
}

static json_t *run_in_thread(const struct control_command *command, void *(*run)(void *))
{
	struct daemon *daemon = command->daemon;
	struct control_command *copy = malloc(sizeof(*copy));

	/* A visitor would be dropped before a slow disk has answered. */
	connections_set_role(daemon->connections, command->client, ROLE_WATCHER);
	if (copy) {
		*copy = *command;
		copy->message = json_deep_copy(command->message);
		/* Stops always end, so only starts can pile up. */
		bool allowed = daemon->trace_threads++ < MAX_TRACE_THREADS || run == run_stop;
		if (allowed && thread_start(NULL, "flowfs-window", run, copy) == 0)
			return NULL;
		free_command(copy);
	}
	return event_error("the daemon has no thread for this: earlier starts may hang");
}

json_t *recording_start(const struct control_command *command)
{
	return run_in_thread(command, run_start);
}

json_t *recording_stop(const struct control_command *command)
{
	return run_in_thread(command, run_stop);
}
