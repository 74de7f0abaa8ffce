#include "analysis/export/output.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "analysis/reader/traces.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/proc.h"

static bool has_suffix(const char *name, const char *suffix)
{
	const char *dot = strrchr(name, '.');

	return dot && strcmp(dot, suffix) == 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* An earlier export may lie among the traces, and can be replaced. */
static bool may_be_trace(const char *directory, const char *name)
{
	char path[2 * PATH_MAX];
	struct traces *traces;
	struct error ignored;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (traces_open(&traces, (char *[]){path}, 1, &ignored) < 0)
		return strstr(name, ".jsonl");
	traces_close(traces);
	return true;
}

static bool is_trace_in(const char *directory, const struct stat *file)
{
	DIR *dir = opendir(directory);
	bool found = false;
	struct stat member;

	if (!dir)
		return false;
	for (const struct dirent *at; !found && (at = readdir(dir));)
		found = fstatat(dirfd(dir), at->d_name, &member, 0) == 0 &&
			is_same_file(&member, file) && member.st_size > 0 &&
			may_be_trace(directory, at->d_name);
	closedir(dir);
	return found;
}

static bool is_input(const struct stat *file, char *const *inputs, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct stat input;
		int r = strcmp(inputs[i], "-") == 0 ? fstat(STDIN_FILENO, &input)
						    : stat(inputs[i], &input);

		if (r == 0 && (S_ISDIR(input.st_mode) ? is_trace_in(inputs[i], file)
						      : is_same_file(&input, file)))
			return true;
	}
	return false;
}

static int write_plain(int fd, const char *bytes, size_t length)
{
	while (length > 0) {
		long written = or_errno(write(fd, bytes, length));

		if (written == -EINTR)
			continue;
		if (written <= 0)
			return written < 0 ? (int)written : -EIO;
		bytes += written;
		length -= written;
	}
	return 0;
}

static int gzip_failure(void)
{
	return errno ? -errno : -EIO;
}

/* The stream would keep only that a write failed, and not why. */
static ssize_t on_write(void *cookie, const char *bytes, size_t length)
{
	struct output *output = cookie;

	if (output->failure)
		return 0;
	errno = 0;
	if (!output->gzip)
		output->failure = write_plain(output->fd, bytes, length);
	else if (gzfwrite(bytes, 1, length, output->gzip) != length)
		output->failure = gzip_failure();
	return output->failure ? 0 : (ssize_t)length;
}

static char *directory_of(const char *path)
{
	AUTO_FREE char *copy = strdup(path);

	return copy ? strdup(dirname(copy)) : NULL;
}

static char *temporary_name(const char *target)
{
	AUTO_FREE char *directory = directory_of(target);
	uint64_t unique = hash_mix(getpid(), clock_read_ns(CLOCK_REALTIME));
	char *name;

	if (!directory || asprintf(&name, "%s/.flowfs-%016" PRIx64, directory, unique) < 0)
		return NULL;
	return name;
}

/* A file without a name is gone even after SIGKILL, but not every filesystem has them. */
static int open_temporary(struct output *output, mode_t mode)
{
	AUTO_FREE char *directory = directory_of(output->target);
	if (!directory)
		return -ENOMEM;

	int fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	if (fd >= 0)
		return fd;

	char *name = temporary_name(output->target);
	if (!name)
		return -ENOMEM;
	fd = (int)or_errno(open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
	if (fd < 0)
		free(name);
	else
		output->temporary = name;
	return fd;
}

static int open_path(struct output *output, const char *path, const struct stat *existing)
{
	if (existing && !S_ISREG(existing->st_mode))
		return (int)or_errno(open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC));
	if (existing && access(path, W_OK) < 0)
		return -errno;

	output->target = existing ? realpath(path, NULL) : strdup(path);
	if (!output->target)
		return -errno;
	return open_temporary(output, existing ? existing->st_mode & 0666 : 0666);
}

static int start_stream(struct output *output, int fd, bool compress)
{
	output->file = fopencookie(output, "w", (cookie_io_functions_t){.write = on_write});
	if (!output->file) {
		close(fd);
		return -ENOMEM;
	}
	output->fd = fd;
	__fsetlocking(output->file, FSETLOCKING_BYCALLER);
	if (!compress)
		return 0;

	/* zlib closes the descriptor that it is given. */
	AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return -errno;
	output->gzip = gzdopen(copy, "wb3");
	if (!output->gzip)
		return -ENOMEM;
	take_fd(&copy);
	return 0;
}

static int give_up(struct output *output, int code, struct error *error)
{
	error_set(error, code, "cannot write %s: %s", output->name, strerror(-code));
	output_discard(output);
	return code;
}

int output_open(struct output *output, const char *path, char *const *inputs, size_t count,
		struct error *error)
{
	bool standard = strcmp(path, "-") == 0;
	struct stat file;
	int found = (int)or_errno(standard ? fstat(STDOUT_FILENO, &file) : stat(path, &file));

	*output = (struct output){.name = standard ? "standard output" : path};
	if (found < 0 && (found != -ENOENT || !*path))
		return give_up(output, found, error);
	if (found == 0 && S_ISREG(file.st_mode) && is_input(&file, inputs, count))
		return error_set(error, -EEXIST, "%s is one of the inputs: choose another output",
				 output->name);
	if (has_suffix(path, ".zst"))
		return error_set(error, -EINVAL,
				 "cannot write %s: to compress, end the name in .gz", path);

	int fd = standard ? (int)or_errno(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0))
			  : open_path(output, path, found == 0 ? &file : NULL);
	int r = fd < 0 ? fd : start_stream(output, fd, has_suffix(path, ".gz"));
	return r < 0 ? give_up(output, r, error) : 0;
}

static int drain(struct output *output)
{
	if (fflush(output->file) != 0 || output->failure)
		return output->failure ? output->failure : -EIO;
	if (!output->gzip)
		return 0;

	errno = 0;
	int status = gzclose(output->gzip);
	output->gzip = NULL;
	return status == Z_OK ? 0 : gzip_failure();
}

/* A link cannot replace a file, so an unnamed one gets a temporary name first. */
static int give_name(struct output *output)
{
	char *name = temporary_name(output->target);
	if (!name)
		return -ENOMEM;

	int r = (int)or_errno(
		linkat(AT_FDCWD, proc_fd_path(output->fd).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW));
	if (r < 0)
		free(name);
	else
		output->temporary = name;
	return r;
}

static int put_in_place(struct output *output)
{
	/* A network filesystem may tell of a full disk no sooner than this. */
	if (fsync(output->fd) < 0 && errno != EINVAL)
		return -errno;

	int r = output->temporary ? 0 : give_name(output);
	if (r < 0)
		return r;
	if (rename(output->temporary, output->target) < 0)
		return -errno;
	free(output->temporary);
	output->temporary = NULL;
	return 0;
}

int output_finish(struct output *output, struct error *error)
{
	int r = drain(output);

	if (r == 0 && output->target)
		r = put_in_place(output);
	if (r < 0)
		return give_up(output, r, error);
	output_discard(output);
	return 0;
}

void output_discard(struct output *output)
{
	if (output->file) {
		__fpurge(output->file);
		fclose(output->file);
		close(output->fd);
	}
	if (output->gzip)
		gzclose(output->gzip);
	if (output->temporary)
		unlink(output->temporary);
	free(output->temporary);
	free(output->target);
	*output = (struct output){0};
}
