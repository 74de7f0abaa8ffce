/* What the kernel and the limits allow. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/fusermount.h"
#include "base/text.h"
#include "cli/doctor.h"
#include "daemon/kernel/kernel.h"
#include "daemon/life/namespace.h"
#include "daemon/life/session.h"

void doctor_try_device(struct examination *exam)
{
	struct error error;

	if (session_check_device(&error) == 0)
		doctor_say(exam, GRADE_OK, "/dev/fuse", "opens for reading and writing");
	else
		doctor_advise(doctor_say(exam, GRADE_FAIL, "/dev/fuse", "%s", error.text),
			      "nothing can be mounted; traces can still be read",
			      "ask an administrator for the above");
}

void doctor_try_namespaces(struct examination *exam)
{
	struct error error;

	exam->private_allowed = namespace_probe(&error) == 0;
	if (exam->private_allowed)
		doctor_say(exam, GRADE_OK, "namespaces", "%s",
			   geteuid() == 0 ? "root can make a mount namespace"
					  : "user namespaces are allowed");
	else
		doctor_advise(
			doctor_say(exam, GRADE_WARN, "namespaces", "%s", error.text),
			"run needs fusermount3 and a directory that you can write, and a killed job can leave a dead mount",
			"ask an administrator to allow them, or give run a --mountpoint of your own");
}

static bool tells_version(char *path)
{
	int status = 1;
	pid_t pid;

	if (posix_spawn(&pid, path, NULL, NULL, (char *[]){path, "-V", NULL}, environ) == 0)
		waitpid(pid, &status, 0);
	return status == 0;
}

/* Never a failure by itself: the trial mounts have the last word. */
void doctor_try_fusermount(struct examination *exam)
{
	const char *cost = exam->private_allowed
				   ? "run uses a private namespace, and flowfs mount needs root"
				   : "only root can mount";
	enum grade grade = geteuid() == 0 || exam->private_allowed ? GRADE_NOTE : GRADE_WARN;
	char path[PATH_MAX], line[256];
	bool privileged = fusermount_find(path);

	if (!*path || !tells_version(path))
		doctor_advise(doctor_say(exam, grade, "fusermount3", "is missing, or does not run"),
			      cost, "have root install the package fuse3, and let you run it");
	else if (!privileged)
		doctor_advise(doctor_say(exam, grade, "fusermount3", "%s is not setuid root", path),
			      cost,
			      "have root run chmod u+s on it, on a filesystem without nosuid");
	else
		doctor_say(exam, GRADE_OK, "fusermount3", "%s is setuid root (%s)", path,
			   doctor_output(line, sizeof(line)));
}

static void judge_opcodes(struct examination *exam, const struct backing_engine *engine)
{
	static const struct {
		int opcode;
		const char *name;
	} used[] = {
		{IORING_OP_READ, "read"},           {IORING_OP_WRITE, "write"},
		{IORING_OP_FSYNC, "fsync"},         {IORING_OP_FALLOCATE, "fallocate"},
		{OPCODE_FTRUNCATE, "ftruncate"},    {IORING_OP_OPENAT, "openat"},
		{IORING_OP_CLOSE, "close"},         {IORING_OP_STATX, "statx"},
		{IORING_OP_MKDIRAT, "mkdirat"},     {IORING_OP_UNLINKAT, "unlinkat"},
		{IORING_OP_SYMLINKAT, "symlinkat"}, {IORING_OP_RENAMEAT, "renameat"},
		{IORING_OP_LINKAT, "linkat"},       {IORING_OP_GETXATTR, "getxattr"},
		{IORING_OP_SETXATTR, "setxattr"},
	};
	char missing[256] = "";

	for (size_t i = 0; i < COUNT_OF(used); i++)
		if (!engine->opcodes[used[i].opcode])
			text_append(missing, sizeof(missing), "%s%s", *missing ? ", " : "",
				    used[i].name);
	if (*missing)
		doctor_advise(doctor_say(exam, GRADE_NOTE, "opcodes", "io_uring lacks %s", missing),
			      "those are made as system calls, with the same results and deadlines",
			      "Linux 6.9 has them all");
	else
		doctor_say(exam, GRADE_OK, "opcodes", "all %zu are there", COUNT_OF(used));
}

void doctor_try_uring(struct examination *exam)
{
	struct backing_engine engine = {0};

	int r = backing_engine_probe(&engine);
	if (r < 0) {
		doctor_advise(
			doctor_say(exam, GRADE_WARN, "io_uring", "is not available (%s)",
				   strerror(-r)),
			"the sync engine is used, with the same results and deadlines; --engine uring is refused",
			"it needs Linux 5.12, sysctl kernel.io_uring_disabled=0, and a seccomp filter that allows it");
		return;
	}
	doctor_say(exam, GRADE_OK, "io_uring", "a ring takes a request and completes it");
	judge_opcodes(exam, &engine);
}

void doctor_try_transport(struct examination *exam)
{
	struct error error;

	if (ring_probe(&error) == 0)
		doctor_say(exam, GRADE_OK, "ring transport",
			   "the kernel offers FUSE over io_uring, for --transport ring");
	else
		doctor_advise(doctor_say(exam, GRADE_NOTE, "ring transport", "%s", error.text),
			      "--transport ring is refused; the default, /dev/fuse, is unaffected",
			      "it needs Linux 6.14, io_uring, and fuse.enable_uring=1");
}

void doctor_try_perf(struct examination *exam)
{
	const char *remedy =
		"perf events need sysctl kernel.perf_event_paranoid=2 or lower, and a seccomp filter that allows them";
	struct error why;
	const char *method = kernel_method(CATEGORY_SCHED, &why);

	if (strcmp(method, "perf") == 0)
		doctor_say(exam, GRADE_OK, "sched and vm", "use perf events, which are allowed");
	else
		doctor_advise(
			doctor_say(exam, GRADE_NOTE, "sched and vm", "sample /proc: %s", why.text),
			strcmp(method, "proc") == 0
				? "thread states are estimates, faults name no file, and short-lived processes are missed"
				: "sched records nothing, and faults name no file",
			remedy);
}

static const struct limit {
	const char *topic;
	int resource;
	bool raised; /* the daemon lifts its soft limit to the hard one */
	rlim_t needed;
	rlim_t ample;
	const char *unit;
	const char *cost;
	const char *remedy;
} limits[] = {
	{"open files", RLIMIT_NOFILE, true, 128, 4096, "",
	 "flowfs needs 128, and all callers of a mount share the rest: past it they get EMFILE",
	 "have the hard limit raised (ulimit -Hn; nofile in limits.conf)"},
	{"file size", RLIMIT_FSIZE, true, 0, RLIM_INFINITY, " bytes",
	 "neither the trace nor a file written through the mount can grow past it",
	 "have the hard limit lifted (ulimit -Hf; fsize in limits.conf)"},
	{"processes", RLIMIT_NPROC, false, 0, 2048, "",
	 "each waiting request holds a thread, so many hung calls can use them up",
	 "raise ulimit -u, or lower --max-workers"},
	{"address space", RLIMIT_AS, false, 0, (rlim_t)8 << 30, " bytes",
	 "each worker maps a stack and a buffer, so fewer requests can be served at once",
	 "raise ulimit -v, or lower --max-workers and --buffer-size"},
};

static void judge_limit(struct examination *exam, const struct limit *limit)
{
	struct rlimit both = {0};

	getrlimit(limit->resource, &both);
	rlim_t value = limit->raised ? both.rlim_max : both.rlim_cur;
	if (value == RLIM_INFINITY) {
		doctor_say(exam, GRADE_OK, limit->topic, "no limit");
		return;
	}

	struct diagnosis *found = doctor_say(exam, GRADE_OK, limit->topic, "at most %llu%s",
					     (unsigned long long)value, limit->unit);
	if (value < limit->ample) {
		found->grade = value < limit->needed ? GRADE_FAIL : GRADE_WARN;
		doctor_advise(found, limit->cost, limit->remedy);
	}
}

void doctor_try_limits(struct examination *exam)
{
	for (size_t i = 0; i < COUNT_OF(limits); i++)
		judge_limit(exam, &limits[i]);
}
