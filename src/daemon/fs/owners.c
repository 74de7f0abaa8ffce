/* The owners of locks on each node, and the descriptors that hold their locks. */
#include <fcntl.h>

#include "base/proc.h"
#include "daemon/fs/coherence.h"
#include "daemon/fs/lock.h"
#include "daemon/fs/stores.h"

#define MAX_SUSPECTS 256

/* Needs the table's lock. */
static struct lock_owner *use_owner(const struct fs_request *req)
{
	struct lock_owner *owner;

	LIST_FOREACH(owner, &req->at.node->lock_owners, link) {
		if (owner->id == req->lock_owner &&
		    owner->of_flock == (req->rq.record.op == OP_FLOCK)) {
			owner->users++;
			break;
		}
	}
	return owner;
}

struct lock_owner *locks_find_owner(struct fs_request *req)
{
	nodes_lock(&req->fs->nodes);
	struct lock_owner *owner = use_owner(req);
	nodes_unlock(&req->fs->nodes);
	return owner;
}

static void free_owner(struct fs *fs, struct lock_owner *owner)
{
	if (!owner->of_flock) {
		cleanup_close(&owner->fd);
		backing_return_fd(fs->engine);
	}
	free(owner->turns.locks_held.list);
	free(owner);
}

void locks_put_owner(struct fs *fs, struct lock_owner *owner)
{
	if (!owner)
		return;

	nodes_lock(&fs->nodes);
	bool unused =
		--owner->users == 0 && !owner->open_flow && owner->turns.locks_held.count == 0;
	if (unused)
		LIST_REMOVE(owner, link);
	nodes_unlock(&fs->nodes);
	if (unused)
		free_owner(fs, owner);
}

/* For reading and writing if possible, since the owner may go on to lock through another handle. */
static int open_for_locks(struct fs_request *req)
{
	int fd = req->at.handle->fd;
	const int modes[] = {O_RDWR, fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND)};

	/* Opening it for writing must not give a layout to a file that has none yet. */
	bool on_lustre = volumes_type(&req->fs->volumes, req->at.node) == LUSTRE_TYPE;
	int flags = O_CLOEXEC | (on_lustre ? LUSTRE_DELAY_LAYOUT : 0);

	for (size_t i = 0; i < COUNT_OF(modes); i++) {
		long own = BACKING_ASIDE(req->rq.backing,
					 open(proc_fd_path(fd).text, modes[i] | flags));
		if (own >= 0)
			return (int)own;
	}

	/* The file's mode has shut us out since it was opened. */
	return (int)or_errno(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

/* BeeGFS's servers know the owner of a record lock by its pid, which is always the daemon's. */
static void warn_of_one_owner(const struct fs_request *req)
{
	struct volumes *volumes = &req->fs->volumes;
	const char *path = req->rq.record.path;

	if (volumes_type(volumes, req->at.node) == BEEGFS_TYPE &&
	    !atomic_exchange(&volumes->warned_of_locks, true))
		log_message(
			req->fs->log,
			"fcntl locks on BeeGFS, as on %s, are only safe within this node, even with tuneUseGlobalFileLocks: for other nodes, any process's close or unlock here can end them",
			path ? path : "?");
}

static struct lock_owner *new_owner(struct fs_request *req)
{
	bool of_flock = req->rq.record.op == OP_FLOCK;
	struct lock_owner *owner = malloc(sizeof(*owner));

	if (!owner || (!of_flock && handle_reserve(req) < 0)) {
		free(owner);
		return NULL;
	}
	if (!of_flock)
		warn_of_one_owner(req);
	*owner = (struct lock_owner){
		.id = req->lock_owner,
		.of_flock = of_flock,
		.pid = req->rq.caller.process.pid,
		.fd = of_flock ? req->at.handle->fd : open_for_locks(req),
		.turns = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
		.users = 1,
	};
	return owner;
}

struct lock_owner *locks_obtain_owner(struct fs_request *req)
{
	struct lock_owner *owner = locks_find_owner(req);
	struct lock_owner *fresh = owner ? NULL : new_owner(req);
	if (!fresh)
		return owner;

	/* Another of the owner's threads may have been quicker. */
	nodes_lock(&req->fs->nodes);
	owner = use_owner(req);
	if (!owner && fresh->fd >= 0) {
		LIST_INSERT_HEAD(&req->at.node->lock_owners, fresh, link);
		owner = fresh;
	}
	nodes_unlock(&req->fs->nodes);
	if (owner != fresh)
		free_owner(req->fs, fresh);
	return owner;
}

bool locks_have_other_holder(const struct fs_request *req)
{
	struct lock_owner *owner;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(owner, &req->at.node->lock_owners, link)
		if (owner != req->locker && turns_hold_any(&owner->turns, WHOLE_FILE))
			break;
	nodes_unlock(&req->fs->nodes);
	return owner != NULL;
}

bool locks_are_held_through(struct fs *fs, const struct handle *handle)
{
	struct lock_owner *owner;
	bool held = false;

	nodes_lock(&fs->nodes);
	LIST_FOREACH(owner, &handle->node->lock_owners, link) {
		pthread_mutex_lock(&owner->turns.lock);
		held |= held_any_through(&owner->turns.locks_held, handle->flow);
		pthread_mutex_unlock(&owner->turns.lock);
	}
	nodes_unlock(&fs->nodes);
	return held;
}

int locks_close_owner(struct fs_request *req)
{
	struct lock_owner *owner = locks_find_owner(req);
	if (!owner)
		return 0;

	int r = turns_hold_any(&owner->turns, WHOLE_FILE) ? coherence_publish(req) : 0;
	owner->open_flow = 0;
	locks_drop(req, owner, WHOLE_FILE);
	locks_put_owner(req->fs, owner);
	return r;
}

static bool has_used(struct lock_owner *owner, const struct handle *handle)
{
	pthread_mutex_lock(&owner->turns.lock);
	bool used = owner->open_flow == handle->flow ||
		    held_any_through(&owner->turns.locks_held, handle->flow);
	pthread_mutex_unlock(&owner->turns.lock);
	return used;
}

static struct lock_owner *use_owner_of(struct fs *fs, const struct handle *handle)
{
	struct lock_owner *owner;

	nodes_lock(&fs->nodes);
	LIST_FOREACH(owner, &handle->node->lock_owners, link) {
		if (has_used(owner, handle)) {
			owner->users++;
			break;
		}
	}
	nodes_unlock(&fs->nodes);
	return owner;
}

/*
 * Explicitly, since a hung call can keep the descriptors open. Only the handle's own locks go: by
 * now the kernel may have given the id of an OFD owner to another open file.
 */
void locks_release_handle(struct fs *fs, struct handle *handle)
{
	for (struct lock_owner *owner; (owner = use_owner_of(fs, handle));) {
		uint64_t flow = handle->flow;

		atomic_compare_exchange_strong(&owner->open_flow, &flow, 0);
		locks_drop_handle(owner, handle);
		locks_put_owner(fs, owner);
	}
}

static bool holds(const struct lock_owner *owner, const struct flock *conflict)
{
	/* Since Linux 6.6 a query with F_UNLCK finds a descriptor's own lock. */
	struct flock query = {F_UNLCK, SEEK_SET, conflict->l_start, conflict->l_len, 0};
	if (fcntl(owner->fd, F_OFD_GETLK, &query) == 0)
		return query.l_type == conflict->l_type && query.l_start == conflict->l_start &&
		       query.l_len == conflict->l_len;

	/* Before that, the holder is the one whom the lock does not hinder. */
	query.l_type = F_WRLCK;
	return fcntl(owner->fd, F_OFD_GETLK, &query) == 0 && query.l_type == F_UNLCK;
}

pid_t locks_find_holder(struct fs_request *req, const struct flock *conflict)
{
	struct lock_owner *suspects[MAX_SUSPECTS];
	struct lock_owner *owner;
	size_t count = 0;
	pid_t pid = 0;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(owner, &req->at.node->lock_owners, link) {
		if (!owner->of_flock && owner->id != req->lock_owner && count < MAX_SUSPECTS) {
			owner->users++;
			suspects[count++] = owner;
		}
	}
	nodes_unlock(&req->fs->nodes);

	for (size_t i = 0; i < count; i++) {
		if (pid == 0 && holds(suspects[i], conflict))
			pid = suspects[i]->pid;
		locks_put_owner(req->fs, suspects[i]);
	}
	return pid;
}
