/* Operations that answer with a directory entry: looking one up, and making one. */
#include <fcntl.h>

#include "fs/handlers.h"
#include "fs/leftovers.h"
#include "fs/pin.h"

#define BULKY_BLOCKS (MIB / 512)
#define PATH_ONLY (O_PATH | O_NOFOLLOW | O_CLOEXEC)

/* Whether what a call found under this name still holds. Needs the table's lock. */
static bool is_undisturbed(const struct operand *place)
{
	return place->node->version == place->version;
}

static int note_name(struct call *call, const struct operand *place, struct node *node,
		     enum entry_source source)
{
	const struct stat *attributes = &call->attributes;
	struct nodes *nodes = &call->fs->nodes;

	if (source == ENTRY_UNNAMED)
		return node->aliases ? 0 : names_add_gone(node, place->node, "(tmpfile)");

	/* A lookup can race with a rename or unlink in the directory, which then knows better. */
	if (call->rq.record.op == OP_LOOKUP && !is_undisturbed(place) && node->aliases &&
	    (node_has_name(node) || attributes->st_nlink == 0))
		return 0;
	return names_add(nodes, node, place->node, place->name,
			 S_ISDIR(attributes->st_mode) || attributes->st_nlink <= 1);
}

int entry_adopt(struct call *call, const struct operand *place, int fd, enum entry_source source)
{
	AUTO_CLOSE int owned = source == ENTRY_LOOKED_UP ? fd : -1;
	struct nodes *nodes = &call->fs->nodes;
	struct identity identity;

	int r = (call->made_empty ? volumes_recognize : volumes_identify)(
		&call->fs->volumes, call->rq.backing, fd, &identity, &call->attributes);
	if (r < 0)
		return r;

	nodes_lock(nodes);
	struct node *node = call->entry = nodes_obtain(nodes, &identity);
	if (node) {
		node->lookups++;
		node->bulky = call->attributes.st_blocks >= (blkcnt_t)BULKY_BLOCKS;
		r = note_name(call, place, node, source);

		/* Holding a leftover would keep it there. */
		if (owned >= 0 &&
		    !(leftovers_possible(call->fs, node) && leftovers_is_name(place->name)))
			node_set_fd(nodes, node, take_fd(&owned));
	}
	nodes_unlock(nodes);
	return node ? r : -ENOMEM;
}

static long look_up(struct call *call, int dir, int flags)
{
	struct nodes *nodes = &call->fs->nodes;

	long fd = backing_openat(call->rq.backing, dir, call->at.name, PATH_ONLY | flags, 0);
	if (fd == -ENOENT && !flags) {
		nodes_lock(nodes);
		if (is_undisturbed(&call->at))
			names_remove(nodes, names_find(nodes, call->at.node, call->at.name));
		nodes_unlock(nodes);
	}
	return fd < 0 ? fd : entry_adopt(call, &call->at, (int)fd, ENTRY_LOOKED_UP);
}

static bool may_automount(const struct fs *fs, const struct node *node)
{
	return S_ISDIR(node->identity.type) && !fs->volumes.list[node->identity.volume].local;
}

static bool knows_possible_automount(struct call *call)
{
	nodes_lock(&call->fs->nodes);
	const struct alias *alias = names_find(&call->fs->nodes, call->at.node, call->at.name);
	bool known = alias && may_automount(call->fs, alias->node);
	nodes_unlock(&call->fs->nodes);
	return known;
}

/* Puts what is mounted there in place of the entry that was found. If that fails, it stands. */
static long look_again(struct call *call, int dir)
{
	long fd = BACKING_ASIDE(call->rq.backing,
				openat(dir, call->at.name, PATH_ONLY | O_DIRECTORY));
	if (fd < 0)
		return 0;

	struct node *first = call->entry;
	call->entry = NULL;
	int r = entry_adopt(call, &call->at, (int)fd, ENTRY_LOOKED_UP);
	nodes_lock(&call->fs->nodes);
	node_forget(&call->fs->nodes, first, 1);
	nodes_unlock(&call->fs->nodes);
	return r;
}

/* O_PATH triggers an automount, of autofs or of a server's next export, only with O_DIRECTORY. */
static long handle_lookup(struct call *call)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(call, &dir);
	if (r < 0)
		return r;

	if (knows_possible_automount(call)) {
		r = look_up(call, dir.fd, O_DIRECTORY);
		return r < 0 && !call->entry ? look_up(call, dir.fd, 0) : r;
	}
	r = look_up(call, dir.fd, 0);
	return r == 0 && may_automount(call->fs, call->entry) ? look_again(call, dir.fd) : r;
}

static long resolve_made(struct call *call, const struct operand *place, int dir)
{
	long fd = BACKING_ASIDE(call->rq.backing, openat(dir, place->name, PATH_ONLY));

	return fd < 0 ? fd : entry_adopt(call, place, (int)fd, ENTRY_LOOKED_UP);
}

static long make(struct call *call, int dir)
{
	struct backing *backing = call->rq.backing;
	const char *name = call->at.name;

	if (call->rq.record.op == OP_SYMLINK)
		return backing_symlinkat(backing, call->rq.record.target, dir, name);

	mode_t mode = call_creation_mode(call);
	if (call->rq.record.op == OP_MKDIR)
		return backing_mkdirat(backing, dir, name, mode);
	return BACKING_SYSCALL(backing, mknodat(dir, name, mode, call->device));
}

static long handle_make(struct call *call)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(call, &dir);
	if (r == 0)
		r = make(call, dir.fd);
	return r < 0 ? r : resolve_made(call, &call->at, dir.fd);
}

static long handle_link(struct call *call)
{
	AUTO_UNPIN struct pin file = PIN_NONE;
	AUTO_UNPIN struct pin dir = PIN_NONE;

	long r = pin_subject(call, &file);
	if (r == 0)
		r = pin_node(call, call->to.node, &dir);
	if (r == 0)
		r = backing_link(call->rq.backing, file.fd, dir.fd, call->to.name);
	return r < 0 ? r : resolve_made(call, &call->to, dir.fd);
}

void on_lookup(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
	struct call call;

	call_init(&call, fuse, OP_LOOKUP, parent, NULL);
	call.at.name = name;
	call_serve(&call, handle_lookup);
}

void on_mknod(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	struct call call;

	call_init(&call, fuse, OP_MKNOD, parent, NULL);
	call.at.name = name;
	call.device = device;
	call_set_mode(&call, mode);
	call_serve(&call, handle_make);
}

void on_mkdir(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode)
{
	struct call call;

	call_init(&call, fuse, OP_MKDIR, parent, NULL);
	call.at.name = name;
	call_set_mode(&call, mode & ALLPERMS);
	call_serve(&call, handle_make);
}

void on_symlink(fuse_req_t fuse, const char *target, fuse_ino_t parent, const char *name)
{
	struct call call;

	call_init(&call, fuse, OP_SYMLINK, parent, NULL);
	call.at.name = name;
	call.rq.record.target = target;
	call_serve(&call, handle_make);
}

void on_link(fuse_req_t fuse, fuse_ino_t node, fuse_ino_t new_parent, const char *new_name)
{
	struct call call;

	call_init(&call, fuse, OP_LINK, node, NULL);
	call.to = (struct operand){.id = new_parent, .name = new_name};
	call_serve(&call, handle_link);
}
