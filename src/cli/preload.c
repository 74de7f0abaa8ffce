#include "cli/preload.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/hash.h"
#include "base/util.h"
#include "library/protocol.h"

extern const unsigned char shortcut_library[];
extern const unsigned long shortcut_library_size;

/* Whoever could write there could run code as us. */
static int make_own_directory(const char *path)
{
	struct stat found;
	struct statvfs volume;

	if ((mkdir(path, 0755) < 0 && errno != EEXIST) || lstat(path, &found) < 0 ||
	    statvfs(path, &volume) < 0)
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

	int length = snprintf(path, PATH_MAX - 32, "%s/flowfs-%u", parent, geteuid());
	int r = length < PATH_MAX - 32 ? make_own_directory(path) : -ENAMETOOLONG;
	if (r < 0)
		return r;

	snprintf(path + length, 32, "/shortcut-%016" PRIx64 ".so",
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

static int extend(const char *name, char separator, const char *item)
{
	const char *before = getenv(name);
	AUTO_FREE char *value = NULL;

	if (before && *before && asprintf(&value, "%s%c%s", before, separator, item) < 0)
		return -ENOMEM;
	return (int)or_errno(setenv(name, value ? value : item, true));
}

int shortcut_install(const char *devices, bool (*is_traced)(const void *context, const char *path),
		     const void *context, struct error *error)
{
	const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
	char path[PATH_MAX];
	int r = -ENOENT;

	/* LD_PRELOAD has no way to quote its separators. */
	for (size_t i = 0; r < 0 && i < COUNT_OF(parents); i++)
		if (parents[i] && parents[i][0] == '/' && !strpbrk(parents[i], " :$") &&
		    !is_traced(context, parents[i]))
			r = put_library(parents[i], path);

	/* Last, so that other preloaded tracers still see every call. */
	if (r == 0)
		r = extend("LD_PRELOAD", ':', path);
	if (r == 0)
		r = (int)or_errno(setenv(DIRECTORIES_VARIABLE, devices, true));

	/* A program built with AddressSanitizer would refuse to start behind any such library. */
	if (r == 0)
		r = extend("ASAN_OPTIONS", ':', "verify_asan_link_order=0");
	if (r < 0)
		return error_set(
			error, r,
			"--shortcut has nowhere to put its library (%s): set TMPDIR to a directory that is not traced and from which programs may run",
			strerror(-r));
	return 0;
}
