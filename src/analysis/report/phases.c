#include "analysis/report/phases.h"

#include <string.h>

#include "base/json.h"
#include "base/sort.h"

/* When every rank or host sets the same mark, that is one phase. */
#define SAME_MARK_US 1e6

#define MOST_MAIN_OPS 8
#define MAIN_SHARE 0.2 /* of the most prominent */
#define LEAST_PROMINENCE 60

struct phase {
	const char *name;
	int64_t start_us;
	struct tally totals;
	struct rates rates;
};

struct phases {
	const struct summary *summary;
	struct rate_handles handles;
	struct phase *list;
	size_t count;
	bool has_sums; /* the current trace */
};

/* A request belongs to the phase in which it starts. */
static int add_request(void *context, const struct entry *entry)
{
	struct phases *phases = context;
	size_t low = 0;

	if (entry->type == RECORD_HEADER)
		phases->has_sums = member_is_true(entry->json, "sums");
	if (!entry_has_requests(entry) && entry->type != ENTRY_SPREAD)
		return 0;
	for (size_t high = phases->count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		*(phases->list[middle].start_us <= entry->ts_us ? &low : &high) = middle;
	}

	struct phase *phase = &phases->list[low];
	const struct tally one = summary_tally(phases->summary, entry);

	if (entry->type == ENTRY_SPREAD)
		return rates_add_spread(&phase->rates, entry, one.first_ns);
	tally_merge(&phase->totals, &one);
	return rates_add(&phase->rates, &phases->handles, entry, &one, phases->has_sums);
}

static void lay_out(struct phases *phases, const json_t *report)
{
	const json_t *mark;
	size_t i;

	phases->list[phases->count++] =
		(struct phase){.name = "(start)", .start_us = member_integer(report, "origin_us")};
	json_array_foreach(json_object_get(report, "marks"), i, mark) {
		const struct phase *last = &phases->list[phases->count - 1];

		if (i == 0 || strcmp(last->name, member_text(mark, "text")) != 0 ||
		    member_number(mark, "ts_us") - (double)last->start_us > SAME_MARK_US)
			phases->list[phases->count++] =
				(struct phase){.name = member_text(mark, "text"),
					       .start_us = member_integer(mark, "ts_us")};
	}
}

json_t *phase_json(const char *name, int64_t start_us, int64_t end_us, double active_ns,
		   const struct tally *totals)
{
	return json_pack("{s:o,s:I,s:I,s:o,s:o,s:o,s:o,s:o,s:o,s:{}}", "name",
			 json_string(name) ?: printable_json(name), "start_us",
			 (json_int_t)start_us, "end_us", (json_int_t)MAX(end_us, start_us),
			 "requests", amount_json(totals->requests), "bytes_read",
			 amount_json(totals->bytes_read), "bytes_written",
			 amount_json(totals->bytes_written), "dur_ns", whole_json(totals->dur_ns),
			 "active_ns", whole_json(active_ns), "requests_per_s",
			 per_second_json((double)totals->requests, active_ns), "ops");
}

void phase_put_op(json_t *phase, int op, uint64_t count, int64_t own_ns)
{
	if (count > 0)
		json_object_set_new(json_object_get(phase, "ops"),
				    op < 0 ? "unknown" : op_table[op].name,
				    json_pack("{s:o,s:o}", "count", amount_json(count), "per_s",
					      per_second_json((double)count, (double)own_ns)));
}

/* Lookups and closes come with the rest, and so do the few transfers that fill a small file. */
static double prominence(const char *name, const json_t *op)
{
	int known = op_from_name(name, strlen(name));

	if (known == OP_LOOKUP || known == OP_CLOSE || known == OP_RELEASE ||
	    known == OP_RELEASEDIR)
		return 1 - 1 / (1 + member_number(op, "count"));
	return (known >= 0 && op_table[known].moves != MOVES_NOTHING ? 1 : 6) *
	       member_number(op, "count");
}

static void name_main_ops(json_t *phase)
{
	AUTO_JSON json_t *order = json_array();
	json_t *names = json_array(), *op;
	const char *name;
	size_t i;

	json_object_foreach(json_object_get(phase, "ops"), name, op)
		json_array_append_new(order, json_pack("{s:s,s:f}", "name", name, "prominence",
						       prominence(name, op)));
	sort_keep_first(sort_by_member(order, "prominence", DESCENDING), MOST_MAIN_OPS);

	double least = MAIN_SHARE * member_number(json_array_get(order, 0), "prominence");
	json_array_foreach(order, i, op)
		if (i == 0 || member_number(op, "prominence") >= fmax(least, LEAST_PROMINENCE))
			json_array_append(names, json_object_get(op, "name"));
	json_object_set_new(phase, "main_ops", names);
}

static json_t *marked_json(struct phase *phase, int64_t end_us)
{
	const struct tally *totals = &phase->totals;

	if (rates_finish(&phase->rates) < 0)
		return NULL;

	json_t *json = phase_json(phase->name, phase->start_us, end_us,
				  (double)(totals->last_ns - totals->first_ns), totals);
	for (int op = ENTRY_ABSENT; op < OP_COUNT; op++) {
		const struct spells *own = rates_of_op(&phase->rates, op);

		phase_put_op(json, op, spells_requests(own, 0, INT64_MAX),
			     spells_between(own, 0, INT64_MAX));
	}
	return rates_put(json, &phase->rates);
}

static int add_marked(const json_t *report, const struct summary *summary, struct traces *traces,
		      const struct filter *filter, struct error *error)
{
	size_t marks = json_array_size(json_object_get(report, "marks"));
	AUTO_FREE struct phase *room = calloc(marks + 1, sizeof(*room));
	struct phases phases = {.summary = summary, .list = room};

	if (!room)
		return -ENOMEM;
	lay_out(&phases, report);

	int r = traces_read(traces, filter, add_request, &phases, error);
	for (size_t i = 0; i < phases.count; i++) {
		int64_t end_us = i + 1 < phases.count ? room[i + 1].start_us
						      : member_integer(report, "end_us");

		if (r == 0 && (i > 0 || room[i].totals.requests > 0) &&
		    json_array_append_new(json_object_get(report, "phases"),
					  marked_json(&room[i], end_us)) < 0)
			r = -ENOMEM;
		rates_free(&room[i].rates);
	}
	rate_handles_free(&phases.handles);
	return r;
}

int phases_add(json_t *report, struct summary *summary, struct traces *traces,
	       const struct filter *filter, struct error *error)
{
	bool has_marks = json_array_size(json_object_get(report, "marks")) > 0;
	json_t *list = json_array(), *phase;
	int r = -ENOMEM;
	size_t i;

	json_object_set_new(report, "phases_by", json_string(has_marks ? "marks" : "activity"));
	if (json_object_set_new(report, "phases", list) == 0 && rates_finish(&summary->rates) == 0)
		r = has_marks ? add_marked(report, summary, traces, filter, error)
			      : phases_infer(summary, list);
	if (r < 0)
		return r == -ENOMEM ? error_set(error, r, "out of memory for the report") : r;
	json_array_foreach(list, i, phase)
		name_main_ops(phase);
	return 0;
}
