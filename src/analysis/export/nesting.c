/*
 * Starts are cut to a microsecond and lengths are not, so neighbours may seem to overlap, and a
 * request to outlast its span. Those are pushed apart, and the span stretched. What really
 * overlaps, as readahead does, leaves its span for another lane.
 */
#include "analysis/export/nesting.h"

#include "base/clock.h"

#define ROUNDING_NS NS_PER_US

/* A member of the tree. Those with one outer span, or on one track with none, are siblings. */
struct member {
	uint64_t siblings; /* names them */
	struct placement *placed;
};

struct tree {
	struct export_timeline *timeline;
	struct member *members;
	size_t count;
	uint32_t *first_inner; /* by placement: 1 + the index of a member, or 0 */
};

static size_t number_of(const struct tree *tree, const struct placement *placed)
{
	return placed - timeline_placement(tree->timeline, 0);
}

static struct placement *find_outer(struct export_timeline *timeline,
				    const struct placement *placed)
{
	struct placement *outer = timeline_span(timeline, placed->origin, placed->span);

	if (!outer || outer == placed || outer->request.track != placed->request.track ||
	    placed->request.start_ns < outer->request.start_ns - ROUNDING_NS ||
	    placed->request.end_ns > outer->request.end_ns + ROUNDING_NS)
		return NULL;
	return outer;
}

/* Of two that start in one microsecond, only one that is shorter than that can be the first. */
static int by_siblings_and_start(const void *left, const void *right)
{
	const struct member *l = left, *r = right;
	const struct slice *a = &l->placed->request, *b = &r->placed->request;

	return COMPARE(l->siblings, r->siblings) ?: COMPARE(a->start_ns / NS_PER_US, b->start_ns / NS_PER_US) ?:
	       COMPARE(a->end_ns - a->start_ns >= ROUNDING_NS, b->end_ns - b->start_ns >= ROUNDING_NS) ?:
	       COMPARE(l->placed, r->placed);
}

/* A thread without spans keeps its requests just where the trace has them. */
static void gather(struct tree *tree)
{
	struct export_timeline *timeline = tree->timeline;

	for (size_t i = 0; i < timeline->placements.count; i++) {
		struct placement *placed = timeline_placement(timeline, i);
		uint32_t track = placed->request.track;

		if (!placed->request.drawn || (track % TRACK_KINDS == TRACK_CALLS &&
					       !timeline_thread(timeline, track)->has_spans))
			continue;

		const struct placement *outer = find_outer(timeline, placed);
		placed->outer = outer ? (uint32_t)number_of(tree, outer) + 1 : 0;
		tree->members[tree->count++] =
			(struct member){placed->outer ?: (UINT64_C(1) << 32) + track, placed};
	}
	qsort(tree->members, tree->count, sizeof(*tree->members), by_siblings_and_start);
}

/* Marks the siblings that can follow one another. Spans have the first claim. */
static void choose(struct member *siblings, size_t count)
{
	int64_t next_span_ns = INT64_MAX, busy_until_ns = 0;

	for (size_t i = count; i-- > 0;) {
		struct placement *placed = siblings[i].placed;

		if (placed->type == RECORD_SPAN)
			next_span_ns = placed->request.start_ns;
		placed->is_nested = placed->type == RECORD_SPAN ||
				    placed->request.end_ns - ROUNDING_NS <= next_span_ns;
	}
	for (size_t i = 0; i < count; i++) {
		struct placement *placed = siblings[i].placed;

		placed->is_nested &= placed->request.start_ns + ROUNDING_NS >= busy_until_ns;
		if (placed->is_nested)
			busy_until_ns = MAX(busy_until_ns, placed->request.end_ns);
	}
}

/* A thread's stretches have no pauses that would take up the pushing, so they keep their ends. */
static void push(struct placement *placed, int64_t earliest_ns)
{
	struct slice *slice = &placed->request;
	int64_t by_ns = MAX(earliest_ns - slice->start_ns, 0);

	slice->start_ns += by_ns;
	if (placed->type != RECORD_THREAD)
		slice->end_ns += by_ns;
	if (!timeline_is_request(placed))
		slice->end_ns = MAX(slice->end_ns, slice->start_ns + TIMELINE_GAP_NS);
	placed->backing.start_ns += by_ns;
	placed->backing.end_ns += by_ns;
	placed->pushed_ns = by_ns;
}

/* The first nested one of SIBLINGS from FROM on, or null. */
static struct member *next_nested(const struct tree *tree, struct member *from, uint64_t siblings)
{
	for (; from < tree->members + tree->count && from->siblings == siblings; from++)
		if (from->placed->is_nested)
			return from;
	return NULL;
}

static struct member *first_within(const struct tree *tree, const struct member *outer)
{
	size_t number = number_of(tree, outer->placed);
	uint32_t first = tree->first_inner[number];

	return first ? next_nested(tree, &tree->members[first - 1], number + 1) : NULL;
}

/* Lays out ROOT and all within it. PATH has room for any depth, which a call stack has not. */
static void lay_out(const struct tree *tree, struct member *root, int64_t free_ns, uint32_t *path)
{
	size_t depth = 0;

	for (struct member *at = root; at;) {
		push(at->placed, free_ns);
		at->placed->root = depth ? (uint32_t)number_of(tree, root->placed) + 1 : 0;
		free_ns = at->placed->request.start_ns + TIMELINE_GAP_NS;
		path[depth++] = (uint32_t)(at - tree->members);

		for (at = first_within(tree, at); !at && depth > 0;) {
			struct member *done = &tree->members[path[--depth]];
			struct slice *slice = &done->placed->request;

			if (done->placed->type == RECORD_SPAN)
				slice->end_ns = MAX(slice->end_ns, free_ns);
			free_ns = slice->end_ns + TIMELINE_GAP_NS;
			at = depth ? next_nested(tree, done + 1, done->siblings) : NULL;
		}
	}
}

static int nest(struct export_timeline *timeline)
{
	size_t count = timeline->placements.count;
	AUTO_FREE struct member *members = calloc(count + 1, sizeof(*members));
	AUTO_FREE uint32_t *first_inner = calloc(count + 1, sizeof(*first_inner));
	AUTO_FREE uint32_t *path = calloc(count + 1, sizeof(*path));
	struct tree tree = {timeline, members, 0, first_inner};
	int64_t free_ns = 0;

	if (!members || !first_inner || !path)
		return -ENOMEM;
	gather(&tree);
	for (size_t first = 0, end = 0; first < tree.count; first = end) {
		while (end < tree.count && members[end].siblings == members[first].siblings)
			end++;
		choose(&members[first], end - first);
		if (members[first].placed->outer)
			first_inner[members[first].placed->outer - 1] = (uint32_t)first + 1;
	}
	for (size_t i = 0; i < tree.count; i++) {
		struct placement *placed = members[i].placed;

		if (i > 0 && members[i].siblings != members[i - 1].siblings)
			free_ns = 0;
		if (placed->is_nested && placed->outer)
			continue;
		lay_out(&tree, &members[i], placed->is_nested ? free_ns : 0, path);
		placed->request.is_first_lane = placed->is_nested;
		if (placed->is_nested)
			free_ns = placed->request.end_ns + TIMELINE_GAP_NS;
	}
	return 0;
}

/* A call that outlasted its request is drawn from another record, and must start within it. */
static void follow_answers(struct export_timeline *timeline)
{
	for (size_t i = 0; i < timeline->placements.count; i++) {
		struct placement *placed = timeline_placement(timeline, i);

		if (placed->type == RECORD_OP || !placed->backing.drawn)
			continue;

		const struct export_trouble *trouble = timeline_trouble(timeline, placed);
		if (trouble && trouble->answer)
			push(placed,
			     placed->request.start_ns +
				     timeline_placement(timeline, trouble->answer - 1)->pushed_ns);
	}
}

static int by_track_and_start(const void *left, const void *right)
{
	const struct slice *a = *(struct slice *const *)left, *b = *(struct slice *const *)right;

	return COMPARE(a->track, b->track) ?: COMPARE(b->is_first_lane, a->is_first_lane) ?:
	       COMPARE(a->start_ns, b->start_ns);
}

/*
 * Gives each slice of one track the first lane that is free. ENDS is a binary tree with a leaf for
 * each lane, in which a node has the earliest end below it.
 */
static int fill_lanes(struct export_timeline *timeline, struct slice **slices, size_t count)
{
	size_t first = timeline->lanes.count, leaves = 1;
	struct lane lane = {timeline_thread(timeline, slices[0]->track),
			    slices[0]->track % TRACK_KINDS, 0};

	while (leaves < count)
		leaves *= 2;

	AUTO_FREE int64_t *ends = calloc(2 * leaves, sizeof(*ends));
	if (!ends)
		return -ENOMEM;
	for (size_t i = 0; i < 2 * leaves; i++)
		ends[i] = INT64_MIN;
	for (size_t i = 0; i < count; i++) {
		size_t at = 1;

		while (at < leaves)
			at = 2 * at + (ends[2 * at] > slices[i]->start_ns);
		lane.ordinal = (uint32_t)(at - leaves);
		slices[i]->track = (uint32_t)(first + lane.ordinal);
		if (slices[i]->track == timeline->lanes.count &&
		    !list_add(&timeline->lanes, &lane, sizeof(lane)))
			return -ENOMEM;
		for (ends[at] = slices[i]->end_ns + TIMELINE_GAP_NS; at > 1; at /= 2)
			ends[at / 2] = MIN(ends[at], ends[at ^ 1]);
	}
	return 0;
}

static int settle_lanes(struct export_timeline *timeline)
{
	AUTO_FREE struct slice **slices =
		calloc(2 * timeline->placements.count + 1, sizeof(void *));
	size_t count = 0;

	if (!slices)
		return -ENOMEM;
	for (size_t i = 0; i < timeline->placements.count; i++) {
		struct placement *placed = timeline_placement(timeline, i);

		if (placed->request.drawn && !placed->root)
			slices[count++] = &placed->request;
		if (placed->backing.drawn)
			slices[count++] = &placed->backing;
	}
	qsort(slices, count, sizeof(void *), by_track_and_start);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && slices[end]->track == slices[first]->track)
			end++;
		if (fill_lanes(timeline, &slices[first], end - first) < 0)
			return -ENOMEM;
	}
	for (size_t i = 0; i < timeline->placements.count; i++) {
		struct placement *placed = timeline_placement(timeline, i);

		if (placed->root)
			placed->request.track =
				timeline_placement(timeline, placed->root - 1)->request.track;
	}
	return 0;
}

int nesting_settle(struct export_timeline *timeline)
{
	int r = nest(timeline);

	if (r < 0)
		return r;
	follow_answers(timeline);
	return settle_lanes(timeline);
}
