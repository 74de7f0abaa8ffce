#include "daemon/fs/leftovers.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#define PATIENCE_NS (500 * NS_PER_MS)
#define RELEASE_LAG_NS (100 * NS_PER_MS) /* from a close() to its release, if it was the last */
#define PAUSE_NS (NS_PER_MS / 20)

static bool starts_with(const char *name, const char *start)
{
	return strncmp(name, start, strlen(start)) == 0;
}

bool leftovers_is_name(const char *name)
{
	return starts_with(name, ".nfs") || starts_with(name, ".fuse_hidden");
}

bool leftovers_possible(const struct fs *fs, const struct node *node)
{
	return !S_ISDIR(node->identity.type) && !fs->volumes.list[node->identity.volume].local;
}

/* Waiting must not be what makes the request time out. */
static bool pause_patiently(const struct fs_request *req, int64_t since_ns)
{
	int64_t timeout_ns = config_timeout_ns(req->fs->config, req->rq.record.op, false);
	int64_t waited_ns = clock_now_ns() - since_ns;

	if (waited_ns >= (timeout_ns > 0 ? MIN(PATIENCE_NS, timeout_ns / 4) : PATIENCE_NS))
		return false;
	clock_sleep_ns(PAUSE_NS + waited_ns / 4);
	return true;
}

/* Needs the table's lock. */
static bool is_being_closed(const struct node *node)
{
	const struct handle *handle;

	/* A release takes its handle off the node first, and gives up the contents last. */
	if (LIST_EMPTY(&node->handles))
		return node->contents || node->pins > 0;

	LIST_FOREACH(handle, &node->handles, link)
		if (!handle->flushed_ns || clock_now_ns() - handle->flushed_ns > RELEASE_LAG_NS)
			return false;
	return true;
}

void leftovers_avoid(struct fs_request *req, struct node *node)
{
	struct fs *fs = req->fs;
	int64_t since_ns = clock_now_ns();
	bool closing;

	do {
		nodes_lock(&fs->nodes);
		node_set_fd(&fs->nodes, node, -1);
		closing = is_being_closed(node);
		nodes_unlock(&fs->nodes);
	} while (closing && pause_patiently(req, since_ns));

	/* The kernel may have forgotten this very file a moment ago, and looked it up again. */
	closer_settle(&fs->closer);
}

/* io_uring reports a close before the kernel has let go of the file. A system call does not. */
long leftovers_release(struct fs_request *req)
{
	const struct handle *handle = req->at.handle;

	/* Beside the kernel's and ours there may be a late call's, which then closes the file. */
	int last = handle->references > 2 ? -1 : fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
	long r = req->handler(req);

	if (last >= 0)
		BACKING_ASIDE(req->rq.backing, close(last));
	return r;
}

static bool holds_only_leftovers(int parent, const char *name)
{
	AUTO_CLOSE int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *entries = fd < 0 ? NULL : fdopendir(fd);
	if (!entries)
		return false;
	take_fd(&fd);

	const struct dirent *entry;
	do
		entry = readdir(entries);
	while (entry && (leftovers_is_name(entry->d_name) || strcmp(entry->d_name, ".") == 0 ||
			 strcmp(entry->d_name, "..") == 0));
	bool only = !entry;
	closedir(entries);
	return only;
}

bool leftovers_await(struct fs_request *req, const struct operand *place, int dir,
		     int64_t *since_ns)
{
	if (req->fs->volumes.list[place->node->identity.volume].local)
		return false;
	if (!*since_ns)
		*since_ns = clock_now_ns();
	return holds_only_leftovers(dir, place->name) && pause_patiently(req, *since_ns);
}
