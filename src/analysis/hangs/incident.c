#include "analysis/hangs/incident.h"

#include "analysis/sums/stack_groups.h"
#include "base/json.h"
#include "base/sort.h"

/* What the stalls of one hang add up to. */
struct hang_sum {
	const struct stall *first;
	json_t *hosts, *jobs, *steps, *stores, *places, *outcomes; /* objects, as sets */
	json_t *stacks;
	int64_t requests, threads, timeouts, refused, unfinished, cut_off, injected;
	bool missed;
	bool was_seen; /* by the daemon, while it lasted */
	int64_t end_us;
	int64_t calls_back_us;   /* when the last call returned */
	int64_t threads_back_us; /* by when the first thread went on */
	int64_t out_until_us;    /* some call was still in the store then */
};

static void add_name(json_t *set, const char *name)
{
	if (*name && !json_object_get(set, name))
		json_object_set_new(set, name, json_string(name));
}

static void add_place(json_t *places, const char *wchan)
{
	if (*wchan)
		json_object_set_new(places, wchan,
				    json_pack("{s:s,s:I}", "wchan", wchan, "count",
					      (json_int_t)member_integer(
						      json_object_get(places, wchan), "count") +
						      1));
}

/* Sets "outcome" of OBJECT, and "error" if the call failed. */
static json_t *put_outcome(json_t *object, const struct watched *watched)
{
	const char *outcome = "unknown";

	if (watched->returned)
		outcome = watched->ret < 0 ? "failed" : "succeeded";
	else if (watched->given_up || watched->op_expected || watched->cut_off)
		outcome = "never_returned";
	json_object_update_new(object, json_pack("{s:s,s:o*}", "outcome", outcome, "error",
						 watched_error(watched)));
	return object;
}

static void count_outcome(json_t *outcomes, const struct watched *watched)
{
	AUTO_JSON json_t *outcome = put_outcome(json_object(), watched);
	const char *key =
		member_text(outcome, json_object_get(outcome, "error") ? "error" : "outcome");

	json_object_set_new(
		outcome, "count",
		json_integer(member_integer(json_object_get(outcomes, key), "count") + 1));
	json_object_set(outcomes, key, outcome);
}

static void count_request(struct hang_sum *hang, const struct stall *stall)
{
	const struct watched *watched = stall->watched;

	hang->requests++;
	/* What flowfs answered to one that it held back is not the store's answer. */
	if (!stall->is_behind)
		count_outcome(hang->outcomes, watched);
	hang->timeouts += watched->timed_out;
	hang->injected += watched->injected;
	/* One that was cut short has records of its own, and so is counted as itself. */
	hang->refused += (int64_t)watched->held_back - stall->is_behind;
	hang->calls_back_us = MAX(hang->calls_back_us, stall->back_us);
	if (!stall->back_us && stall->is_proof) {
		hang->unfinished++;
		hang->cut_off += watched->cut_off;
		hang->out_until_us = MAX(hang->out_until_us, stall->site->end_us);
	}
}

static void count_stall(struct hang_sum *hang, const struct stall *stall, struct sites *sites)
{
	const json_t *job =
		sites_job(sites, stall->site->mount, member_integer(stall->record, "pid"));
	AUTO_JSON json_t *record = json_copy(stall->record);
	json_t *store = site_locate(stall->site, record);

	if (!hang->first || (hang->first->is_behind && !stall->is_behind))
		hang->first = stall;
	if (store)
		json_object_set_new(hang->stores, member_text(store, "path"), store);
	add_name(hang->hosts, member_text(record, "host"));
	add_name(hang->jobs, member_text(job, "job"));
	add_name(hang->steps, member_text(job, "step"));
	add_place(hang->places, member_text(record, "wchan"));
	stack_groups_add(hang->stacks, record);
	hang->missed |= stall->missed;
	hang->was_seen |= !stall->watched || stall->watched->record;
	hang->end_us = MAX(hang->end_us, stall->is_proof ? stall->reach_us : stall->start_us);
	if (stall->watched) {
		count_request(hang, stall);
		return;
	}
	hang->threads++;
	if (stall->back_us)
		hang->threads_back_us = MIN(hang->threads_back_us ?: INT64_MAX, stall->back_us);
}

/* Takes the set over. */
static json_t *list_of(json_t *set)
{
	json_t *list = json_array();
	const char *key;
	json_t *value;

	json_object_foreach(set, key, value)
		json_array_append(list, value);
	json_decref(set);
	return list;
}

static void add_ending(json_t *incident, const struct hang_sum *hang)
{
	/* A host whose trace ended before the others' calls returned says nothing against them. */
	bool calls_back = hang->calls_back_us > hang->out_until_us - GAP_US &&
			  hang->unfinished < hang->requests;
	int64_t back_us = hang->calls_back_us ? hang->calls_back_us : hang->threads_back_us;

	if (hang->unfinished && !calls_back) {
		json_object_set_new(incident, "came_back", json_false());
	} else if (back_us) {
		json_object_set_new(incident, "came_back", json_true());
		json_object_set_new(incident, "back_us", json_integer(back_us));
		json_object_set_new(incident, "back_time", site_date(hang->first->site, back_us));
	}
}

static json_t *hang_to_json(struct hang_sum *hang, json_t *targets)
{
	const struct stall *first = hang->first;
	int64_t refused = MAX(hang->refused, 0);
	json_t *record = json_deep_copy(first->record);

	json_decref(site_locate(first->site, record));
	/* clang-format off */
	json_t *incident = json_pack("{sI sI so so so so so so so sI sI sI sI sI so sb sb sb}",
		"start_us", (json_int_t)first->start_us,
		"end_us", (json_int_t)hang->end_us,
		"time", site_date(first->site, first->start_us),
		"end_time", site_date(first->site, hang->end_us),
		"hosts", list_of(hang->hosts),
		"jobs", list_of(hang->jobs),
		"steps", list_of(hang->steps),
		"stores", list_of(hang->stores),
		"first", record,
		"followed", (json_int_t)(hang->requests + hang->threads + refused - 1),
		"timeouts", (json_int_t)hang->timeouts,
		"refused", (json_int_t)refused,
		"unfinished", (json_int_t)hang->unfinished,
		"blocked", (json_int_t)hang->threads,
		"waited_in", sort_by_member(list_of(hang->places), "count", DESCENDING),
		"missed_deadline", hang->missed,
		"suspended", !hang->was_seen && site_would_report(first->site, first->watched->dur_ns),
		"rehearsed", first->watched && first->watched->injected);
	/* clang-format on */
	if (hang->cut_off)
		json_object_set_new(incident, "cut_off", json_integer(hang->cut_off));
	json_object_set_new(incident, "outcomes",
			    sort_by_member(list_of(hang->outcomes), "count", DESCENDING));
	json_object_set_new(incident, "stacks", stack_groups_list(hang->stacks));
	json_decref(hang->stacks);
	if (first->watched && !first->is_behind)
		put_outcome(incident, first->watched);
	json_object_set_new(incident, "targets", targets);
	add_ending(incident, hang);
	json_object_set_new(incident, "title", json_string(incident_headline(incident).text));
	json_object_set_new(incident, "lines", incident_lines(incident));
	return incident;
}

json_t *incident_of(const struct stall *list, size_t count, struct sites *sites,
		    const struct layouts *layouts)
{
	bool is_proven = false;

	for (size_t i = 0; i < count; i++)
		is_proven |= list[i].is_proof;
	if (!is_proven)
		return NULL;

	struct hang_sum hang = {.hosts = json_object(),
				.stacks = json_object(),
				.jobs = json_object(),
				.steps = json_object(),
				.stores = json_object(),
				.places = json_object(),
				.outcomes = json_object()};
	for (size_t i = 0; i < count; i++)
		count_stall(&hang, &list[i], sites);
	return hang_to_json(&hang, incident_targets(list, count, layouts));
}
