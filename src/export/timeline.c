#include "export/timeline.h"

#include "base/json.h"
#include "base/text.h"

/* Every table here has a key of two numbers. */
#define PAIR(a, b) (uint64_t[]){(a), (b)}, 2 * sizeof(uint64_t)

struct process *timeline_process(struct export_timeline *timeline, size_t origin, int32_t pid)
{
	return intern_find(&timeline->processes, PAIR(origin, pid));
}

struct export_trouble *timeline_trouble(struct export_timeline *timeline, const struct span *span)
{
	return intern_find(&timeline->troubles, PAIR(span->origin, span->flow));
}

struct span *timeline_opening(struct export_timeline *timeline, size_t origin, uint64_t flow)
{
	const size_t *number = intern_find(&timeline->openings, PAIR(origin, flow));

	return number ? timeline_span(timeline, *number) : NULL;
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
	*thread = (struct thread){process, tid};
	slice->track = (uint32_t)intern_number(thread);
	return 0;
}

/* A trace tells how long the calls took, but not when: they are put in the request's middle. */
static void place_backing(struct span *span, const struct entry *entry)
{
	const struct slice *request = &span->request;
	int64_t length = request->end_ns - request->start_ns;

	span->backing.start_ns = request->start_ns + TIMELINE_GAP_NS;
	span->backing.end_ns = MAX(request->end_ns, span->backing.start_ns + TIMELINE_GAP_NS);
	span->backing.drawn = entry->type == RECORD_LATE;
	if (entry->type != RECORD_OP || entry->io_ns <= 0 || !slice_has_room(request))
		return;

	int64_t io_ns = MIN(MAX(entry->io_ns, TIMELINE_GAP_NS), length - 4 * TIMELINE_GAP_NS);
	span->backing.start_ns = request->start_ns + (length - io_ns) / 2;
	span->backing.end_ns = span->backing.start_ns + io_ns;
	span->backing.drawn = true;
}

static int note_trouble(struct export_timeline *timeline, const struct span *span,
			const struct entry *entry)
{
	struct export_trouble *trouble =
		intern_get(&timeline->troubles, PAIR(span->origin, span->flow));

	if (!trouble)
		return -ENOMEM;
	if (entry->type == RECORD_LATE) {
		trouble->late = true;
		return 0;
	}
	if (!trouble->latest ||
	    timeline_span(timeline, trouble->latest - 1)->request.end_ns <= span->request.end_ns)
		trouble->latest = timeline->spans.count;
	if (entry->type == RECORD_TIMEOUT &&
	    strcmp(member_text(entry->json, "action"), "fail") == 0)
		trouble->abandoned = true;
	return 0;
}

static int note_opening(struct export_timeline *timeline, const struct span *span,
			const struct entry *entry)
{
	if (entry->ret < 0 || !entry->flow ||
	    (entry->op != OP_OPEN && entry->op != OP_CREATE && entry->op != OP_OPENDIR &&
	     entry->op != OP_TMPFILE))
		return 0;

	size_t *number = intern_get(&timeline->openings, PAIR(span->origin, span->flow));
	if (!number)
		return -ENOMEM;
	*number = timeline->spans.count - 1;
	return 0;
}

static int add_span(struct export_timeline *timeline, struct process *caller,
		    struct process *daemon, const struct entry *entry)
{
	int64_t start_ns = timeline_time_ns(entry);
	struct span span = {
		.request = {start_ns, start_ns + entry_age_ns(entry),
			    .drawn = entry->type == RECORD_OP},
		.flow = entry->flow,
		.origin = (uint32_t)intern_number(caller->origin),
		.bytes = (uint32_t)MIN(entry_bytes(entry), UINT32_MAX),
		.op = (int16_t)entry->op,
		.type = entry->type,
	};

	caller->shown = true;
	place_backing(&span, entry);
	if (set_thread(timeline, &span.request, caller, entry->tid) < 0 ||
	    set_thread(timeline, &span.backing, daemon, 0) < 0 ||
	    !list_add(&timeline->spans, &span, sizeof(span)))
		return -ENOMEM;
	return entry->type == RECORD_OP ? note_opening(timeline, &span, entry)
					: note_trouble(timeline, &span, entry);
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
	    !timeline_has_span(entry))
		return 0;

	struct process *caller = get_process(timeline, origin, MAX(entry->pid, 0));
	if (!caller)
		return -ENOMEM;
	if (entry->rank >= 0)
		caller->rank = entry->rank;
	if (timeline_has_span(entry))
		return add_span(timeline, caller, daemon, entry);
	caller->shown |= entry->type == RECORD_BLOCKED;
	text_printable(caller->comm, sizeof(caller->comm), member_text(entry->json, "comm"));
	return 0;
}

/* The call of a request that was given up on outlasts it, and is drawn from another record. */
static void match_answers(struct export_timeline *timeline)
{
	for (size_t i = 0; i < timeline->spans.count; i++) {
		struct span *span = timeline_span(timeline, i);
		struct export_trouble *trouble = timeline_trouble(timeline, span);

		if (!trouble || span->type != RECORD_OP)
			continue;
		trouble->answer = i + 1;
		if (trouble->late || trouble->abandoned)
			span->backing.drawn = false;
	}
}

/* What has no result runs to the end of its trace, unless the result may have gone unrecorded. */
static void show_unfinished(struct export_timeline *timeline, const struct export_trouble *trouble)
{
	if (!trouble->latest || trouble->late)
		return;

	struct span *span = timeline_span(timeline, trouble->latest - 1);
	const struct origin *origin = intern_at(&timeline->origins, span->origin);
	const int64_t *end_ns = intern_find(&timeline->ends, PAIR(span->origin, 0));
	unsigned category = span->op < 0 ? 0 : CATEGORY_BIT(op_table[span->op].category);
	struct slice *slice = trouble->abandoned ? &span->backing : &span->request;

	slice->drawn = trouble->abandoned || !trouble->answer;
	span->open_ended = trouble->abandoned || !(origin->incomplete & category);
	if (span->open_ended)
		slice->end_ns = MAX(slice->end_ns, *end_ns);
}

static int by_thread_and_start(const void *left, const void *right)
{
	const struct slice *a = *(struct slice *const *)left, *b = *(struct slice *const *)right;

	return a->track != b->track ? COMPARE(a->track, b->track)
				    : COMPARE(a->start_ns, b->start_ns);
}

/* Takes the first free lane of those from FIRST on, which are the thread's. */
static int take_lane(struct export_timeline *timeline, size_t first, struct slice *slice)
{
	struct lane *lanes = timeline->lanes.items;
	size_t at = first;

	while (at < timeline->lanes.count && lanes[at].end_ns + TIMELINE_GAP_NS > slice->start_ns)
		at++;

	struct lane lane = {intern_at(&timeline->threads, slice->track), (uint32_t)(at - first),
			    slice->end_ns};
	slice->track = (uint32_t)at;
	if (at == timeline->lanes.count)
		return list_add(&timeline->lanes, &lane, sizeof(lane)) ? 0 : -ENOMEM;
	lanes[at] = lane;
	return 0;
}

static int settle_lanes(struct export_timeline *timeline)
{
	AUTO_FREE struct slice **slices = calloc(2 * timeline->spans.count + 1, sizeof(void *));
	size_t count = 0, first = 0;
	uint32_t thread = 0;

	if (!slices)
		return -ENOMEM;
	for (size_t i = 0; i < timeline->spans.count; i++) {
		struct span *span = timeline_span(timeline, i);

		if (span->request.drawn)
			slices[count++] = &span->request;
		if (span->backing.drawn)
			slices[count++] = &span->backing;
	}
	qsort(slices, count, sizeof(void *), by_thread_and_start);
	for (size_t i = 0; i < count; i++) {
		if (slices[i]->track != thread)
			first = timeline->lanes.count;
		thread = slices[i]->track;
		if (take_lane(timeline, first, slices[i]) < 0)
			return -ENOMEM;
	}
	return 0;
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
		.start_ns = INT64_MAX,
	};

	int r = export_read(job, collect, timeline);
	if (r < 0)
		return r;
	timeline->start_ns = MIN(timeline->start_ns, timeline->end_ns);
	match_answers(timeline);
	for (size_t i = 0; i < timeline->troubles.count; i++)
		show_unfinished(timeline, intern_at(&timeline->troubles, i));
	return settle_lanes(timeline);
}

void timeline_free(struct export_timeline *timeline)
{
	origins_free(&timeline->origins);
	intern_free(&timeline->processes);
	intern_free(&timeline->threads);
	intern_free(&timeline->troubles);
	intern_free(&timeline->openings);
	intern_free(&timeline->ends);
	free(timeline->spans.items);
	free(timeline->lanes.items);
}
