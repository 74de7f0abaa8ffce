/*
 * Where kernel.yama.ptrace_scope is 1, only a process's ancestors may read its registers and
 * memory. The daemon is none, but the `flowfs run` that started the command is, and looks for it.
 */
#pragma once

#include <sys/types.h>

/* What takes the right to ptrace. */
struct glimpse {
	char call[256]; /* the line of /proc/TID/syscall */
	int memory_fd;  /* to be closed */
};

int glimpse_take(pid_t tid, struct glimpse *glimpse);

/* Has it taken by the nearest ancestor of PID that offers to. */
int ancestor_ask(pid_t pid, pid_t tid, struct glimpse *glimpse);

/* For a launcher: where it is needed, starts a thread that answers the unwinders of DAEMON. */
void ancestor_offer(pid_t daemon);
