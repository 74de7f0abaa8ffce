#include "daemon/trace/sink.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"

#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NOCTTY)
#define READER_PATIENCE_NS NS_PER_S

bool sink_expand(char *out, size_t size, const char *pattern, const char *host)
{
	*out = '\0';
	for (const char *c = pattern; *c; c++) {
		bool escape = c[0] == '%' && c[1] && strchr("hp%", c[1]);

		c += escape;
		if (escape && *c == 'h')
			text_append(out, size, "%s", host);
		else if (escape && *c == 'p')
			text_append(out, size, "%d", (int)getpid());
		else
			text_append(out, size, "%c", *c);
	}
	return strlen(out) < size - 1;
}

bool sink_tag_name(char *path, size_t size, const char *tag)
{
	static const char *const endings[] = {".zst", ".gz", ".jsonl"};
	size_t length = strlen(path);
	size_t added = strlen(tag) + 1;
	size_t at = length;

	if (length + added >= size)
		return false;
	for (size_t i = 0; i < COUNT_OF(endings); i++) {
		size_t ending = strlen(endings[i]);

		if (at >= ending && memcmp(path + at - ending, endings[i], ending) == 0)
			at -= ending;
	}
	memmove(path + at + added, path + at, length - at + 1);
	path[at] = '.';
	memcpy(path + at + 1, tag, added - 1);
	return true;
}

static bool number_name(char *path, size_t size, unsigned number)
{
	char tag[16];

	snprintf(tag, sizeof(tag), "%06u", number);
	return sink_tag_name(path, size, tag);
}

static int refuse(const struct sink *sink, int code, const char *reason, struct error *error)
{
	char path[600];

	return error_set(error, code, "cannot write the trace to '%s': %s",
			 text_printable(path, sizeof(path), sink->path),
			 reason ? reason : strerror(-code));
}

static int open_parent(struct sink *sink, int directory_fd, char *path, struct error *error)
{
	char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;

	if (!*name)
		return refuse(sink, -EISDIR, "it names a directory; add a file's name", error);
	if (strlen(name) > NAME_MAX)
		return refuse(sink, -ENAMETOOLONG, NULL, error);
	snprintf(sink->name, sizeof(sink->name), "%s", name);
	if (slash)
		slash[1] = '\0';

	sink->parent_fd =
		openat(directory_fd, slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (sink->parent_fd >= 0)
		return 0;
	if (errno != ENOENT)
		return refuse(sink, -errno, NULL, error);

	char shown[300];
	char reason[400];
	snprintf(reason, sizeof(reason), "the directory '%s' does not exist; create it first",
		 text_printable(shown, sizeof(shown), path));
	return refuse(sink, -ENOENT, reason, error);
}

/* A plain open of a FIFO would wait for ever. A reader started just now gets a moment to arrive. */
static int open_without_waiting(struct sink *sink)
{
	int64_t until_ns = clock_now_ns() + READER_PATIENCE_NS;

	for (;;) {
		sink->fd = openat(sink->parent_fd, sink->name, OPEN_FLAGS | O_NONBLOCK);
		if (sink->fd >= 0)
			return (int)or_errno(fcntl(sink->fd, F_SETFL, 0));
		if (errno != ENXIO || clock_now_ns() > until_ns)
			return -errno;
		clock_sleep_ns(10 * NS_PER_MS);
	}
}

/* Keeps --force from emptying a trace in the making. Not every filesystem has locks. */
static bool claim(const struct sink *sink)
{
	return flock(sink->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

static int open_existing(struct sink *sink, bool force, struct error *error)
{
	struct stat status;

	if (fstatat(sink->parent_fd, sink->name, &status, 0) < 0)
		return refuse(sink, -errno, errno == ENOENT ? "it is a broken link" : NULL, error);
	if (S_ISDIR(status.st_mode))
		return refuse(sink, -EISDIR, "it is a directory; add a file's name", error);
	if (sink->own_device && status.st_dev == sink->own_device)
		return refuse(sink, -ELOOP, "it is a link into the mount; name the file itself",
			      error);
	sink->regular = S_ISREG(status.st_mode);
	if (!sink->regular && !S_ISFIFO(status.st_mode) && !S_ISCHR(status.st_mode))
		return refuse(sink, -EINVAL, "use a file, a FIFO or a character device", error);
	if (sink->regular && !force)
		return refuse(sink, -EEXIST, "it exists; choose another name, or use --force",
			      error);

	int r = open_without_waiting(sink);
	if (r == -ENXIO && S_ISFIFO(status.st_mode))
		return refuse(sink, r, "this FIFO has no reader; start the reader first", error);
	if (r < 0)
		return refuse(sink, r, NULL, error);
	if (!sink->regular)
		return 0;

	if (!claim(sink))
		return refuse(sink, -EBUSY, "another trace is still being written to it", error);
	if (ftruncate(sink->fd, 0) < 0)
		return refuse(sink, -errno, NULL, error);
	sink_remove_latest(sink);

	/* This fails on another's file, whose owner then chose who may read it. */
	fchmod(sink->fd, 0600);
	return 0;
}

static int open_file(struct sink *sink, const struct trace_settings *settings, const char *host,
		     struct error *error)
{
	char path[PATH_MAX];
	bool fits = settings->expanded
			    ? snprintf(path, sizeof(path), "%s", settings->path) < PATH_MAX
			    : sink_expand(path, sizeof(path), settings->path, host);
	const char *base =
		path[0] == '/' || !settings->directory_name ? "" : settings->directory_name;
	const char *slash = *base && base[strlen(base) - 1] != '/' ? "/" : "";

	snprintf(sink->path, sizeof(sink->path), "%s%s%s", base, slash, path);
	if (!fits)
		return refuse(sink, -ENAMETOOLONG, NULL, error);
	if (packer_new(&sink->packer, path) < 0)
		return refuse(sink, -ENOMEM, NULL, error);

	int r = open_parent(sink, settings->directory_fd, path, error);
	if (r < 0)
		return r;
	sink->own_device = settings->own_device;
	memcpy(sink->stem, sink->name, sizeof(sink->stem));
	if (settings->rotate_size && !(number_name(sink->name, sizeof(sink->name), 1) &&
				       number_name(sink->path, sizeof(sink->path), 1)))
		return refuse(sink, -ENAMETOOLONG, NULL, error);
	sink->fd = openat(sink->parent_fd, sink->name, OPEN_FLAGS | O_CREAT | O_EXCL, 0600);
	if (sink->fd < 0 && errno == EEXIST)
		return open_existing(sink, settings->force, error);
	if (sink->fd < 0)
		return refuse(sink, -errno, NULL, error);
	sink->regular = sink->created = true;
	claim(sink);
	return 0;
}

int sink_open(struct sink *sink, const struct trace_settings *settings, const char *host,
	      struct error *error)
{
	*sink = SINK_NONE;
	int r = open_file(sink, settings, host, error);
	if (r < 0)
		sink_close(sink);
	return r;
}

int sink_open_piece(struct sink *sink, const struct sink *previous, const char *stem,
		    unsigned number, bool force)
{
	char directory[PATH_MAX];
	char name[NAME_MAX + 1];
	struct error ignored;

	*sink = SINK_NONE;
	snprintf(directory, sizeof(directory), "%.*s",
		 (int)(strlen(previous->path) - strlen(previous->name)), previous->path);
	snprintf(name, sizeof(name), "%s", stem);
	if (!number_name(name, sizeof(name), number))
		return -ENAMETOOLONG;

	struct trace_settings settings = {
		.directory_fd = previous->parent_fd,
		.directory_name = directory,
		.path = name,
		.expanded = true,
		.own_device = previous->own_device,
		.force = force,
	};
	return sink_open(sink, &settings, "", &ignored);
}

int sink_open_temporary(struct sink *sink, const char *directory)
{
	*sink = SINK_NONE;
	snprintf(sink->path, sizeof(sink->path), "%s/flowfs-rescued-%d-XXXXXX.jsonl", directory,
		 (int)getpid());
	sink->fd = mkostemps(sink->path, strlen(".jsonl"), O_CLOEXEC);
	sink->regular = true;
	return sink->fd < 0 ? -errno : 0;
}

/* Returns ERROR, or -EIO if the torn line stays and so nothing may follow it. */
static int cut_torn_write(struct sink *sink, int error)
{
	if (ftruncate(sink->fd, sink->whole_bytes) < 0 ||
	    lseek(sink->fd, sink->whole_bytes, SEEK_SET) < 0)
		return -EIO;
	return error;
}

static int write_whole(struct sink *sink, const char *bytes, size_t length)
{
	for (size_t done = 0; done < length;) {
		long written = or_errno(write(sink->fd, bytes + done, length - done));
		int error = written < 0 ? (int)written : -EIO;

		if (written > 0)
			done += (size_t)written;
		else if (error != -EINTR)
			return sink->regular && done > 0 ? cut_torn_write(sink, error) : error;
	}
	sink->whole_bytes += (int64_t)length;
	return 0;
}

int sink_write(struct sink *sink, const char *lines, size_t length)
{
	int r = sink->packer && length > 0 ? packer_pack(sink->packer, &lines, &length) : 0;

	return r < 0 ? r : write_whole(sink, lines, length);
}

int sink_keep_latest(struct sink *sink, const char *lines, size_t length)
{
	char name[NAME_MAX + sizeof(LATEST_SUFFIX)], hidden[sizeof(name) + 1];

	snprintf(name, sizeof(name), "%s" LATEST_SUFFIX, sink->name);
	snprintf(hidden, sizeof(hidden), ".%s", name);
	unlinkat(sink->parent_fd, hidden, 0);

	struct sink latest = {
		.fd = openat(sink->parent_fd, hidden, OPEN_FLAGS | O_CREAT | O_EXCL, 0600),
		.packer = sink->packer};
	if (latest.fd < 0)
		return -errno;

	int r = sink_write(&latest, lines, length);
	if (close(latest.fd) < 0 ||
	    (r == 0 && renameat(sink->parent_fd, hidden, sink->parent_fd, name) < 0))
		r = -errno;
	if (r < 0)
		unlinkat(sink->parent_fd, hidden, 0);
	return r;
}

void sink_remove_latest(struct sink *sink)
{
	char name[NAME_MAX + sizeof(LATEST_SUFFIX)];

	snprintf(name, sizeof(name), "%s" LATEST_SUFFIX, sink->name);
	unlinkat(sink->parent_fd, name, 0);
}

bool sink_may_retry(const struct sink *sink, int error)
{
	return sink->regular && (error == -ENOSPC || error == -EDQUOT);
}

int sink_sync(struct sink *sink)
{
	if (!sink->regular || fsync(sink->fd) == 0 || errno == EINVAL)
		return sink->earlier_error;
	return -errno;
}

void sink_remove(struct sink *sink)
{
	if (sink->created)
		unlinkat(sink->parent_fd, sink->name, 0);
}

void sink_close(struct sink *sink)
{
	/* A child that inherited the descriptor must not keep the claim. */
	if (sink->regular && sink->fd >= 0)
		flock(sink->fd, LOCK_UN);
	cleanup_close(&sink->fd);
	cleanup_close(&sink->parent_fd);
	sink->fd = sink->parent_fd = -1;
	packer_free(sink->packer);
	sink->packer = NULL;
}
