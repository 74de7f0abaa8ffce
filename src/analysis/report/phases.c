#include "analysis/report/phases.h"

#include <string.h>

#include "base/clock.h"
#include "base/json.h"

/* When every rank or host sets the same mark, that is one phase. */
#define SAME_MARK_US 1e6

struct phase {
	const char *name;
	int64_t start_us;
	struct tally totals;
	double first_ns; /* of its requests, since its start */
	double last_ns;
};

struct phases {
	struct phase *list;
	size_t count;
};

/* A request belongs to the phase in which it starts. */
static int add_request(void *context, const struct entry *entry)
{
	const struct phases *phases = context;
	size_t low = 0;

	if (entry->type != RECORD_OP)
		return 0;
	for (size_t high = phases->count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		*(phases->list[middle].start_us <= entry->ts_us ? &low : &high) = middle;
	}

	struct phase *phase = &phases->list[low];
	double start_ns = NS_PER_US * ((double)entry->ts_us - (double)phase->start_us);
	struct tally one = tally_of_request(entry, 0, MAX(entry->dur_ns, 0));

	phase->first_ns = phase->totals.requests ? fmin(phase->first_ns, start_ns) : start_ns;
	phase->last_ns = fmax(phase->last_ns, start_ns + one.dur_ns);
	tally_merge(&phase->totals, &one);
	return 0;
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
	double per_s = active_ns > 0 ? 1e9 / active_ns : 0;

	return json_pack("{s:o,s:I,s:I,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:f}", "name",
			 json_string(name) ?: printable_json(name), "start_us",
			 (json_int_t)start_us, "end_us", (json_int_t)MAX(end_us, start_us),
			 "requests", amount_json(totals->requests), "bytes_read",
			 amount_json(totals->bytes_read), "bytes_written",
			 amount_json(totals->bytes_written), "dur_ns", whole_json(totals->dur_ns),
			 "active_ns", whole_json(active_ns), "read_bytes_per_s",
			 whole_json(per_s * (double)totals->bytes_read), "write_bytes_per_s",
			 whole_json(per_s * (double)totals->bytes_written), "requests_per_s",
			 round(1e3 * per_s * (double)totals->requests) / 1e3);
}

int phases_add(json_t *report, const struct summary *summary, struct traces *traces,
	       const struct filter *filter, struct error *error)
{
	size_t marks = json_array_size(json_object_get(report, "marks"));
	AUTO_FREE struct phase *room = calloc(marks + 1, sizeof(*room));
	struct phases phases = {room, 0};
	json_t *list = json_array();

	json_object_set_new(report, "phases_by", json_string(marks ? "marks" : "activity"));
	if (json_object_set_new(report, "phases", list) < 0 || !room ||
	    (marks == 0 && phases_infer(summary, list) < 0))
		return error_set(error, -ENOMEM, "out of memory for the report");
	if (marks == 0)
		return 0;

	lay_out(&phases, report);
	int r = traces_read(traces, filter, add_request, &phases, error);
	for (size_t i = room[0].totals.requests ? 0 : 1; r == 0 && i < phases.count; i++) {
		int64_t end_us = i + 1 < phases.count ? room[i + 1].start_us
						      : member_integer(report, "end_us");

		json_array_append_new(list, phase_json(room[i].name, room[i].start_us, end_us,
						       room[i].last_ns - room[i].first_ns,
						       &room[i].totals));
	}
	return r;
}
