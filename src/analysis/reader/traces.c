#include "analysis/reader/traces.h"

#include <inttypes.h>
#include <string.h>

#include "analysis/reader/batches.h"
#include "analysis/reader/census.h"
#include "analysis/reader/sources.h"
#include "base/json.h"

struct traces {
	struct intern sources;
	struct outline *outline;
	json_t *ahead_us; /* by host; null if no clock is corrected */
	struct intern rescued;

	struct warnings from_opening;
	json_t *warnings;
	bool was_read;
};

/* Two files with one header may be copies or different extracts, so both are read. */
static int note_header(struct traces *traces, struct intern *headers,
		       const struct outline_trace *trace)
{
	if (trace->is_rescued)
		return intern_get(&traces->rescued, &trace->identity, sizeof(trace->identity))
			       ? 0
			       : -ENOMEM;

	const char **first = intern_get(headers, &trace->identity, sizeof(trace->identity));
	if (!first)
		return -ENOMEM;
	if (*first)
		warnings_add(&traces->from_opening, WARNING_DUPLICATE,
			     "%s:%" PRIu64 ": this header is also in %s; records that are in both "
			     "traces count twice",
			     trace->file, trace->line_number, *first);
	else
		*first = trace->file;
	return 0;
}

/* A request's timeout may be in one file of a mount, and its late result in the next. */
static int tie_mount(struct traces *traces, struct intern *mounts,
		     const struct outline_trace *trace)
{
	uint32_t *after_latest = intern_get(mounts, &trace->mount, sizeof(trace->mount));

	if (!after_latest)
		return -ENOMEM;
	if (*after_latest > 0 && *after_latest <= trace->source)
		((struct source *)intern_at(&traces->sources, *after_latest))->tied_until =
			trace->source + 1;
	*after_latest = trace->source + 1;
	return 0;
}

/* Comes before the first reading, since any header of any file may be the earliest. */
static int take_outline(struct traces *traces, struct error *error)
{
	CLEANUP(intern_free) struct intern headers = INTERN_OF(const char *);
	CLEANUP(intern_free) struct intern mounts = INTERN_OF(uint32_t);
	struct pass_plan plan = {
		.depth = PASS_OUTLINE, .visit = outline_add, .context = traces->outline};

	int r = batches_run(&traces->sources, &plan, &outline_sharing, NULL, error);
	for (size_t i = 0; r == 0 && i < traces->outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&traces->outline->traces, i);

		r = tie_mount(traces, &mounts, trace);
		if (r == 0 && trace->file)
			r = note_header(traces, &headers, trace);
	}
	for (uint32_t i = 0, until = 0; i < traces->sources.count; i++) {
		struct source *source = intern_at(&traces->sources, i);

		until = MAX(until, source->tied_until);
		source->is_tied = i < until;
	}
	return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
}

static int gather(struct traces *traces, char *const *names, size_t count, struct error *error)
{
	traces->sources = INTERN_OF(struct source);
	traces->warnings = json_array();
	traces->outline = outline_new();
	if (!traces->warnings || !traces->outline)
		return error_set(error, -ENOMEM, "out of memory");

	for (size_t i = 0; i < count; i++) {
		int r = sources_add(&traces->sources, names[i], &traces->from_opening, error);
		if (r < 0)
			return r;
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
	json_decref(traces->ahead_us);
	outline_free(traces->outline);
	intern_free(&traces->rescued);
	free(traces);
}

int traces_correct_clock(struct traces *traces, const char *host, int64_t ahead_us)
{
	for (size_t i = 0; i < traces->outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&traces->outline->traces, i);

		if (strcmp(trace->host, host) != 0)
			continue;
		if (!traces->ahead_us)
			traces->ahead_us = json_object();
		return json_object_set_new(traces->ahead_us, host, json_integer(ahead_us)) < 0
			       ? -ENOMEM
			       : 0;
	}
	return -ENOENT;
}

int64_t traces_origin_us(const struct traces *traces)
{
	int64_t origin_us = 0;

	for (size_t i = 0; i < traces->outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&traces->outline->traces, i);
		int64_t start_us = trace->start_us - member_integer(traces->ahead_us, trace->host);

		if (trace->start_us)
			origin_us = MIN(origin_us ?: INT64_MAX, MAX(start_us, 1));
	}
	return origin_us;
}

int traces_read(struct traces *traces, const struct filter *filter, entry_visitor *visit,
		void *context, struct error *error)
{
	return traces_read_shared(traces, filter, visit, context, NULL, error);
}

int traces_read_shared(struct traces *traces, const struct filter *filter, entry_visitor *visit,
		       void *context, const struct sharing *sharing, struct error *error)
{
	struct warnings warnings = {0};
	struct pass_plan plan = {
		.depth = PASS_FULL,
		.filter = filter && !filter_is_empty(filter) ? filter : NULL,
		.origin_us = traces_origin_us(traces),
		.ahead_us = traces->ahead_us,
		.visit = visit,
		.context = context,
		.rescued = &traces->rescued,
	};

	warnings_merge(&warnings, &traces->from_opening);

	int r = batches_run(&traces->sources, &plan, sharing, &warnings, error);
	if (r == 0 && !traces->was_read) {
		if (census_take(traces->outline, traces->ahead_us, &warnings) < 0)
			r = error_set(error, -ENOMEM, "out of memory");
		warnings_list(&warnings, traces->warnings);
		traces->was_read = true;
	}
	warnings_clear(&warnings);
	return r;
}

int traces_skim(struct traces *traces, entry_visitor *visit, void *context, struct error *error)
{
	const struct pass_plan plan = {.depth = PASS_OUTLINE,
				       .ahead_us = traces->ahead_us,
				       .visit = visit,
				       .context = context};

	return batches_run(&traces->sources, &plan, NULL, NULL, error);
}

const json_t *traces_warnings(const struct traces *traces)
{
	return traces->warnings;
}
