#include "analysis/report.h"

#include <math.h>

#include "analysis/findings.h"
#include "analysis/incidents.h"
#include "analysis/phases.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define LISTED_FILES 10000
#define TIMELINE_POINTS 256

static json_int_t whole(double value)
{
	return (json_int_t)llround(fmin(value, 0x1p62));
}

static json_int_t amount(uint64_t value)
{
	return (json_int_t)MIN(value, INT64_MAX);
}

static json_t *op_to_json(const struct op_sum *sum)
{
	int64_t active_ns = timeline_active_ns(&sum->timeline);

	return json_pack("{s:s,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:o}", "cat",
			 sum->op < 0 ? "unknown" : category_names[op_table[sum->op].category],
			 "count", amount(sum->latency.count), "errors", amount(sum->errors),
			 "bytes", amount(sum->bytes), "dur_ns", whole(sum->dur_ns), "io_ns",
			 whole(sum->io_ns), "p50_ns",
			 (json_int_t)histogram_percentile(&sum->latency, 50), "p99_ns",
			 (json_int_t)histogram_percentile(&sum->latency, 99), "max_ns",
			 (json_int_t)sum->latency.max, "active_ns", (json_int_t)active_ns,
			 "bytes_per_s", whole((double)sum->bytes * 1e9 / (double)active_ns),
			 "latency", histogram_to_json(&sum->latency));
}

static int ops_by_time(const void *left, const void *right)
{
	const struct op_sum *a = *(const struct op_sum *const *)left;
	const struct op_sum *b = *(const struct op_sum *const *)right;

	return (a->dur_ns < b->dur_ns) - (a->dur_ns > b->dur_ns) ?: a->op - b->op;
}

static int files_by_load(const void *left, const void *right)
{
	const struct file_sum *a = *(const struct file_sum *const *)left;
	const struct file_sum *b = *(const struct file_sum *const *)right;
	uint64_t a_bytes = a->bytes_read + a->bytes_written;
	uint64_t b_bytes = b->bytes_read + b->bytes_written;

	if (a_bytes != b_bytes)
		return a_bytes < b_bytes ? 1 : -1;
	return (a->dur_ns < b->dur_ns) - (a->dur_ns > b->dur_ns);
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

static json_t *list_ops(const struct summary *summary, double *io_ns)
{
	AUTO_FREE void **sums = sorted(&summary->ops, ops_by_time);
	json_t *ops = sums ? json_object() : NULL;

	for (size_t i = 0; ops && i < summary->ops.count; i++) {
		json_object_set_new(ops, intern_key(&summary->ops, sums[i], NULL),
				    op_to_json(sums[i]));
		*io_ns += ((const struct op_sum *)sums[i])->io_ns;
	}
	return ops;
}

static json_t *list_files(const struct summary *summary)
{
	AUTO_FREE void **files = sorted(&summary->files, files_by_load);
	json_t *list = files ? json_array() : NULL;

	for (size_t i = 0; list && i < MIN(summary->files.count, LISTED_FILES); i++) {
		const struct file_sum *file = files[i];
		json_t *item = json_object();

		member_set_name(item, "path", intern_key(&summary->files, file, NULL));
		json_object_update_new(item, json_pack("{s:I,s:I,s:I,s:I}", "requests",
						       amount(file->requests), "bytes_read",
						       amount(file->bytes_read), "bytes_written",
						       amount(file->bytes_written), "dur_ns",
						       whole(file->dur_ns)));
		json_array_append_new(list, item);
	}
	return list;
}

static json_t *party_totals(const struct party *party)
{
	const struct tally *kinds = party->kinds;
	struct tally total = party_total(party);

	return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I,s:I}", "requests", amount(total.count),
			 "bytes_read", amount(kinds[KIND_READ].bytes), "bytes_written",
			 amount(kinds[KIND_WRITE].bytes), "dur_ns", whole(total.dur_ns), "data_ns",
			 whole(kinds[KIND_READ].dur_ns + kinds[KIND_WRITE].dur_ns), "sync_ns",
			 whole(kinds[KIND_SYNC].dur_ns), "meta_ns", whole(kinds[KIND_META].dur_ns));
}

static json_t *list_parties(const struct summary *summary, const struct intern *parties)
{
	json_t *list = json_array();

	for (size_t i = 0; i < parties->count; i++) {
		const struct party *party = intern_at(parties, i);
		json_t *item = party->rank < 0 ? json_pack("{s:i}", "ranks", 0)
					       : json_pack("{s:i}", "rank", party->rank);

		member_set_name(item, "host", summary_host_name(summary, party));
		json_object_update_new(item, party_totals(party));
		json_array_append_new(list, item);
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

static double bytes_between(const struct op_sum *sum, int64_t from_ns, int64_t to_ns)
{
	return sum ? timeline_bytes(&sum->timeline, from_ns, to_ns) : 0;
}

static json_t *draw_timeline(const struct summary *summary, const struct tally *total)
{
	struct op_sum *const *ops = summary->known_ops;
	json_t *read = json_array();
	json_t *written = json_array();
	int64_t step_ns = timeline_step_ns(&(struct timeline){0});

	for (size_t i = 0; i < summary->ops.count; i++)
		step_ns = MAX(step_ns,
			      timeline_step_ns(
				      &((struct op_sum *)intern_at(&summary->ops, i))->timeline));
	while ((total->last_ns - total->first_ns) / step_ns >= TIMELINE_POINTS)
		step_ns *= 2;

	int64_t start_ns = total->first_ns / step_ns * step_ns;
	for (int64_t at = start_ns; at < total->last_ns; at += step_ns) {
		double copied = bytes_between(ops[OP_COPY_FILE_RANGE], at, at + step_ns);

		json_array_append_new(
			read, json_integer(whole(bytes_between(ops[OP_READ], at, at + step_ns))));
		json_array_append_new(
			written, json_integer(whole(bytes_between(ops[OP_WRITE], at, at + step_ns) +
						    copied)));
	}
	return json_pack("{s:I,s:I,s:o,s:o}", "start_us",
			 (json_int_t)summary->origin_us + (start_ns / NS_PER_US), "step_us",
			 (json_int_t)(step_ns / NS_PER_US), "read", read, "write", written);
}

static json_t *summary_to_json(struct summary *summary)
{
	const struct pattern *patterns = access_finish(summary->access);
	struct party all = summary_everybody(summary);
	struct tally total = party_total(&all);
	double io_ns = 0;
	json_t *ops = list_ops(summary, &io_ns);
	json_t *report = json_object();

	trouble_report(&summary->trouble, report);
	json_object_update_new(report, party_totals(&all));
	overhead_report(summary, report);

	json_t *rest = json_pack(
		"{s:I,s:I,s:I,s:I,s:I,s:I,s:O,s:o,s:O,s:o,s:I,s:o,s:o,s:{s:o,s:o},s:o,s:O}",
		"io_ns", whole(io_ns), "origin_us", (json_int_t)summary->origin_us, "start_us",
		(json_int_t)summary->origin_us + (total.first_ns / NS_PER_US), "end_us",
		(json_int_t)summary->origin_us + (howmany(total.last_ns, NS_PER_US)), "dropped",
		amount(summary->dropped), "injected", amount(summary->injected), "traces",
		summary->traces, "ops", ops, "slowest",
		sort_by_member(summary->slowest, "dur_ns", DESCENDING), "files",
		list_files(summary), "file_count", amount(summary->files.count), "ranks",
		sort_by_member(list_parties(summary, &summary->ranks), "rank", ASCENDING), "hosts",
		list_hosts(summary), "access", "read", pattern_to_json(&patterns[0]), "write",
		pattern_to_json(&patterns[1]), "timeline", draw_timeline(summary, &total), "marks",
		sort_by_member(summary->marks, "ts_us", ASCENDING));
	if (json_object_update_new(report, rest) == 0 &&
	    incidents_report(&summary->trouble, report) == 0 &&
	    span_sums_report(&summary->spans, report) == 0 &&
	    scheduling_report(&summary->scheduling, report) == 0 &&
	    json_object_set_new(report, "findings", findings_of(summary, report)) == 0)
		return report;
	json_decref(report);
	return NULL;
}

int report_build(struct traces *traces, const struct filter *filter, json_t **report,
		 struct error *error)
{
	struct summary *summary = summary_new(traces_origin_us(traces));
	int r = error_set(error, -ENOMEM, "out of memory for the report");

	if (!summary)
		return r;
	r = traces_read_shared(traces, filter, summary_add, summary, &summary_sharing, error);
	*report = r < 0 ? NULL : summary_to_json(summary);
	summary_free(summary);
	if (!*report)
		return r < 0 ? r : -ENOMEM;
	json_object_set_new(*report, "warnings", json_deep_copy(traces_warnings(traces)));
	return phases_add(*report, traces, filter, error);
}
