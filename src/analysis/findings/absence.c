/* Findings about the ranks for which a collective waited. */
#include "analysis/findings/rules.h"
#include "base/text.h"

#define MOST_NAMED 5

static void put_rank(json_t *finding, const json_t *collective, const json_t *seat)
{
	json_object_set(finding, "rank", json_object_get(seat, "rank"));
	json_object_set(finding, "host", json_object_get(seat, "host"));
	json_object_set(finding, "pid", json_object_get(seat, "pid"));
	json_object_set(finding, "name", json_object_get(collective, "name"));
	json_object_set(finding, "file", json_object_get(collective, "file"));
	json_object_set(finding, "flow", json_object_get(collective, "flow"));
}

void find_absent_ranks(const json_t *report, json_t *findings)
{
	const json_t *stuck;
	size_t named = 0, i;

	json_array_foreach(json_object_get(report, "stuck_collectives"), i, stuck) {
		const json_t *seat = json_array_get(json_object_get(stuck, "absent"), 0);

		if (!seat || member_is_true(stuck, "held_by_store") || named++ >= MOST_NAMED)
			continue;
		put_rank(
			finding_add(
				findings, "absent_rank",
				"Every rank that opened the file must make the same collective calls, even one with no data. Look for a branch or an early return that only that rank takes; report --rank shows what it did.",
				"%s %s", member_text(stuck, "title"), member_text(seat, "text")),
			stuck, seat);
	}
}

static double waited_ns(const json_t *collective)
{
	return 1e3 * (member_number(collective, "end_us") - member_number(collective, "start_us"));
}

/* The longest wait for a rank comes first in the list, and speaks for the others. */
static bool add_late(const json_t *list, size_t number, json_t *findings)
{
	const json_t *first = json_array_get(list, number), *other;
	const json_t *seat = json_object_get(first, "late");
	char more[128] = "";
	double all_ns = 0, lost_ns = 0;
	size_t count = 0, i;

	json_array_foreach(list, i, other) {
		const json_t *its = json_object_get(other, "late");

		if (member_integer(its, "rank") != member_integer(seat, "rank") ||
		    member_is_true(its, "held_by_store"))
			continue;
		if (count++ == 0 && i != number)
			return false;
		all_ns += waited_ns(other);
		lost_ns += waited_ns(other) * (member_number(other, "size") - 1);
	}
	if (count == 0)
		return false;
	if (count > 1)
		text_append(more, sizeof(more),
			    " It was late to at least %zu collectives, by %s in all.", count,
			    words_duration(all_ns).text);

	json_t *finding = finding_add(
		findings, "late_rank",
		"This is no hang, and no fault of the store. Share that rank's work more evenly, or overlap the wait with a nonblocking call.",
		"%s %s%s", member_text(first, "title"), member_text(seat, "text"), more);
	put_rank(finding, first, seat);
	finding_weigh(finding, CULPRIT_WEIGHT * lost_ns);
	return true;
}

void find_late_ranks(const json_t *report, json_t *findings)
{
	const json_t *list = json_object_get(report, "late_collectives");

	for (size_t i = 0, named = 0; i < json_array_size(list) && named < MOST_NAMED; i++)
		named += add_late(list, i, findings);
}
