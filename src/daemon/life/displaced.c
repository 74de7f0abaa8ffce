#include "daemon/life/displaced.h"

#include <fcntl.h>

#include "base/thread.h"
#include "control/detach.h"
#include "daemon/life/messages.h"

int displaced_open(const struct daemon *daemon)
{
	return daemon->plan.for_run && !daemon->config->shortcut
		       ? open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC)
		       : -1;
}

static void *remove_copy(void *argument)
{
	AUTO_FREE struct mount_entry *copy = argument;

	detach_mount(copy->point, copy->identity, -1, true, NULL);
	return NULL;
}

/* The host's later mounts arrive in a private namespace too, and another run's may hide ours. */
static void remove_if_hider(const struct mount_entry *entry, void *hider)
{
	if (entry->id != *(const int *)hider || !entry->flowfs || !entry->propagated)
		return;

	struct mount_entry *copy = malloc(sizeof(*copy));
	if (!copy)
		return;
	*copy = *entry;
	if (thread_start(NULL, "flowfs-unmount", remove_copy, copy) < 0)
		free(copy);
}

void displaced_check(struct daemon *daemon)
{
	if (!daemon->plan.for_run || daemon_is_ending(daemon))
		return;

	FOR_EACH_MOUNT(mount, daemon) {
		const struct attachment *place = mount->place;
		struct mount_entry entry;
		int r = mounts_find(place->point, place->identity, &entry);

		/* In this order, since the thread of an unmount begins the end before it ends. */
		if (daemon->unmount_threads || daemon_is_ending(daemon))
			return;
		if (r == -ENOENT && !mount->displaced) {
			mount->displaced = true;
			daemon_tell(
				daemon,
				"WARNING: the mount on %s was removed from outside, or with a directory on its path. What the command opens there from now on has no trace and no deadlines",
				place->point);
		}

		int hider = r == 0 && daemon->plan.private ? mounts_overlap(&entry).hider : 0;
		if (hider)
			mounts_each(remove_if_hider, &hider);
	}
}
