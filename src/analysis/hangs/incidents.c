#include "analysis/hangs/incidents.h"

#include "analysis/hangs/incident.h"
#include "base/json.h"
#include "base/sort.h"

#define MAX_INCIDENTS 100
#define USUAL_FACTOR 50
#define HABIT_ROUNDS 3
#define LONG_BULK_NS (5 * NS_PER_S)

struct stalls {
	struct stall *list;
	size_t count;
};

/* Their work has no bound, so a long one may be a busy store. */
static bool is_bulk(const char *op)
{
	static const char *const names[] = {"fsync",     "fsyncdir", "close",  "release",
					    "fallocate", "truncate", "unlink", "ioctl"};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (strcmp(op, names[i]) == 0)
			return true;
	return false;
}

/* For a request that returned before any deadline. */
static bool is_unusual(struct trouble *trouble, const struct watched *watched, const json_t *report)
{
	const char *op = member_text(watched->answer, "op");
	int64_t usual_ns =
		member_integer(json_object_get(json_object_get(report, "ops"), op), "p50_ns");

	if (!watched->answer ||
	    habits_explain(&trouble->habits, &watched->habits, watched->dur_ns, HABIT_ROUNDS))
		return false;
	if (watched->dur_ns / USUAL_FACTOR > usual_ns)
		return true;
	/* The hang may have caught most of the few requests of this operation. */
	if (usual_ns < LONG_REQUEST_NS * 99 / 100)
		return false;
	return !is_bulk(op) || member_is_true(watched->answer, "injected") ||
	       (watched->dur_ns >= LONG_BULK_NS &&
		watched->dur_ns / NS_PER_S >
			member_integer(report, "bytes_written") / SLOWEST_BYTES_PER_S);
}

static int64_t us_of(const json_t *record, const char *key)
{
	return MIN(MAX(member_integer(record, key), 0), FIELD_EXACT_MAX) / NS_PER_US;
}

static void add_request(struct stalls *stalls, struct trouble *trouble,
			const struct watched *watched, const json_t *report)
{
	json_t *record = watched->record ?: watched->answer;

	if (!record || watched->is_span || member_is_true(record, "wait"))
		return;

	/* Any kill may catch a call on its way. */
	if (watched->cut_off && !watched->record && watched->dur_ns < LONG_REQUEST_NS)
		return;

	struct stall stall = {
		.record = record,
		.watched = watched,
		.site = sites_find(&trouble->sites, watched->mount),
		.start_us = MAX(member_integer(record, "ts_us"), 0),
		.missed = watched->timed_out,
		.is_behind = watched->blocked_by,
	};
	stall.seen_us =
		stall.start_us + MAX(us_of(record, "age_ns"), us_of(watched->answer, "dur_ns"));
	if (watched->returned)
		stall.back_us = stall.start_us + watched->dur_ns / NS_PER_US;
	/* An injected hang lasts until the mount ends, but holds up nobody once it has failed. */
	if (!watched->given_up || !watched->injected)
		stall.seen_us = MAX(stall.seen_us, stall.back_us);

	bool is_out = !watched->returned && (watched->given_up || watched->op_expected);
	bool still_holds = is_out && !watched->cut_off && !(watched->injected && watched->given_up);
	stall.reach_us = MAX(stall.seen_us, still_holds ? stall.site->end_us : 0);
	stall.is_proof = watched->timed_out || is_out || is_unusual(trouble, watched, report);
	if (stall.is_proof || stall.seen_us - stall.start_us >= LONG_REQUEST_NS / NS_PER_US ||
	    watched->record)
		stalls->list[stalls->count++] = stall;
}

static void add_thread(struct stalls *stalls, struct trouble *trouble,
		       const struct blocked_wait *wait)
{
	struct stall stall = {
		.record = wait->record,
		.site = sites_find(&trouble->sites, wait->mount),
		.start_us = MAX(member_integer(wait->record, "ts_us"), 0),
		.missed = json_object_get(wait->record, "action"),
		.is_behind = member_integer(wait->record, "blocked_by"),
	};
	int64_t deadline_us = us_of(wait->record, "deadline_ns");

	stall.is_proof = !stall.is_behind || stall.missed;
	stall.reach_us = stall.seen_us = stall.start_us + us_of(wait->record, "age_ns");
	if (!stall.is_behind) {
		int64_t until_us = wait->resumed_us ?: stall.site->end_us;

		/* Had it lasted to its deadline, there would be a record of that. */
		if (!stall.missed && deadline_us)
			until_us = MIN(until_us, stall.start_us + deadline_us);
		stall.reach_us = MAX(stall.seen_us, until_us);
		stall.back_us = wait->resumed_us ? stall.reach_us : 0;
	}
	stalls->list[stalls->count++] = stall;
}

static int by_start(const void *left, const void *right)
{
	const struct stall *a = left, *b = right;

	return COMPARE(a->start_us, b->start_us)
		       ?: COMPARE(a->site->mount, b->site->mount)
		       ?: COMPARE(member_integer(a->record, "flow"),
				  member_integer(b->record, "flow"));
}

static size_t first_of(struct stall *list, size_t i)
{
	while (list[i].parent != i)
		i = list[i].parent = list[list[i].parent].parent;
	return i;
}

static void join(struct stall *list, size_t one, size_t other)
{
	size_t a = first_of(list, one), b = first_of(list, other);

	list[MAX(a, b)].parent = MIN(a, b);
}

/* The stall so far that lasts longest. */
struct frontier {
	size_t stall;
	int64_t until_us;
};

static void extend(struct frontier *frontier, size_t stall, int64_t until_us)
{
	if (until_us > frontier->until_us)
		*frontier = (struct frontier){stall, until_us};
}

/*
 * Stalls that overlap are of one hang. One that never ended also takes in all later ones that never
 * did; but a later one that ended while it went on had another cause.
 */
static void join_by_time(struct stalls *stalls)
{
	struct frontier sure = {0, -GAP_US - 1}, open = sure;

	for (size_t i = 0; i < stalls->count; i++) {
		struct stall *stall = &stalls->list[i];

		stall->parent = i;
		if (stall->start_us <= sure.until_us + (stall->is_proof ? GAP_US : 0))
			join(stalls->list, i, sure.stall);
		if (stall->start_us <= open.until_us + GAP_US &&
		    (stall->back_us ? stall->back_us + GAP_US >= open.until_us && stall->is_proof
				    : true))
			join(stalls->list, i, open.stall);
		if (!stall->is_proof)
			continue;
		extend(&sure, i, stall->seen_us);
		extend(stall->back_us ? &sure : &open, i, stall->reach_us);
	}
}

static int join_by_cause(struct stalls *stalls)
{
	CLEANUP(intern_free) struct intern flows = INTERN_OF(size_t);

	for (size_t i = 0; i < stalls->count; i++) {
		const struct stall *stall = &stalls->list[i];
		const uint64_t own[] = {stall->site->mount, member_integer(stall->record, "flow")};
		const uint64_t cause[] = {
			stall->site->mount,
			stall->watched ? stall->watched->blocked_by
				       : (uint64_t)member_integer(stall->record, "blocked_by")};
		const size_t *blocker = cause[1] ? intern_find(&flows, cause, sizeof(cause)) : NULL;
		size_t *place = intern_get(&flows, own, sizeof(own));

		if (!place)
			return -ENOMEM;
		if (blocker)
			join(stalls->list, i, *blocker);
		*place = i;
	}
	return 0;
}

static int by_hang(const void *left, const void *right)
{
	const struct stall *a = left, *b = right;

	return COMPARE(a->parent, b->parent) ?: by_start(a, b);
}

json_t *incidents_gravest(const json_t *incidents, size_t most)
{
	AUTO_JSON json_t *ranked = json_array();
	json_t *list = json_array();
	json_t *incident;
	size_t i;

	json_array_foreach(incidents, i, incident) {
		bool is_grave = member_is_true(incident, "missed_deadline") ||
				member_integer(incident, "unfinished");
		double length_us =
			member_number(incident, "end_us") - member_number(incident, "start_us");

		json_array_append_new(ranked, json_pack("{s:f,s:O}", "weight",
							length_us + (is_grave ? 1e15 : 0),
							"incident", incident));
	}
	sort_by_member(ranked, "weight", DESCENDING);
	for (i = 0; i < MIN(most, json_array_size(ranked)); i++)
		json_array_append(list, json_object_get(json_array_get(ranked, i), "incident"));
	return sort_by_member(list, "start_us", ASCENDING);
}

int incidents_report(struct trouble *trouble, const struct layouts *layouts, json_t *report)
{
	const struct intern *waits = &trouble->blocked.waits;
	AUTO_FREE struct stall *list =
		calloc(trouble->watched.count + waits->count + 1, sizeof(*list));
	AUTO_JSON json_t *incidents = json_array();
	struct stalls stalls = {list, 0};

	if (!list)
		return -ENOMEM;
	for (size_t i = 0; i < trouble->watched.count; i++)
		add_request(&stalls, trouble, intern_at(&trouble->watched, i), report);
	for (size_t i = 0; i < waits->count; i++)
		add_thread(&stalls, trouble, intern_at(waits, i));
	qsort(list, stalls.count, sizeof(*list), by_start);
	join_by_time(&stalls);
	if (join_by_cause(&stalls) < 0)
		return -ENOMEM;

	for (size_t i = 0; i < stalls.count; i++)
		list[i].parent = first_of(list, i);
	qsort(list, stalls.count, sizeof(*list), by_hang);
	for (size_t i = 0, end = 0; i < stalls.count; i = end) {
		while (end < stalls.count && list[end].parent == list[i].parent)
			end++;
		json_array_append_new(incidents,
				      incident_of(&list[i], end - i, &trouble->sites, layouts));
	}
	json_object_set_new(report, "incident_count",
			    json_integer((json_int_t)json_array_size(incidents)));
	return json_object_set_new(report, "incidents", incidents_gravest(incidents, MAX_INCIDENTS))
		       ? -ENOMEM
		       : 0;
}
