#include "analysis/export/arrows.h"

#include "base/clock.h"
#include "base/json.h"

#define ROUNDING_NS NS_PER_US
#define READ_FOLLOWS_NS (10 * NS_PER_MS) /* a fault of unknown length */
#define MOST_READS 4096                  /* that are looked at for one fault */

enum phase {
	PHASE_BEGIN,
	PHASE_STEP,
	PHASE_END,
};

/* A point of a link, a fault or a read. */
struct point {
	uint64_t subject; /* a hash of the link, or of the thread */
	int64_t at_ns;    /* as recorded */
	size_t placement;
	union {
		struct {
			enum phase phase;
			const char *name;
		};
		struct {
			uint64_t file; /* a hash, or 0 */
			int64_t dur_ns;
		};
	};
};

static uint64_t hash_text(uint64_t seed, const char *text)
{
	return hash_bytes(seed, text, strlen(text));
}

static int note_link(struct export_timeline *timeline, const struct entry *entry,
		     struct point *point)
{
	const char *name = entry->name ?: "", *phase = member_text(entry->json, "phase");
	const void *kept = intern_get(&timeline->link_names, name, strlen(name));

	if (!kept)
		return -ENOMEM;
	point->name = intern_key(&timeline->link_names, kept, NULL);
	point->subject =
		hash_text(hash_text(member_integer(entry->json, "id"), entry->host), point->name);
	point->phase = strcmp(phase, "begin") == 0 ? PHASE_BEGIN
		       : strcmp(phase, "end") == 0 ? PHASE_END
						   : PHASE_STEP;

	/* Within one microsecond, only the phase tells the order. */
	struct slice *slice = &timeline_placement(timeline, point->placement)->request;
	slice->start_ns += 2 * TIMELINE_GAP_NS * point->phase;
	slice->end_ns += 2 * TIMELINE_GAP_NS * point->phase;
	return list_add(&timeline->links, point, sizeof(*point)) ? 0 : -ENOMEM;
}

/* A minor fault may start readahead. A sample does not say in which file its faults lay. */
static bool may_cause_reads(const struct entry *fault)
{
	if (member_integer(fault->json, "major") > 0)
		return fault->path || fault->sampled;
	return fault->path && fault->dur_ns > 0;
}

int arrows_note(struct export_timeline *timeline, const struct entry *entry)
{
	struct point point = {.at_ns = timeline_time_ns(entry),
			      .placement = timeline->placements.count - 1};
	bool is_read = entry->type == RECORD_OP && entry->op == OP_READ;
	bool is_fault = entry->type == RECORD_FAULT && may_cause_reads(entry);

	if (entry->type == RECORD_LINK)
		return note_link(timeline, entry, &point);
	if (!is_read && !is_fault)
		return 0;
	point.subject = hash_mix(entry->mount, entry->tid);
	point.file = entry->path ? hash_text(0, entry->path) : 0;
	point.dur_ns = entry->dur_ns;

	/* A read may come within the fault's microsecond. */
	if (is_fault)
		timeline_placement(timeline, point.placement)->request.start_ns -= TIMELINE_GAP_NS;
	return list_add(is_read ? &timeline->reads : &timeline->faults, &point, sizeof(point))
		       ? 0
		       : -ENOMEM;
}

static int by_subject_and_time(const void *left, const void *right)
{
	const struct point *a = left, *b = right;

	return COMPARE(a->subject, b->subject) ?: COMPARE(a->at_ns, b->at_ns);
}

static int by_link_order(const void *left, const void *right)
{
	const struct point *a = left, *b = right;

	return by_subject_and_time(a, b) ?: COMPARE(a->phase, b->phase) ?:
	       COMPARE(a->placement, b->placement);
}

static const struct slice *slice_of(const struct export_timeline *timeline,
				    const struct point *point)
{
	return &timeline_placement(timeline, point->placement)->request;
}

/* The viewer shows an arrow when one of its ends is selected, and a point is too thin for that. */
static const struct slice *span_of(const struct export_timeline *timeline,
				   const struct point *point)
{
	const struct placement *placed = timeline_placement(timeline, point->placement);

	return &(placed->outer ? timeline_placement(timeline, placed->outer - 1) : placed)->request;
}

static void visit_links(struct export_timeline *timeline, arrow_visitor *visit, void *context)
{
	struct point *points = timeline->links.items;

	if (!points)
		return;
	qsort(points, timeline->links.count, sizeof(*points), by_link_order);
	for (size_t i = 1; i < timeline->links.count; i++) {
		const struct point *from = &points[i - 1], *to = &points[i];

		if (from->subject != to->subject || from->phase == PHASE_END ||
		    to->phase == PHASE_BEGIN)
			continue;

		const struct slice *tail = span_of(timeline, from), *head = span_of(timeline, to);
		if (head->start_ns <= tail->start_ns)
			head = slice_of(timeline, to);
		/* It leaves the end of its tail, so from a span that goes on it would point back.
		 */
		else if (tail->end_ns > head->start_ns &&
			 slice_of(timeline, from)->start_ns < head->start_ns &&
			 head != slice_of(timeline, to))
			tail = slice_of(timeline, from);
		if (head->start_ns > tail->start_ns)
			visit(context, "link", from->name, tail, head);
	}
}

static size_t first_read_from(const struct list *reads, const struct point *fault)
{
	size_t low = 0;

	for (size_t high = reads->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (by_subject_and_time((const struct point *)reads->items + middle, fault) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* While a thread is in a fault, its reads of that file are for that page and those around it. */
static void visit_fault(struct export_timeline *timeline, const struct point *fault,
			arrow_visitor *visit, void *context)
{
	const struct point *reads = timeline->reads.items;
	int64_t until_ns = fault->at_ns + (fault->dur_ns ?: READ_FOLLOWS_NS) + ROUNDING_NS;
	size_t first = first_read_from(&timeline->reads, fault);

	for (size_t i = first; i < MIN(timeline->reads.count, first + MOST_READS); i++) {
		const struct point *read = &reads[i];

		if (read->subject != fault->subject || read->at_ns >= until_ns)
			return;
		if (fault->file && read->file != fault->file)
			continue;
		if (slice_of(timeline, fault)->start_ns < slice_of(timeline, read)->start_ns)
			visit(context, "fault", fault->file ? "fault" : "fault (sampled)",
			      slice_of(timeline, fault), slice_of(timeline, read));
		if (!fault->dur_ns)
			return;
	}
}

void arrows_visit(struct export_timeline *timeline, arrow_visitor *visit, void *context)
{
	visit_links(timeline, visit, context);
	if (timeline->faults.count == 0 || timeline->reads.count == 0)
		return;
	qsort(timeline->reads.items, timeline->reads.count, sizeof(struct point),
	      by_subject_and_time);
	for (size_t i = 0; i < timeline->faults.count; i++)
		visit_fault(timeline, (struct point *)timeline->faults.items + i, visit, context);
}
