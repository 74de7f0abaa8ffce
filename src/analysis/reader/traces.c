#include "analysis/reader/traces.h"

#include <inttypes.h>
#include <string.h>

#include "analysis/reader/batches.h"
#include "analysis/reader/census.h"
#include "analysis/reader/partial.h"
#include "analysis/reader/runs.h"
#include "analysis/reader/sources.h"
#include "base/json.h"

struct traces {
	struct intern sources;
	struct starts *starts; /* for each source, and owned with them */
	struct outline *outline;
	json_t *ahead_us; /* by host; null if no clock is corrected */
	struct intern rescued;
	struct runs_found runs; /* once they are asked for */

	/* For some runs of another set, which owns the sources. */
	bool is_part;
	struct intern only;
	int64_t origin_us; /* 0 if it has its own */

	struct warnings from_sources;
	struct warnings from_opening;
	bool is_damaged, lacks_host;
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

	/* The pieces of a trace have one header, and older ones no number in it. */
	const uint64_t key[] = {trace->identity,
				trace->is_rotated ? trace->end_us ?: trace->piece : 0};
	const char **first = intern_get(headers, key, sizeof(key));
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

static const struct intern *only(const struct traces *traces)
{
	return traces->is_part ? &traces->only : NULL;
}

/* Comes before the first reading, since any header of any file may be the earliest. */
static int take_outline(struct traces *traces, struct error *error)
{
	CLEANUP(intern_free) struct intern headers = INTERN_OF(const char *);
	CLEANUP(intern_free) struct intern mounts = INTERN_OF(uint32_t);
	struct pass_plan plan = {.depth = PASS_OUTLINE,
				 .only = only(traces),
				 .starts = traces->starts,
				 .visit = outline_add,
				 .context = traces->outline};

	int r = batches_run(&traces->sources, &plan, &outline_sharing, NULL, error);
	for (size_t i = 0; r == 0 && i < traces->outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&traces->outline->traces, i);

		r = traces->is_part ? 0
				    : tie_mount(traces, &mounts, trace); /* a part's come tied */
		if (r == 0 && trace->file)
			r = note_header(traces, &headers, trace);
	}
	for (uint32_t i = 0, until = 0; !traces->is_part && i < traces->sources.count; i++) {
		struct source *source = intern_at(&traces->sources, i);

		until = MAX(until, source->tied_until);
		source->is_tied = i < until;
	}
	return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
}

static struct traces *traces_new(void)
{
	struct traces *traces = calloc(1, sizeof(*traces));
	if (!traces)
		return NULL;

	traces->sources = INTERN_OF(struct source);
	traces->warnings = json_array();
	traces->outline = outline_new();
	if (traces->warnings && traces->outline)
		return traces;
	traces_close(traces);
	return NULL;
}

static int gather(struct traces *traces, char *const *names, size_t count, struct error *error)
{
	for (size_t i = 0; i < count; i++) {
		int r = sources_add(&traces->sources, names[i], &traces->from_sources, error);
		if (r < 0)
			return r;
	}
	traces->starts = calloc(traces->sources.count + 1, sizeof(*traces->starts));
	return traces->starts ? take_outline(traces, error)
			      : error_set(error, -ENOMEM, "out of memory");
}

int traces_open(struct traces **traces, char *const *names, size_t count, struct error *error)
{
	struct error problem;

	*traces = traces_new();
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
	if (traces->is_part) {
		intern_free(&traces->sources);
	} else {
		for (size_t i = 0; traces->starts && i < traces->sources.count; i++)
			free(traces->starts[i].list);
		free(traces->starts);
		sources_free(&traces->sources);
	}
	intern_free(&traces->only);
	runs_free(&traces->runs);
	warnings_clear(&traces->from_sources);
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
	int64_t origin_us = traces->origin_us;

	for (size_t i = 0; !traces->origin_us && i < traces->outline->traces.count; i++) {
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
		.only = only(traces),
		.starts = traces->is_part ? traces->starts : NULL,
	};

	warnings_merge(&warnings, &traces->from_sources);
	warnings_merge(&warnings, &traces->from_opening);

	int r = batches_run(&traces->sources, &plan, sharing, &warnings, error);
	if (r == 0 && !traces->was_read) {
		if (census_take(traces->outline, traces->ahead_us, &warnings) < 0)
			r = error_set(error, -ENOMEM, "out of memory");
		warnings_list(&warnings, traces->warnings);
		traces->is_damaged =
			warnings.counts[WARNING_DAMAGED] || warnings.counts[WARNING_TORN];
		traces->lacks_host = warnings.lacks_host;
		traces->was_read = true;
	}
	warnings_clear(&warnings);
	return r;
}

int traces_skim(struct traces *traces, entry_visitor *visit, void *context, struct error *error)
{
	const struct pass_plan plan = {.depth = PASS_OUTLINE,
				       .ahead_us = traces->ahead_us,
				       .only = only(traces),
				       .starts = traces->is_part ? traces->starts : NULL,
				       .visit = visit,
				       .context = context};

	return batches_run(&traces->sources, &plan, NULL, NULL, error);
}

bool traces_have_layouts(const struct traces *traces)
{
	const struct intern *all = &traces->outline->traces;

	for (size_t i = 0; i < all->count; i++)
		if (((const struct outline_trace *)intern_at(all, i))->has_layouts)
			return true;
	return false;
}

const json_t *traces_warnings(const struct traces *traces)
{
	return traces->warnings;
}

const struct runs_found *traces_runs(struct traces *traces)
{
	if (!traces->runs.list && runs_find(&traces->runs, traces->outline, traces->ahead_us) < 0)
		return NULL;
	return &traces->runs;
}

static int by_number(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* The sources of a part keep the numbers that they have in the whole set. */
static size_t place_of_source(const struct traces *traces, uint64_t number)
{
	size_t low = 0;

	for (size_t high = traces->sources.count; high - low > 1;) {
		size_t middle = (low + high) / 2;
		const struct source *source = intern_at(&traces->sources, middle);

		*(source->number <= number ? &low : &high) = middle;
	}
	return low;
}

static int borrow_sources(struct traces *part, const struct traces *set, const size_t *numbers,
			  size_t runs)
{
	size_t count = 0;

	for (size_t i = 0; i < runs; i++)
		count += set->runs.list[numbers[i]].trace_count;

	AUTO_FREE uint64_t *ids = calloc(count + 1, sizeof(*ids));
	uint64_t *next = ids;
	if (!ids)
		return -ENOMEM;
	for (size_t i = 0; i < runs; i++)
		for (const struct recording *one = set->runs.list[numbers[i]].recordings; one;
		     one = one->next_of_run)
			for (size_t j = 0; j < one->count; j++)
				*next++ = one->traces[j]->id;
	qsort(ids, count, sizeof(*ids), by_number);
	for (size_t i = 0; i < count; i++) {
		size_t place = place_of_source(set, ids[i] >> 32);
		struct source *source = intern_counterpart(&part->sources, &set->sources, place);

		if (!source || !intern_get(&part->only, &ids[i], sizeof(ids[i])))
			return -ENOMEM;
		*source = *(const struct source *)intern_at(&set->sources, place);
	}
	return 0;
}

int traces_open_runs(struct traces **part, struct traces *set, const size_t *numbers, size_t count,
		     int64_t origin_us, struct error *error)
{
	*part = traces_new();
	if (!*part)
		return error_set(error, -ENOMEM, "out of memory");
	(*part)->is_part = true;
	(*part)->starts = set->starts;
	(*part)->origin_us = origin_us;
	(*part)->ahead_us = json_incref(set->ahead_us);
	if (numbers[0] == 0)
		warnings_merge(&(*part)->from_sources, &set->from_sources);

	int r = borrow_sources(*part, set, numbers, count) < 0
			? error_set(error, -ENOMEM, "out of memory")
			: take_outline(*part, error);
	if (r < 0) {
		traces_close(*part);
		*part = NULL;
	}
	return r;
}

int traces_tell_part(struct traces *traces, const struct filter *filter, json_t *report)
{
	const struct runs_found *runs = traces_runs(traces);

	if (!runs || partial_begin(report) < 0)
		return -ENOMEM;
	if (filter)
		filter_tell_part(filter, report);
	recordings_tell_part(&runs->recordings, report);
	if (traces->is_damaged)
		partial_add(report, PARTIAL_THINNED, "Some lines are damaged or cut off.");
	if (traces->from_sources.counts[WARNING_NO_HEADER])
		partial_add(report, PARTIAL_CALLERS,
			    "A file that is named like a trace could not be read as one.");
	if (traces->lacks_host)
		partial_add(report, PARTIAL_CALLERS,
			    "Some ranks are in no trace, so a host's trace is probably missing.");
	return 0;
}
