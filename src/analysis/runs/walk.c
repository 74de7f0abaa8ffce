/* Directories wait in a queue, each once, so that neither depth nor a loop costs anything. */
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "analysis/reader/sources.h"
#include "analysis/runs/tree.h"

struct walk {
	struct tree *tree;
	struct intern directories; /* of char * */
	struct intern links;       /* to directories, likewise */
};

struct file_key {
	uint64_t of[2];
};

static struct file_key key_of(const struct stat *status)
{
	return (struct file_key){{status->st_dev, status->st_ino}};
}

static int skip_unopened(struct walk *walk, const char *name)
{
	struct error why;

	error_set(&why, 0, "cannot open %s: %s", name, strerror(errno));
	return tree_skip(walk->tree, name, why.text);
}

static int add_name(struct intern *names, const char *name, const struct stat *status)
{
	const struct file_key key = key_of(status);
	char **kept = intern_get(names, &key, sizeof(key));

	return kept && (*kept = *kept ?: strdup(name)) ? 0 : -ENOMEM;
}

static void names_free(struct intern *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(*(char **)intern_at(names, i));
	intern_free(names);
}

static int add_file(struct walk *walk, const char *name, const char *path, struct file_key key,
		    off_t size, bool was_given)
{
	struct tree_file *file = intern_get(&walk->tree->files, &key, sizeof(key));

	if (!file)
		return -ENOMEM;
	if (!file->name)
		*file = (struct tree_file){.name = strdup(name),
					   .path = strdup(path),
					   .size = size,
					   .was_given = was_given};
	return file->name && file->path ? 0 : -ENOMEM;
}

static int add_regular(struct walk *walk, const char *name, const struct stat *status,
		       bool was_given)
{
	return is_beside_its_trace(name)
		       ? 0
		       : add_file(walk, name, name, key_of(status), status->st_size, was_given);
}

/* It is opened more than once, so the reader's copy of it is kept to the end. */
static int add_stream(struct walk *walk, const char *name)
{
	struct intern *streams = &walk->tree->streams;
	size_t known = streams->count;
	struct warnings warnings = {0};
	struct error why;
	char path[32];

	int r = sources_add(streams, name, &warnings, &why);
	warnings_clear(&warnings);
	if (r < 0)
		return r == -ENOMEM ? r : tree_skip(walk->tree, name, why.text);
	if (streams->count == known)
		return 0;

	const struct source *copy = intern_at(streams, known);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", copy->fd);
	return add_file(walk, copy->name, path, (struct file_key){{copy->device, copy->inode}},
			copy->end, true);
}

static int add_operand(struct walk *walk, const char *name)
{
	struct stat status;

	if (strcmp(name, "-") == 0)
		return add_stream(walk, name);
	if (stat(name, &status) < 0 || access(name, R_OK) < 0) {
		walk->tree->lacks_operand = true;
		return skip_unopened(walk, name);
	}
	if (S_ISDIR(status.st_mode))
		return add_name(&walk->directories, name, &status);
	return S_ISREG(status.st_mode) ? add_regular(walk, name, &status, true)
				       : add_stream(walk, name);
}

static int add_member(struct walk *walk, const char *directory, const struct dirent *member)
{
	const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
	AUTO_FREE char *name = NULL;
	struct stat own, status;

	if (asprintf(&name, "%s%s%s", directory, slash, member->d_name) < 0) {
		name = NULL;
		return -ENOMEM;
	}
	if (lstat(name, &own) < 0 || stat(name, &status) < 0)
		return member->d_type == DT_DIR || is_named_like_trace(name)
			       ? skip_unopened(walk, name)
			       : 0;
	if (S_ISDIR(status.st_mode))
		return add_name(S_ISLNK(own.st_mode) ? &walk->links : &walk->directories, name,
				&status);
	return S_ISREG(status.st_mode) ? add_regular(walk, name, &status, false) : 0;
}

static int is_visible(const struct dirent *member)
{
	return member->d_name[0] != '.';
}

static int add_members(struct walk *walk, const char *directory)
{
	AUTO_FREE struct dirent **members = NULL;
	int r = 0;

	int count = scandir(directory, &members, is_visible, versionsort);
	if (count < 0)
		return skip_unopened(walk, directory);
	for (int i = 0; i < count; i++) {
		r = r ?: add_member(walk, directory, members[i]);
		free(members[i]);
	}
	return r;
}

/* A link may lead to a whole filesystem, so it is not followed. */
static int tell_of_link(struct walk *walk, char *const *link)
{
	struct error why;

	if (intern_has(&walk->directories, intern_key(&walk->links, link, NULL),
		       sizeof(struct file_key)))
		return 0;
	error_set(&why, 0, "%s is a link to a directory: to have it searched, name it too", *link);
	return tree_skip(walk->tree, *link, why.text);
}

int tree_walk(struct tree *tree, char *const *names, size_t count)
{
	struct walk walk = {tree, INTERN_OF(char *), INTERN_OF(char *)};
	int r = 0;

	for (size_t i = 0; r == 0 && i < count; i++)
		r = add_operand(&walk, names[i]);
	for (size_t i = 0; r == 0 && i < walk.directories.count; i++)
		r = add_members(&walk, *(char **)intern_at(&walk.directories, i));
	for (size_t i = 0; r == 0 && i < walk.links.count; i++)
		r = tell_of_link(&walk, intern_at(&walk.links, i));
	names_free(&walk.directories);
	names_free(&walk.links);
	return r;
}
