/*
 * Each file is opened alone, so that a bad one fails alone. Their outlines make one, in which the
 * reader finds the runs. Files that hold parts of one run are a group.
 */
#include "analysis/runs/tree.h"

#include "analysis/reader/progress.h"
#include "analysis/reader/runs.h"
#include "analysis/reader/sources.h"
#include "base/json.h"

int tree_skip(struct tree *tree, const char *name, const char *reason)
{
	return json_array_append_new(tree->skipped,
				     json_pack("{s:o,s:o}", "file", printable_json(name), "reason",
					       printable_json(reason))) < 0
		       ? -ENOMEM
		       : 0;
}

/* Of what its header says, finding the runs takes only the command. */
static int copy_trace(struct outline *outline, const struct outline_trace *trace,
		      const struct tree_file *file)
{
	const uint64_t id = outline->traces.count;
	struct outline_trace *copy = intern_get(&outline->traces, &id, sizeof(id));

	if (!copy)
		return -ENOMEM;
	*copy = *trace;
	copy->id = id;
	copy->source = intern_number(file);
	copy->file = file->name;
	copy->about = json_pack("{s:O*}", "command", json_object_get(trace->about, "command"));
	return copy->about ? 0 : -ENOMEM;
}

static bool is_worth_telling(const struct tree_file *file, int failure)
{
	return file->was_given || is_named_like_trace(file->name) ||
	       (failure != -ENODATA && failure != -EMEDIUMTYPE && failure != -EACCES &&
		failure != -ENOENT);
}

static int outline_file(struct tree *tree, struct tree_file *file, struct outline *outline)
{
	CLEANUP(traces_closep) struct traces *traces = NULL;
	struct error why;

	int r = traces_open(&traces, &file->path, 1, &why);
	if (r == -ENOMEM)
		return r;
	if (r < 0)
		return is_worth_telling(file, r) ? tree_skip(tree, file->name, why.text) : 0;

	const struct runs_found *runs = traces_runs(traces);
	if (!runs)
		return -ENOMEM;
	file->is_trace = true;
	file->first = file;
	for (size_t i = 0; i < runs->recordings.count; i++) {
		const struct recording *recording = &runs->recordings.list[i];

		/* Without a header, nothing says that it belongs with another file. */
		for (size_t j = 0; r == 0 && recording->about && j < recording->count; j++)
			r = copy_trace(outline, recording->traces[j], file);
	}
	return r;
}

static int outline_files(struct tree *tree, struct outline *outline)
{
	uint64_t total = 0;
	int r = 0;

	for (size_t i = 0; i < tree->files.count; i++)
		total += ((const struct tree_file *)intern_at(&tree->files, i))->size;

	struct progress progress = progress_start("finding runs", total);
	for (size_t i = 0; r == 0 && i < tree->files.count; i++) {
		struct tree_file *file = intern_at(&tree->files, i);

		r = outline_file(tree, file, outline);
		progress_advance(&progress, file->size);
	}
	progress_end(&progress);
	return r;
}

static struct tree_file *first_of(struct tree_file *file)
{
	while (file->first != file)
		file = file->first = file->first->first;
	return file;
}

static void join_run(struct tree *tree, const struct run *run)
{
	struct tree_file *one = intern_at(&tree->files, run->recordings->traces[0]->source);

	for (const struct recording *at = run->recordings; at; at = at->next_of_run) {
		for (size_t i = 0; i < at->count; i++) {
			struct tree_file *a = first_of(one);
			struct tree_file *b =
				first_of(intern_at(&tree->files, at->traces[i]->source));

			if (intern_number(a) < intern_number(b))
				b->first = a;
			else
				a->first = b;
		}
	}
}

static int group_files(struct tree *tree, const struct outline *outline)
{
	struct runs_found runs;

	if (runs_find(&runs, outline, NULL) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < runs.count; i++)
		join_run(tree, &runs.list[i]);
	runs_free(&runs);

	for (size_t i = tree->files.count; i-- > 0;) {
		struct tree_file *file = intern_at(&tree->files, i);

		if (!file->is_trace || first_of(file) == file)
			continue;
		file->first = first_of(file);
		file->next = file->first->next;
		file->first->next = file;
	}
	return 0;
}

int tree_find(struct tree *tree, char *const *names, size_t count)
{
	struct outline *outline = outline_new();
	int r = -ENOMEM;

	*tree = (struct tree){.files = INTERN_OF(struct tree_file),
			      .streams = INTERN_OF(struct source),
			      .skipped = json_array()};
	if (outline && tree->skipped)
		r = tree_walk(tree, names, count)
			    ?: outline_files(tree, outline) ?: group_files(tree, outline);
	outline_free(outline);
	return r;
}

void tree_free(struct tree *tree)
{
	for (size_t i = 0; i < tree->files.count; i++) {
		struct tree_file *file = intern_at(&tree->files, i);

		free(file->name);
		free(file->path);
	}
	intern_free(&tree->files);
	sources_free(&tree->streams);
	json_decref(tree->skipped);
}
