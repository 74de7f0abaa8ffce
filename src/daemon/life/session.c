#include "daemon/life/session.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <mntent.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fusermount.h"

int session_check_device(struct error *error)
{
	AUTO_CLOSE int fd = (int)or_errno(open("/dev/fuse", O_RDWR | O_CLOEXEC));
	struct stat device;

	if (fd == -EACCES || fd == -EPERM)
		return error_set(
			error, fd,
			"cannot open /dev/fuse (%s): have root run chmod 666 /dev/fuse, or start the container with --device /dev/fuse",
			strerror(-fd));
	if (fd < 0 || fstat(fd, &device) < 0 || !S_ISCHR(device.st_mode))
		return error_set(
			error, -ENODEV,
			"/dev/fuse is missing: have root run modprobe fuse, or start the container with --device /dev/fuse");
	return 0;
}

/* libfuse wants the option repeated here, and its user data is the filesystem's. The mounts of one
 * daemon differ in their device numbers. */
static uint32_t serial;

static void on_init(void *fs, struct fuse_conn_info *connection)
{
	if (fs_operations.init)
		fs_operations.init(fs, connection);
	connection->max_read = serial;
}

static char *mount_options(const struct daemon *daemon, const struct mount *mount)
{
	const struct config *config = daemon->config;
	char source[PATH_MAX + 8];
	char tag[32];
	struct mntent asked = {.mnt_opts =
				       config->mount_options ? (char *)config->mount_options : ""};
	char *options = NULL;

	snprintf(source, sizeof(source), "fsname=%s", mount->source);
	snprintf(tag, sizeof(tag), SERIAL_OPTION "%u", serial);
	fuse_opt_add_opt(&options, "subtype=flowfs");
	fuse_opt_add_opt(&options, tag);
	fuse_opt_add_opt_escaped(&options, source);

	/* The store's own checks miss what never reaches it: running a program, opening a FIFO. */
	if (config->allow_other)
		fuse_opt_add_opt(&options, "allow_other,default_permissions");
	if (mount->backing.noexec && !hasmntopt(&asked, "exec"))
		fuse_opt_add_opt(&options, "noexec");
	if (*asked.mnt_opts)
		fuse_opt_add_opt(&options, asked.mnt_opts);
	return options;
}

static int create_and_mount(struct daemon *daemon, struct mount *mount)
{
	AUTO_FREE char *options = mount_options(daemon, mount);
	char *words[] = {"flowfs", "-o", options};
	struct fuse_args arguments = FUSE_ARGS_INIT(COUNT_OF(words), words);
	struct fuse_lowlevel_ops operations = fs_operations;

	operations.init = on_init;
	if (options)
		mount->session =
			fuse_session_new(&arguments, &operations, sizeof(operations), mount->fs);
	fuse_opt_free_args(&arguments);
	return mount->session ? fusermount_attach(mount->session, mount->place->point, options)
			      : -1;
}

static const char *advice(const char *complaint)
{
	if (strstr(complaint, "exec") && strstr(complaint, "fusermount3"))
		return "install the package fuse3";
	if (strstr(complaint, "Operation not permitted"))
		return "fusermount3 must be setuid root, and a container needs CAP_SYS_ADMIN or a user namespace (unshare -rm)";
	return "use a mount point that you own and can write to, on a local filesystem (for run: --mountpoint)";
}

/* libfuse and fusermount3 explain a refusal on standard error only. */
static int mount_and_listen(struct daemon *daemon, struct mount *mount, char *complaint,
			    size_t size)
{
	AUTO_CLOSE int capture = memfd_create("mount-messages", MFD_CLOEXEC);

	dup2(capture, STDERR_FILENO);
	int r = create_and_mount(daemon, mount);
	dup2(STDOUT_FILENO, STDERR_FILENO);

	ssize_t length = MAX(pread(capture, complaint, size - 1, 0), 0);
	complaint[length] = '\0';
	complaint[strcspn(complaint, "\n")] = '\0';
	return r;
}

static void find_own(const struct mount_entry *entry, void *context)
{
	struct attachment *place = context;

	if (entry->flowfs && entry->identity.serial == serial &&
	    strcmp(entry->point, place->point) == 0) {
		place->identity = entry->identity;
		place->attached = true;
	}
}

int session_mount(struct daemon *daemon, struct mount *mount, struct error *error)
{
	struct attachment *place = mount->place;
	char complaint[512];

	if (!serial)
		serial = identity_new_serial();
	if (mount_and_listen(daemon, mount, complaint, sizeof(complaint)) != 0)
		return error_set(error, -EPERM, "cannot mount on %s (%s): %s", place->point,
				 *complaint ? complaint : "refused", advice(complaint));

	place->fuse_fd = fuse_session_fd(mount->session);
	if (mounts_each(find_own, place) < 0 || !place->attached)
		return error_set(error, -ENOENT, "the mount on %s is not in /proc/self/mountinfo",
				 place->point);

	place->request_fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	if (place->request_fd < 0 ||
	    ioctl(place->request_fd, FUSE_DEV_IOC_CLONE, &(uint32_t){place->fuse_fd}) < 0)
		return error_set(error, -EIO, "cannot clone /dev/fuse: %s", strerror(errno));
	return 0;
}
