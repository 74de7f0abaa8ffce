#include "daemon/serve/old_kernel.h"

#include <fcntl.h>

#include "base/util.h"

#define MINOR_OF_LINUX_5_14 34
#define MINOR_OF_LINUX_6_2 38
#define MINOR_OF_LINUX_6_9 40

/* Changes of writer with no close between them. Programs that write in turn make none. */
#define ENOUGH_HANDOVERS 3

/* For all of the daemon's mounts. */
static atomic_bool told_of_mapping;
static atomic_bool told_of_writes;

void old_kernel_init(struct old_kernel *kernel, uint32_t protocol_minor, uint64_t offered_flags)
{
	kernel->cannot_map = !(offered_flags & DIRECT_IO_ALLOW_MMAP);
	kernel->may_hold_all_pages = protocol_minor < MINOR_OF_LINUX_5_14;

	/* The first kernels that could map such files paid for it with parallel writes. */
	kernel->serialises =
		protocol_minor < (kernel->cannot_map ? MINOR_OF_LINUX_6_2 : MINOR_OF_LINUX_6_9);
}

void old_kernel_see_open(struct old_kernel *kernel, struct log *log,
			 const struct fuse_in_header *message)
{
	const struct fuse_open_in *open = (const void *)(message + 1); /* CREATE's starts alike */

	if (kernel->serialises)
		kernel->uncached = true;

	/* The kernel refuses the mapping itself, so this is the only sign of one. */
	if (kernel->cannot_map && (open->flags & O_ACCMODE) == O_RDWR &&
	    !atomic_exchange(&told_of_mapping, true))
		log_message(
			log,
			"note: a file was opened for reading and writing, and this kernel cannot map it shared; if mmap fails with ENODEV, or SQLite with a disk I/O error, use --cache kernel or Linux 6.6");
}

void old_kernel_see_request(struct old_kernel *kernel, struct log *log,
			    const struct fuse_in_header *message)
{
	if (!kernel->uncached || told_of_writes)
		return;

	struct written_file *file = &kernel->written[message->nodeid % COUNT_OF(kernel->written)];
	if (message->opcode == FUSE_FLUSH && file->node == message->nodeid)
		file->node = 0;
	if (message->opcode != FUSE_WRITE || message->pid == 0)
		return;

	uint32_t before = atomic_exchange(&file->writer, message->pid);
	if (atomic_exchange(&file->node, message->nodeid) != message->nodeid)
		file->handovers = 0;
	else if (before != message->pid && ++file->handovers >= ENOUGH_HANDOVERS &&
		 !atomic_exchange(&told_of_writes, true))
		log_message(
			log,
			"note: several processes or threads write one file, and " WRITES_TAKE_TURNS
			"; that wait is not the store's, and a file for each writer avoids it");
}
