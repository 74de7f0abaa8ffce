/* Preloaded, says on stderr when it sees a write to descriptor 3, and passes it on. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): reserved names
ssize_t write(int fd, const void *data, size_t size)
{
	ssize_t (*next)(int, const void *, size_t);

	*(void **)&next = dlsym(RTLD_NEXT, "write");
	if (fd == 3)
		dprintf(2, "tracer saw %zu\n", size);
	return next(fd, data, size);
}
