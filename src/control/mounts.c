#include "control/mounts.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/fs_types.h"
#include "base/text.h"

bool path_is_within(const char *path, const char *directory)
{
	size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);

	return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

int path_tidy(const char *typed, char tidy[PATH_MAX])
{
	tidy[0] = '\0';
	if (typed[0] != '/' && !getcwd(tidy, PATH_MAX))
		return -errno;

	size_t used = strcmp(tidy, "/") == 0 ? 0 : strlen(tidy);
	for (size_t length; *typed; typed += length + (typed[length] == '/')) {
		length = strcspn(typed, "/");
		if (text_equals(typed, length, "..")) {
			while (used > 0 && tidy[--used] != '/')
				;
		} else if (length > 0 && !text_equals(typed, length, ".")) {
			if (used + length + 2 > PATH_MAX)
				return -ENAMETOOLONG;
			tidy[used++] = '/';
			memcpy(tidy + used, typed, length);
			used += length;
		}
	}
	if (used == 0)
		tidy[used++] = '/';
	tidy[used] = '\0';
	return 0;
}

/* The table writes white space and backslashes as three octal digits. */
static void unescape(char *out, size_t size, const char *text)
{
	size_t used = 0;

	for (; *text && used + 1 < size; text++) {
		if (text[0] == '\\' && strspn(text + 1, "01234567") >= 3) {
			out[used++] = (char)((text[1] - '0') << 6 | (text[2] - '0') << 3 |
					     (text[3] - '0'));
			text += 3;
		} else {
			out[used++] = *text;
		}
	}
	out[used] = '\0';
}

static size_t split(char *text, char **words, size_t most)
{
	size_t count = 0;

	while (text && count < most)
		words[count++] = strsep(&text, " ");
	return count;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER-OPTIONS */
static bool parse_line(char *line, struct mount_entry *entry)
{
	char *mount[6];
	char *super[3];
	char *dash = strstr(line, " - ");
	const char *master = strstr(line, " master:");

	if (!dash || split(dash + 3, super, COUNT_OF(super)) < COUNT_OF(super) ||
	    split(line, mount, COUNT_OF(mount)) < COUNT_OF(mount))
		return false;

	char *colon;
	unsigned long major = strtoul(mount[2], &colon, 10);
	const char *owner = strstr(super[2], "user_id=");
	const char *serial = strstr(super[2], SERIAL_OPTION);

	entry->identity = (struct mount_identity){
		.device = makedev(major, strtoul(colon + 1, NULL, 10)),
		.serial = serial ? (uint32_t)strtoul(serial + strlen(SERIAL_OPTION), NULL, 10) : 0,
	};
	entry->id = (int)strtol(mount[0], NULL, 10);
	entry->parent = (int)strtol(mount[1], NULL, 10);
	entry->owner = owner ? (uid_t)strtoul(owner + strlen("user_id="), NULL, 10) : 0;
	entry->noexec = strstr(mount[5], "noexec") != NULL;
	entry->propagated = master && master < dash;
	entry->flowfs = strcmp(super[0], "fuse.flowfs") == 0;
	unescape(entry->point, sizeof(entry->point), mount[4]);
	unescape(entry->type, sizeof(entry->type), super[0]);
	unescape(entry->source, sizeof(entry->source), super[1]);
	return true;
}

bool mount_is_remote(const struct mount_entry *entry)
{
	return fs_type_is_remote(entry->type);
}

int mounts_each(void (*visit)(const struct mount_entry *entry, void *context), void *context)
{
	return mounts_each_of(0, visit, context);
}

int mounts_each_of(pid_t viewer, void (*visit)(const struct mount_entry *entry, void *context),
		   void *context)
{
	char path[64] = "/proc/self/mountinfo";

	if (viewer)
		snprintf(path, sizeof(path), "/proc/%d/mountinfo", viewer);

	FILE *table = fopen(path, "re");
	if (!table)
		return -errno;

	AUTO_FREE char *line = NULL;
	size_t size = 0;
	struct mount_entry entry = {.viewer = viewer};
	while (getline(&line, &size, table) > 0)
		if (parse_line(line, &entry))
			visit(&entry, context);
	fclose(table);
	return 0;
}

struct search {
	const char *path;
	struct mount_entry *best;
	bool found;
};

static void consider(const struct mount_entry *entry, void *context)
{
	struct search *search = context;

	if (path_is_within(search->path, entry->point) &&
	    (!search->found || strlen(entry->point) >= strlen(search->best->point))) {
		*search->best = *entry;
		search->found = true;
	}
}

int mounts_holding(const char *path, struct mount_entry *entry)
{
	struct search search = {path, entry, false};
	int r = mounts_each(consider, &search);

	return r == 0 && !search.found ? -ENOENT : r;
}

struct comparison {
	const struct mount_entry *wanted;
	bool found;
};

static void compare(const struct mount_entry *entry, void *context)
{
	struct comparison *comparison = context;
	const struct mount_entry *wanted = comparison->wanted;

	comparison->found |= identity_equals(entry->identity, wanted->identity) &&
			     strcmp(entry->point, wanted->point) == 0 &&
			     strcmp(entry->source, wanted->source) == 0;
}

bool mounts_still_has(const struct mount_entry *entry)
{
	struct comparison comparison = {entry, false};

	return mounts_each_of(entry->viewer, compare, &comparison) < 0 ? !entry->viewer
								       : comparison.found;
}

/* A mount on the path to another. Its point is the first LENGTH bytes of that path. */
struct waypoint {
	int id, parent;
	size_t length;
	bool flowfs;
};

struct way {
	const struct mount_entry *goal;
	struct overlap overlap;
	struct waypoint list[256];
	size_t count;
};

static void note_waypoint(const struct mount_entry *entry, void *context)
{
	struct way *way = context;

	if (entry->parent == way->goal->id) {
		way->overlap.covered |= strcmp(entry->point, way->goal->point) == 0;
		way->overlap.by_flowfs |= entry->flowfs;
	} else if (path_is_within(way->goal->point, entry->point) && entry->point[1] &&
		   way->count < COUNT_OF(way->list)) {
		way->list[way->count++] = (struct waypoint){entry->id, entry->parent,
							    strlen(entry->point), entry->flowfs};
	}
}

/* A mount is hidden by a sibling on a shorter path, or by one that hides a mount above it. */
struct overlap mounts_overlap(const struct mount_entry *entry)
{
	struct way way = {.goal = entry};
	const struct waypoint *at =
		&(struct waypoint){entry->id, entry->parent, strlen(entry->point), true};

	mounts_each(note_waypoint, &way);
	for (size_t depth = 0; at && depth < way.count; depth++) {
		const struct waypoint *above = NULL;

		for (const struct waypoint *each = way.list; each < way.list + way.count; each++) {
			if (each->id == at->parent) {
				above = each;
			} else if (each->parent == at->parent && each->length < at->length) {
				way.overlap.hider = each->id;
				way.overlap.by_flowfs |= each->flowfs;
			}
		}
		at = above;
	}
	return way.overlap;
}

struct sighting {
	const char *point;
	struct mount_identity identity;
	struct mount_entry *entry;
	bool found;
};

static void sight(const struct mount_entry *entry, void *context)
{
	struct sighting *sighting = context;

	if (entry->flowfs && identity_equals(entry->identity, sighting->identity) &&
	    (!sighting->found || strcmp(entry->point, sighting->point) == 0)) {
		*sighting->entry = *entry;
		sighting->found = true;
	}
}

int mounts_find(const char *point, struct mount_identity identity, struct mount_entry *entry)
{
	struct sighting sighting = {point, identity, entry, false};
	int r = mounts_each(sight, &sighting);

	return r == 0 && !sighting.found ? -ENOENT : r;
}

int mounts_find_flowfs(const char *typed, struct mount_entry *entry, struct error *error)
{
	char tidy[PATH_MAX];
	char real[PATH_MAX];
	const char *path = tidy;

	int r = path_tidy(typed, tidy);
	if (r < 0)
		return error_set(error, r, "%s: %s", typed, strerror(-r));

	/* Symlinks are followed only if the text leads nowhere, since that asks filesystems. */
	bool found = mounts_holding(tidy, entry) == 0 && entry->flowfs;
	if (!found && realpath(tidy, real)) {
		path = real;
		found = mounts_holding(real, entry) == 0 && entry->flowfs;
	}
	if (!found)
		return error_set(error, -ENOENT, "%s is not a flowfs mount point", typed);
	if (strcmp(path, entry->point) != 0)
		return error_set(error, -ENOENT,
				 "%s is not a mount point: it lies in the mount at %s", typed,
				 entry->point);
	return 0;
}
