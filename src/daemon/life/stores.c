#include "daemon/life/stores.h"

#include <fcntl.h>

#include "control/detach.h"
#include "control/unmounted.h"
#include "daemon/life/messages.h"
#include "daemon/life/namespace.h"

#define LENDER_PATIENCE_NS (2 * NS_PER_S)

/* A scheduler may have killed an earlier daemon together with its guardian. */
static int clear_mountpoint(struct daemon *daemon, const char *typed, struct error *error)
{
	struct mount_entry entry;
	struct error ignored;

	while (mounts_find_flowfs(typed, &entry, &ignored) == 0) {
		/* One that cannot go yet still serves, and so can be mounted over. */
		if (channel_is_retired(&entry)) {
			if (detach_if_retired(&entry) < 0)
				return 0;
			continue;
		}

		int r = detach_if_dead(&entry, error);
		if (r == -ESRCH)
			continue;
		if (r == -EALREADY && daemon->plan.private)
			return 0;
		if (r == -EALREADY && daemon->plan.for_run)
			connections_broadcast(daemon->connections,
					      json_pack("{s:s,s:o}", "event", "occupied", "mount",
							hex_json(entry.point)));
		if (r < 0)
			return r;
		daemon_tell(daemon, "removed a dead flowfs mount from %s", entry.point);
	}
	return 0;
}

static int open_directory(const char *role, const char *typed, char *real, struct error *error)
{
	int fd = realpath(typed, real) ? open(real, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(error, -errno, "cannot use '%s' as the %s: %s", typed, role,
				 strerror(errno));
	return fd;
}

/* Through another run's mount, our requests would be in its trace, and would fail when it ends. */
static void borrow_store(struct mount *mount)
{
	AUTO_CHANNEL struct channel channel = CHANNEL_NONE;
	AUTO_JSON json_t *reply = NULL;
	const struct mount_entry *theirs = &mount->backing;
	struct error ignored;
	char path[PATH_MAX + 64];

	if (channel_connect(&channel, theirs, &ignored) < 0 ||
	    channel_send(&channel, json_pack("{s:s}", "command", "lend")) < 0 ||
	    channel_receive(&channel, clock_now_ns() + LENDER_PATIENCE_NS, &reply) < 0 ||
	    !message_is(reply, "ok"))
		return;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d%s", channel_peer(channel.fd),
		 (int)member_integer(reply, "fd"), mount->source + strlen(theirs->point));
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return;
	close(mount->root_fd);
	mount->root_fd = fd;
	snprintf(mount->backing.type, sizeof(mount->backing.type), "%s",
		 member_text(reply, "fs_type"));
}

static int open_store(struct daemon *daemon, int index, struct error *error)
{
	struct mount *mount = &daemon->mounts[index];
	const char *typed = daemon->plan.directories[index];

	daemon_announce(daemon, "opening", typed);
	int r = daemon->config->shortcut
			? 0
			: clear_mountpoint(daemon, daemon->plan.mountpoints[index], error);
	if (r < 0)
		return r;
	mount->root_fd = open_directory("directory", typed, mount->source, error);
	if (mount->root_fd < 0)
		return mount->root_fd;

	for (const struct mount *other = daemon->mounts; other < mount; other++)
		if (path_is_within(mount->source, other->source) ||
		    path_is_within(other->source, mount->source))
			return error_set(
				error, -EINVAL,
				"%s and %s overlap: give only the one that holds the other",
				other->source, mount->source);

	mounts_holding(mount->source, &mount->backing);
	if (daemon->plan.private && mount->backing.flowfs)
		borrow_store(mount);

	/* The shortcut only observes, and so keeps no filesystem busy. */
	if (daemon->config->shortcut)
		close(take_fd(&mount->root_fd));
	return 0;
}

int stores_open(struct daemon *daemon, struct error *error)
{
	struct error why;
	int r = 0;

	for (int i = 0; r == 0 && i < daemon->plan.count; i++)
		r = open_store(daemon, i, error);
	if (r < 0 || !daemon->plan.private)
		return r;

	r = namespace_create(&daemon->user_namespace, &why);
	if (r < 0)
		return error_set(
			error, r,
			"cannot make a private namespace: %s. Use --namespace host, on a directory that you own or with --mountpoint on one that you do",
			why.text);
	return 0;
}

static void make_directories(const char *path)
{
	char part[PATH_MAX];

	for (size_t length = 1; path[length - 1] && length < sizeof(part); length++) {
		if (path[length] && path[length] != '/')
			continue;
		snprintf(part, length + 1, "%s", path);
		mkdir(part, 0777);
	}
}

static int prepare_point(struct daemon *daemon, int index, struct error *error)
{
	struct attachment *place = daemon->mounts[index].place;
	const char *typed = daemon->plan.mountpoints[index];

	if (daemon->config->shortcut) {
		memcpy(place->point, daemon->mounts[index].source, sizeof(place->point));
		place->identity = unmounted_identity(place->point);
		return 0;
	}

	daemon_announce(daemon, "opening", typed);
	if (daemon->plan.for_run && daemon->config->mountpoint && access(typed, F_OK) < 0)
		make_directories(typed);
	place->under_fd = open_directory("mount point", typed, place->point, error);
	if (place->under_fd < 0)
		return place->under_fd;
	if (strcmp(place->point, "/") == 0)
		return error_set(
			error, -EINVAL,
			"cannot mount over /: give another mount point, or use run --shortcut");

	int r = daemon->plan.may_move ? host_mount_obstacle(place->point, error) : 0;
	if (r < 0)
		daemon_send_elsewhere(daemon, 0, error->text);
	return r;
}

int stores_prepare_points(struct daemon *daemon, struct error *error)
{
	int r = 0;

	for (int i = 0; r == 0 && i < daemon->plan.count; i++)
		r = prepare_point(daemon, i, error);
	return r;
}
