#include "analysis/reader/recordings.h"

#include "analysis/reader/partial.h"
#include "base/exit.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

static uint64_t identity_of(const struct outline_trace *trace)
{
	return trace->file ? trace->identity : 0;
}

static int by_recording(const void *left, const void *right)
{
	const struct outline_trace *a = *(const struct outline_trace *const *)left;
	const struct outline_trace *b = *(const struct outline_trace *const *)right;

	return COMPARE(identity_of(a), identity_of(b))
		       ?: COMPARE(a->is_rescued, b->is_rescued)
		       ?: COMPARE(a->piece, b->piece)
		       ?: COMPARE(a->end_us ?: INT64_MAX, b->end_us ?: INT64_MAX)
		       ?: COMPARE(intern_number(a), intern_number(b));
}

static int by_start(const void *left, const void *right)
{
	const struct recording *a = left, *b = right;

	return COMPARE(a->start_us, b->start_us) ?: strcmp(a->host, b->host)
		       ?: COMPARE(intern_number(a->traces[0]), intern_number(b->traces[0]));
}

static void take_trace(struct recording *recording, const struct outline_trace *trace,
		       const json_t *ahead_us)
{
	int64_t ahead = member_integer(ahead_us, trace->host);

	if (trace->start_us)
		recording->start_us =
			MIN(recording->start_us ?: INT64_MAX, trace->start_us - ahead);
	if (trace->seen_us)
		recording->end_us = MAX(recording->end_us, trace->seen_us - ahead);
	if (!*recording->job) {
		recording->job = trace->job;
		recording->step = trace->step;
	}
	if (!trace->has_ranks)
		return;
	recording->lowest_rank =
		MIN(recording->has_ranks ? recording->lowest_rank : INT32_MAX, trace->lowest_rank);
	recording->highest_rank = MAX(recording->highest_rank, trace->highest_rank);
	recording->world_size = MAX(recording->world_size, trace->world_size);
	recording->has_ranks = true;
}

static void find_gaps(struct recording *recording)
{
	const struct outline_trace *last = recording->traces[recording->count - 1];
	int64_t before = 0;

	for (size_t i = 0; i < recording->count; i++) {
		const struct outline_trace *trace = recording->traces[i];
		bool is_rescued_half = last->is_rescued && i + 2 == recording->count;

		if (trace->piece > before)
			*(before ? &recording->middle_pieces : &recording->first_pieces) +=
				trace->piece - before - 1;
		before = MAX(before, trace->piece);
		recording->lacks_footer |= !trace->has_footer && !is_rescued_half;
	}
	recording->lacks_last_pieces = last->is_continued;
	recording->status = last->has_footer ? last->status : STATUS_UNKNOWN;
	recording->lacks_status = json_object_get(recording->about, "command") &&
				  last->has_footer && !last->is_continued && !last->is_stopped &&
				  last->status < 0;
}

int recordings_find(struct recordings *recordings, const struct outline *outline,
		    const json_t *ahead_us)
{
	const struct outline_trace **traces = calloc(outline->traces.count + 1, sizeof(void *));
	uint64_t headed = UINT64_MAX;
	size_t count = 0;

	*recordings = (struct recordings){
		.list = calloc(outline->traces.count + 1, sizeof(*recordings->list)),
		.traces = traces};
	if (!traces || !recordings->list)
		return -ENOMEM;

	/* Other hosts' records under a header belong to its trace. */
	for (size_t i = 0; i < outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&outline->traces, i);

		if (trace->id != headed)
			traces[count++] = trace;
		headed = trace->file ? trace->id : headed;
	}
	qsort(traces, count, sizeof(void *), by_recording);
	for (size_t i = 0; i < count;) {
		struct recording *recording = &recordings->list[recordings->count++];
		const struct outline_trace *first = traces[i];

		*recording = (struct recording){.traces = &traces[i],
						.about = first->about,
						.host = first->host,
						.job = "",
						.step = ""};
		for (; i < count && identity_of(traces[i]) == identity_of(first); i++) {
			take_trace(recording, traces[i], ahead_us);
			recording->count++;
		}
		find_gaps(recording);
	}
	qsort(recordings->list, recordings->count, sizeof(*recordings->list), by_start);
	return 0;
}

void recordings_free(struct recordings *recordings)
{
	free(recordings->list);
	free(recordings->traces);
	*recordings = (struct recordings){0};
}

unsigned recording_categories(const json_t *names)
{
	unsigned categories = json_is_array(names) ? 0 : CATEGORIES_ALL;

	for (size_t i = 0; i < json_array_size(names); i++) {
		const json_t *name = json_array_get(names, i);
		int category =
			category_from_name(json_string_value(name) ?: "", json_string_length(name));

		categories |= category < 0 ? 0 : CATEGORY_BIT(category);
	}
	return categories;
}

bool recording_expects_answer(const json_t *header, const struct entry *wait)
{
	const char *glob = member_text(header, "settings_path");
	int64_t least_ns;

	if (units_parse_duration(member_text(header, "settings_min_duration"), &least_ns) == 0 &&
	    member_integer(wait->json, "age_ns") < least_ns)
		return false;
	if (*glob && !text_path_matches(glob, wait->path) &&
	    !text_path_matches(glob, wait->new_path))
		return false;
	return wait->op < 0 || recording_categories(json_object_get(header, "categories")) &
				       CATEGORY_BIT(op_table[wait->op].category);
}

static void tell_categories(const json_t *names, json_t *report)
{
	unsigned absent = CATEGORIES_OF_OPS & ~recording_categories(names);
	char list[128] = "";

	for (int category = 0; category < CATEGORY_COUNT; category++)
		if (absent & CATEGORY_BIT(category))
			text_append(list, sizeof(list), "%s%s", *list ? ", " : "",
				    category_names[category]);
	if (absent)
		partial_add(report, PARTIAL_OPS,
			    "Requests of these categories were not recorded (--categories): %s.",
			    list);
}

static void tell_settings(const json_t *about, json_t *report)
{
	if (json_object_get(about, "settings_min_duration") && !json_object_get(about, "sums"))
		partial_add(report, PARTIAL_THINNED,
			    "Only requests that took %.32s or more were recorded (--min-duration).",
			    member_text(about, "settings_min_duration"));
	if (json_object_get(about, "settings_path"))
		partial_add(report, PARTIAL_PATHS, "Only requests on %s were recorded (--path).",
			    words_fit(member_text(about, "settings_path"), 200, false).text);
	tell_categories(json_object_get(about, "categories"), report);
	if (json_object_get(about, "on_demand"))
		partial_add(report, PARTIAL_TIME,
			    "What came before flowfs trace start was not recorded.");
}

static void tell_pieces(const struct recording *recording, json_t *report)
{
	const struct outline_trace *first = recording->traces[0];

	if (first->is_rotated && !first->is_rescued && !first->piece)
		partial_add(
			report, PARTIAL_TIME,
			"The trace was written in pieces that have no numbers, so some may be missing.");
	if (recording->first_pieces)
		partial_add(report, PARTIAL_TIME, "The trace of %s lacks its first %s%s.",
			    recording->host,
			    recording->first_pieces == 1
				    ? "piece"
				    : words_count(recording->first_pieces, "piece").text,
			    json_object_get(recording->about, "settings_keep") ? " (--keep)" : "");
	if (recording->middle_pieces)
		partial_add(report, PARTIAL_TIME | PARTIAL_THINNED,
			    "The trace of %s lacks %s in its middle.", recording->host,
			    words_count(recording->middle_pieces, "piece").text);
	if (recording->lacks_last_pieces)
		partial_add(report, PARTIAL_TIME, "The trace of %s lacks its last pieces.",
			    recording->host);
	if (first->is_rescued && first->absent_ops)
		partial_add(report, PARTIAL_TIME,
			    "A rescued file was given without the trace that it continues.");
}

static void tell_ending(const struct recording *recording, json_t *report)
{
	if (recording->lacks_footer)
		partial_add(
			report, PARTIAL_TIME,
			"A trace has no footer: it is still being written, or its end is missing.");
	if (recording->traces[recording->count - 1]->is_stopped)
		partial_add(report, PARTIAL_TIME,
			    "What came after the trace was stopped was not recorded.");
	if (recording->lacks_status)
		partial_add(
			report, PARTIAL_TIME,
			"The trace ended before its command was seen to: flowfs run was killed, or its mount was ended.");
}

void recordings_tell_part(const struct recordings *recordings, json_t *report)
{
	double dropped = 0, overflowed = 0, absent = 0;

	for (size_t i = 0; i < recordings->count; i++) {
		const struct recording *recording = &recordings->list[i];

		for (size_t j = 0; j < recording->count; j++) {
			const struct outline_trace *trace = recording->traces[j];

			dropped += (double)trace->dropped;
			overflowed += (double)trace->overflowed;
			absent += trace->file && !trace->is_rescued ? (double)trace->absent_ops : 0;
		}
		if (!recording->about) {
			partial_add(report, PARTIAL_TIME | PARTIAL_THINNED,
				    "Some records have no header, so they may be an extract.");
			continue;
		}
		tell_settings(recording->about, report);
		tell_pieces(recording, report);
		tell_ending(recording, report);
	}
	if (overflowed > 0)
		partial_add(
			report, PARTIAL_THINNED,
			"%.0f record%s dropped from a full buffer. Sums count them, so the totals hold.",
			overflowed, overflowed == 1 ? " was" : "s were");
	if (dropped > overflowed)
		partial_add(report, PARTIAL_THINNED,
			    "%.0f record%s dropped, so the figures are too low.",
			    dropped - overflowed, dropped - overflowed == 1 ? " was" : "s were");
	if (absent > 0)
		partial_add(report, PARTIAL_THINNED,
			    "The files lack %.0f of the requests that their footers count.",
			    absent);
}
