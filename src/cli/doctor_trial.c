/* Real mounts on temporary directories, and a look at the user's own. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "cli/doctor.h"
#include "cli/launcher.h"
#include "control/mounts.h"

#define SAMPLE "written through a mapping"

struct trial {
	char point[PATH_MAX];
	char file[PATH_MAX + 8];
	bool with_mapping;
	int mapped; /* 0, or a negative errno */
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

/* The mount ends with this process, should it be given up on. */
static bool mount_and_use(struct trial *trial)
{
	char *words[] = {"mount", "--no-trace", "--timeout=3s", NULL};
	CLEANUP(config_free) struct config config;
	struct config_operands operands;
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
	if (!launcher_start(&launcher, &plan))
		return false;
	if (trial->with_mapping)
		trial->mapped = write_through_mapping(trial->file);
	return launcher_finish(&launcher);
}

static int try_in(const char *parent, struct trial *trial, struct error *error)
{
	snprintf(trial->point, sizeof(trial->point), "%s/.flowfs-doctor-XXXXXX", parent);
	if (!mkdtemp(trial->point))
		return error_set(error, -errno, "cannot make a directory in %s: %s", parent,
				 strerror(errno));
	snprintf(trial->file, sizeof(trial->file), "%s/file", trial->point);

	bool mounted = mount_and_use(trial);
	unlink(trial->file);
	rmdir(trial->point);

	char text[4 * KIB];
	return mounted ? 0 : error_set(error, -EPERM, "%s", doctor_output(text, sizeof(text)));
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

void doctor_try_mount(struct examination *exam)
{
	const char *parents[] = {getenv("TMPDIR"), "/tmp"};
	struct trial trial = {.with_mapping = true};
	struct error error = {""};

	for (size_t i = 0; i < COUNT_OF(parents); i++) {
		if (parents[i] && *parents[i] && try_in(parents[i], &trial, &error) == 0) {
			doctor_say(exam, GRADE_OK, "trial mount", "mounted and unmounted in %s",
				   parents[i]);
			judge_mapping(exam, trial.mapped);
			return;
		}
	}
	doctor_advise(doctor_say(exam, GRADE_FAIL, "trial mount", "%s", error.text),
		      "nothing can be mounted; traces can still be read",
		      "see to the findings above, or try inside unshare -rm");
}

static bool is_shared_between_hosts(const char *type)
{
	static const char *const types[] = {"nfs",  "nfs4", "lustre", "gpfs",  "beegfs",
					    "ceph", "cifs", "smb3",   "panfs", "wekafs"};

	for (size_t i = 0; i < COUNT_OF(types); i++)
		if (strcmp(type, types[i]) == 0)
			return true;
	return false;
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
	else if (is_shared_between_hosts(entry.type))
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
				   attributes.st_mode & S_ISVTX
					   ? " and is sticky, so only root can mount over it"
					   : ""),
			"mounting over it shuts out its other users on this node",
			"use a subdirectory of your own, or another mount point (--mountpoint)");
}

/* On a new directory inside: covering the real one would disturb whoever is using it. */
void doctor_try_covering(struct examination *exam)
{
	struct trial trial = {0};
	struct error error;

	if (try_in(exam->directory, &trial, &error) == 0)
		doctor_say(exam, GRADE_OK, "mounting over", "a directory made in it takes a mount");
	else
		doctor_advise(doctor_say(exam, GRADE_WARN, "mounting over", "%s", error.text),
			      "the job may have to use another path for it",
			      "give a mount point of your own under /tmp (for run: --mountpoint)");
}
