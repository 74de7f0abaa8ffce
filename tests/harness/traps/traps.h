/*
 * Things that a program may do to a library that wraps its reads and writes. `traps NAME` plays one
 * scenario in the working directory, and prints what it sees, which is the same on any filesystem.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096L
#define SELF "/proc/self/exe"

#define SCENARIO(name)                                                                             \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void enrol_##name(void)                                \
	{                                                                                          \
		enrol(#name, name);                                                                \
	}                                                                                          \
	static void name(void)

/* Each prints a call's result and errno. The tests add up the lines of WROTE and of GOT. */
#define NOTE(kind, call) (errno = EDOM, note(kind, #call, (long)(call)))
#define SHOW(call) NOTE("saw", call)
#define WROTE(call) NOTE("write", call)
#define GOT(call) (memset(buffer, 0, sizeof(buffer)), NOTE("read", call), digest(buffer, PAGE))

#define MUST(condition) must(condition, #condition)

extern char buffer[4 * PAGE];

void enrol(const char *name, void (*play)(void));
long note(const char *kind, const char *call, long result);
void must(bool holds, const char *condition);
void digest(const void *data, size_t size);

/* Opens a file, writes ten digits and reads them back, which leaves the offset at 10. */
int used(const char *name);
long position(int fd);
long size_of(int fd);
void reap(pid_t child);

#define IN_CHILD(...)                                                                              \
	do {                                                                                       \
		pid_t child = fork();                                                              \
		if (child == 0) {                                                                  \
			__VA_ARGS__;                                                               \
			_exit(0);                                                                  \
		}                                                                                  \
		reap(child);                                                                       \
	} while (0)
