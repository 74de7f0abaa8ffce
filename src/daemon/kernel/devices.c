#include "daemon/kernel/devices.h"

#include <glob.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/proc.h"
#include "base/text.h"

static char *read_line(const char *directory, const char *name)
{
	char path[PATH_MAX];
	char *text = NULL;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (proc_read_path(path, &text) < 0 || !text)
		return NULL;
	text[strcspn(text, "\n")] = '\0';
	return text;
}

static void add_directory(struct devices *devices, const char *directory)
{
	AUTO_FREE char *numbers = read_line(directory, "dev");
	char real[PATH_MAX];
	char *colon;

	if (!numbers || !realpath(directory, real) || devices->count == MOST_DEVICES)
		return;

	unsigned long major = strtoul(numbers, &colon, 10);
	struct device *device = &devices->list[devices->count];
	device->number = makedev(major, strtoul(colon + (*colon == ':'), NULL, 10));
	snprintf(device->name, sizeof(device->name), "%s", strrchr(real, '/') + 1);
	for (size_t i = 0; i < devices->count; i++)
		if (devices->list[i].number == device->number)
			return;
	devices->count++;
}

static void add_all_in(struct devices *devices, const char *directory)
{
	char pattern[PATH_MAX];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/*", directory);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		add_directory(devices, found.gl_pathv[i]);
	globfree(&found);
}

static void name_directory(char directory[PATH_MAX], const char *sys, dev_t number)
{
	snprintf(directory, PATH_MAX, "%s/dev/block/%u:%u", sys, major(number), minor(number));
}

/* Its mounts have a number of their own, and name only one of its devices. */
static void add_btrfs(struct devices *devices, const char *name, const char *sys)
{
	char pattern[PATH_MAX];
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern), "%s/fs/btrfs/*/devices/%s", sys, name);
	if (glob(pattern, 0, NULL, &found) == 0) {
		*strrchr(found.gl_pathv[0], '/') = '\0';
		add_all_in(devices, found.gl_pathv[0]);
	}
	globfree(&found);
}

static void add_store(struct devices *devices, const struct mount_entry *store, const char *sys)
{
	dev_t number = store->identity.device;
	size_t first = devices->count;
	char directory[PATH_MAX];
	struct stat source;

	if (major(number) == 0 && path_is_within(store->source, "/dev") &&
	    stat(store->source, &source) == 0 && S_ISBLK(source.st_mode))
		number = source.st_rdev;
	name_directory(directory, sys, number);
	add_directory(devices, directory);
	if (devices->count > first && strcmp(store->type, "btrfs") == 0)
		add_btrfs(devices, devices->list[first].name, sys);
}

void devices_find(struct devices *devices, const struct mount_entry *store, const char *sys)
{
	devices->count = 0;
	add_store(devices, store, sys);
	for (size_t next = 0; next < devices->count; next++) {
		char directory[PATH_MAX];
		struct mount_entry holder;

		name_directory(directory, sys, devices->list[next].number);

		AUTO_FREE char *image = read_line(directory, "loop/backing_file");
		if (image && mounts_holding(image, &holder) == 0)
			add_store(devices, &holder, sys);
		text_append(directory, sizeof(directory), "/slaves");
		add_all_in(devices, directory);
	}
}
