#include "daemon/fs/mirror.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

int mirror_read(struct mirror *mirror, pid_t tid, const void *address, size_t reach)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t room = (reach + page - 1) / page * page;
	size_t mapping_size = 2 * room + page;

	char *mapping = mmap(NULL, mapping_size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (mapping == MAP_FAILED)
		return -errno;
	*mirror = (struct mirror){
		.tid = tid,
		.address = (char *)address,
		.original = mapping,
		.mapping = mapping,
		.mapping_size = mapping_size,
	};

	char *guard = mapping + 2 * room;
	if (mprotect(guard, page, PROT_NONE) < 0)
		return -errno;

	ssize_t size = process_vm_readv(tid, &(struct iovec){mirror->original, reach}, 1,
					&(struct iovec){mirror->address, reach}, 1, 0);
	if (size < 0)
		return -errno;
	mirror->size = size;
	mirror->bytes = memcpy(guard - size, mirror->original, size);
	return 0;
}

int mirror_write_changes(const struct mirror *mirror)
{
	size_t start = 0;
	size_t end = mirror->size;

	while (start < end && mirror->bytes[start] == mirror->original[start])
		start++;
	while (start < end && mirror->bytes[end - 1] == mirror->original[end - 1])
		end--;
	if (start == end)
		return 0;

	size_t size = end - start;
	ssize_t written =
		process_vm_writev(mirror->tid, &(struct iovec){mirror->bytes + start, size}, 1,
				  &(struct iovec){mirror->address + start, size}, 1, 0);
	if (written < 0)
		return -errno;
	return (size_t)written == size ? 0 : -EFAULT;
}

void mirror_free(struct mirror *mirror)
{
	if (mirror->mapping)
		munmap(mirror->mapping, mirror->mapping_size);
}
