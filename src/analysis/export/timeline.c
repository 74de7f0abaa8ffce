#include "analysis/export/timeline.h"

#include "analysis/export/arrows.h"
#include "analysis/export/nesting.h"
#include "base/json.h"
#include "base/text.h"

/* Every table here has a key of two numbers. */
#define PAIR(a, b) (uint64_t[]){(a), (b)}, 2 * sizeof(uint64_t)

struct process *timeline_process(struct export_timeline *timeline, size_t origin, int32_t pid)
{
	return intern_find(&timeline->processes, PAIR(origin, pid));
}

struct export_trouble *timeline_trouble(struct export_timeline *timeline,
					const struct placement *placed)
{
	return intern_find(&timeline->troubles, PAIR(placed->origin, placed->flow));
}

struct placement *timeline_opening(struct export_timeline *timeline, size_t origin, uint64_t flow)
{
	const size_t *number = intern_find(&timeline->openings, PAIR(origin, flow));

	return number ? timeline_placement(timeline, *number) : NULL;
}

struct placement *timeline_span(struct export_timeline *timeline, size_t origin, uint64_t flow)
{
	const size_t *number = flow ? intern_find(&timeline->spans, PAIR(origin, flow)) : NULL;

	return number ? timeline_placement(timeline, *number) : NULL;
}

static struct process *get_process(struct export_timeline *timeline, const struct origin *origin,
				   int32_t pid)
{
	struct process *process =
		intern_get(&timeline->processes, PAIR(intern_number(origin), pid));

	if (process && !process->origin)
		*process = (struct process){
			.origin = origin, .pid = pid, .rank = NO_RANK, .shown = pid == DAEMON_PID};
	return process;
}

static int set_thread(struct export_timeline *timeline, struct slice *slice,
		      struct process *process, int32_t tid)
{
	struct thread *thread = intern_get(&timeline->threads, PAIR(intern_number(process), tid));

	if (!thread)
		return -ENOMEM;
	thread->process = process;
	thread->tid = tid;
	slice->track = (uint32_t)intern_number(thread) * TRACK_KINDS;
	return 0;
}

/* A trace tells how long the calls took, but not when: they are put in the request's middle. */
static void place_backing(struct placement *placed, const struct entry *entry)
{
	const struct slice *request = &placed->request;
	int64_t length = request->end_ns - request->start_ns;

	placed->backing.start_ns = request->start_ns + TIMELINE_GAP_NS;
	placed->backing.end_ns = MAX(request->end_ns, placed->backing.start_ns + TIMELINE_GAP_NS);
	placed->backing.drawn = entry->type == RECORD_LATE;
	if (entry->type != RECORD_OP || entry->io_ns <= 0 || entry->via == VIA_SHORTCUT ||
	    !slice_has_room(request))
		return;

	int64_t io_ns = MIN(MAX(entry->io_ns, TIMELINE_GAP_NS), length - 4 * TIMELINE_GAP_NS);
	placed->backing.start_ns = request->start_ns + (length - io_ns) / 2;
	placed->backing.end_ns = placed->backing.start_ns + io_ns;
	placed->backing.drawn = true;
}

static int note_trouble(struct export_timeline *timeline, const struct placement *placed,
			const struct entry *entry)
{
	struct export_trouble *trouble =
		intern_get(&timeline->troubles, PAIR(placed->origin, placed->flow));

	if (!trouble)
		return -ENOMEM;
	if (entry->type == RECORD_LATE) {
		trouble->late = true;
		return 0;
	}
	if (!trouble->latest || timeline_placement(timeline, trouble->latest - 1)->request.end_ns <=
					placed->request.end_ns)
		trouble->latest = timeline->placements.count;
	if (entry->type == RECORD_TIMEOUT &&
	    strcmp(member_text(entry->json, "action"), "fail") == 0)
		trouble->abandoned = true;
	return 0;
}

static int note_opening(struct export_timeline *timeline, const struct placement *placed,
			const struct entry *entry)
{
	if (entry->ret < 0 || !entry->flow ||
	    (entry->op != OP_OPEN && entry->op != OP_CREATE && entry->op != OP_OPENDIR &&
	     entry->op != OP_TMPFILE))
		return 0;

	size_t *number = intern_get(&timeline->openings, PAIR(placed->origin, placed->flow));
	if (!number)
		return -ENOMEM;
	*number = timeline->placements.count - 1;
	return 0;
}

static int add_request(struct export_timeline *timeline, struct process *caller,
		       struct process *daemon, const struct entry *entry)
{
	int64_t start_ns = timeline_time_ns(entry);
	struct placement placed = {
		.request = {start_ns, start_ns + entry_age_ns(entry),
			    .drawn = entry->type == RECORD_OP},
		.flow = entry->flow,
		.span = entry->span,
		.origin = (uint32_t)intern_number(caller->origin),
		.bytes = (uint32_t)MIN(entry_bytes(entry), UINT32_MAX),
		.op = (int16_t)entry->op,
		.type = entry->type,
	};

	caller->shown = true;
	place_backing(&placed, entry);
	if (set_thread(timeline, &placed.request, caller, entry->tid) < 0 ||
	    set_thread(timeline, &placed.backing, daemon, 0) < 0 ||
	    !list_add(&timeline->placements, &placed, sizeof(placed)))
		return -ENOMEM;
	return entry->type == RECORD_OP ? note_opening(timeline, &placed, entry)
					: note_trouble(timeline, &placed, entry);
}

/* A span, a point of a link, a thread's stretch or a fault. */
static int add_other(struct export_timeline *timeline, struct process *caller,
		     const struct entry *entry)
{
	int64_t start_ns = timeline_time_ns(entry);
	struct placement placed = {
		.request = {start_ns, start_ns + entry_age_ns(entry), .drawn = true},
		.span = entry->span,
		.origin = (uint32_t)intern_number(caller->origin),
		.type = entry->type,
	};

	caller->shown = true;
	if (set_thread(timeline, &placed.request, caller, entry->tid) < 0)
		return -ENOMEM;
	if (entry->type == RECORD_THREAD || entry->type == RECORD_FAULT)
		placed.request.track += entry->type == RECORD_THREAD ? TRACK_STATES : TRACK_FAULTS;
	else
		timeline_thread(timeline, placed.request.track)->has_spans = true;
	if (!list_add(&timeline->placements, &placed, sizeof(placed)))
		return -ENOMEM;
	if (entry->type != RECORD_SPAN)
		return 0;

	size_t *number = intern_get(&timeline->spans, PAIR(placed.origin, entry->flow));
	if (!number)
		return -ENOMEM;
	*number = timeline->placements.count - 1;
	return 0;
}

static int note_time(struct export_timeline *timeline, size_t origin, const struct entry *entry)
{
	int64_t *end_ns = intern_get(&timeline->ends, PAIR(origin, 0));

	if (!end_ns)
		return -ENOMEM;
	*end_ns = MAX(*end_ns, timeline_time_ns(entry) + entry_age_ns(entry));
	timeline->end_ns = MAX(timeline->end_ns, *end_ns);
	if (entry->ts_us > 0)
		timeline->start_ns = MIN(timeline->start_ns, timeline_time_ns(entry));
	return 0;
}

static int collect(void *context, const struct entry *entry)
{
	struct export_timeline *timeline = context;
	const struct origin *origin = origins_note(&timeline->origins, entry);
	struct process *daemon = origin ? get_process(timeline, origin, DAEMON_PID) : NULL;

	if (!daemon || note_time(timeline, intern_number(origin), entry) < 0)
		return -ENOMEM;
	if (entry->type != RECORD_PROCESS && entry->type != RECORD_BLOCKED &&
	    !timeline_places(entry) && !entry_is_of_span(entry))
		return 0;

	struct process *caller = get_process(timeline, origin, MAX(entry->pid, 0));
	if (!caller)
		return -ENOMEM;
	if (entry->rank >= 0)
		caller->rank = entry->rank;
	if (timeline_places(entry))
		return (entry_is_request(entry) ? add_request(timeline, caller, daemon, entry)
						: add_other(timeline, caller, entry))
			       ?: arrows_note(timeline, entry);
	caller->shown |= entry->type != RECORD_PROCESS;
	if (!entry_is_of_span(entry))
		text_printable(caller->comm, sizeof(caller->comm),
			       member_text(entry->json, "comm"));
	return 0;
}

/* The call of a request that was given up on outlasts it, and is drawn from another record. */
static void match_answers(struct export_timeline *timeline)
{
	for (size_t i = 0; i < timeline->placements.count; i++) {
		struct placement *placed = timeline_placement(timeline, i);
		struct export_trouble *trouble = timeline_trouble(timeline, placed);

		if (!trouble || placed->type != RECORD_OP)
			continue;
		trouble->answer = i + 1;
		if (trouble->late || trouble->abandoned)
			placed->backing.drawn = false;
	}
}

/* What has no result runs to the end of its trace, unless the result may have gone unrecorded. */
static void show_unfinished(struct export_timeline *timeline, const struct export_trouble *trouble)
{
	if (!trouble->latest || trouble->late)
		return;

	struct placement *placed = timeline_placement(timeline, trouble->latest - 1);
	const struct origin *origin = intern_at(&timeline->origins, placed->origin);
	const int64_t *end_ns = intern_find(&timeline->ends, PAIR(placed->origin, 0));
	unsigned category = placed->op < 0 ? 0 : CATEGORY_BIT(op_table[placed->op].category);
	struct slice *slice = trouble->abandoned ? &placed->backing : &placed->request;

	slice->drawn = trouble->abandoned || !trouble->answer;
	placed->open_ended =
		trouble->abandoned || (!(origin->incomplete & category) &&
				       slice->end_ns - slice->start_ns >= origin->min_duration_ns);
	if (placed->open_ended)
		slice->end_ns = MAX(slice->end_ns, *end_ns);
}

int timeline_build(struct export_timeline *timeline, struct export_job *job)
{
	*timeline = (struct export_timeline){
		.origins = INTERN_OF(struct origin),
		.processes = INTERN_OF(struct process),
		.threads = INTERN_OF(struct thread),
		.troubles = INTERN_OF(struct export_trouble),
		.openings = INTERN_OF(size_t),
		.ends = INTERN_OF(int64_t),
		.spans = INTERN_OF(size_t),
		.link_names = INTERN_OF(char),
		.start_ns = INT64_MAX,
	};

	int r = export_read(job, collect, timeline);
	if (r < 0)
		return r;
	timeline->start_ns = MIN(timeline->start_ns, timeline->end_ns);
	for (size_t i = 0; timeline->faults.count && i < timeline->placements.count; i++)
		timeline->start_ns =
			MIN(timeline->start_ns, timeline_placement(timeline, i)->request.start_ns);
	match_answers(timeline);
	for (size_t i = 0; i < timeline->troubles.count; i++)
		show_unfinished(timeline, intern_at(&timeline->troubles, i));
	return nesting_settle(timeline);
}

void timeline_free(struct export_timeline *timeline)
{
	origins_free(&timeline->origins);
	intern_free(&timeline->processes);
	intern_free(&timeline->threads);
	intern_free(&timeline->troubles);
	intern_free(&timeline->openings);
	intern_free(&timeline->ends);
	free(timeline->placements.items);
	free(timeline->lanes.items);
	intern_free(&timeline->spans);
	intern_free(&timeline->link_names);
	free(timeline->links.items);
	free(timeline->faults.items);
	free(timeline->reads.items);
}
