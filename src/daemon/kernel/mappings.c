#include "daemon/kernel/mappings.h"

#include <sys/sysmacros.h>

/* Memory that no store holds has names like paths too. */
static bool is_stored(const char *name)
{
	static const char *const others[] = {
		"/proc/", "/sys/", "/dev/", "/memfd:", "/SYSV", "//", "/[", "/anon_hugepage"};

	for (size_t i = 0; i < COUNT_OF(others); i++)
		if (strncmp(name, others[i], strlen(others[i])) == 0)
			return false;
	return true;
}

const char *file_names_get(struct file_names *names, dev_t device, const char *name)
{
	static const char deleted[] = " (deleted)";
	const struct kernel_setup *setup = names->setup;

	for (size_t i = 0; i < setup->count; i++) {
		const struct kernel_directory *directory = &setup->directories[i];

		if ((directory->device ? directory->device != device
				       : !directory->point[1] && !is_stored(name)) ||
		    !path_is_within(name, directory->point))
			continue;

		const char *path = setup->count > 1 || !directory->point[1]
					   ? name
					   : name + strlen(directory->point);
		size_t length = strlen(path);
		if (length > strlen(deleted) &&
		    strcmp(path + length - strlen(deleted), deleted) == 0)
			length -= strlen(deleted);

		void *item = intern_get(&names->kept, path, length);
		return item ? intern_key(&names->kept, item, NULL) : NULL;
	}
	return NULL;
}

static size_t first_ending_after(const struct mappings *mappings, uint64_t address)
{
	size_t low = 0;

	for (size_t high = mappings->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (mappings->list[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

const struct mapping *mappings_find(const struct mappings *mappings, uint64_t address)
{
	size_t at = first_ending_after(mappings, address);

	return at < mappings->count && mappings->list[at].start <= address ? &mappings->list[at]
									   : NULL;
}

void mappings_put(struct mappings *mappings, const struct mapping *mapping)
{
	size_t first = first_ending_after(mappings, mapping->start);
	size_t after = first;
	struct mapping pieces[3];
	size_t count = 0;

	while (after < mappings->count && mappings->list[after].start < mapping->end)
		after++;
	if (after == first && !mapping->path)
		return;

	if (after > first && mappings->list[first].start < mapping->start) {
		pieces[count] = mappings->list[first];
		pieces[count++].end = mapping->start;
	}
	if (mapping->path)
		pieces[count++] = *mapping;
	if (after > first && mappings->list[after - 1].end > mapping->end) {
		pieces[count] = mappings->list[after - 1];
		pieces[count].offset += (int64_t)(mapping->end - pieces[count].start);
		pieces[count++].start = mapping->end;
	}

	struct mapping *list = reallocarray(mappings->list, mappings->count + 2, sizeof(*list));
	if (!list) {
		/* No path is better than a wrong one. */
		mappings->count = 0;
		return;
	}
	memmove(list + first + count, list + after, (mappings->count - after) * sizeof(*list));
	memcpy(list + first, pieces, count * sizeof(*list));
	mappings->list = list;
	mappings->count = mappings->count + count - (after - first);
}

void mappings_copy(struct mappings *mappings, const struct mappings *original)
{
	mappings->count = 0;
	for (size_t i = 0; i < original->count; i++)
		mappings_put(mappings, &original->list[i]);
}

/* The one escape of that file. */
static void restore_newlines(char *name)
{
	for (char *at = name; (at = strstr(at, "\\012"));) {
		*at++ = '\n';
		memmove(at, at + 3, strlen(at + 3) + 1);
	}
}

/* START-END PERMISSIONS OFFSET MAJOR:MINOR INODE NAME */
void mappings_parse(struct mappings *mappings, struct file_names *names, char *text)
{
	while (text) {
		char *line = strsep(&text, "\n");
		char *name = strchr(line, '/');
		struct mapping mapping = {0};
		char *at;

		if (!strchr(line, ':'))
			continue;
		mapping.start = strtoull(line, &at, 16);
		mapping.end = strtoull(at + 1, &at, 16);
		mapping.offset = (int64_t)strtoull(at + strlen(" rwxp"), &at, 16);

		unsigned long major = strtoul(at, &at, 16);
		if (name) {
			restore_newlines(name);
			mapping.path = file_names_get(
				names, makedev(major, strtoul(at + 1, NULL, 16)), name);
		}
		mappings_put(mappings, &mapping);
	}
}
