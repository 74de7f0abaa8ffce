#include "analysis/report/report.h"

#include <math.h>

#include "analysis/findings/collectives.h"
#include "analysis/findings/findings.h"
#include "analysis/hangs/incidents.h"
#include "analysis/report/parts.h"
#include "analysis/report/phases.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define TIMELINE_POINTS 256

static json_t *op_to_json(const struct summary *summary, const struct op_sum *sum)
{
	const struct tally *totals = &sum->totals;
	json_t *op =
		json_pack("{s:s,s:o,s:o,s:o,s:o,s:o,s:I,s:I,s:I,s:o}", "cat",
			  sum->op < 0 ? "unknown" : category_names[op_table[sum->op].category],
			  "count", amount_json(totals->requests), "errors",
			  amount_json(totals->errors), "bytes", amount_json(tally_op_bytes(totals)),
			  "dur_ns", whole_json(totals->dur_ns), "io_ns", whole_json(totals->io_ns),
			  "p50_ns", (json_int_t)histogram_percentile(&sum->latency, 50), "p99_ns",
			  (json_int_t)histogram_percentile(&sum->latency, 99), "max_ns",
			  (json_int_t)totals->max_ns, "latency", histogram_to_json(&sum->latency));

	return rates_put_op(op, &summary->rates, sum->op, totals);
}

static int ops_by_time(const void *left, const void *right)
{
	const struct op_sum *a = *(const struct op_sum *const *)left;
	const struct op_sum *b = *(const struct op_sum *const *)right;

	return COMPARE(b->totals.dur_ns, a->totals.dur_ns) ?: a->op - b->op;
}

/* The table's items in a new array. */
static void **sorted(const struct intern *table, int (*compare)(const void *, const void *))
{
	void **items = calloc(table->count + 1, sizeof(void *));

	for (size_t i = 0; items && i < table->count; i++)
		items[i] = intern_at(table, i);
	if (items)
		qsort(items, table->count, sizeof(void *), compare);
	return items;
}

static json_t *list_ops(const struct summary *summary)
{
	AUTO_FREE void **sums = sorted(&summary->ops, ops_by_time);
	json_t *ops = sums ? json_object() : NULL;

	for (size_t i = 0; ops && i < summary->ops.count; i++)
		json_object_set_new(ops, intern_key(&summary->ops, sums[i], NULL),
				    op_to_json(summary, sums[i]));
	return ops;
}

static json_t *list_parties(const struct summary *summary, const struct intern *parties)
{
	json_t *list = json_array();

	for (size_t i = 0; i < parties->count; i++) {
		const struct party *party = intern_at(parties, i);
		json_t *item = party->rank < 0 ? json_pack("{s:i}", "ranks", 0)
					       : json_pack("{s:i}", "rank", party->rank);

		member_set_name(item, "host", summary_host_name(summary, party));
		json_array_append_new(list, tally_put(item, &party->totals));
	}
	return list;
}

static json_t *list_hosts(const struct summary *summary)
{
	json_t *hosts = list_parties(summary, &summary->hosts);

	for (size_t i = 0; i < summary->ranks.count; i++) {
		const struct party *rank = intern_at(&summary->ranks, i);
		json_t *count = json_object_get(json_array_get(hosts, rank->host), "ranks");

		json_integer_set(count, json_integer_value(count) + 1);
	}
	return sort_by_member(hosts, "dur_ns", DESCENDING);
}

enum series {
	SERIES_READ,
	SERIES_WRITE,
	SERIES_DATA,
	SERIES_SYNC,
	SERIES_META,
	SERIES_COUNT
};

static void sum_step(const struct summary *summary, int64_t from_ns, int64_t to_ns, double *values)
{
	for (size_t i = 0; i < summary->ops.count; i++) {
		const struct op_sum *sum = intern_at(&summary->ops, i);
		struct timeline_slot slot = timeline_between(&sum->timeline, from_ns, to_ns);
		bool is_data = op_reads(sum->op) || sum->op == OP_WRITE;

		values[SERIES_READ] += op_reads(sum->op) ? slot.bytes : 0;
		values[SERIES_WRITE] += sum->op != OP_READ ? slot.bytes : 0;
		values[is_data             ? SERIES_DATA
		       : op_syncs(sum->op) ? SERIES_SYNC
					   : SERIES_META] += (double)slot.requests;
	}
}

static json_t *draw_timeline(const struct summary *summary)
{
	int64_t start_ns, step_ns;
	size_t count = summary_steps(summary, TIMELINE_POINTS, &start_ns, &step_ns);
	json_t *lists[SERIES_COUNT];

	for (enum series series = 0; series < SERIES_COUNT; series++)
		lists[series] = json_array();
	for (int64_t at_ns = start_ns; count-- > 0; at_ns += step_ns) {
		double values[SERIES_COUNT] = {0};

		sum_step(summary, at_ns, at_ns + step_ns, values);
		for (enum series series = 0; series < SERIES_COUNT; series++)
			json_array_append_new(lists[series], whole_json(values[series]));
	}
	return json_pack("{s:I,s:I,s:o,s:o,s:{s:o,s:o,s:o}}", "start_us",
			 (json_int_t)summary->origin_us + (start_ns / NS_PER_US), "step_us",
			 (json_int_t)(step_ns / NS_PER_US), "read", lists[SERIES_READ], "write",
			 lists[SERIES_WRITE], "requests", "data", lists[SERIES_DATA], "sync",
			 lists[SERIES_SYNC], "meta", lists[SERIES_META]);
}

static int put_sums(struct summary *summary, enum sort_measure measure, json_t *report)
{
	const struct pattern *patterns = access_finish(summary->access);
	struct tally total = summary_everybody(summary);
	json_t *ops = list_ops(summary);

	trouble_report(&summary->trouble, report);
	tally_put(report, &total);
	rates_put(report, &summary->rates);
	processes_finish(&summary->processes);
	overhead_report(summary, report);

	json_t *rest = json_pack(
		"{s:o,s:I,s:I,s:I,s:o,s:o,s:O,s:o,s:O,s:s,s:o,s:o,s:{s:o,s:o},s:o,s:O}", "io_ns",
		whole_json(total.io_ns), "origin_us", (json_int_t)summary->origin_us, "start_us",
		(json_int_t)summary->origin_us + (total.first_ns / NS_PER_US), "end_us",
		(json_int_t)summary->origin_us + (howmany(total.last_ns, NS_PER_US)), "dropped",
		amount_json(summary->dropped), "injected", amount_json(summary->injected), "traces",
		summary->traces, "ops", ops, "slowest",
		sort_by_member(summary->slowest, "dur_ns", DESCENDING), "sort", sort_names[measure],
		"ranks", sort_by_member(list_parties(summary, &summary->ranks), "rank", ASCENDING),
		"hosts", list_hosts(summary), "access", "read", pattern_to_json(&patterns[0]),
		"write", pattern_to_json(&patterns[1]), "timeline", draw_timeline(summary), "marks",
		sort_by_member(summary->marks, "ts_us", ASCENDING));
	if (json_object_update_new(report, rest) == 0 &&
	    incidents_report(&summary->trouble, summary->targets.layouts, report) == 0 &&
	    targets_report(&summary->targets, &summary->trouble.sites, measure, report) == 0 &&
	    processes_report(summary, measure, report) == 0 &&
	    files_report(&summary->files, measure, report) == 0 &&
	    directories_report(&summary->files, &summary->lookups, measure, report) == 0 &&
	    lookups_report(&summary->lookups, report) == 0 &&
	    layers_report(&summary->layers, measure, report) == 0 &&
	    span_sums_report(&summary->spans, report) == 0 &&
	    scheduling_report(&summary->scheduling, report) == 0)
		return 0;
	return -ENOMEM;
}

/* The findings come after all that says what the set lacks. */
static int add_conclusions(json_t *report, struct summary *summary, struct traces *traces,
			   const struct filter *filter, struct error *error)
{
	json_object_set_new(report, "warnings", json_deep_copy(traces_warnings(traces)));

	int r = traces_tell_part(traces, filter, report)
			?: runs_report(traces, filter, summary, report, error);
	if (r < 0)
		return r;
	overhead_qualify(report);
	processes_qualify(report);
	if (json_object_set_new(report, "findings", findings_of(summary, report)) < 0)
		return -ENOMEM;
	r = phases_add(report, summary, traces, filter, error);
	summed_report(summary, report);
	return r;
}

int report_build(struct traces *traces, const struct filter *filter, enum sort_measure measure,
		 json_t **report, struct error *error)
{
	struct summary *summary = summary_new(traces_origin_us(traces));
	struct layouts *layouts;
	int r = error_set(error, -ENOMEM, "out of memory for the report");

	if (!summary)
		return r;
	r = layouts_load(&layouts, traces, error);
	summary->targets.layouts = layouts;
	if (r == 0)
		r = traces_read_shared(traces, filter, summary_add, summary, &summary_sharing,
				       error);
	if (r == 0)
		r = rates_finish(&summary->rates) ?: span_sums_finish(&summary->spans);
	*report = r < 0 ? NULL : json_object();
	if (*report)
		r = collectives_report(summary, traces, *report, error) ?: put_sums(summary, measure, *report) ?: add_conclusions(*report, summary, traces, filter, error);
	summary_free(summary);
	layouts_free(layouts);
	return r < 0 || *report ? r : -ENOMEM;
}
