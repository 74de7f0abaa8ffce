#include "daemon/layouts/servers.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/aside.h"
#include "base/clock.h"
#include "base/proc.h"
#include "base/util.h"

#define FRESH_NS (10 * NS_PER_S) /* a server changes when another takes over */
#define PING_PATIENCE_NS NS_PER_S
#define MOST_PINGS 64

struct ping {
	char path[PATH_MAX];
	bool answered;
};

/* One for each mount of the filesystem. A metadata server's own end in -MDT0000. */
static void find_files(glob_t *found, const char *name, const char *file)
{
	char pattern[256];

	snprintf(pattern, sizeof(pattern), "/sys/fs/lustre/osc/%s-osc-[!M]*/%s", name, file);
	*found = (glob_t){0};
	glob(pattern, GLOB_NOSORT, NULL, found);
}

const char *servers_address(struct intern *osts, const char *name)
{
	struct ost *ost = intern_get(osts, name, strlen(name));
	CLEANUP(globfree) glob_t found = {0};
	AUTO_FREE char *text = NULL;

	if (!ost || (ost->read_ns && clock_now_ns() - ost->read_ns < FRESH_NS))
		return ost ? ost->server : "";
	ost->read_ns = clock_now_ns();
	find_files(&found, name, "ost_conn_uuid");
	if (found.gl_pathc && proc_read_path(found.gl_pathv[0], &text) > 0 && strchr(text, '@'))
		snprintf(ost->server, sizeof(ost->server), "%.*s", (int)strcspn(text, "\n"), text);
	return ost->server;
}

static void run_ping(void *task)
{
	struct ping *ping = task;
	AUTO_FREE char *text = NULL;
	ssize_t r = proc_read_path(ping->path, &text);

	/* A site may keep users from it. */
	ping->answered = r >= 0 || r == -EACCES || r == -EPERM;
}

/* A ping of a dead server blocks, so each OST has one under way at most. */
static void start_ping(struct ost *ost, const char *name)
{
	static struct aside_kind pings = {
		.thread = "flowfs-ping", .most = MOST_PINGS, .run = run_ping};
	CLEANUP(globfree) glob_t found = {0};
	struct ping ping = {0};
	int64_t now_ns = clock_now_ns();

	if (ost->ping && (now_ns - ost->pinged_ns < PING_PATIENCE_NS || !aside_wait(ost->ping, 0)))
		return;
	aside_drop(ost->ping);
	ost->ping = NULL;
	find_files(&found, name, "ping");
	if (found.gl_pathc == 0)
		return;
	snprintf(ping.path, sizeof(ping.path), "%s", found.gl_pathv[0]);
	ost->ping = aside_start(&pings, &ping, sizeof(ping), now_ns + 10 * NS_PER_MS);
	ost->pinged_ns = now_ns;
}

static bool is_silent(const struct ost *ost)
{
	return ost && ost->ping &&
	       (!aside_wait(ost->ping, ost->pinged_ns + PING_PATIENCE_NS) ||
		!((const struct ping *)ost->ping)->answered);
}

static bool has_dirty_pages(const char *name)
{
	CLEANUP(globfree) glob_t found = {0};

	find_files(&found, name, "cur_dirty_bytes");
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FREE char *text = NULL;

		if (proc_read_path(found.gl_pathv[i], &text) > 0 && *text != '0')
			return true;
	}
	return false;
}

json_t *servers_find_suspects(struct intern *osts, const json_t *names, bool flushes)
{
	json_t *suspects = json_array(), *item;
	size_t i;

	json_array_foreach(names, i, item) {
		const char *name = json_string_value(item);
		struct ost *ost = intern_get(osts, name, strlen(name));

		if (ost)
			start_ping(ost, name);
	}
	json_array_foreach(names, i, item)
		if (is_silent(intern_find(osts, json_string_value(item), json_string_length(item))))
			json_array_append(suspects, item);
	if (json_array_size(suspects) > 0 || !flushes)
		return suspects;
	json_array_foreach(names, i, item)
		if (has_dirty_pages(json_string_value(item)))
			json_array_append(suspects, item);
	return suspects;
}

void servers_free(struct intern *osts)
{
	for (size_t i = 0; i < osts->count; i++)
		aside_drop(((struct ost *)intern_at(osts, i))->ping);
	intern_free(osts);
}
