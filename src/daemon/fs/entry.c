/* Operations that answer with a directory entry: looking one up, and making one. */
#include <fcntl.h>

#include "daemon/fs/handlers.h"
#include "daemon/fs/leftovers.h"
#include "daemon/fs/pin.h"

#define BULKY_BLOCKS (64 * KIB / 512)
#define PATH_ONLY (O_PATH | O_NOFOLLOW | O_CLOEXEC)

/* Whether what a call found under this name still holds. Needs the table's lock. */
static bool is_undisturbed(const struct operand *place)
{
	return place->node->version == place->version;
}

static int note_name(struct fs_request *req, const struct operand *place, struct node *node,
		     enum entry_source source)
{
	const struct stat *attributes = &req->attributes;
	struct nodes *nodes = &req->fs->nodes;

	if (source == ENTRY_UNNAMED)
		return node->aliases ? 0 : names_add_gone(node, place->node, "(tmpfile)");

	/* A lookup can race with a rename or unlink in the directory, which then knows better. */
	if (req->rq.record.op == OP_LOOKUP && !is_undisturbed(place) && node->aliases &&
	    (node_has_name(node) || attributes->st_nlink == 0))
		return 0;
	return names_add(nodes, node, place->node, place->name,
			 S_ISDIR(attributes->st_mode) || attributes->st_nlink <= 1);
}

/* A local filesystem cannot reuse the number of an inode that we hold open. */
static uint32_t find_generation(struct fs *fs, const struct operand *place, int fd,
				const struct identity *found)
{
	uint32_t generation = 0;

	if (place->name && fs->volumes.list[found->volume].local) {
		nodes_lock(&fs->nodes);
		const struct alias *alias = names_find(&fs->nodes, place->node, place->name);
		const struct node *known = alias ? alias->node : NULL;
		if (known && known->fd >= 0 && known->identity.volume == found->volume &&
		    known->identity.inode == found->inode)
			generation = known->identity.generation;
		nodes_unlock(&fs->nodes);
	}
	return generation ? generation : volumes_generation(&fs->volumes, found->volume, fd);
}

int entry_adopt(struct fs_request *req, const struct operand *place, int fd,
		enum entry_source source)
{
	AUTO_CLOSE int owned = source == ENTRY_LOOKED_UP ? fd : -1;
	struct nodes *nodes = &req->fs->nodes;
	struct identity identity;

	int r = volumes_locate(&req->fs->volumes, req->rq.backing, fd, !req->made_empty, &identity,
			       &req->attributes);
	if (r < 0)
		return r;
	identity.generation = find_generation(req->fs, place, fd, &identity);

	nodes_lock(nodes);
	struct node *node = req->entry = nodes_obtain(nodes, &identity);
	if (node) {
		node->lookups++;
		node->bulky = req->attributes.st_blocks >= (blkcnt_t)BULKY_BLOCKS;
		r = note_name(req, place, node, source);

		/* Holding a leftover would keep it there. */
		if (owned >= 0 &&
		    !(leftovers_possible(req->fs, node) && leftovers_is_name(place->name)))
			node_set_fd(nodes, node, take_fd(&owned));
	}
	nodes_unlock(nodes);
	return node ? r : -ENOMEM;
}

static long look_up(struct fs_request *req, int dir, int flags)
{
	struct nodes *nodes = &req->fs->nodes;

	long fd = backing_openat(req->rq.backing, dir, req->at.name, PATH_ONLY | flags, 0);
	if (fd == -ENOENT && !flags) {
		nodes_lock(nodes);
		if (is_undisturbed(&req->at))
			names_remove(nodes, names_find(nodes, req->at.node, req->at.name));
		nodes_unlock(nodes);
	}
	return fd < 0 ? fd : entry_adopt(req, &req->at, (int)fd, ENTRY_LOOKED_UP);
}

static bool may_automount(const struct fs *fs, const struct node *node)
{
	return S_ISDIR(node->identity.type) && !fs->volumes.list[node->identity.volume].local;
}

static bool knows_possible_automount(struct fs_request *req)
{
	nodes_lock(&req->fs->nodes);
	const struct alias *alias = names_find(&req->fs->nodes, req->at.node, req->at.name);
	bool known = alias && may_automount(req->fs, alias->node);
	nodes_unlock(&req->fs->nodes);
	return known;
}

/* Puts what is mounted there in place of the entry that was found. If that fails, it stands. */
static long look_again(struct fs_request *req, int dir)
{
	long fd =
		BACKING_ASIDE(req->rq.backing, openat(dir, req->at.name, PATH_ONLY | O_DIRECTORY));
	if (fd < 0)
		return 0;

	struct node *first = req->entry;
	req->entry = NULL;
	int r = entry_adopt(req, &req->at, (int)fd, ENTRY_LOOKED_UP);
	nodes_lock(&req->fs->nodes);
	node_forget(&req->fs->nodes, first, 1);
	nodes_unlock(&req->fs->nodes);
	return r;
}

/* O_PATH triggers an automount, of autofs or of a server's next export, only with O_DIRECTORY. */
static long handle_lookup(struct fs_request *req)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(req, &dir);
	if (r < 0)
		return r;

	if (knows_possible_automount(req)) {
		r = look_up(req, dir.fd, O_DIRECTORY);
		return r < 0 && !req->entry ? look_up(req, dir.fd, 0) : r;
	}
	r = look_up(req, dir.fd, 0);
	return r == 0 && may_automount(req->fs, req->entry) ? look_again(req, dir.fd) : r;
}

static long resolve_made(struct fs_request *req, const struct operand *place, int dir)
{
	long fd = BACKING_ASIDE(req->rq.backing, openat(dir, place->name, PATH_ONLY));

	return fd < 0 ? fd : entry_adopt(req, place, (int)fd, ENTRY_LOOKED_UP);
}

static long make(struct fs_request *req, int dir)
{
	struct backing *backing = req->rq.backing;
	const char *name = req->at.name;

	if (req->rq.record.op == OP_SYMLINK)
		return backing_symlinkat(backing, req->rq.record.target, dir, name);

	mode_t mode = req_creation_mode(req);
	if (req->rq.record.op == OP_MKDIR)
		return backing_mkdirat(backing, dir, name, mode);
	return BACKING_SYSCALL(backing, mknodat(dir, name, mode, req->device));
}

static long handle_make(struct fs_request *req)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(req, &dir);
	if (r == 0)
		r = make(req, dir.fd);
	return r < 0 ? r : resolve_made(req, &req->at, dir.fd);
}

static long handle_link(struct fs_request *req)
{
	AUTO_UNPIN struct pin file = PIN_NONE;
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(req, &file);
	if (r == 0)
		r = pin_node(req, req->to.node, &dir);
	if (r == 0)
		r = backing_link(req->rq.backing, file.fd, dir.fd, req->to.name);
	return r < 0 ? r : resolve_made(req, &req->to, dir.fd);
}

void on_lookup(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
	struct fs_request req;

	req_init(&req, fuse, OP_LOOKUP, parent, NULL);
	req.at.name = name;
	req_serve(&req, handle_lookup);
}

void on_mknod(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	struct fs_request req;

	req_init(&req, fuse, OP_MKNOD, parent, NULL);
	req.at.name = name;
	req.device = device;
	req_set_mode(&req, mode);
	req_serve(&req, handle_make);
}

void on_mkdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode)
{
	struct fs_request req;

	req_init(&req, fuse, OP_MKDIR, parent, NULL);
	req.at.name = name;
	req_set_mode(&req, mode & ALLPERMS);
	req_serve(&req, handle_make);
}

void on_symlink(fuse_req_t fuse, const char *target, fuse_ino_t parent, const char *name)
{
	struct fs_request req;

	req_init(&req, fuse, OP_SYMLINK, parent, NULL);
	req.at.name = name;
	req.rq.record.target = target;
	req_serve(&req, handle_make);
}

void on_link(fuse_req_t fuse, fuse_ino_t node, fuse_ino_t new_parent, const char *new_name)
{
	struct fs_request req;

	req_init(&req, fuse, OP_LINK, node, NULL);
	req.to = (struct operand){.id = new_parent, .name = new_name};
	req_serve(&req, handle_link);
}
