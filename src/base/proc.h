/* What /proc says of a process or thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Opens /proc/PID/NAME for reading. */
int proc_open(pid_t pid, const char *name, int flags);

/*
 * Reads /proc/PID/NAME into a terminated buffer that the caller frees, and returns its length.
 *
 * "status", "comm" and "wchan" never wait. "stat" waits while the process is in execve(), and
 * "environ" also while its address space is locked.
 */
ssize_t proc_read(pid_t pid, const char *name, char **text);

/* The same for any file of /proc or /sys. */
ssize_t proc_read_path(const char *path, char **text);

/* As proc_read(), for a file of one short line, without its newline. */
int proc_read_line(pid_t pid, const char *name, char *line, size_t size);

/* What follows "KEY:" in the text of a status file, or an empty string. */
const char *proc_field(const char *status, const char *key);

/*
 * Whether the thread is bound to die of a signal as soon as it leaves the kernel, or is dying of
 * one. A signal that dumps core leaves no trace once taken: if it WAS_KILLED, any exit counts.
 */
bool proc_is_killed(pid_t tid, bool was_killed);

/* Whether the process's main thread has ended. Its other threads may be stuck for ever. */
bool proc_has_ended(pid_t pid);

/* Whether the thread runs, or waits only for a CPU. Never waits. */
bool proc_is_runnable(pid_t tid);

/* A process has no code while execve() holds its locks, nor once it exits. Never waits. */
bool proc_has_code(pid_t tid);

/* The thread's page faults. Leaves both alone if they cannot be read without waiting. */
void proc_read_faults(pid_t tid, uint64_t *minor, uint64_t *major);

/* When the thread began, at the latest, by clock_now_ns(); or 0 if that cannot be read at once. */
int64_t proc_birth_ns(pid_t tid);

/* Calls VISIT for each thread of PID. */
void proc_each_thread(pid_t pid, void (*visit)(pid_t tid, void *context), void *context);

/* A set of signals or capabilities in the text of a status file. */
uint64_t proc_field_bits(const char *status, const char *key);

/* The processor time of all the process's threads, or a negative errno. Never waits. */
int64_t proc_cpu_ns(pid_t pid);

/* Whether FD is a regular file. It never asks a server. */
bool proc_fd_is_file(int fd);

/* A list that starts as zeros. Its user frees LIST. */
struct pids {
	pid_t *list;
	size_t count;
	size_t room;
};

bool pids_add(struct pids *pids, pid_t pid);

/* Adds the children of one thread. Not every kernel lists them. */
int proc_add_children(pid_t tid, struct pids *pids);

/* Adds the descendants of those in PIDS, by reading about every process of the host. */
void proc_add_descendants(struct pids *pids);

/* Sends SIGNAL to every descendant of PID, and returns how many had not ended. */
int proc_signal_descendants(pid_t pid, int signal);

/* The path that reopens one of our descriptors, even one made with O_PATH. */
struct fd_path {
	char text[32];
};

struct fd_path proc_fd_path(int fd);

/*
 * Like fork(), but parent and child go on sharing one table of descriptors. No fork handler runs,
 * so the child of a process with threads may make system calls only.
 */
pid_t proc_fork_sharing_files(void);

/* How many CPUs the kernel could ever run. */
unsigned proc_possible_cpus(void);
