/* Real mounts on temporary directories, and a look at the user's own. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/fs_types.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/cli.h"
#include "cli/doctor.h"
#include "cli/start.h"
#include "control/mounts.h"
#include "daemon/life/namespace.h"
#include "daemon/serve/old_kernel.h"

#define SAMPLE "written through a mapping"

struct trial {
	char point[PATH_MAX];
	char file[PATH_MAX + 8];
	bool with_files;
	int mapped; /* 0, or a negative errno */
	bool lacks_tmpfile;
};

/* FLOWFS_INJECT or FLOWFS_LOG, meant for a job, must not act on a trial. */
static void forget_settings(void)
{
	for (char **entry = environ; *entry;) {
		AUTO_FREE char *name = strndup(*entry, strcspn(*entry, "="));

		/* Removing one moves the next into its place. */
		if (!name || strncmp(name, "FLOWFS_", 7) != 0 || !strchr(*entry, '=') ||
		    unsetenv(name) < 0)
			entry++;
	}
}

static int write_through_mapping(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	char back[sizeof(SAMPLE)] = "";

	if (fd < 0 || ftruncate(fd, sizeof(SAMPLE)) < 0)
		return -errno;

	char *memory = mmap(NULL, sizeof(SAMPLE), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	memcpy(memory, SAMPLE, sizeof(SAMPLE));
	int r = (int)or_errno(msync(memory, sizeof(SAMPLE), MS_SYNC));
	munmap(memory, sizeof(SAMPLE));
	if (r == 0 &&
	    (pread(fd, back, sizeof(back), 0) < 0 || memcmp(back, SAMPLE, sizeof(back)) != 0))
		return -EIO;
	return r;
}

static void *write_byte(void *fd)
{
	return pwrite(*(int *)fd, "", 1, 0) == 1 ? fd : NULL;
}

/* The daemon knows what the kernel offered, and says so if this has a cost. */
static void write_from_several_threads(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	pthread_t thread;

	for (int i = 0; i < 8 && thread_start(&thread, "flowfs-trial", write_byte, &fd) == 0; i++)
		pthread_join(thread, NULL);
}

static bool refuses_tmpfile(const char *directory)
{
	AUTO_CLOSE int fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	return fd < 0 && errno == EOPNOTSUPP;
}

/* The mount ends with this process, should it be given up on. */
static bool mount_and_use(struct trial *trial)
{
	char *words[] = {"mount", "--no-trace", "--timeout=3s", NULL};
	CLEANUP(config_free) struct config config;
	struct operands operands;
	struct error error;

	forget_settings();
	if (config_load(&config, CONFIG_FOR_MOUNT, COUNT_OF(words) - 1, words, &operands, &error) <
	    0)
		return false;

	struct daemon_plan plan = {
		.config = &config,
		.count = 1,
		.directories[0] = trial->point,
		.mountpoints[0] = trial->point,
		.launcher = ROLE_OWNER,
	};
	CLEANUP(launcher_close) struct launcher launcher;
	if (!start_mount(&launcher, &plan, NULL))
		return false;
	if (trial->with_files) {
		trial->mapped = write_through_mapping(trial->file);
		write_from_several_threads(trial->file);
		trial->lacks_tmpfile = refuses_tmpfile(trial->point);
	}
	return launcher_finish(&launcher, STATUS_UNKNOWN);
}

static int try_in(const char *parent, struct trial *trial, struct error *error)
{
	snprintf(trial->point, sizeof(trial->point), "%s/.flowfs-doctor-XXXXXX", parent);
	if (!mkdtemp(trial->point))
		return error_set(error, -errno, "cannot make a directory in %s: %s", parent,
				 strerror(errno));
	snprintf(trial->file, sizeof(trial->file), "%s/file", trial->point);

	/* Under root_squash fusermount3 is a stranger, who must get in as far as into the parent.
	 */
	struct stat above;
	char real[PATH_MAX];
	if (stat(parent, &above) == 0)
		chmod(trial->point, S_IRWXU | (above.st_mode & (S_IXGRP | S_IXOTH)));

	int r = realpath(trial->point, real) ? host_mount_obstacle(real, error) : 0;
	bool mounted = r == 0 && mount_and_use(trial);
	unlink(trial->file);
	rmdir(trial->point);

	char text[4 * KIB];
	if (mounted || r < 0)
		return r;
	return error_set(error, -EPERM, "%s", doctor_output(text, sizeof(text)));
}

static void judge_mapping(struct examination *exam, int result)
{
	if (result == 0)
		doctor_say(exam, GRADE_OK, "shared mmap", "a write through a mapping reads back");
	else
		doctor_advise(
			doctor_say(exam, GRADE_WARN, "shared mmap", "fails (%s)",
				   strerror(-result)),
			"programs that map files shared, such as ior -a MMAP, fail under --cache none",
			result == -ENODEV
				? "use --cache kernel, or Linux 6.6"
				: "try again with TMPDIR on a local filesystem that has room");
}

static void judge_kernel(struct examination *exam, const char *parent, const struct trial *trial)
{
	judge_mapping(exam, trial->mapped);
	if (doctor_output_has(WRITES_TAKE_TURNS))
		doctor_advise(doctor_say(exam, GRADE_WARN, "shared writes", WRITES_TAKE_TURNS),
			      "a node's ranks that write one file wait for each other",
			      "use a file for each rank, or Linux 6.9");
	else
		doctor_say(exam, GRADE_OK, "shared writes",
			   "writes that do not extend a file can overlap");
	if (trial->lacks_tmpfile && !refuses_tmpfile(parent))
		doctor_advise(doctor_say(exam, GRADE_NOTE, "O_TMPFILE", "fails through the mount"),
			      "most programs then make a named temporary file", "use Linux 6.1");
}

static bool try_temporary(struct examination *exam, const char *topic, struct error *error)
{
	const char *parents[] = {getenv("TMPDIR"), "/tmp"};
	struct trial trial = {.with_files = true};

	for (size_t i = 0; i < COUNT_OF(parents); i++) {
		if (parents[i] && *parents[i] && try_in(parents[i], &trial, error) == 0) {
			doctor_say(exam, GRADE_OK, topic, "mounted and unmounted in %s",
				   parents[i]);
			judge_kernel(exam, parents[i], &trial);
			return true;
		}
	}
	return false;
}

static void fail_mount(struct examination *exam, const char *topic, const struct error *error)
{
	doctor_advise(doctor_say(exam, GRADE_FAIL, topic, "%s", error->text),
		      "nothing can be mounted; traces can still be read",
		      "see to the findings above");
}

void doctor_try_mount(struct examination *exam)
{
	struct error error = {""};

	exam->host_refused = !try_temporary(exam, "trial mount", &error);
	if (exam->host_refused && exam->private_allowed)
		doctor_advise(doctor_say(exam, GRADE_NOTE, "trial mount", "%s", error.text),
			      "flowfs mount is refused, and run needs a private namespace",
			      "use run, which turns to one by itself");
	else if (exam->host_refused)
		fail_mount(exam, "trial mount", &error);
}

void doctor_try_private_mount(struct examination *exam)
{
	struct error error = {""};
	bool of_user;

	if (exam->host_refused && (namespace_create(&of_user, &error) < 0 ||
				   !try_temporary(exam, "private mount", &error)))
		fail_mount(exam, "private mount", &error);
}

static void judge_type(struct examination *exam, const char *path)
{
	struct mount_entry entry = {.type = "an unknown filesystem"};

	mounts_holding(path, &entry);
	struct diagnosis *found =
		doctor_say(exam, GRADE_OK, "directory", "%s is on %s", path, entry.type);
	if (entry.flowfs)
		doctor_advise(found, "a second mount would trace every call twice",
			      "end the first with flowfs unmount, or use it");
	else if (fs_type_is_remote(entry.type))
		doctor_advise(
			found,
			"a mount sees only this node, and hides the filesystem's type from MPI-IO",
			"start flowfs run on every node, and set any striping beforehand");
	else if (strcmp(entry.type, "tmpfs") == 0)
		doctor_advise(found,
			      "the store is memory, so timings show mostly the tracer's own cost",
			      "use a directory on the storage that you want to measure");
	if (found->cost)
		found->grade = GRADE_NOTE;
}

static int read_directory(const char *path, struct stat *attributes)
{
	struct statfs volume; /* unlike attributes, never answered from a cache */

	if (statfs(path, &volume) < 0 || stat(path, attributes) < 0)
		return -errno;
	if (!S_ISDIR(attributes->st_mode))
		return -ENOTDIR;
	return (int)or_errno(access(path, X_OK));
}

void doctor_try_directory(struct examination *exam)
{
	char path[PATH_MAX];
	struct stat attributes = {0};

	int r = realpath(exam->directory, path) ? read_directory(path, &attributes) : -errno;
	if (r < 0) {
		doctor_advise(doctor_say(exam, GRADE_FAIL, "directory", "cannot use '%s': %s",
					 exam->directory, strerror(-r)),
			      "it cannot be traced",
			      r == -ENOTCONN ? "clear the dead mount with flowfs unmount"
					     : "name a directory that you can enter");
		return;
	}
	judge_type(exam, path);
	if (attributes.st_uid == getuid())
		doctor_say(exam, GRADE_OK, "owner", "it is yours");
	else
		doctor_advise(
			doctor_say(exam, GRADE_WARN, "owner", "it belongs to uid %u%s",
				   attributes.st_uid,
				   attributes.st_mode & S_ISVTX ? " and is sticky" : ""),
			"a mount over it in the host's namespace shuts out its other users on this node",
			"use run --namespace private, a subdirectory of your own, or --mountpoint");
}

/* The real thing, since a private mount disturbs nobody. */
static int run_privately(const char *directory, struct error *error)
{
	char *words[] = {"run",
			 "--no-trace",
			 "--namespace=private",
			 (char *)directory,
			 "--",
			 "/bin/sh",
			 "-c",
			 ":",
			 NULL};
	char text[4 * KIB];
	int status = 1;

	pid_t pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		forget_settings();
		_exit(cli_run(COUNT_OF(words) - 1, words));
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		return error_set(error, -errno, "cannot try a run: %s", strerror(errno));
	return status == 0 ? 0 : error_set(error, -EPERM, "%s", doctor_output(text, sizeof(text)));
}

/* On a new directory inside: covering the real one would disturb whoever is using it. */
static int try_on_host(const char *path, struct error *error)
{
	struct trial trial = {0};
	struct stat found;

	if (strcmp(path, "/") == 0)
		return error_set(error, -EINVAL, "cannot mount over /");

	int r = host_mount_obstacle(path, error);
	if (r < 0)
		return r;
	if (geteuid() != 0 && stat(path, &found) == 0 && found.st_mode & S_ISVTX &&
	    found.st_uid != getuid())
		return error_set(error, -EPERM,
				 "fusermount3 would refuse %s, which is sticky and not yours",
				 path);
	return try_in(path, &trial, error);
}

void doctor_try_covering(struct examination *exam)
{
	const char *topic = "mounting over";
	char path[PATH_MAX];
	struct error error;

	int r = realpath(exam->directory, path) ? 0 : error_set(&error, -errno, "it has gone");
	if (r == 0 && exam->private_allowed)
		r = run_privately(path, &error);
	if (r == 0 && try_on_host(path, &error) == 0)
		doctor_say(exam, GRADE_OK, topic, "a directory made in it takes a mount");
	else if (r == 0 && exam->private_allowed)
		doctor_advise(
			doctor_say(exam, GRADE_WARN, topic, "works in a private namespace only: %s",
				   error.text),
			"flowfs mount cannot cover it, and setuid programs do not work in a run",
			"use run, which turns to such a namespace by itself");
	else
		doctor_advise(doctor_say(exam, GRADE_FAIL, topic, "%s", error.text),
			      "run refuses this directory",
			      "name another, or give a --mountpoint of your own under /tmp");
}
