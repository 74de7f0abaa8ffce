/* Descriptors and their flags, changed in unusual ways. */
#include "traps.h"

#include <sys/resource.h>
#include <sys/stat.h>

static int raw_open(const char *name, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, name, flags, 0644);
}

/* Calls ACT for the descriptors that the program did not open, which are above OURS. */
static void each_foreign(int ours, void (*act)(int fd))
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	for (int fd = ours + 1; fd < (int)limit.rlim_cur && fd < 70000; fd++)
		if (syscall(SYS_fcntl, fd, F_GETFD) >= 0)
			act(fd);
}

SCENARIO(reused_after_fclose)
{
	int fd = used("f");

	MUST(fclose(fdopen(fd, "w")) == 0);
	SHOW(write(fd, "closed", 6));
	MUST(fileno(fopen("g", "w")) == fd);
	WROTE(write(fd, "to g", 4));
}

SCENARIO(reused_after_raw_calls)
{
	int fd = used("f");
	int other = used("g");
	int ends[2];

	syscall(SYS_close, fd);
	MUST(raw_open("h", O_RDWR | O_CREAT) == fd);
	WROTE(write(fd, "to h", 4));
	syscall(SYS_dup3, other, fd, 0);
	WROTE(write(fd, "to g", 4));
	MUST(pipe(ends) == 0);
	syscall(SYS_dup3, ends[1], fd, 0);
	SHOW(write(fd, "to the pipe", 11));
	SHOW(read(ends[0], buffer, 100));
	syscall(SYS_dup3, other, ends[0], 0);
	WROTE(write(ends[0], "once a pipe", 11));
	syscall(SYS_dup3, raw_open("/dev/null", O_WRONLY), other, 0);
	SHOW(write(other, "to nothing", 10));
}

SCENARIO(reopened_with_other_flags)
{
	int fd = used("f");
	int flags[] = {O_RDONLY, O_WRONLY, O_RDWR | O_APPEND, O_PATH, O_RDWR, O_ACCMODE};

	for (int i = 0; i < 6; i++) {
		syscall(SYS_close, fd);
		MUST(raw_open("f", flags[i]) == fd);
		WROTE(write(fd, "abcdef", i + 1));
		GOT(pread(fd, buffer, 4, 0));
		SHOW(position(fd));
	}
}

SCENARIO(name_and_inode_reused)
{
	for (int i = 0; i < 5; i++) {
		int fd = used("f");

		WROTE(write(fd, "abcde", i + 1));
		SHOW(size_of(fd));
		SHOW(i % 2 ? rename("f", "kept") : unlink("f"));
		WROTE(write(fd, "after", 5));
		GOT(pread(fd, buffer, 100, 0));
		syscall(SYS_close, fd);
	}
}

SCENARIO(all_closed_at_once)
{
	used("f");
	closefrom(3);
	for (char name[] = "a"; name[0] < 'f'; name[0]++)
		SHOW(used(name));
	close_range(4, ~0U, 0);
	WROTE(write(3, "to a", 4));
	SHOW(used("g"));
}

static void raw_close(int fd)
{
	syscall(SYS_close, fd);
}

static void cover(int fd)
{
	syscall(SYS_dup3, 4, fd, 0);
}

SCENARIO(foreign_descriptors_closed)
{
	int fd = used("f");

	each_foreign(fd, raw_close);
	WROTE(write(fd, "to f", 4));
	GOT(pread(fd, buffer, 100, 0));
	used("g");
}

SCENARIO(foreign_descriptors_replaced)
{
	int fd = used("f");

	MUST(open("victim", O_RDWR | O_CREAT, 0644) == 4);
	each_foreign(4, cover);
	WROTE(write(fd, "to f", 4));
	GOT(pread(fd, buffer, 100, 0));
	each_foreign(4, cover);
	close(fd);
	used("g");
	SHOW(size_of(4));
}

SCENARIO(every_number_taken_by_dup2)
{
	int fd = used("f");
	int other = used("g");

	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}) == 0);
	for (int number = other + 1; number < 1024; number++)
		MUST(dup2(other, number) == number);
	WROTE(write(fd, "to f", 4));
	close(fd);
	for (int number = other + 1; number < 1024; number++)
		MUST(write(number, "g", 1) == 1);
	WROTE(1023 - other);
}

SCENARIO(descriptor_numbers)
{
	for (char name[] = "a"; name[0] < 'k'; name[0]++)
		SHOW(used(name));
	close(0);
	SHOW(used("zero"));
	SHOW(dup(0));
}

SCENARIO(out_of_descriptors)
{
	int fd = used("f");
	int opened = 0;
	char name[16];

	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}) == 0);
	while (fd >= 0) {
		WROTE(write(fd, "data", 4));
		MUST(snprintf(name, sizeof(name), "f%d", opened++) > 0);
		fd = (int)SHOW(open(name, O_RDWR | O_CREAT, 0644));
	}
}

SCENARIO(locks_outlast_transfers)
{
	int fd = used("f");
	struct flock lock = {.l_type = F_WRLCK};

	SHOW(fcntl(fd, F_SETLK, &lock));
	WROTE(write(fd, "locked", 6));
	close(used("g"));
	IN_CHILD(SHOW(fcntl(fd, F_SETLK, &lock)));
	close(fd);
	IN_CHILD(SHOW(fcntl(open("f", O_RDWR), F_SETLKW, &lock)));
}

SCENARIO(wrong_access_mode)
{
	int fd = used("f");
	int reader = open("f", O_RDONLY);
	int writer = open("f", O_WRONLY);

	GOT(read(reader, buffer, 2));
	WROTE(write(writer, "ab", 2));
	WROTE(write(reader, "no", 2));
	WROTE(pwrite(reader, "no", 2, 0));
	GOT(read(writer, buffer, 2));
	GOT(read(open("f", O_PATH), buffer, 2));
	SHOW(position(reader));
	SHOW(position(writer));
	SHOW(fchmod(fd, 0));
	WROTE(write(fd, "still open", 10));
}

SCENARIO(append_set_later)
{
	int fd = used("f");

	lseek(fd, 0, SEEK_SET);
	SHOW(fcntl(fd, F_SETFL, O_APPEND));
	WROTE(write(fd, "end", 3));
	SHOW(position(fd));
	WROTE(pwrite(fd, "too", 3, 0));
	SHOW(fcntl(fd, F_SETFL, 0));
	WROTE(pwrite(fd, "start", 5, 0));
	WROTE(pwrite(fd, "far", 3, 100));
}

SCENARIO(append_set_by_another_process)
{
	int fd = used("f");

	lseek(fd, 0, SEEK_SET);
	IN_CHILD(syscall(SYS_fcntl, fd, F_SETFL, O_APPEND));
	WROTE(write(fd, "end", 3));
	SHOW(position(fd));
}

SCENARIO(append_after_writes)
{
	int fd = used("f");
	int log = open("f", O_WRONLY | O_APPEND);
	struct iovec text = {"flagged", 7};

	for (int i = 1; i < 4; i++) {
		WROTE(pwrite(fd, "far", 3, i * 100L));
		WROTE(write(log, "log", 3));
		SHOW(position(log));
		WROTE(pwrite(fd, "far", 3, i * 100L + 30));
		WROTE(pwritev2(fd, &text, 1, i % 2 ? -1 : 0, RWF_APPEND));
		SHOW(position(fd));
		WROTE(pwrite(fd, "far", 3, i * 100L + 60));
		WROTE(syscall(SYS_write, log, "raw", 3));
	}
}

SCENARIO(offset_after_raw_append)
{
	int fd = used("f");
	int log = open("f", O_WRONLY | O_APPEND);

	WROTE(write(fd, "more", 4));
	WROTE(syscall(SYS_write, log, "raw", 3));
	SHOW(position(log));
}

SCENARIO(direct_set_later)
{
	int fd = used("f");

	SHOW(fcntl(fd, F_SETFL, O_DIRECT));
	WROTE(pwrite(fd, buffer, PAGE, PAGE));
	WROTE(write(fd, buffer, 7));
	SHOW(position(fd));
	GOT(pread(fd, buffer, PAGE, 0));
	SHOW(fcntl(fd, F_SETFL, 0));
	WROTE(write(fd, "odd", 3));
	fd = open("f", O_RDWR | O_DIRECT);
	GOT(read(fd, buffer, PAGE));
	SHOW(fcntl(fd, F_SETFL, 0));
	WROTE(write(fd, "odd", 3));
}
