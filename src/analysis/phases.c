#include "analysis/phases.h"

#include <string.h>

#include "base/json.h"

/* When every rank or host sets the same mark, that is one phase. */
#define SAME_MARK_US 1e6

struct phase {
	const char *name;
	int64_t start_us;
	uint64_t requests;
	uint64_t bytes[2]; /* read, written */
	double dur_ns;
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
	phase->requests++;
	phase->bytes[entry->op != OP_READ] += entry_bytes(entry);
	phase->dur_ns += (double)MAX(entry->dur_ns, 0);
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

static json_t *phase_to_json(const struct phase *phase, int64_t end_us)
{
	return json_pack("{s:s,s:I,s:I,s:I,s:I,s:I,s:I}", "name", phase->name, "start_us",
			 (json_int_t)phase->start_us, "end_us",
			 (json_int_t)MAX(end_us, phase->start_us), "requests",
			 (json_int_t)phase->requests, "bytes_read", (json_int_t)phase->bytes[0],
			 "bytes_written", (json_int_t)phase->bytes[1], "dur_ns",
			 (json_int_t)MIN(phase->dur_ns, 0x1p62));
}

int phases_add(json_t *report, struct traces *traces, const struct filter *filter,
	       struct error *error)
{
	size_t marks = json_array_size(json_object_get(report, "marks"));
	AUTO_FREE struct phase *room = calloc(marks + 1, sizeof(*room));
	struct phases phases = {room, 0};
	json_t *list = json_array();

	if (json_object_set_new(report, "phases", list) < 0 || !room)
		return error_set(error, -ENOMEM, "out of memory for the report");
	if (marks == 0)
		return 0;

	lay_out(&phases, report);
	int r = traces_read(traces, filter, add_request, &phases, error);
	for (size_t i = room[0].requests ? 0 : 1; r == 0 && i < phases.count; i++)
		json_array_append_new(
			list, phase_to_json(&room[i], i + 1 < phases.count
							      ? room[i + 1].start_us
							      : member_integer(report, "end_us")));
	return r;
}
