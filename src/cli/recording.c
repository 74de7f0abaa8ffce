/* flowfs trace and flowfs mark */
#include "base/units.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "config/config.h"
#include "flowfs/record.h"

#define START_PATIENCE_NS (5 * NS_PER_S)
#define STOP_PATIENCE_NS (600 * NS_PER_S) /* the daemon gives up on a hung disk by itself */

static int take_option(void *options, const char *name, const char *value, struct error *error)
{
	CLEANUP(config_free) struct config trial = {0};

	int r = config_set(&trial, name, value, error);
	if (r == 0)
		json_object_set_new(options, name, hex_json(value));
	return r;
}

static int start(const char *mountpoint, json_t *options, const char *duration)
{
	AUTO_JSON json_t *reply = NULL;
	char path[PATH_MAX] = "";
	int64_t duration_ns = 0;
	struct error error;

	if (duration && units_parse_duration(duration, &duration_ns) < 0)
		return cli_fail(EXIT_USAGE,
				"--duration: invalid value '%s': use one such as 500ms, 10s or 2m",
				duration);

	char file[PATH_MAX];
	message_unpack_bytes(options, "trace", file, sizeof(file));
	if (*file && *file != '/' && !getcwd(path, sizeof(path)))
		return cli_fail(EXIT_FAILURE, "cannot name the working directory: %s",
				strerror(errno));

	json_t *command =
		json_pack("{s:s,s:O,s:o,s:I}", "command", "trace-start", "options", options, "cwd",
			  hex_json(path), "duration_ns", (json_int_t)duration_ns);
	int r = live_ask(mountpoint, command, START_PATIENCE_NS, &reply, &error);
	if (r < 0)
		return cli_fail(EXIT_FAILURE, "%s%s", error.text,
				r == -ETIMEDOUT ? "; the trace starts if its disk answers" : "");
	puts(message_unpack_bytes(reply, "trace", path, sizeof(path)));
	return EXIT_SUCCESS;
}

static int stop(const char *mountpoint)
{
	AUTO_JSON json_t *reply = NULL;
	char path[PATH_MAX];
	struct error error;

	if (live_ask(mountpoint, json_pack("{s:s}", "command", "trace-stop"), STOP_PATIENCE_NS,
		     &reply, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	puts(message_unpack_bytes(reply, "trace", path, sizeof(path)));

	json_int_t dropped = json_integer_value(json_object_get(reply, "dropped"));
	if (dropped > 0)
		cli_fail(EXIT_SUCCESS, "the trace lacks %lld dropped records", dropped);
	if (member_is_true(reply, "complete"))
		return EXIT_SUCCESS;
	message_unpack_bytes(reply, "rescued", path, sizeof(path));
	return cli_fail(EXIT_FAILURE, "the trace is incomplete; %s%s",
			*path ? "the rest is saved in " : "the mount's log says why", path);
}

int cli_trace(int argc, char **argv)
{
	AUTO_JSON json_t *options = json_object();
	const char *duration = NULL;
	bool force = false;
#define OPTION(name, value, help)                                                                  \
	{                                                                                          \
		name, value, help, .take = take_option, .context = options                         \
	}
	const struct flag flags[] = {
		OPTION("trace", "FILE", "where to record; %h is the host, %p the daemon's pid"),
		{"force", NULL, "overwrite an existing file", .set = &force},
		{"duration", "T", "stop by itself after this time", .value = &duration},
		OPTION("label", "TEXT", "names the trace in reports"),
		OPTION("categories", "LIST", "what to record"),
		OPTION("buffer-size", "N", "memory for records not yet written"),
		OPTION("path", "GLOB", "record only operations on these paths"),
		OPTION("min-duration", "T", "record only operations this long"),
		OPTION("rotate", "SIZE", "begin a new piece at this size"),
		OPTION("keep", "N", "remove all but the last N pieces"),
		{0},
	};
	struct operands operands;

	int r = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 2, 2, &operands);
	if (r != ARGUMENTS_OK)
		return r;
	if (force)
		json_object_set_new(options, "force", hex_json("true"));
	if (strcmp(operands.words[0], "start") == 0)
		return start(operands.words[1], options, duration);
	if (strcmp(operands.words[0], "stop") != 0)
		return cli_fail(EXIT_USAGE, "unknown action '%s': use start or stop",
				operands.words[0]);
	if (duration || json_object_size(options) > 0)
		return cli_fail(EXIT_USAGE, "trace stop takes no options");
	return stop(operands.words[1]);
}

int cli_mark(int argc, char **argv)
{
	AUTO_JSON json_t *reply = NULL;
	struct operands operands;
	struct error error;

	int r = arguments_parse(argc, argv, (const struct flag *[]){NULL}, 2, 2, &operands);
	if (r != ARGUMENTS_OK)
		return r;

	const char *text = operands.words[1];
	if (!*text || strlen(text) > MARK_TEXT_MAX)
		return cli_fail(EXIT_USAGE, "a mark's text must have 1 to %d bytes", MARK_TEXT_MAX);
	if (live_ask(operands.words[0],
		     json_pack("{s:s,s:o}", "command", "mark", "text", hex_json(text)),
		     LIVE_PATIENCE_NS, &reply, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	if (!member_is_true(reply, "recorded"))
		return cli_fail(EXIT_SUCCESS, "no trace is being recorded, so no mark was made");
	return EXIT_SUCCESS;
}
