/* A collective that was stuck or waited long, as the report has it. */
#include "analysis/findings/roll.h"
#include "analysis/sums/spans.h"
#include "base/ranks.h"
#include "base/text.h"

#define NAMED_RANKS 4096
#define DESCRIBED_RANKS 3
#define LISTED_RANKS 100
#define FILE_COLUMNS 200

#define ADD(words, ...) text_append((words).text, sizeof((words).text), __VA_ARGS__)

static struct units_text words_us(int64_t us)
{
	return words_duration(1e3 * (double)us);
}

/* "H5Dwrite of /t on /f". */
static struct words call_words(const json_t *record)
{
	const char *dataset = member_text(record, "text_dataset");
	const char *file = member_text(record, "text_file");
	struct words out = words_fit(member_text(record, "name"), 64, false);

	if (*dataset)
		ADD(out, " of %s", words_fit(dataset, 100, false).text);
	if (*file)
		ADD(out, " on %s", words_fit(file, FILE_COLUMNS, false).text);
	return out;
}

/* The ranks whose state is one from FIRST to LAST. Empty if there are none. */
static struct words ranks_in(const struct roll *roll, enum seat_state first, enum seat_state last,
			     size_t *count)
{
	int32_t ranks[NAMED_RANKS];

	*count = 0;
	for (const struct seat *seat = roll->seats; seat < roll->seats + roll->count; seat++)
		if (seat->state >= first && seat->state <= last && (*count)++ < NAMED_RANKS)
			ranks[*count - 1] = seat->rank;
	return *count ? ranks_words(ranks, MIN(*count, NAMED_RANKS), (int64_t)*count)
		      : (struct words){""};
}

static struct words activity_words(const struct activity *activity)
{
	const json_t *record = activity->record;
	struct words out = {""};

	if (record_layer(record) != LAYER_NONE)
		return call_words(record);
	if (record_is_of_span(record)) {
		ADD(out, "the span %s", words_span_name(record).text);
		return out;
	}
	ADD(out, "%.32s", member_text(record, activity->time.flow ? "op" : "syscall"));
	if (*member_text(record, "path"))
		ADD(out, " %s", words_fit(member_text(record, "path"), FILE_COLUMNS, false).text);
	if (activity->time.flow)
		ADD(out, " (flow %llu)", (unsigned long long)activity->time.flow);
	return out;
}

/* Only a thread's death, or the end of its host's share of the run, shows that. */
static bool had_ended(const struct roll *roll, const struct seat *seat)
{
	const struct recording *recording = seat->member->place->recording;
	int64_t halfway_us = roll->start_us + ((roll->end_us - roll->start_us) / 2);

	if (seat->activity)
		return member_is_true(seat->activity->record, "open") &&
		       seat->activity->time.tid == seat->member->pid &&
		       seat->activity->time.end_us < halfway_us;
	return recording && recording->status >= 0 && recording->end_us < halfway_us;
}

static struct words doing_words(const struct roll *roll, const struct seat *seat)
{
	const struct activity *activity = seat->activity;
	const struct member *member = seat->member;
	struct words out = {""};

	if (roll->waiting)
		ADD(out, "Rank %d (pid %d on %.64s) ", seat->rank, member->pid, member->host);
	else
		ADD(out, "That rank (pid %d on %.64s) ", member->pid, member->host);
	if (activity && activity->is_store)
		ADD(out, "was held by the store, in %s. The store is the cause.",
		    activity_words(activity).text);
	else if (roll->waiting && had_ended(roll, seat))
		ADD(out, "had ended%s%s.", activity ? ", in " : "",
		    activity ? activity_words(activity).text : "");
	else if (activity)
		ADD(out, "was in %s.", activity_words(activity).text);
	else if (!roll->waiting)
		ADD(out, "was in no long call meanwhile, so it probably computed.");
	else
		ADD(out, "was in no call that flowfs sees: it may have computed, or ended.");
	if (roll->waiting && !activity && *member->last_name)
		ADD(out, " Its last was %s%s%s.", member->last_name,
		    *member->last_file ? " on " : "",
		    words_fit(member->last_file, FILE_COLUMNS, false).text);
	return out;
}

static json_t *seat_json(const struct roll *roll, const struct seat *seat)
{
	bool is_held = seat->activity && seat->activity->is_store;
	json_t *item = json_pack("{s:i,s:i,s:b,s:o}", "rank", seat->rank, "pid", seat->member->pid,
				 "held_by_store", is_held, "text",
				 printable_json(doing_words(roll, seat).text));

	member_set_name(item, "host", seat->member->host);
	if (seat->activity)
		json_object_set(item, "in", seat->activity->record);
	return item;
}

static json_t *roll_json(const struct roll *roll)
{
	const struct collective *collective = roll->collective;
	json_t *item = json_pack("{s:s,s:s,s:s*,s:I,s:I,s:I,s:I,s:I}", "name", collective->name,
				 "file", collective->file, "ranks", collective->ranks, "size",
				 (json_int_t)roll->count, "entered", (json_int_t)roll->entered,
				 "flow", (json_int_t)collective->wait->flow, "start_us",
				 (json_int_t)roll->start_us, "end_us", (json_int_t)roll->end_us);
	const json_t *above = (roll->within ?: collective)->wait->record;

	json_object_set(item, "dataset", json_object_get(above, "text_dataset"));
	if (roll->within)
		json_object_set(item, "within", json_object_get(above, "name"));
	return item;
}

/* ", within H5Dwrite of /t, called from dump (ckpt.c:41)", or less. */
static struct words place_words(const struct roll *roll)
{
	const json_t *record = roll->collective->wait->record;
	const json_t *own = json_object_get(record, "own_frame");
	const char *frame = json_string_value(
		json_array_get(json_object_get(record, "stack"), json_integer_value(own)));
	struct words out = {""};

	if (roll->within) {
		AUTO_JSON json_t *above = json_copy(roll->within->wait->record);

		json_object_del(above, "text_file");
		ADD(out, ", within %s", call_words(above).text);
	}
	if (own && frame)
		ADD(out, ", called from %s", words_fit(frame, 160, false).text);
	return out;
}

static struct words headline(const struct roll *roll)
{
	size_t absent, unsure, untraced, victims;
	const struct words absent_ranks = ranks_in(roll, SEAT_HELD, SEAT_IN_MPI, &absent);
	const struct words unsure_ranks = ranks_in(roll, SEAT_UNSURE, SEAT_UNSURE, &unsure);
	const struct words untraced_ranks = ranks_in(roll, SEAT_UNTRACED, SEAT_UNTRACED, &untraced);
	struct words out = {""};

	ranks_in(roll, SEAT_VICTIM, SEAT_VICTIM, &victims);
	ADD(out, "%s%zu of %s entered %s", unsure || untraced ? "At least " : "", roll->entered,
	    words_count((int64_t)roll->count, "rank").text,
	    call_words(roll->collective->wait->record).text);
	if (absent)
		ADD(out, "; %s did not", absent_ranks.text);
	if (victims)
		ADD(out, "; %zu more waited in another collective", victims);
	if (unsure)
		ADD(out, "; of %s %s", unsure_ranks.text,
		    roll->is_guessed ? "the trace does not say whether the call needs them"
				     : "the trace has too little to tell");
	if (untraced)
		ADD(out, "; %s left no record here, and may be on another host",
		    untraced_ranks.text);
	ADD(out, ".");
	return out;
}

json_t *roll_stuck_json(const struct roll *roll)
{
	json_t *item = roll_json(roll), *absent = json_array(), *lines = json_array();
	size_t untraced = 0;
	struct words waited = {""};

	for (enum seat_state state = SEAT_HELD; state <= SEAT_UNTRACED; state++) {
		for (const struct seat *seat = roll->seats; seat < roll->seats + roll->count;
		     seat++) {
			if (seat->state != state || state == SEAT_VICTIM)
				continue;
			untraced += state == SEAT_UNTRACED;
			if (state < SEAT_VICTIM && json_array_size(absent) < LISTED_RANKS)
				json_array_append_new(absent, seat_json(roll, seat));
			if ((state < SEAT_VICTIM || seat->activity) &&
			    json_array_size(lines) < DESCRIBED_RANKS)
				json_array_append_new(lines,
						      printable_json(doing_words(roll, seat).text));
		}
	}
	if (roll->late)
		json_array_append_new(lines, printable_json(doing_words(roll, roll->late).text));
	ADD(waited, "It had not ended after %s%s.", words_us(roll->end_us - roll->start_us).text,
	    place_words(roll).text);
	if (untraced && !json_array_size(absent) && !roll->late)
		ADD(waited, " Give the traces of all hosts to flowfs report.");
	json_array_append_new(lines, printable_json(waited.text));
	json_object_update_new(
		item,
		json_pack("{s:o,s:b,s:o,s:o}", "absent", absent, "held_by_store",
			  roll->late || member_is_true(json_array_get(absent, 0), "held_by_store"),
			  "title", printable_json(headline(roll).text), "lines", lines));
	return item;
}

json_t *roll_late_json(const struct roll *roll)
{
	json_t *item = roll_json(roll);
	struct words title = {""};

	ADD(title, "Rank %d came %s late to %s%s.", roll->late->rank,
	    words_us(roll->end_us - roll->start_us).text,
	    call_words(roll->collective->wait->record).text, place_words(roll).text);
	json_object_update_new(item, json_pack("{s:o,s:o}", "late", seat_json(roll, roll->late),
					       "title", printable_json(title.text)));
	return item;
}
