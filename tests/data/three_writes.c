/* three_writes FILE [PROCESSES]: with GATE set, it waits for that file before the second write. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void dump(int fd, int size);

void await_gate(void)
{
	const char *gate = getenv("GATE");

	if (gate) {
		puts("ready");
		fflush(stdout);
	}
	while (gate && access(gate, F_OK) < 0)
		usleep(20000);
}

#ifndef IN_FORTRAN
/* Its arrays are full of the return addresses that printf() has left. */
void dump(int fd, int size)
{
	char unused[3000], varying[size];

	unused[0] = varying[0] = 0;
	pwrite(fd, unused, 1, 0);
	await_gate();
	pwrite(fd, varying, 1, 4096); /* hangs */
	pwrite(fd, unused, 1, 8192);
}
#endif

int main(int argc, char **argv)
{
	char name[4096];
	long left = argc > 2 ? strtol(argv[2], NULL, 10) : 1;

	while (--left > 0 && fork() > 0)
		;
	snprintf(name, sizeof(name), "%s.%.0f", argv[1], (double)left);
	dump(open(name, O_WRONLY | O_CREAT | O_SYNC, 0644), 500 * argc); /* calls */
	while (wait(NULL) > 0)
		;
	return 0;
}
