/* Only listed ioctls are forwarded: the arguments of others may hold descriptors and pointers. */
#include "daemon/fs/ioctl.h"

#include <linux/fs.h>
#include <string.h>

#include "base/proc.h"
#include "daemon/fs/handlers.h"
#include "daemon/fs/lfs.h"
#include "daemon/fs/mirror.h"
#include "daemon/fs/stores.h"

#define ARGUMENT_ROOM 64
#define ANY_STORE 0

struct route {
	unsigned command;
	uint32_t store; /* the type of filesystem on which the number has this meaning */
	long (*carry)(struct fs_request *req);
	bool changes;
	size_t reach; /* how much of the caller's memory the store may use, if FUSE cannot carry it
		       */
	size_t reply; /* how much of the declared output the store fills */
};

struct ioctl_call {
	struct fs_request req;
	const struct route *route; /* or null */
	pid_t tid;
	void *address;
	struct mirror mirror;
};

static struct ioctl_call *ioctl_of(struct fs_request *req)
{
	return CONTAINER_OF(req, struct ioctl_call, req);
}

static long forward(struct fs_request *req, void *argument)
{
	return BACKING_SYSCALL(req->rq.backing,
			       ioctl(req->at.handle->fd, req->rq.record.command, argument));
}

static long carry_flat(struct fs_request *req)
{
	char *argument = req->rq.scratch;

	memset(argument, 0, ARGUMENT_ROOM);
	if (req->data_size > 0)
		memcpy(argument, req->data, req->data_size);
	return forward(req, argument);
}

static int explain_access(struct fs_request *req, int error)
{
	const struct record_request *record = &req->rq.record;

	if (error == 0 || error == -EFAULT || error == -ENOMEM)
		return error;
	if (!atomic_exchange(&req->fs->volumes.warned_of_memory, true))
		log_message(
			req->fs->log,
			"ioctl %#x on %s fails with EPERM, as will others like it: flowfs cannot reach its argument in the memory of pid %d (%s). That takes the right to ptrace it (see kernel.yama.ptrace_scope); or set striping on the directory before the job",
			record->command, record->path ? record->path : "?", record->pid,
			strerror(-error));
	return -EPERM;
}

static int read_caller(struct fs_request *req, const void *address)
{
	struct ioctl_call *io = ioctl_of(req);

	int r = req_act_as_daemon(req);
	if (r < 0)
		return r;
	r = mirror_read(&io->mirror, io->tid, address, io->route->reach);

	/* A caller that has had its answer may have put anything there. */
	if (req->rq.abandoned)
		return -ECANCELED;
	return r < 0 ? explain_access(req, r) : req_act_as_caller(req);
}

static long carry_mirrored(struct fs_request *req)
{
	struct ioctl_call *io = ioctl_of(req);
	int r = read_caller(req, io->address);

	return r < 0 ? r : forward(req, io->mirror.bytes);
}

/* The request for an ioctl lacks it. */
static int read_umask(pid_t tid)
{
	AUTO_FREE char *status = NULL;

	ssize_t r = proc_read(tid, "status", &status);
	if (r < 0)
		return (int)r;

	const char *field = proc_field(status, "Umask");
	return *field ? (int)strtol(field, NULL, 8) : -ESRCH;
}

static long carry_new_file(struct fs_request *req)
{
	struct ioctl_call *io = ioctl_of(req);
	struct beegfs_new_file file;

	if (req->data_size != sizeof(file))
		return -EINVAL;
	memcpy(&file, req->data, sizeof(file));

	int mask = read_umask(io->tid);
	int r = read_caller(req, file.name);
	if (r < 0 || mask < 0)
		return r < 0 ? r : explain_access(req, mask);

	file.name = io->mirror.bytes;
	file.mode = backing_apply_umask(req->rq.backing, file.mode, mask);
	return forward(req, &file);
}

static const struct route routes[] = {
	{FS_IOC_GETFLAGS, ANY_STORE, carry_flat, .reply = ARGUMENT_ROOM},
	{FS_IOC_SETFLAGS, ANY_STORE, carry_flat, .changes = true},
	{FS_IOC_GETVERSION, ANY_STORE, carry_flat, .reply = ARGUMENT_ROOM},
	{FS_IOC_FSGETXATTR, ANY_STORE, carry_flat, .reply = ARGUMENT_ROOM},
	{FS_IOC_FSSETXATTR, ANY_STORE, carry_flat, .changes = true},

	{LUSTRE_GET_FLAGS, LUSTRE_TYPE, carry_flat, .reply = sizeof(int)},
	{LUSTRE_SET_FLAGS, LUSTRE_TYPE, carry_flat, .changes = false},
	{LUSTRE_CLEAR_FLAGS, LUSTRE_TYPE, carry_flat, .changes = false},
	{LUSTRE_SET_DEFAULT_DIRECTORY_STRIPE, LUSTRE_TYPE, carry_flat, .changes = true},
	{LUSTRE_SET_STRIPE, LUSTRE_TYPE, carry_mirrored, .changes = true,
	 .reach = LUSTRE_LAYOUT_MAX},
	{LUSTRE_GET_STRIPE, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_LAYOUT_MAX},
	{LUSTRE_ADVISE, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_ADVICE_MAX},
	{LUSTRE_SET_STRIPE_NEW, LUSTRE_TYPE, carry_mirrored, .changes = true,
	 .reach = LUSTRE_LAYOUT_MAX},
	{LUSTRE_GET_STRIPE_NEW, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_LAYOUT_MAX},
	{LUSTRE_GET_DIRECTORY_STRIPE, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_STRIPE_BY_NAME, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_INFO_BY_NAME, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_INFO_BY_NAME_OLD, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_INFO, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_INFO_OLD, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_INFO_MAX},
	{LUSTRE_GET_DATA_NAME, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_CLIENT_NAME, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_METADATA_NAME, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_COUNT_TARGETS, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_FID, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_PARENT, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_MDT, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_MDT_OF_FID, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_CONNECT_FLAGS, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_DATA_VERSION, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_HSM_STATE, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},
	{LUSTRE_GET_HSM_ACTION, LUSTRE_TYPE, carry_mirrored, .reach = LUSTRE_SMALL_MAX},

	{BEEGFS_GET_STRIPE, BEEGFS_TYPE, carry_flat, .reply = BEEGFS_STRIPE_SIZE},
	{BEEGFS_TEST, BEEGFS_TYPE, carry_mirrored, .reach = BEEGFS_SIGNATURE_SIZE},
	{BEEGFS_MAKE_FILE, BEEGFS_TYPE, carry_new_file, .changes = true, .reach = BEEGFS_NAME_MAX},
};

static const struct route *find_route(unsigned command)
{
	for (size_t i = 0; i < COUNT_OF(routes); i++)
		if (routes[i].command == command)
			return &routes[i];
	return NULL;
}

static long handle_ioctl(struct fs_request *req)
{
	const struct route *route = ioctl_of(req)->route;

	if (!route)
		lfs_explain_ioctl(req);
	if (!route || (!route->reach && req->data_size > ARGUMENT_ROOM))
		return -ENOTTY;
	if (route->store != ANY_STORE &&
	    route->store != volumes_type(&req->fs->volumes, req->at.node))
		return -ENOTTY;
	return route->carry(req);
}

long ioctl_deliver(struct fs_request *req, long result)
{
	const struct mirror *mirror = &ioctl_of(req)->mirror;

	if (mirror->size == 0)
		return result;

	/* After a failure too: a list of advice has results up to the piece that failed. */
	int r = req_act_as_daemon(req);
	if (r == 0)
		r = explain_access(req, mirror_write_changes(mirror));
	return r < 0 ? r : result;
}

void on_ioctl(fuse_req_t fuse, fuse_ino_t node, unsigned command, void *argument,
	      struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
	      size_t output_size)
{
	const struct route *route = find_route(command);
	struct ioctl_call io = {
		.route = route,
		.tid = fuse_req_ctx(fuse)->pid,
		.address = argument,
	};
	struct fs_request *req = &io.req;

	(void)flags;
	req_init(req, fuse, OP_IOCTL, node, file);
	req->rq.record.has = HAS_COMMAND;
	req->rq.record.command = command;
	req->rq.record.size = route ? MIN(output_size, route->reply) : 0;
	req->data = input;
	req->data_size = input_size;
	req->changes = route && route->changes;
	req->on_open_file = !req->changes;
	req_serve(req, handle_ioctl);
	mirror_free(&io.mirror);
}
