/* The start and end of the process, and the programs that it starts. */
#include "library/calls/processes.h"

#include <alloca.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "library/calls/streams.h"
#include "library/channel/hello.h"
#include "library/program.h"

#define LIBRARY_NAME "/shortcut-"

/* A shorter life is not worth the look at its descriptors. */
#define BRIEF_NS (10 * NS_PER_MS)

int __cxa_atexit(void (*run)(void *), void *argument, void *object); /* NOLINT: the C library's */

static int64_t started_ns;

/* A pipe's or a terminal's name is not worth the look, which costs ten times this. */
static void adopt(int fd)
{
	struct statx file = {.stx_mode = S_IFREG};

	SYSTEM(statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file);
	if (S_ISREG(file.stx_mode) || S_ISDIR(file.stx_mode))
		files_adopt(fd);
	else
		files_forget(fd, fd);
}

/* One that the wrappers have not met was opened past them. */
static void check_descriptor(int fd)
{
	char link[CALL_PATH_MAX] = "";
	bool deleted;

	if (files_find(fd))
		return;
	if (paths_is_traced((struct path){link, paths_of_descriptor(fd, link, &deleted)}))
		adopt(fd);
	if (call_traced_file(fd))
		calls_tell_unseen(UNSEEN_RAW_CALLS, call_traced_file(fd));
	else if (strcmp(link, "anon_inode:[io_uring]") == 0)
		calls_tell_unseen(UNSEEN_IO_URING, NULL);
}

/* It runs after every destructor, when only the C library's own flush of the streams is left. */
static void end_process(void *unused)
{
	int error = errno;

	(void)unused;
	if (calls_state != CALLS_ON)
		return;
	streams_flush(true);
	if (system_now_ns() - started_ns > BRIEF_NS)
		files_each_descriptor(check_descriptor);
	errno = error;
}

void calls_start(void)
{
	enum calls_state unstarted = CALLS_UNSTARTED;

	if (!environ || !atomic_compare_exchange_strong(&calls_state, &unstarted, CALLS_OFF))
		return;
	library_start();
	if (!library_socket || !paths_init(DIRECTORIES_VARIABLE, library_socket))
		return;
	started_ns = system_now_ns();
	files_each_descriptor(adopt);
	calls_state = CALLS_ON;
}

__attribute__((constructor(102))) static void start_process(void)
{
	int error = errno;

	if (calls_are_on()) {
		pthread_atfork(files_note_sharing, NULL, NULL);
		__cxa_atexit(end_process, NULL, NULL);
	}
	errno = error;
}

void processes_note_sandbox(void)
{
	if (!calls_are_on() || files_are_borrowed())
		return;
	hello_tell_unseen(UNSEEN_RAW_CALLS, 0, NULL, NULL);
	calls_state = CALLS_OFF;
}

/* The daemon's socket is of its own network namespace. */
void processes_note_namespaces(unsigned long flags)
{
	if (flags & CLONE_NEWNET && calls_are_on())
		calls_tell_unseen(UNSEEN_NO_LIBRARY, NULL);
}

DEFINE(int, prctl, (int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d))
{
	if (option == PR_SET_SECCOMP && (a == 1 || b))
		processes_note_sandbox();
	return NEXT(prctl)(option, a, b, c, d);
}

WRAP_AROUND(int, -1, unshare, (int flags), (flags), processes_note_namespaces((unsigned)flags), )
WRAP_AROUND(int, -1, setns, (int fd, int flags), (fd, flags),
	    processes_note_namespaces((unsigned)flags), )

static const char *value_in(char *const *environment, const char *name)
{
	size_t length = strlen(name);

	for (; paths_is_readable(environment) && *environment; environment++)
		if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
			return *environment + length + 1;
	return "";
}

static bool carries_us(char *const *environment)
{
	return strstr(value_in(environment, "LD_PRELOAD"), LIBRARY_NAME) &&
	       strcmp(value_in(environment, SPAN_SOCKET_VARIABLE), library_socket) == 0 &&
	       *value_in(environment, DIRECTORIES_VARIABLE);
}

/* Says so if the program that is about to start, or with a PID has started, cannot be seen. */
static void check_program(pid_t pid, int directory, const char *name, bool searches,
			  char *const *environment)
{
	char path[CALL_PATH_MAX];

	if (!calls_are_on() || !paths_is_readable(name))
		return;

	const char *comm = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
	name = searches ? program_find(name, path, sizeof(path)) : name;

	/* Libraries run the first to find one another. Neither does a job's I/O. The loader, which
	 * ldd runs, loads us like any program. */
	if (!name || strcmp(comm, "ldconfig") == 0 || strcmp(comm, "flowfs") == 0 ||
	    (strstr(comm, "ld-linux") == comm && carries_us(environment)))
		return;

	enum program_kind kind = program_inspect(directory, name);
	if (kind == PROGRAM_GO && carries_us(environment))
		hello_tell_unseen(UNSEEN_RAW_CALLS, pid, comm, NULL);
	else if (kind != PROGRAM_ORDINARY ||
		 (!carries_us(environment) && SYSTEM(faccessat, directory, name, X_OK) == 0))
		hello_tell_unseen(UNSEEN_NO_LIBRARY, pid, comm, NULL);
}

#define WORDS char *const *words
#define ENVIRONMENT char *const *environment
#define WRAP_EXEC(function, parameters, arguments, at, searches, environment)                      \
	WRAP_AROUND(int, -1, function, parameters, arguments,                                      \
		    check_program(0, at, name, searches, environment), )

WRAP_EXEC(execve, (const char *name, WORDS, ENVIRONMENT), (name, words, environment), AT_FDCWD,
	  false, environment)
WRAP_EXEC(execvpe, (const char *name, WORDS, ENVIRONMENT), (name, words, environment), AT_FDCWD,
	  true, environment)
WRAP_EXEC(execv, (const char *name, WORDS), (name, words), AT_FDCWD, false, environ)
WRAP_EXEC(execvp, (const char *name, WORDS), (name, words), AT_FDCWD, true, environ)
WRAP_EXEC(execveat, (int at, const char *name, WORDS, ENVIRONMENT, int flags),
	  (at, name, words, environment, flags), at, false, environment)

DEFINE(int, fexecve, (int fd, WORDS, ENVIRONMENT))
{
	char name[CALL_PATH_MAX];

	name[calls_are_on() ? call_resolve(FD(fd), name) : 0] = '\0';
	check_program(0, AT_FDCWD, name, false, environment);
	return NEXT(fexecve)(fd, words, environment);
}

/* These become the forms with a list, as they do in the C library. */
#define WRAP_EXECL(function, pass)                                                                 \
	DEFINE(int, function, (const char *name, char *first, ...))                                \
	{                                                                                          \
		size_t count = 1;                                                                  \
		va_list rest;                                                                      \
		va_start(rest, first);                                                             \
		for (const char *word = first; word; word = va_arg(rest, char *))                  \
			count++;                                                                   \
		va_end(rest);                                                                      \
		char **words = alloca(count * sizeof(*words));                                     \
		va_start(rest, first);                                                             \
		for (size_t i = 0; i < count; i++)                                                 \
			words[i] = i ? va_arg(rest, char *) : first;                               \
		int result = pass;                                                                 \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

WRAP_EXECL(execl, wrap_execv(name, words))
WRAP_EXECL(execlp, wrap_execvp(name, words))
WRAP_EXECL(execle, wrap_execve(name, words, va_arg(rest, char **)))

#define WRAP_SPAWN(function, searches)                                                             \
	WRAP_AROUND(int, -1, function,                                                             \
		    (pid_t * pid, const char *name, void *actions, void *how, WORDS, ENVIRONMENT), \
		    (pid, name, actions, how, words, environment), files_note_sharing(),           \
		    if (result == 0)                                                               \
			    check_program(pid ? *pid : 0, AT_FDCWD, name, searches, environment))

WRAP_SPAWN(posix_spawn, false)
WRAP_SPAWN(posix_spawnp, true)

static void note_shell(void)
{
	files_note_sharing();
	if (calls_are_on() && !carries_us(environ))
		hello_tell_unseen(UNSEEN_NO_LIBRARY, 0, "sh", NULL);
}

WRAP_AROUND(int, -1, system, (const char *command), (command), note_shell(), )
WRAP_AROUND(void *, NULL, popen, (const char *command, const char *how), (command, how),
	    note_shell(), )

/* A signal handler that jumps has left whatever it interrupted. */
#define WRAP_JUMP(function)                                                                        \
	DEFINE(void, function, (void *place, int value))                                           \
	{                                                                                          \
		thread_note_jump();                                                                \
		NEXT(function)(place, value);                                                      \
	}

WRAP_JUMP(longjmp)
WRAP_JUMP(_longjmp)
WRAP_JUMP(siglongjmp)
WRAP_JUMP(__longjmp_chk)

typedef pid_t forker(void);

DEFINE(pid_t, vfork, (void));

__attribute__((noinline)) static forker *prepare_vfork(void)
{
	if (calls_are_on())
		files_note_vfork();
	return NEXT(vfork);
}

/* Its frame must be gone before the child runs on this stack, so this has to be a tail call. */
pid_t wrap_vfork(void)
{
#if __has_attribute(musttail)
	__attribute__((musttail))
#endif
	return prepare_vfork()();
}

static void adopt_received(struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		size_t count = part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS
				       ? (part->cmsg_len - CMSG_LEN(0)) / sizeof(int)
				       : 0;

		for (size_t i = 0; i < count; i++)
			adopt(((const int *)CMSG_DATA(part))[i]);
	}
}

WRAP_AROUND(ssize_t, -1, recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags),
	    , if (result >= 0 && calls_are_on()) adopt_received(message))
WRAP_AROUND(ssize_t, -1, sendmsg, (int fd, const struct msghdr *message, int flags),
	    (fd, message, flags), ,
	    if (result >= 0 && message->msg_controllen) files_note_sharing())
