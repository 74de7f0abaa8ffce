#include "cli/preload.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/hash.h"
#include "base/text.h"
#include "config/config.h"
#include "control/channel.h"
#include "library/protocol.h"

#define DIRECTORY_STEM "/flowfs-"
#define FILE_STEM "/shortcut-"
#define ASAN_OPTION "verify_asan_link_order=0"

extern const unsigned char shortcut_library[];
extern const unsigned long shortcut_library_size;

/* By the path's text alone. Each program of the job would have to load the library from there. */
static bool may_hang(const json_t *welcome, const char *path)
{
	struct mount_entry holder;
	const json_t *mount;
	char point[PATH_MAX];
	size_t i;

	json_array_foreach(json_object_get(welcome, "mounts"), i, mount)
		if (message_unpack_bytes(mount, "mount", point, sizeof(point))[1] &&
		    path_is_within(path, point))
			return true;
	return mounts_holding(path, &holder) == 0 &&
	       (mount_is_remote(&holder) || strncmp(holder.type, "fuse", strlen("fuse")) == 0);
}

/*
 * Whoever could rename a directory on the way to the library could run code as us. A user namespace
 * shows root as it shows every stranger, which will do only on a path that is the SYSTEM's own.
 */
static bool is_guarded(const char *real, bool system)
{
	char path[PATH_MAX];
	struct stat root, found;

	snprintf(path, sizeof(path), "%s", real);
	if (stat("/", &root) < 0)
		return false;

	uid_t admin = system || root.st_uid != OVERFLOW_UID ? root.st_uid : 0;
	for (char *slash; path[1]; slash[slash == path] = '\0') {
		if (lstat(path, &found) < 0 || !S_ISDIR(found.st_mode) ||
		    (found.st_uid != 0 && found.st_uid != admin && found.st_uid != geteuid()) ||
		    (found.st_mode & (S_IWGRP | S_IWOTH) && !(found.st_mode & S_ISVTX)))
			return false;
		slash = strrchr(path, '/');
	}
	return true;
}

/* Others may read it, since the job may go on as another user. */
static int make_own_directory(const char *path)
{
	struct stat found;
	struct statvfs volume;

	if ((mkdir(path, 0755) == 0 ? chmod(path, 0755) < 0 : errno != EEXIST) ||
	    lstat(path, &found) < 0 || statvfs(path, &volume) < 0)
		return -errno;
	return S_ISDIR(found.st_mode) && found.st_uid == geteuid() &&
			       !(found.st_mode & (S_IWGRP | S_IWOTH)) &&
			       !(volume.f_flag & ST_NOEXEC)
		       ? 0
		       : -EACCES;
}

/* It is named after its contents and left there, since what the command started may outlive it. */
static int put_library(const char *parent, char path[PATH_MAX])
{
	char draft[PATH_MAX + 8];
	struct stat found;

	int length = snprintf(path, PATH_MAX - 32, "%s" DIRECTORY_STEM "%u", parent, geteuid());
	int r = length < PATH_MAX - 32 ? make_own_directory(path) : -ENAMETOOLONG;
	if (r < 0)
		return r;

	snprintf(path + length, 32, FILE_STEM "%016" PRIx64 ".so",
		 hash_bytes(0, shortcut_library, shortcut_library_size));
	if (stat(path, &found) == 0 && (size_t)found.st_size == shortcut_library_size &&
	    utimensat(AT_FDCWD, path, NULL, 0) == 0)
		return 0;

	snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
	AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0)
		return -errno;
	errno = ENOSPC;
	if (write(fd, shortcut_library, shortcut_library_size) == (ssize_t)shortcut_library_size &&
	    fchmod(fd, 0755) == 0 && rename(draft, path) == 0)
		return 0;
	r = -errno;
	unlink(draft);
	return r;
}

static int try_parent(const json_t *welcome, const char *parent, bool system, bool choosy,
		      char path[PATH_MAX])
{
	char real[PATH_MAX];

	if (!parent || parent[0] != '/' || (choosy && may_hang(welcome, parent)))
		return -ENOENT;
	if (!realpath(parent, real))
		return -errno;
	if (choosy && strcmp(real, parent) != 0 && may_hang(welcome, real))
		return -ENOENT;

	/* LD_PRELOAD has no way to quote its separators. */
	if (strpbrk(real, " :$"))
		return -EINVAL;
	return is_guarded(real, system) ? put_library(real, path) : -EACCES;
}

static int place_library(const json_t *welcome, char path[PATH_MAX])
{
	const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm", "/var/tmp"};
	int r = -ENOENT;

	for (int choosy = 1; r < 0 && choosy >= 0; choosy--)
		for (size_t i = 0; r < 0 && i < COUNT_OF(parents); i++)
			r = try_parent(welcome, parents[i], i > 0, choosy, path);
	return r;
}

static bool is_our_library(const char *item)
{
	const char *name = strrchr(item, '/');

	return name && strstr(item, DIRECTORY_STEM) &&
	       strncmp(name, FILE_STEM, strlen(FILE_STEM)) == 0;
}

static bool is_our_option(const char *item)
{
	return strcmp(item, ASAN_OPTION) == 0;
}

/* Puts ITEM at the end of a list, in place of the one that an outer run has left there. */
static int extend(const char *name, const char *separators, const char *item,
		  bool (*is_ours)(const char *item))
{
	AUTO_FREE char *before = strdup(getenv(name) ?: "");
	size_t size = (before ? strlen(before) : 0) + strlen(item) + 2;
	AUTO_FREE char *value = calloc(1, size);

	if (!before || !value)
		return -ENOMEM;
	for (char *rest = before; rest;) {
		const char *each = strsep(&rest, separators);

		if (*each && !is_ours(each))
			text_append(value, size, "%s:", each);
	}
	text_append(value, size, "%s", item);
	return (int)or_errno(setenv(name, value, true));
}

static int name_directories(const json_t *welcome, const char *variable)
{
	char value[MAX_DIRECTORIES * (PATH_MAX + 8) + SOCKET_NAME_MAX];
	char point[PATH_MAX];
	const json_t *mount;
	size_t i;

	snprintf(value, sizeof(value), "%s", member_text(welcome, "span_socket"));
	json_array_foreach(json_object_get(welcome, "mounts"), i, mount) {
		message_unpack_bytes(mount, "mount", point, sizeof(point));
		text_append(value, sizeof(value), ":%zu%s", strlen(point), point);
	}
	return (int)or_errno(setenv(variable, value, true));
}

int preload_install(const json_t *welcome, unsigned libraries, struct error *error)
{
	bool shortcut = member_is_true(welcome, "shortcut");
	char path[PATH_MAX];
	char layers[16];

	if (!shortcut && !libraries)
		return 0;

	int r = place_library(welcome, path);
	if (r < 0)
		return error_set(
			error, r,
			"%s has nowhere to put its library (%s): set TMPDIR to a directory from which programs may run, and which no other user can rename or empty",
			shortcut ? "--shortcut" : "--libraries", strerror(-r));

	/* Last, so that we see the calls as other preloaded libraries pass them on. */
	r = extend("LD_PRELOAD", " :", path, is_our_library)
		    ?: name_directories(welcome, shortcut ? DIRECTORIES_VARIABLE : MOUNTS_VARIABLE);
	snprintf(layers, sizeof(layers), "%u", libraries);
	r = r ?: (int)or_errno(setenv(LAYERS_VARIABLE, layers, true));

	/* A program built with AddressSanitizer would refuse to start behind any such library. */
	if (r < 0 || extend("ASAN_OPTIONS", ":", ASAN_OPTION, is_our_option) < 0)
		return error_set(error, -ENOMEM, "out of memory");
	return 0;
}
