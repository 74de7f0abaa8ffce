/* The totals of each directory, with all that lies below it. */
#include "analysis/sums/files.h"
#include "base/json.h"

#define LISTED_DIRECTORIES 1000
#define DEEPEST 64 /* or one long path could fill memory with its prefixes */

struct directory {
	struct tally totals;
	uint64_t files;
	struct directory *parent; /* which is earlier in the table */
};

static size_t within_depth(const char *path, size_t length)
{
	for (size_t at = 0, depth = 0; at < length; at++)
		if (path[at] == '/' && depth++ == DEEPEST)
			return at;
	return length;
}

/* NOLINTNEXTLINE(misc-no-recursion): to DEEPEST at most. */
static struct directory *directory_at(struct intern *table, const char *path, size_t length)
{
	struct directory *directory = intern_find(table, path, length);
	if (directory)
		return directory;

	size_t above = directory_length(path, length);
	struct directory *parent = above ? directory_at(table, path, above) : NULL;
	directory = parent || !above ? intern_get(table, path, length) : NULL;
	if (directory)
		directory->parent = parent;
	return directory;
}

static struct directory *directory_around(struct intern *table, const struct intern *paths,
					  const void *item)
{
	size_t length;
	const char *path = intern_key(paths, item, &length);

	length = within_depth(path, directory_length(path, length));
	return length ? directory_at(table, path, length) : directory_at(table, "/", 1);
}

static int add_lookups(struct intern *table, const struct intern *lookups)
{
	for (size_t i = 0; i < lookups->count; i++) {
		const struct failed_lookup *lookup = intern_at(lookups, i);
		struct directory *directory = directory_around(table, lookups, lookup);

		if (!directory)
			return -ENOMEM;
		tally_merge(&directory->totals, &(struct tally){.requests = lookup->count,
								.dur_ns = lookup->dur_ns,
								.meta_ns = lookup->dur_ns});
	}
	return 0;
}

/* A path is known for a directory only once something has been seen in it. */
static int add_files(struct intern *table, const struct intern *files)
{
	for (size_t i = 0; i < files->count; i++)
		if (!directory_around(table, files, intern_at(files, i)))
			return -ENOMEM;
	for (size_t i = 0; i < files->count; i++) {
		const struct file_sum *file = intern_at(files, i);
		struct tally totals = file->totals;
		size_t length;
		const char *path = intern_key(files, file, &length);
		struct directory *itself = intern_find(table, path, length);
		struct directory *directory = itself ?: directory_around(table, files, file);
		if (!directory)
			return -ENOMEM;

		/* A copy must count once in a directory that has both its ends. */
		totals.requests -= file->copies_in;
		totals.dur_ns -= file->copy_ns / 2;
		totals.data_ns -= file->copy_ns / 2;
		tally_merge(&directory->totals, &totals);
		directory->files += !itself;
	}
	return 0;
}

static json_t *directory_json(const void *table, const void *sum)
{
	json_t *item = json_object();

	member_set_name(item, "path", intern_key(table, sum, NULL));
	json_object_set_new(item, "files", amount_json(((const struct directory *)sum)->files));
	return tally_put(item, sum);
}

int directories_report(const struct intern *files, const struct intern *lookups,
		       enum sort_measure measure, json_t *report)
{
	CLEANUP(intern_free) struct intern table = INTERN_OF(struct directory);

	if (add_lookups(&table, lookups) < 0 || add_files(&table, files) < 0)
		return -ENOMEM;
	for (size_t i = table.count; i-- > 0;) {
		const struct directory *directory = intern_at(&table, i);

		if (directory->parent) {
			tally_merge(&directory->parent->totals, &directory->totals);
			directory->parent->files += directory->files;
		}
	}
	return tallies_report(&table, measure, LISTED_DIRECTORIES, directory_json, &table, report,
			      "directories", "directory_count");
}
