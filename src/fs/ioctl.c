/* Only ioctls with a plain argument of fixed size are forwarded: others hold fds and pointers. */
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "fs/handlers.h"

#define ARGUMENT_ROOM 64

static bool is_forwarded(unsigned command)
{
	static const unsigned commands[] = {
		FS_IOC_GETFLAGS,   FS_IOC_SETFLAGS,   FS_IOC_GETVERSION,
		FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR,
	};

	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (commands[i] == command)
			return true;
	return false;
}

static long handle_ioctl(struct call *call)
{
	unsigned command = call->rq.record.command;
	char *argument = call->rq.scratch;

	if (!is_forwarded(command) || call->data_size > ARGUMENT_ROOM ||
	    call->rq.record.size > ARGUMENT_ROOM)
		return -ENOTTY;

	memset(argument, 0, ARGUMENT_ROOM);
	if (call->data_size > 0)
		memcpy(argument, call->data, call->data_size);
	return BACKING_SYSCALL(call->rq.backing, ioctl(call->at.handle->fd, command, argument));
}

void on_ioctl(fuse_req_t fuse, fuse_ino_t node, unsigned command, void *argument,
	      struct fuse_file_info *file, unsigned flags, const void *input, size_t input_size,
	      size_t output_size)
{
	struct call call;

	(void)argument;
	(void)flags;
	call_init(&call, fuse, OP_IOCTL, node, file);
	call.rq.record.has = HAS_COMMAND;
	call.rq.record.command = command;
	call.rq.record.size = output_size;
	call.data = input;
	call.data_size = input_size;
	call.changes = is_forwarded(command) && input_size > 0;
	call.on_open_file = !call.changes;
	call_serve(&call, handle_ioctl);
}
