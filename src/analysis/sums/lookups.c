/* The names that were looked for in vain. */
#include "analysis/sums/files.h"
#include "base/json.h"

#define SPARE_PATHS 100000 /* beyond one for each file */
#define LISTED 100

/* A program may try any number of names. Then only their directories are kept, and then nothing. */
static struct failed_lookup *lookup_of(struct intern *lookups, const char *path, size_t length,
				       size_t file_count)
{
	if (lookups->count < file_count + SPARE_PATHS)
		return intern_get(lookups, path, length);

	struct failed_lookup *known = intern_find(lookups, path, length);
	if (known)
		return known;

	const char *slash = memrchr(path, '/', length);
	length = slash ? (size_t)(slash - path) + 1 : 0;
	if (lookups->count < file_count + SPARE_PATHS + SPARE_PATHS)
		return intern_get(lookups, path, length);
	return intern_find(lookups, path, length) ?: intern_get(lookups, "", 0);
}

static const char *name_made(const struct entry *entry)
{
	switch (entry->op) {
	case OP_CREATE:
	case OP_MKDIR:
	case OP_MKNOD:
	case OP_SYMLINK:
		return entry->path;
	case OP_RENAME:
	case OP_LINK:
		return entry->new_path;
	default:
		return NULL;
	}
}

int lookups_add(struct intern *lookups, const struct entry *entry, double dur_ns, size_t file_count)
{
	bool failed = entry_misses_name(entry);
	const char *path = failed ? entry->path : entry->ret >= 0 ? name_made(entry) : NULL;
	if (!path)
		return 0;

	struct failed_lookup *lookup = lookup_of(lookups, path, strlen(path), file_count);
	if (!lookup)
		return -ENOMEM;
	lookup->count += failed ? (uint64_t)entry->count : 0;
	lookup->dur_ns += failed ? dur_ns : 0;
	lookup->made += failed ? 0 : (uint64_t)entry->count;
	return 0;
}

int lookups_merge(struct intern *into, const struct intern *from, size_t file_count)
{
	for (size_t i = 0; i < from->count; i++) {
		const struct failed_lookup *part = intern_at(from, i);
		size_t length;
		const char *path = intern_key(from, part, &length);
		struct failed_lookup *lookup = lookup_of(into, path, length, file_count);

		if (!lookup)
			return -ENOMEM;
		lookup->count += part->count;
		lookup->dur_ns += part->dur_ns;
		lookup->made += part->made;
	}
	return 0;
}

static int add_under(struct intern *table, const char *key, size_t length, const struct tally *one)
{
	if (length == 0)
		return 0;

	struct tally *totals = intern_get(table, key, length);
	if (!totals)
		return -ENOMEM;
	tally_merge(totals, one);
	return 0;
}

static json_t *list_most_frequent(const struct intern *table, const char *key)
{
	AUTO_FREE void **sorted = tallies_sorted(table, SORT_REQUESTS);
	json_t *list = sorted ? json_array() : NULL;

	for (size_t i = 0; list && sorted[i] && i < LISTED; i++) {
		const struct tally *totals = sorted[i];
		json_t *item = json_object();

		member_set_name(item, key, intern_key(table, totals, NULL));
		json_object_set_new(item, "count", amount_json(totals->requests));
		json_object_set_new(item, "dur_ns", whole_json(totals->dur_ns));
		json_array_append_new(list, item);
	}
	return list;
}

int lookups_report(const struct intern *lookups, json_t *report)
{
	CLEANUP(intern_free) struct intern names = INTERN_OF(struct tally);
	CLEANUP(intern_free) struct intern directories = INTERN_OF(struct tally);
	struct tally all = {0};
	uint64_t before_create = 0;

	for (size_t i = 0; i < lookups->count; i++) {
		const struct failed_lookup *lookup = intern_at(lookups, i);
		size_t length;
		const char *path = intern_key(lookups, lookup, &length);
		const char *slash = strrchr(path, '/');
		const char *name = slash ? slash + 1 : path;

		before_create += MIN(lookup->count, lookup->made);
		if (lookup->count <= lookup->made)
			continue;

		struct tally one = {.requests = lookup->count - lookup->made};
		one.dur_ns = lookup->dur_ns * (double)one.requests / (double)lookup->count;
		tally_merge(&all, &one);
		if (add_under(&names, name, strlen(name), &one) < 0 ||
		    add_under(&directories, path, length == 1 ? 1 : directory_length(path, length),
			      &one) < 0)
			return -ENOMEM;
	}

	json_t *failed = json_pack(
		"{s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "count", amount_json(all.requests), "dur_ns",
		whole_json(all.dur_ns), "before_create", amount_json(before_create), "by_name",
		list_most_frequent(&names, "name"), "name_count", amount_json(names.count),
		"by_directory", list_most_frequent(&directories, "path"), "directory_count",
		amount_json(directories.count));
	return json_object_set_new(report, "failed_lookups", failed) < 0 ? -ENOMEM : 0;
}
