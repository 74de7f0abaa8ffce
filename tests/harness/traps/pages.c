/* Mappings, copies and splices beside transfers. */
#include "traps.h"

#include <linux/aio_abi.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

static char *map(int fd, int sharing)
{
	char *pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, sharing, fd, 0);

	MUST(pages != MAP_FAILED);
	return pages;
}

SCENARIO(mapping_after_writes)
{
	int fd = used("f");
	char *pages;

	WROTE(pwrite(fd, "far", 3, 3 * PAGE));
	pages = map(fd, MAP_SHARED);
	digest(pages, 4 * PAGE);
	pages[1] = 'm';
	GOT(pread(fd, buffer, 10, 0));
}

static void write_under(const char *pages, int fd)
{
	digest(pages, PAGE);
	WROTE(pwrite(fd, "new", 3, 2));
	digest(pages, PAGE);
	WROTE(pwrite(fd, "far", 3, 3 * PAGE));
	digest(pages, 4 * PAGE);
}

SCENARIO(writes_after_mapping)
{
	int fd = used("f");
	int other = used("g");

	write_under(map(fd, MAP_SHARED), fd);
	write_under(map(other, MAP_PRIVATE), other);
}

SCENARIO(raw_mapping_after_fstat)
{
	int fd = used("f");
	long address = syscall(SYS_mmap, NULL, 4 * PAGE, PROT_READ, MAP_SHARED, fd, 0L);

	SHOW(size_of(fd));
	write_under((char *)address, fd); // NOLINT(performance-no-int-to-ptr)
}

SCENARIO(writes_after_raw_mapping)
{
	int fd = used("f");
	long address = syscall(SYS_mmap, NULL, 4 * PAGE, PROT_READ, MAP_SHARED, fd, 0L);

	write_under((char *)address, fd); // NOLINT(performance-no-int-to-ptr)
}

SCENARIO(mapping_grown_into_before_a_touch)
{
	int fd = used("f");
	char *pages = map(fd, MAP_SHARED);

	WROTE(pwrite(fd, "far", 3, 3 * PAGE));
	SHOW(pages[3 * PAGE]);
}

SCENARIO(mapping_again)
{
	int fd = used("f");

	for (int i = 0; i < 3; i++) {
		char *pages = map(fd, MAP_SHARED);

		digest(pages, PAGE);
		munmap(pages, 4 * PAGE);
		close(fd);
		fd = open("f", O_RDWR);
		WROTE(pwrite(fd, "changed", 7, i * 7L));
	}
}

static void pass(int from, int to)
{
	char token = 0;

	MUST(write(to, &token, 1) == 1 && read(from, &token, 1) == 1);
}

SCENARIO(mapping_in_another_process)
{
	int fd = used("f");
	int down[2] = {0};
	int up[2] = {0};
	pid_t child;

	MUST(pipe(down) == 0 && pipe(up) == 0);
	child = fork();
	if (child == 0) {
		char *pages = map(open("f", O_RDWR), MAP_SHARED);

		pages[0] = 'm';
		pass(down[0], up[1]);
		digest(pages, 4 * PAGE);
		pages[3 * PAGE] = 'M';
		pass(down[0], up[1]);
		_exit(0);
	}
	close(up[1]);
	MUST(read(up[0], buffer, 1) == 1);
	GOT(pread(fd, buffer, 10, 0));
	WROTE(pwrite(fd, "new", 3, 2));
	WROTE(pwrite(fd, "far", 3, 3 * PAGE));
	pass(up[0], down[1]);
	GOT(pread(fd, buffer, 10, 3 * PAGE));
	MUST(write(down[1], "", 1) == 1);
	reap(child);
}

SCENARIO(sendfile_after_writes)
{
	int fd = used("f");
	int copy = used("g");

	for (int i = 0; i < 3; i++) {
		WROTE(pwrite(fd, "changed", 7, i * 9L));
		WROTE(sendfile(copy, fd, &(off_t){0}, 100));
		WROTE(write(copy, "|", 1));
	}
}

SCENARIO(splice_after_writes)
{
	int fd = used("f");
	int ends[2];

	MUST(pipe2(ends, O_NONBLOCK) == 0);
	for (int i = 0; i < 3; i++) {
		WROTE(pwrite(fd, "changed", 7, i * 9L));
		GOT(splice(fd, &(off64_t){0}, ends[1], NULL, 100, 0));
		SHOW(read(ends[0], buffer, 100));
		digest(buffer, 100);
	}
	SHOW(write(ends[1], "piped", 5));
	WROTE(splice(ends[0], NULL, fd, NULL, 5, 0));
	GOT(pread(fd, buffer, 100, 0));
}

SCENARIO(copy_file_range_after_writes)
{
	int fd = used("f");
	int copy = used("g");

	for (int i = 0; i < 3; i++) {
		WROTE(pwrite(fd, "changed", 7, i * 9L));
		WROTE(copy_file_range(fd, &(off64_t){0}, copy, NULL, 100, 0));
		WROTE(write(copy, "|", 1));
		GOT(pread(copy, buffer, 100, 0));
	}
}

SCENARIO(asynchronous_read_after_writes)
{
	int fd = used("f");
	aio_context_t context = 0;
	struct iocb request = {.aio_fildes = open("f", O_RDONLY | O_DIRECT),
			       .aio_buf = (unsigned long)buffer,
			       .aio_nbytes = 2 * PAGE};
	struct iocb *requests = &request;
	struct io_event event;

	WROTE(pwrite(fd, buffer, PAGE, PAGE));
	MUST(syscall(SYS_io_setup, 1, &context) == 0);
	MUST(syscall(SYS_io_submit, context, 1, &requests) == 1);
	MUST(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1);
	GOT(event.res);
}

SCENARIO(sizes_after_writes)
{
	int fd = used("f");

	SHOW(size_of(fd));
	WROTE(pwrite(fd, "far", 3, 100));
	SHOW(lseek(fd, 0, SEEK_END));
	WROTE(write(fd, "more", 4));
	SHOW(lseek(fd, 0, SEEK_HOLE));
	WROTE(write(fd, "more", 4));
	GOT(syscall(SYS_pread64, fd, buffer, 200, 0));
	SHOW(ftruncate(fd, 10));
	WROTE(pwrite(fd, "far", 3, 50));
	SHOW(ftruncate(fd, 10));
	SHOW(size_of(fd));
	close(open("f", O_WRONLY | O_TRUNC));
	GOT(pread(fd, buffer, 100, 0));
}
