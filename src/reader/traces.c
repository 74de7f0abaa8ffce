#include "reader/traces.h"

#include <inttypes.h>

#include "reader/progress.h"
#include "reader/sources.h"

struct traces {
	struct intern sources;
	uint64_t stored_bytes;
	int64_t origin_us;
	uint64_t *rescued;
	size_t rescued_count;

	struct warnings from_opening;
	json_t *warnings;
	bool was_read;
};

/* What is learnt before the first reading, since any header of any file may be the earliest. */
struct outline {
	struct traces *traces;
	struct intern headers;
	uint64_t headed_trace; /* the latest that had a header */
};

static void advance_progress(void *progress, uint64_t bytes)
{
	progress_advance(progress, bytes);
}

static int run_passes(struct traces *traces, struct pass_plan plan, struct warnings *warnings,
		      struct error *error)
{
	struct progress progress = progress_start(plan.depth == PASS_FULL ? "reading" : "opening",
						  traces->stored_bytes);
	int r = 0;

	plan.advance = advance_progress;
	plan.advance_context = &progress;
	for (size_t i = 0; r == 0 && i < traces->sources.count; i++)
		r = pass_run(intern_at(&traces->sources, i), &plan, warnings, error);
	progress_end(&progress);
	return r;
}

static int note_rescued(struct traces *traces, uint64_t identity)
{
	uint64_t *rescued =
		reallocarray(traces->rescued, traces->rescued_count + 1, sizeof(*rescued));

	if (!rescued)
		return -ENOMEM;
	rescued[traces->rescued_count++] = identity;
	traces->rescued = rescued;
	return 0;
}

/* Two files with one header may be copies or different extracts, so both are read. */
static int note_header(struct outline *outline, const struct entry *header)
{
	uint64_t identity = header_identity(header);

	if (json_object_get(header->json, "continues"))
		return note_rescued(outline->traces, identity);

	const char **first = intern_get(&outline->headers, &identity, sizeof(identity));
	if (!first)
		return -ENOMEM;
	if (*first)
		warnings_add(&outline->traces->from_opening, WARNING_DUPLICATE,
			     "%s:%" PRIu64 ": this header is also in %s; records that are in both "
			     "traces count twice",
			     header->file, header->line_number, *first);
	else
		*first = header->file;
	return 0;
}

static int visit_outline(void *context, const struct entry *entry)
{
	struct outline *outline = context;
	bool is_header = entry->type == RECORD_HEADER;

	if (entry->ts_us && (is_header || entry->trace != outline->headed_trace))
		outline->traces->origin_us = MIN(outline->traces->origin_us, entry->ts_us);
	if (is_header && entry->ts_us)
		outline->headed_trace = entry->trace;
	return is_header ? note_header(outline, entry) : 0;
}

static int take_outline(struct traces *traces, struct error *error)
{
	struct outline outline = {traces, INTERN_OF(const char *), UINT64_MAX};
	struct pass_plan plan = {
		.depth = PASS_OUTLINE, .visit = visit_outline, .context = &outline};

	traces->origin_us = INT64_MAX;

	int r = run_passes(traces, plan, NULL, error);
	intern_free(&outline.headers);
	if (traces->origin_us == INT64_MAX)
		traces->origin_us = 0;
	return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
}

static int gather(struct traces *traces, char *const *names, size_t count, struct error *error)
{
	traces->sources = INTERN_OF(struct source);
	traces->warnings = json_array();
	if (!traces->warnings)
		return error_set(error, -ENOMEM, "out of memory");

	for (size_t i = 0; i < count; i++) {
		int r = sources_add(&traces->sources, names[i], &traces->from_opening, error);
		if (r < 0)
			return r;
	}
	for (size_t i = 0; i < traces->sources.count; i++) {
		const struct source *source = intern_at(&traces->sources, i);

		traces->stored_bytes += source->end - source->start;
	}
	return take_outline(traces, error);
}

int traces_open(struct traces **traces, char *const *names, size_t count, struct error *error)
{
	struct error problem;

	*traces = calloc(1, sizeof(**traces));
	if (!*traces)
		return error_set(error, -ENOMEM, "out of memory");

	/* A file that is passed over must leave no message behind. */
	int r = gather(*traces, names, count, &problem);
	if (r < 0) {
		*error = problem;
		traces_close(*traces);
		*traces = NULL;
	}
	return r;
}

void traces_close(struct traces *traces)
{
	if (!traces)
		return;
	sources_free(&traces->sources);
	warnings_clear(&traces->from_opening);
	json_decref(traces->warnings);
	free(traces->rescued);
	free(traces);
}

int64_t traces_origin_us(const struct traces *traces)
{
	return traces->origin_us;
}

int traces_read(struct traces *traces, const struct filter *filter, entry_visitor *visit,
		void *context, struct error *error)
{
	struct warnings warnings = {0};
	struct pass_plan plan = {
		.depth = PASS_FULL,
		.filter = filter && !filter_is_empty(filter) ? filter : NULL,
		.origin_us = traces->origin_us,
		.visit = visit,
		.context = context,
		.rescued = traces->rescued,
		.rescued_count = traces->rescued_count,
	};

	warnings_merge(&warnings, &traces->from_opening);

	int r = run_passes(traces, plan, &warnings, error);
	if (r == 0 && !traces->was_read) {
		warnings_list(&warnings, traces->warnings);
		traces->was_read = true;
	}
	warnings_clear(&warnings);
	return r;
}

const json_t *traces_warnings(const struct traces *traces)
{
	return traces->warnings;
}
