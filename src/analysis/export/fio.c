/* A log for fio --read_iolog, in its version 2: reads, writes and syncs in the order of arrival. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "analysis/export/common.h"
#include "base/text.h"

/* A log cannot say how a file is opened. */
static const struct {
	const char *flag;
	const char *option;
	bool only_writes;
} open_flags[] = {
	{"O_DIRECT", "--direct=1", false},
	{"O_SYNC", "--sync=1", true},
	{"O_DSYNC", "--sync=dsync", true},
};

struct file {
	/*
	 * fio takes no white space and makes no directories. A new, plain name also keeps a replay
	 * from overwriting the files that were traced.
	 */
	char name[64];
	size_t steps_left;
	uint64_t written_end;
	uint64_t read_end; /* of the latest read */
	bool open;
	bool needs_data;
};

struct replay_step {
	int64_t ts_us;
	uint64_t flow;
	uint64_t handle;
	struct file *file;
	const char *action;
	uint64_t offset;
	uint32_t length;
	bool writes;
	bool unplaced;
};

struct replay {
	struct intern origins;
	struct intern files;
	struct intern flags; /* of unsigned, by handle: a bit for each of OPEN_FLAGS */
	struct list steps;
	size_t transfers;
};

/* Null for what fio cannot repeat: it stops at a transfer that fails or moves nothing. */
static const char *action_of(const struct entry *entry)
{
	if (entry->type != RECORD_OP || !entry->path || entry->ret < 0 || entry->ret > INT32_MAX)
		return NULL;
	if (entry->op == OP_FSYNC)
		return entry->datasync ? "datasync" : "sync";
	if ((entry->op == OP_READ || entry->op == OP_WRITE) && entry->ret > 0 &&
	    (entry->offset >= 0 || entry->via == VIA_SHORTCUT))
		return op_table[entry->op].name;
	return NULL;
}

static void name_file(struct file *file, const char *path)
{
	const char *slash = strrchr(path, '/');

	snprintf(file->name, sizeof(file->name), "replay.%zu.%s", intern_number(file),
		 slash ? slash + 1 : path);
	for (char *at = file->name; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr(".-", *at))
			*at = '_';
}

static int note_flags(void *context, const struct entry *entry)
{
	struct replay *replay = context;
	uint64_t handle = hash_mix(entry->mount, entry->flow);
	unsigned bits = 0;

	if (entry->type != RECORD_OP || !entry->flags || entry->op == OP_OPENDIR)
		return 0;
	for (size_t i = 0; i < COUNT_OF(open_flags); i++)
		bits |= (strstr(entry->flags, open_flags[i].flag) != NULL) << i;
	if (bits == 0)
		return 0;

	unsigned *kept = intern_get(&replay->flags, &handle, sizeof(handle));
	if (!kept)
		return -ENOMEM;
	*kept = bits;
	return 0;
}

static int collect(void *context, const struct entry *entry)
{
	struct replay *replay = context;
	const struct origin *origin = origins_note(&replay->origins, entry);
	const char *action = action_of(entry);

	if (!origin)
		return -ENOMEM;
	if (!action)
		return note_flags(replay, entry);

	uint64_t key[] = {intern_number(origin), hash_bytes(0, entry->path, strlen(entry->path))};
	struct file *file = intern_get(&replay->files, key, sizeof(key));
	if (!file)
		return -ENOMEM;
	if (file->steps_left++ == 0)
		name_file(file, entry->path);

	struct replay_step step = {
		.ts_us = entry->ts_us,
		.flow = entry->flow,
		.handle = hash_mix(entry->mount, entry->open_flow),
		.file = file,
		.action = action,
		.offset = MAX(entry->offset, 0),
		.length = (uint32_t)entry_bytes(entry),
		.writes = entry->op == OP_WRITE,
		.unplaced = entry->offset < 0 && entry->op != OP_FSYNC,
	};
	replay->transfers += step.length > 0;
	return list_add(&replay->steps, &step, sizeof(step)) ? 0 : -ENOMEM;
}

static int by_arrival(const void *left, const void *right)
{
	const struct replay_step *a = left, *b = right;

	return a->ts_us != b->ts_us ? COMPARE(a->ts_us, b->ts_us) : COMPARE(a->flow, b->flow);
}

/* A write without an offset is taken to append, and such a read to follow the one before. */
static uint64_t offset_of(const struct replay_step *step)
{
	if (!step->unplaced)
		return step->offset;
	return step->writes ? step->file->written_end : step->file->read_end;
}

/* A file is open only from its first step to its last, to stay within the limit of open files. */
static void write_step(FILE *out, const struct replay_step *step)
{
	struct file *file = step->file;
	uint64_t offset = offset_of(step);
	uint64_t end = offset + step->length;

	if (!file->open)
		fprintf(out, "%s open\n", file->name);
	file->open = true;
	fprintf(out, "%s %s %" PRIu64 " %" PRIu32 "\n", file->name, step->action, offset,
		step->length);
	if (--file->steps_left == 0)
		fprintf(out, "%s close\n", file->name);

	if (!step->writes && step->length > 0)
		file->read_end = end;
	if (step->writes)
		file->written_end = MAX(file->written_end, end);
	else if (end > file->written_end)
		file->needs_data = true;
}

static void warn_of_missing_data(struct export_job *job, const struct intern *files)
{
	const struct file *example = NULL;
	size_t count = 0;

	for (size_t i = 0; i < files->count; i++) {
		const struct file *file = intern_at(files, i);

		if (file->needs_data && count++ == 0)
			example = file;
	}
	if (example)
		export_remark(
			job,
			"warning: the log reads data that it does not write, in %zu of its files (such as "
			"%s): fill them before the replay, as docs/exports.md shows",
			count, example->name);
}

static void warn_of_flags(struct export_job *job, struct replay *replay)
{
	const struct replay_step *steps = replay->steps.items;
	size_t counts[COUNT_OF(open_flags)] = {0};

	for (size_t s = 0; s < replay->steps.count; s++) {
		const unsigned *bits =
			intern_find(&replay->flags, &steps[s].handle, sizeof(steps[s].handle));

		for (size_t i = 0; bits && i < COUNT_OF(open_flags); i++)
			counts[i] += *bits >> i & 1 && steps[s].length > 0 &&
				     (steps[s].writes || !open_flags[i].only_writes);
	}
	for (size_t i = 0; i < COUNT_OF(open_flags); i++)
		if (counts[i] > 0)
			export_remark(
				job,
				"warning: %zu of the %zu transfers used %s, which a log cannot say: "
				"give fio %s",
				counts[i], replay->transfers, open_flags[i].flag,
				open_flags[i].option);
}

static int write_log(struct export_job *job, struct replay *replay)
{
	struct replay_step *steps = replay->steps.items;

	if (replay->transfers == 0 && job->unread_requests > 0)
		return error_set(job->error, -ENODATA,
				 "nothing to replay: no read or write has a record of its own, and "
				 "sums have no offsets; trace the job without --min-duration");
	if (replay->transfers == 0)
		return error_set(job->error, -ENODATA,
				 "nothing to replay: no read or write moved any data");

	qsort(steps, replay->steps.count, sizeof(*steps), by_arrival);
	fputs("fio version 2 iolog\n", job->out);
	for (size_t i = 0; i < replay->files.count; i++)
		fprintf(job->out, "%s add\n", ((struct file *)intern_at(&replay->files, i))->name);
	for (size_t i = 0; i < replay->steps.count; i++)
		write_step(job->out, &steps[i]);
	warn_of_missing_data(job, &replay->files);
	warn_of_flags(job, replay);
	return 0;
}

int export_fio(struct export_job *job)
{
	struct replay replay = {.origins = INTERN_OF(struct origin),
				.files = INTERN_OF(struct file),
				.flags = INTERN_OF(unsigned)};

	int r = export_read(job, collect, &replay);

	/* The filter may have left out the opens. */
	if (r >= 0 && job->filter && !filter_is_empty(job->filter))
		r = traces_read(job->traces, NULL, note_flags, &replay, job->error);
	if (r >= 0)
		r = write_log(job, &replay);
	origins_free(&replay.origins);
	intern_free(&replay.files);
	intern_free(&replay.flags);
	free(replay.steps.items);
	return r;
}
