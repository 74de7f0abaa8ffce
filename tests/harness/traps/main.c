#include "traps.h"

#include <sys/stat.h>
#include <sys/wait.h>

char buffer[4 * PAGE] __attribute__((aligned(PAGE)));

static struct {
	const char *name;
	void (*play)(void);
} scenarios[128];
static int count;

void enrol(const char *name, void (*play)(void))
{
	scenarios[count].name = name;
	scenarios[count++].play = play;
}

long note(const char *kind, const char *call, long result)
{
	printf("%s %ld errno %d: %s\n", kind, result, errno, call);
	return result;
}

void must(bool holds, const char *condition)
{
	if (!holds) {
		perror(condition);
		_exit(1);
	}
}

void digest(const void *data, size_t size)
{
	unsigned sum = 0;

	for (size_t i = 0; i < size; i++)
		sum = sum * 31 + ((const unsigned char *)data)[i];
	printf("data %08x\n", sum);
}

int used(const char *name)
{
	int fd = open(name, O_RDWR | O_CREAT, 0644);

	MUST(fd >= 0);
	WROTE(write(fd, "0123456789", 10));
	GOT(pread(fd, buffer, 10, 0));
	return fd;
}

long position(int fd)
{
	return lseek(fd, 0, SEEK_CUR);
}

long size_of(int fd)
{
	struct stat found;

	return fstat(fd, &found) ? -1 : found.st_size;
}

void reap(pid_t child)
{
	int status;

	MUST(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	MUST(argc == 2 && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
	if (strcmp(argv[1], "--heir") == 0) {
		WROTE(write(9, "heir", 4));
		return 0;
	}
	for (int i = 0; i < count; i++) {
		if (strcmp(argv[1], scenarios[i].name) == 0) {
			scenarios[i].play();
			return 0;
		}
	}
	return 2;
}
