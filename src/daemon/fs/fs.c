#include "daemon/fs/fs.h"

#include "daemon/fs/handlers.h"

static void on_forget_many(fuse_req_t fuse, size_t count, struct fuse_forget_data *items)
{
	struct fs *fs = fuse_req_userdata(fuse);
	struct nodes *nodes = &fs->nodes;

	fuse_reply_none(fuse);
	for (size_t i = 0; i < count; i++) {
		nodes_lock(nodes);
		node_forget(nodes, nodes_find(nodes, items[i].ino), items[i].nlookup);
		nodes_unlock_promptly(nodes, &fs->closer);
	}
}

static void on_forget(fuse_req_t fuse, fuse_ino_t node, uint64_t lookups)
{
	on_forget_many(fuse, 1, &(struct fuse_forget_data){node, lookups});
}

static void on_any_getattr(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	const struct fs *fs = fuse_req_userdata(fuse);
	const struct stat root = {.st_mode = S_IFDIR | S_IRWXU,
				  .st_nlink = 1,
				  .st_uid = fs->ids.uid,
				  .st_gid = fs->ids.gid};

	if (fs->introducing)
		fuse_reply_attr(fuse, &root, 0);
	else
		on_getattr(fuse, node, file);
}

static void on_any_statfs(fuse_req_t fuse, fuse_ino_t node)
{
	pid_t prober = ((const struct fs *)fuse_req_userdata(fuse))->prober;

	if (prober && fuse_req_ctx(fuse)->pid == prober)
		fuse_reply_err(fuse, FS_PROBE_ERROR);
	else
		on_statfs(fuse, node);
}

const struct fuse_lowlevel_ops fs_operations = {
	.lookup = on_lookup,
	.forget = on_forget,
	.forget_multi = on_forget_many,
	.getattr = on_any_getattr,
	.setattr = on_setattr,
	.readlink = on_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.symlink = on_symlink,
	.rename = on_rename,
	.link = on_link,
	.open = on_open,
	.read = on_read,
	.write = on_write,
	.flush = on_flush,
	.release = on_release,
	.fsync = on_fsync,
	.opendir = on_opendir,
	.readdir = on_readdir,
	.releasedir = on_releasedir,
	.fsyncdir = on_fsyncdir,
	.statfs = on_any_statfs,
	.setxattr = on_setxattr,
	.getxattr = on_getxattr,
	.listxattr = on_listxattr,
	.removexattr = on_removexattr,
	.access = on_access,
	.create = on_create,
	.getlk = on_getlk,
	.setlk = on_setlk,
	.ioctl = on_ioctl,
	.flock = on_flock,
	.fallocate = on_fallocate,
	.copy_file_range = on_copy_file_range,
	.lseek = on_lseek,
};

int fs_new(struct fs **fs, int root_fd, const struct config *config, struct backing_engine *engine,
	   struct log *log, unsigned fd_cache)
{
	AUTO_CLOSE int fd = root_fd;
	AUTO_FREE struct fs *fresh = calloc(1, sizeof(*fresh));
	if (!fresh)
		return -ENOMEM;

	fresh->config = config;
	fresh->engine = engine;
	fresh->log = log;
	pthread_mutex_init(&fresh->volumes.lock, NULL);
	pthread_mutex_init(&fresh->mpi_io.lock, NULL);
	closer_init(&fresh->closer);

	struct backing backing = {.engine = engine};
	struct identity root;
	struct stat attributes;
	int r = volumes_identify(&fresh->volumes, &backing, fd, &root, &attributes);
	if (r == 0)
		r = nodes_init(&fresh->nodes, take_fd(&fd), &root, fd_cache);
	if (r < 0)
		return r;

	*fs = fresh;
	fresh = NULL;
	return 0;
}

void fs_free(struct fs *fs)
{
	/* The kernel drops the releases that it has not sent when the mount ends. */
	while (!LIST_EMPTY(&fs->handles)) {
		struct handle *handle = LIST_FIRST(&fs->handles);

		handle_retire(fs, handle);
		handle_put(fs, handle);
	}
	nodes_destroy(&fs->nodes);
	free(fs->mpi_io.threads);
	if (closer_stop(&fs->closer))
		free(fs);
}

void fs_set_prefix(struct fs *fs, const char *prefix)
{
	fs->nodes.prefix = prefix;
}

void fs_map_only_own_ids(struct fs *fs)
{
	pthread_mutex_init(&fs->ids.lock, NULL);
	fs->ids.uid = getuid();
	fs->ids.gid = getgid();
	fs->ids.only_own = true;
}

int fs_introduce_root(struct fs *fs, const char *mountpoint)
{
	struct stat ignored;

	fs->introducing = true;
	int r = (int)or_errno(stat(mountpoint, &ignored));
	fs->introducing = false;
	return r;
}

void fs_expect_probe(struct fs *fs, pid_t tid)
{
	fs->prober = tid;
}

void fs_set_own_device(struct fs *fs, dev_t device)
{
	fs->volumes.own_device = device;
}

size_t fs_each_open_file(struct fs *fs, void (*visit)(const struct open_file *, void *context),
			 void *context)
{
	char buffer[RECORD_PATH_MAX];
	const struct handle *handle;
	size_t count = 0;

	nodes_lock(&fs->nodes);
	LIST_FOREACH(handle, &fs->handles, fs_link) {
		count++;
		if (visit)
			visit(&(struct open_file){handle->node->id,
						  names_path(&fs->nodes, handle->node,
							     handle->alias, NULL, buffer),
						  &handle->opener.process, handle->writable},
			      context);
	}
	nodes_unlock(&fs->nodes);
	return count;
}

struct node_list {
	uint64_t *ids;
	size_t count;
};

static void note_if_writable(const struct open_file *file, void *context)
{
	struct node_list *list = context;
	uint64_t *longer =
		file->writable ? reallocarray(list->ids, list->count + 1, sizeof(*longer)) : NULL;

	if (longer) {
		list->ids = longer;
		longer[list->count++] = file->node;
	}
}

/* Only a file that is open for writing can have dirty pages, and invalidation writes them out. */
void fs_flush_caches(struct fs *fs, struct fuse_session *session)
{
	struct node_list list = {0};

	fs_each_open_file(fs, note_if_writable, &list);
	for (size_t i = 0; i < list.count; i++)
		fuse_lowlevel_notify_inval_inode(session, list.ids[i], 0, 0);
	free(list.ids);
}

size_t fs_count_nodes(struct fs *fs)
{
	nodes_lock(&fs->nodes);
	size_t count = fs->nodes.count;
	nodes_unlock(&fs->nodes);
	return count;
}
