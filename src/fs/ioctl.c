/* Only listed ioctls are forwarded: the arguments of others may hold descriptors and pointers. */
#include "fs/ioctl.h"

#include <linux/fs.h>
#include <string.h>

#include "base/proc.h"
#include "fs/handlers.h"
#include "fs/mirror.h"
#include "fs/stores.h"

#define ARGUMENT_ROOM 64
#define ANY_STORE 0

struct route {
	unsigned command;
	uint32_t store; /* the type of filesystem on which the number has this meaning */
	long (*carry)(struct call *call);
	bool changes;
	size_t reach; /* how much of the caller's memory the store may use, if FUSE cannot carry it
		       */
	size_t reply; /* how much of the declared output the store fills */
};

struct ioctl_call {
	struct call call;
	const struct route *route; /* or null */
	pid_t tid;
	void *address;
	struct mirror mirror;
};

static struct ioctl_call *ioctl_of(struct call *call)
{
	return CONTAINER_OF(call, struct ioctl_call, call);
}

static long forward(struct call *call, void *argument)
{
	return BACKING_SYSCALL(call->rq.backing,
			       ioctl(call->at.handle->fd, call->rq.record.command, argument));
}

static long carry_flat(struct call *call)
{
	char *argument = call->rq.scratch;

	memset(argument, 0, ARGUMENT_ROOM);
	if (call->data_size > 0)
		memcpy(argument, call->data, call->data_size);
	return forward(call, argument);
}

static int explain_access(struct call *call, int error)
{
	const struct record_request *record = &call->rq.record;

	if (error == 0 || error == -EFAULT || error == -ENOMEM)
		return error;
	if (!atomic_exchange(&call->fs->volumes.warned_of_memory, true))
		log_message(
			call->fs->log,
			"ioctl %#x on %s fails with EPERM, as will others like it: flowfs cannot reach its argument in the memory of pid %d (%s). That takes the right to ptrace it (see kernel.yama.ptrace_scope); or set striping on the directory before the job",
			record->command, record->path ? record->path : "?", record->pid,
			strerror(-error));
	return -EPERM;
}

static int read_caller(struct call *call, const void *address)
{
	struct ioctl_call *io = ioctl_of(call);

	int r = call_act_as_daemon(call);
	if (r < 0)
		return r;
	r = mirror_read(&io->mirror, io->tid, address, io->route->reach);

	/* A caller that has had its answer may have put anything there. */
	if (call->rq.abandoned)
		return -ECANCELED;
	return r < 0 ? explain_access(call, r) : call_act_as_caller(call);
}

static long carry_mirrored(struct call *call)
{
	struct ioctl_call *io = ioctl_of(call);
	int r = read_caller(call, io->address);

	return r < 0 ? r : forward(call, io->mirror.bytes);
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

static long carry_new_file(struct call *call)
{
	struct ioctl_call *io = ioctl_of(call);
	struct beegfs_new_file file;

	if (call->data_size != sizeof(file))
		return -EINVAL;
	memcpy(&file, call->data, sizeof(file));

	int mask = read_umask(io->tid);
	int r = read_caller(call, file.name);
	if (r < 0 || mask < 0)
		return r < 0 ? r : explain_access(call, mask);

	file.name = io->mirror.bytes;
	file.mode = backing_apply_umask(call->rq.backing, file.mode, mask);
	return forward(call, &file);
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

static long handle_ioctl(struct call *call)
{
	const struct route *route = ioctl_of(call)->route;

	if (!route || call->data_size > ARGUMENT_ROOM)
		return -ENOTTY;
	if (route->store != ANY_STORE &&
	    route->store != volumes_type(&call->fs->volumes, call->at.node))
		return -ENOTTY;
	return route->carry(call);
}

long ioctl_deliver(struct call *call, long result)
{
	const struct mirror *mirror = &ioctl_of(call)->mirror;

	if (mirror->size == 0)
		return result;

	/* After a failure too: a list of advice has results up to the piece that failed. */
	int r = call_act_as_daemon(call);
	if (r == 0)
		r = explain_access(call, mirror_write_changes(mirror));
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
	struct call *call = &io.call;

	(void)flags;
	call_init(call, fuse, OP_IOCTL, node, file);
	call->rq.record.has = HAS_COMMAND;
	call->rq.record.command = command;
	call->rq.record.size = route ? MIN(output_size, route->reply) : 0;
	call->data = input;
	call->data_size = input_size;
	call->changes = route && route->changes;
	call->on_open_file = !call->changes;
	call_serve(call, handle_ioctl);
	mirror_free(&io.mirror);
}
