#include "daemon/monitor/shared.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/util.h"

/* Sealed, since a program that cut it short would kill us with SIGBUS. */
int shared_memory_new(const char *name, size_t size, void **memory)
{
	AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
		return -errno;
	*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return *memory == MAP_FAILED ? -errno : take_fd(&fd);
}
