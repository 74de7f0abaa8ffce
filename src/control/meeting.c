#include "control/meeting.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "control/channel.h"

/* By the path's text, since resolving it could hang. */
static int name_place(char *name, size_t size, const char *mountpoint)
{
	char tidy[PATH_MAX];
	struct stat namespace = {0};

	int r = path_tidy(mountpoint, tidy);
	if (r < 0)
		return r;
	stat("/proc/self/ns/mnt", &namespace);
	snprintf(name, size, "flowfs/run/%u/%016" PRIx64, getuid(),
		 hash_bytes(namespace.st_ino, tidy, strlen(tidy)));
	return 0;
}

int meeting_attend(const char *mountpoint, bool *first)
{
	char name[64];
	int r = name_place(name, sizeof(name), mountpoint);
	if (r < 0)
		return r;

	r = channel_listen(name);
	*first = r >= 0;
	if (r != -EADDRINUSE)
		return r;

	/* It has just gone, or is not listening yet. */
	r = channel_dial(name, getuid());
	return r == -ECONNREFUSED ? -EAGAIN : r;
}
