#include "analysis/sums/files.h"

#include "base/json.h"

#define LISTED_FILES 10000

void files_free(struct intern *files)
{
	for (size_t i = 0; i < files->count; i++)
		extents_free(&((struct file_sum *)intern_at(files, i))->read);
	intern_free(files);
}

/* Empty for a request that has no offset. */
static struct byte_range range_of(const struct entry *entry)
{
	if (entry->offset < 0 || entry->ret > INT64_MAX - entry->offset)
		return (struct byte_range){0};
	return (struct byte_range){entry->offset, entry->offset + entry->ret};
}

static int add_to_file(struct file_sum *file, const struct entry *entry, const struct tally *one)
{
	tally_merge(&file->totals, one);
	if (one->bytes_written)
		file->written_end = MAX(file->written_end, range_of(entry).end);
	if (!one->bytes_read || range_of(entry).end == 0)
		return 0;
	file->placed_bytes += one->bytes_read;
	return extents_add(&file->read, range_of(entry));
}

static int add_copy(struct intern *files, struct file_sum *source, const struct entry *entry,
		    const struct tally *one)
{
	struct tally reading = *one, writing = *one;

	reading.bytes_written = writing.bytes_read = 0;
	if (!entry->new_path)
		return add_to_file(source, entry, &reading);

	struct file_sum *destination = intern_get(files, entry->new_path, strlen(entry->new_path));
	if (!destination)
		return -ENOMEM;
	if (destination == source)
		return add_to_file(source, entry, one);
	source->copy_ns += one->dur_ns;
	destination->copy_ns += one->dur_ns;
	destination->copies_in += one->requests;
	return add_to_file(source, entry, &reading) ?: add_to_file(destination, entry, &writing);
}

/* A rename, link or copy from outside the traced directories. */
static struct file_sum *add_arrival(struct intern *files, const struct entry *entry,
				    const struct tally *one)
{
	struct file_sum *file = intern_get(files, entry->new_path, strlen(entry->new_path));
	struct tally writing = *one;

	writing.bytes_read = 0;
	return file && add_to_file(file, entry, &writing) == 0 ? file : NULL;
}

struct file_sum *files_add(struct intern *files, struct intern_guesses *guesses,
			   const struct entry *entry, const struct tally *one)
{
	if (!entry->path)
		return add_arrival(files, entry, one);

	struct file_sum *file =
		intern_get_for(files, guesses, entry->tid, entry->path, entry->path_length);
	if (!file)
		return NULL;

	int r = entry->op == OP_COPY_FILE_RANGE ? add_copy(files, file, entry, one)
						: add_to_file(file, entry, one);
	return r < 0 ? NULL : file;
}

int files_merge(struct intern *into, const struct intern *from)
{
	for (size_t i = 0; i < from->count; i++) {
		const struct file_sum *part = intern_at(from, i);
		struct file_sum *file = intern_counterpart(into, from, i);

		if (!file || extents_merge(&file->read, &part->read) < 0)
			return -ENOMEM;
		tally_merge(&file->totals, &part->totals);
		file->placed_bytes += part->placed_bytes;
		file->written_end = MAX(file->written_end, part->written_end);
		file->copies_in += part->copies_in;
		file->copy_ns += part->copy_ns;
	}
	return 0;
}

struct reread {
	double bytes;
	bool is_estimate;
};

/* Lines are not in order, so each time that the file was written over allows for one reading. */
static struct reread reread_of(const struct file_sum *file)
{
	double read = (double)file->placed_bytes;
	double covered = (double)extents_bytes(&file->read);
	double versions =
		file->written_end
			? fmax((double)file->totals.bytes_written / (double)file->written_end, 1)
			: 1;

	return (struct reread){fmax(read - covered * versions, 0),
			       file->read.is_rough || (versions > 1 && read > covered)};
}

static void put_reread(json_t *object, struct reread reread)
{
	json_object_set_new(object, "reread_bytes", whole_json(reread.bytes));
	if (reread.is_estimate)
		json_object_set_new(object, "reread_is_estimate", json_true());
}

int files_report(const struct intern *files, enum sort_measure measure, json_t *report)
{
	AUTO_FREE void **sorted = tallies_sorted(files, measure);
	json_t *list = json_array();
	struct reread all = {0};
	size_t reread_files = 0;

	if (json_object_set_new(report, "files", list) < 0 || !sorted)
		return -ENOMEM;
	for (size_t i = 0; sorted[i]; i++) {
		const struct file_sum *file = sorted[i];
		struct reread reread = reread_of(file);

		all.bytes += reread.bytes;
		all.is_estimate |= reread.is_estimate;
		reread_files += reread.bytes > 0;
		if (i >= LISTED_FILES)
			continue;

		json_t *item = json_object();
		member_set_name(item, "path", intern_key(files, file, NULL));
		put_reread(tally_put(item, &file->totals), reread);
		json_array_append_new(list, item);
	}
	json_object_set_new(report, "file_count", amount_json(files->count));
	put_reread(report, all);
	json_object_set_new(report, "reread_file_count", amount_json(reread_files));
	return 0;
}
