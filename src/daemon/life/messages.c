#include "daemon/life/messages.h"

#include <stdarg.h>

#include "base/text.h"
#include "daemon/collect/spans.h"

#define RELAY_BACKLOG MIB

static void relay(struct daemon *daemon, const char *lines, size_t length)
{
	connections_relay(daemon->connections,
			  json_pack("{s:s,s:s%}", "event", "log", "text", lines, length));
}

void daemon_write_log(void *context, const char *lines, size_t length)
{
	struct daemon *daemon = context;
	int fd = daemon->log_fd;

	if (fd >= 0) {
		log_sink_fd(&fd, lines, length);
		return;
	}

	/* Waiting here makes the log drop, and count, what a slow reader cannot take. */
	while (connections_backlog(daemon->connections) > RELAY_BACKLOG)
		clock_sleep_ns(10 * NS_PER_MS);
	relay(daemon, lines, length);
	if (connections_count(daemon->connections, ROLE_OWNER) == 0)
		log_sink_syslog(NULL, lines, length);
}

void daemon_echo(struct daemon *daemon, const char *text)
{
	char line[4 * KIB] = "flowfs: ";

	if (daemon->log && daemon->log_fd < 0)
		return;
	text_printable(line + strlen(line), sizeof(line) - strlen(line) - 1, text);
	text_append(line, sizeof(line), "\n");
	relay(daemon, line, strlen(line));
}

void daemon_tell(struct daemon *daemon, const char *format, ...)
{
	char text[4 * KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (daemon->log)
		log_message(daemon->log, "%s", text);
	daemon_echo(daemon, text);
}

json_t *daemon_ready_event(const struct daemon *daemon)
{
	json_t *points = json_array();
	const char *kind = daemon->user_namespace ? "user" : "mount";

	FOR_EACH_DIRECTORY(mount, daemon)
	json_array_append_new(points, json_pack("{s:o}", "mount", hex_json(mount->place->point)));
	return json_pack("{s:s,s:i,s:b,s:o,s:o,s:s*,s:s*}", "event", "ready", "pid", getpid(),
			 "shortcut", daemon->config->shortcut, "mount",
			 hex_json(daemon->mounts->place->point), "mounts", points, "namespace",
			 daemon->plan.private ? kind : NULL, "span_socket",
			 spans_socket(daemon->monitor.spans));
}

void daemon_send_elsewhere(struct daemon *daemon, uint64_t client, const char *reason)
{
	json_t *event =
		json_pack("{s:s,s:o}", "event", "elsewhere", "text", printable_json(reason));

	if (client)
		connections_send(daemon->connections, client, event);
	else
		connections_broadcast(daemon->connections, event);
}

void daemon_announce(struct daemon *daemon, const char *doing, const char *path)
{
	char step[PATH_MAX + 64];

	snprintf(step, sizeof(step), "%s %s", doing, path);
	connections_broadcast(daemon->connections,
			      json_pack("{s:s,s:i,s:o}", "event", "starting", "pid", getpid(),
					"step", printable_json(step)));
}
