#include "analysis/reader/sources.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "analysis/reader/lines.h"

/* Enough of a pipe to tell whether it carries a trace, and so whether to copy the rest. */
#define PROBE_AFTER ((off_t)(2 * LINE_LENGTH_MAX))

struct gathering {
	struct intern *sources;
	struct warnings *warnings;
	struct error *error;
};

static struct source describe(const char *name, const struct stat *status)
{
	return (struct source){
		.name = (char *)name,
		.fd = -1,
		.device = status->st_dev,
		.inode = status->st_ino,
		.end = status->st_size,
	};
}

static int probe(const struct source *source, struct error *error)
{
	return pass_run(source, &(struct pass_plan){.depth = PASS_PROBE}, NULL, error);
}

static int fail_to_open(struct gathering *gathering, const char *name)
{
	return error_set(gathering->error, -errno, "cannot open %s: %s", name, strerror(errno));
}

static bool is_repeated(struct gathering *gathering, const struct source *source)
{
	uint64_t key[] = {source->device, source->inode};

	if (!intern_find(gathering->sources, key, sizeof(key)))
		return false;
	warnings_add(gathering->warnings, WARNING_DUPLICATE,
		     "%s was given more than once, and is read once", source->name);
	return true;
}

/* Takes over the source's descriptor if it succeeds. */
static int keep(struct gathering *gathering, const struct source *source)
{
	uint64_t key[] = {source->device, source->inode};
	char *name = strdup(source->name);
	struct source *kept = name ? intern_get(gathering->sources, key, sizeof(key)) : NULL;

	if (!kept) {
		free(name);
		return error_set(gathering->error, -ENOMEM, "out of memory");
	}
	*kept = *source;
	kept->name = name;
	kept->number = intern_number(kept);
	return 0;
}

const char *temporary_directory(void)
{
	const char *directory = getenv("TMPDIR");

	return directory && *directory ? directory : "/tmp";
}

static int fail_to_copy(const struct source *source, struct error *error)
{
	return error_set(error, -errno, "cannot keep a copy of %s in %s (TMPDIR): %s", source->name,
			 temporary_directory(), strerror(errno));
}

/* Not O_TMPFILE, which network filesystems lack. */
int open_temporary(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/flowfs-input-XXXXXX", temporary_directory());

	int fd = mkostemp(path, O_CLOEXEC);
	if (fd >= 0)
		unlink(path);
	return fd;
}

static int append(struct source *copy, const char *bytes, size_t length, struct error *error)
{
	bool was_probed = copy->end >= PROBE_AFTER;

	for (size_t done = 0; done < length;) {
		ssize_t written = TEMP_FAILURE_RETRY(write(copy->fd, bytes + done, length - done));
		if (written < 0)
			return fail_to_copy(copy, error);
		done += written;
	}
	copy->end += length;
	return !was_probed && copy->end >= PROBE_AFTER ? probe(copy, error) : 0;
}

static int copy_stream(int from, struct source *copy, struct error *error)
{
	char buffer[64 * KIB];

	copy->end = 0;
	for (;;) {
		ssize_t length = TEMP_FAILURE_RETRY(read(from, buffer, sizeof(buffer)));
		if (length < 0)
			return error_set(error, -errno, "cannot read %s: %s", copy->name,
					 strerror(errno));
		if (length == 0)
			return 0;

		int r = append(copy, buffer, length, error);
		if (r < 0)
			return r;
	}
}

/* Adds what has no name to be opened by again: standard input, a pipe or a device. */
static int add_stream(struct gathering *gathering, const char *name, int from)
{
	struct stat status;

	if (fstat(from, &status) < 0)
		return fail_to_open(gathering, name);

	struct source source = describe(name, &status);
	if (is_repeated(gathering, &source))
		return 0;

	bool is_file = S_ISREG(status.st_mode);
	AUTO_CLOSE int fd = source.fd =
		is_file ? fcntl(from, F_DUPFD_CLOEXEC, 0) : open_temporary();
	if (fd < 0)
		return fail_to_copy(&source, gathering->error);
	if (is_file) {
		off_t position = lseek(fd, 0, SEEK_CUR);

		source.start = MIN(MAX(position, 0), source.end);
	}

	int r = is_file ? 0 : copy_stream(from, &source, gathering->error);
	if (r == 0)
		r = probe(&source, gathering->error);
	if (r == 0)
		r = keep(gathering, &source);
	if (r == 0)
		take_fd(&fd);
	return r;
}

/* It is held open, since a living daemon replaces it. */
static int add_latest(struct gathering *gathering, const char *trace)
{
	char name[2 * PATH_MAX];
	struct stat status;

	snprintf(name, sizeof(name), "%s" LATEST_SUFFIX, trace);

	AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status) < 0)
		return errno == ENOENT || errno == ENAMETOOLONG ? 0 : fail_to_open(gathering, name);
	if (!S_ISREG(status.st_mode))
		return 0;

	int r = add_stream(gathering, name, fd);
	return r == -ENODATA || r == -EMEDIUMTYPE ? 0 : r;
}

bool is_beside_its_trace(const char *name)
{
	size_t length = strlen(name) - MIN(strlen(name), strlen(LATEST_SUFFIX));
	AUTO_FREE char *trace =
		strcmp(name + length, LATEST_SUFFIX) == 0 ? strndup(name, length) : NULL;

	return trace && access(trace, F_OK) == 0;
}

static int add_file(struct gathering *gathering, const char *name, const struct stat *status)
{
	struct source source = describe(name, status);

	if (is_repeated(gathering, &source))
		return 0;

	int r = probe(&source, gathering->error);
	return r ?: keep(gathering, &source) ?: add_latest(gathering, name);
}

bool is_named_like_trace(const char *name)
{
	return fnmatch("*.jsonl?(.gz|.zst)", name, FNM_EXTMATCH) == 0;
}

/* Returns 1 for a trace and 0 for what is passed over. The content decides, not the name. */
static int add_member(struct gathering *gathering, const char *directory, const char *name)
{
	const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
	char path[2 * PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), "%s%s%s", directory, slash, name);
	if (stat(path, &status) < 0)
		return is_named_like_trace(name) ? fail_to_open(gathering, path) : 0;
	if (!S_ISREG(status.st_mode) || is_beside_its_trace(path))
		return 0;

	int r = add_file(gathering, path, &status);
	if (r == 0)
		return 1;
	if (r != -ENODATA && r != -EMEDIUMTYPE)
		return r == -EACCES && !is_named_like_trace(name) ? 0 : r;
	/* It may be all that is left of a node's trace. */
	if (is_named_like_trace(name))
		warnings_add(gathering->warnings, WARNING_NO_HEADER, "%s; passed over",
			     gathering->error->text);
	return 0;
}

static int is_visible(const struct dirent *member)
{
	return member->d_name[0] != '.';
}

static int add_directory(struct gathering *gathering, const char *name)
{
	AUTO_FREE struct dirent **members = NULL;
	int found = 0;

	int count = scandir(name, &members, is_visible, versionsort);
	if (count < 0)
		return fail_to_open(gathering, name);
	for (int i = 0; i < count; i++) {
		int r = found < 0 ? found : add_member(gathering, name, members[i]->d_name);

		found = r < 0 ? r : found + r;
		free(members[i]);
	}
	if (found == 0)
		return error_set(gathering->error, -ENOENT,
				 "the directory %s holds no flowfs trace", name);
	return MIN(found, 0);
}

int sources_add(struct intern *sources, const char *name, struct warnings *warnings,
		struct error *error)
{
	struct gathering gathering = {sources, warnings, error};
	struct stat status;

	if (strcmp(name, "-") == 0)
		return add_stream(&gathering, "standard input", STDIN_FILENO);
	if (stat(name, &status) < 0)
		return fail_to_open(&gathering, name);
	if (S_ISDIR(status.st_mode))
		return add_directory(&gathering, name);
	if (S_ISREG(status.st_mode))
		return add_file(&gathering, name, &status);

	/* Opening a FIFO again would wait for a writer that has gone. */
	struct source source = describe(name, &status);
	if (is_repeated(&gathering, &source))
		return 0;

	AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? fail_to_open(&gathering, name) : add_stream(&gathering, name, fd);
}

void sources_free(struct intern *sources)
{
	for (size_t i = 0; i < sources->count; i++) {
		struct source *source = intern_at(sources, i);

		cleanup_close(&source->fd);
		free(source->name);
	}
	intern_free(sources);
}
