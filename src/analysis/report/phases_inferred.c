/*
 * The phases of a run without marks: each launch, cut where its main operation changes. They come
 * from the timelines, so that the set need not be read again.
 */
#include <stdio.h>

#include "analysis/report/phases.h"
#include "base/clock.h"

#define BYTES_LIKE_A_REQUEST 65536.0
#define CUT_SHARE 0.005 /* of a launch's weight, which a cut must gain */
#define SECOND_SHARE 0.25

/*
 * A create outweighs the write that fills the file, and a stat comes with everything else.
 * The first three move data.
 */
static const struct activity {
	const char *name;
	enum op op;
	double weight;
} activities[] = {
	{"write", OP_WRITE, 1},   {"read", OP_READ, 1},       {"copy", OP_COPY_FILE_RANGE, 1},
	{"create", OP_CREATE, 3}, {"mkdir", OP_MKDIR, 3},     {"stat", OP_STAT, 0.25},
	{"unlink", OP_UNLINK, 3}, {"rmdir", OP_RMDIR, 3},     {"rename", OP_RENAME, 3},
	{"create", OP_MKNOD, 3},  {"readdir", OP_READDIR, 1}, {"open", OP_OPEN, 0.5},
};
#define ACTIVITIES COUNT_OF(activities)
#define WRITING 0
#define READING 1

struct step {
	double weights[ACTIVITIES];
	uint8_t before[ACTIVITIES]; /* the last step's activity on the best way to each of these */
	uint8_t activity;
	size_t phase;
};

struct phase {
	const char *command;
	size_t activity;
	struct timeline_slot all;
	struct timeline_slot own;               /* the requests of its activity */
	uint64_t outside;                       /* requests before or after those */
	struct timeline_slot moved[DIRECTIONS]; /* its transfers, and the syncs of its writes */
	struct timeline_slot of_op;             /* the one that is being added */
	json_t *json;
};

struct layout {
	const struct summary *summary;
	int64_t start_ns;
	int64_t step_ns;
	size_t step_count;
	struct step *steps;
	size_t phase_count;
	struct phase *phases;
};

static struct timeline_slot slot_of(const struct layout *layout, const struct op_sum *sum,
				    size_t step)
{
	int64_t from_ns = layout->start_ns + (int64_t)step * layout->step_ns;

	return sum ? timeline_between(&sum->timeline, from_ns, from_ns + layout->step_ns)
		   : (struct timeline_slot){0};
}

static double weigh(struct layout *layout, size_t first, size_t end)
{
	double total = 0;

	for (size_t i = first; i < end; i++) {
		for (size_t a = 0; a < ACTIVITIES; a++) {
			struct timeline_slot slot =
				slot_of(layout, layout->summary->known_ops[activities[a].op], i);

			layout->steps[i].weights[a] = activities[a].weight * (double)slot.requests +
						      slot.bytes / BYTES_LIKE_A_REQUEST;
			total += layout->steps[i].weights[a];
		}
	}
	return total;
}

static size_t greatest(const double *scores)
{
	size_t best = 0;

	for (size_t a = 1; a < ACTIVITIES; a++)
		if (scores[a] > scores[best])
			best = a;
	return best;
}

/*
 * Gives the steps the activities that explain most weight, where each change has a cost: more than
 * chance gains in a steady mix. This is Viterbi's algorithm.
 */
static void cut_launch(struct layout *layout, const char *command, size_t first, size_t end)
{
	double total = weigh(layout, first, end);
	double cost = fmax(CUT_SHARE * total, sqrt(total) + 4);
	double scores[ACTIVITIES] = {0};

	for (struct step *step = &layout->steps[first]; step < &layout->steps[end]; step++) {
		size_t best = greatest(scores);
		double changed = scores[best] - cost;

		for (size_t a = 0; a < ACTIVITIES; a++) {
			step->before[a] = (uint8_t)(changed >= scores[a] ? best : a);
			scores[a] = fmax(scores[a], changed) + step->weights[a];
		}
	}
	for (size_t i = end, a = greatest(scores); i-- > first; a = layout->steps[i].before[a])
		layout->steps[i].activity = (uint8_t)a;
	for (size_t i = first; i < end; i++) {
		if (i == first || layout->steps[i].activity != layout->steps[i - 1].activity)
			layout->phases[layout->phase_count++] = (struct phase){
				.command = command, .activity = layout->steps[i].activity};
		layout->steps[i].phase = layout->phase_count - 1;
	}
}

static bool is_own(const struct phase *phase, int op)
{
	return op == (int)activities[phase->activity].op ||
	       (op == OP_FSYNC && phase->activity == WRITING);
}

/* A step may hold the end of one phase and the start of the next. */
static struct phase *phase_for(const struct layout *layout, int op, size_t step)
{
	const size_t near[] = {step, step - (step > 0), MIN(step + 1, layout->step_count - 1)};

	for (size_t i = 0; i < COUNT_OF(near); i++)
		if (is_own(&layout->phases[layout->steps[near[i]].phase], op))
			return &layout->phases[layout->steps[near[i]].phase];
	return &layout->phases[layout->steps[step].phase];
}

static void add_op(struct layout *layout, const struct op_sum *sum)
{
	for (size_t i = 0; i < layout->step_count; i++) {
		struct timeline_slot slot = slot_of(layout, sum, i);
		struct phase *phase = phase_for(layout, sum->op, i);

		timeline_pour(&phase->all, slot);
		if (is_own(phase, sum->op) || slot.bytes > 0)
			timeline_pour(&phase->own, slot);
		for (enum io_direction direction = 0; direction < DIRECTIONS; direction++)
			if (op_serves(sum->op, direction))
				timeline_pour(&phase->moved[direction], slot);
	}
}

static void count_outside(struct layout *layout, const struct op_sum *sum)
{
	for (size_t i = 0; i < layout->step_count; i++) {
		struct timeline_slot slot = slot_of(layout, sum, i);
		struct phase *phase = phase_for(layout, sum->op, i);

		if (phase->own.last_ns &&
		    (slot.last_ns < phase->own.first_ns || slot.first_ns > phase->own.last_ns))
			phase->outside += slot.requests;
	}
}

static const char *activity_name(const struct phase *phase)
{
	if (phase->own.last_ns == 0)
		return "other";
	if (phase->activity <= READING &&
	    fmin(phase->moved[DIRECTION_READ].bytes, phase->moved[DIRECTION_WRITE].bytes) >
		    SECOND_SHARE * phase->all.bytes)
		return "read+write";
	return activities[phase->activity].name;
}

static json_t *inferred_json(const struct layout *layout, const struct phase *phase)
{
	const struct timeline_slot *time = phase->own.last_ns ? &phase->own : &phase->all;
	const struct tally totals = {
		.requests = phase->all.requests - phase->outside,
		.bytes_read = (uint64_t)llround(fmin(phase->moved[DIRECTION_READ].bytes, 0x1p62)),
		.bytes_written =
			(uint64_t)llround(fmin(phase->moved[DIRECTION_WRITE].bytes, 0x1p62)),
		.dur_ns = phase->all.dur_ns,
	};
	int64_t origin_us = layout->summary->origin_us;
	char name[128];

	snprintf(name, sizeof(name), "%.64s%s%s", phase->command, *phase->command ? " " : "",
		 activity_name(phase));
	return phase_json(name, origin_us + time->first_ns / NS_PER_US,
			  origin_us + howmany(time->last_ns, NS_PER_US),
			  (double)(time->last_ns - time->first_ns), &totals);
}

static void put_op(const struct layout *layout, const struct op_sum *sum)
{
	const struct spells *own = rates_of_op(&layout->summary->rates, sum->op);

	for (size_t i = 0; i < layout->step_count; i++)
		timeline_pour(&phase_for(layout, sum->op, i)->of_op, slot_of(layout, sum, i));
	for (struct phase *phase = layout->phases; phase < layout->phases + layout->phase_count;
	     phase++) {
		const struct timeline_slot *slot = &phase->of_op;

		if (sum->op >= 0)
			phase_put_op(phase->json, sum->op, slot->requests,
				     spells_between(own, slot->first_ns, slot->last_ns));
		phase->of_op = (struct timeline_slot){0};
	}
}

/* Where the time of MOVED begins: at the open before its first transfer, if that is its own. */
static int64_t opening_of(const struct spells *own, const struct timeline_slot *moved,
			  int64_t not_before_ns)
{
	size_t i = spells_find(own, moved->first_ns);

	return i < own->count && own->list[i].first_ns >= not_before_ns
		       ? MIN(own->list[i].first_ns, moved->first_ns)
		       : moved->first_ns;
}

/* A phase's time runs on to where the next one's begins, so that it has its closes. */
static void put_bandwidths(const struct layout *layout, enum io_direction direction)
{
	const struct spells *own = &layout->summary->rates.directions[direction];
	const struct phase *end = layout->phases + layout->phase_count;
	int64_t from_ns = 0;

	for (const struct phase *phase = layout->phases; phase < end; phase++) {
		const struct timeline_slot *moved = &phase->moved[direction];
		const struct phase *next = phase + 1;
		int64_t to_ns = from_ns;

		if (moved->bytes > 0) {
			while (next < end && next->moved[direction].bytes == 0)
				next++;
			to_ns = next < end
					? opening_of(own, &next->moved[direction], moved->last_ns)
					: INT64_MAX;
		}
		bandwidth_put(phase->json, direction, moved->bytes,
			      spells_between(own, from_ns, to_ns));
		from_ns = to_ns;
	}
}

int phases_infer(const struct summary *summary, json_t *list)
{
	struct layout layout = {.summary = summary};
	AUTO_FREE struct launch *launches = NULL;
	int count = launches_find(&summary->processes, &launches);

	layout.step_count = summary_steps(summary, 2 * (size_t)TIMELINE_SLOTS, &layout.start_ns,
					  &layout.step_ns);

	AUTO_FREE struct step *steps = calloc(layout.step_count + 1, sizeof(*steps));
	AUTO_FREE struct phase *phases = calloc(layout.step_count + 1, sizeof(*phases));
	if (count < 0 || !steps || !phases)
		return -ENOMEM;
	layout.steps = steps;
	layout.phases = phases;

	for (size_t i = 0, first = 0, end; i < (size_t)count; i++, first = end) {
		end = layout.step_count;
		if (i + 1 < (size_t)count)
			end = MIN(end, (size_t)(MAX(launches[i + 1].first_ns - layout.start_ns, 0) /
						layout.step_ns));
		cut_launch(&layout, launches[i].command, first, end);
	}
	for (size_t i = 0; i < summary->ops.count; i++)
		add_op(&layout, intern_at(&summary->ops, i));
	for (size_t i = 0; i < summary->ops.count; i++)
		count_outside(&layout, intern_at(&summary->ops, i));
	for (size_t i = 0; i < layout.phase_count; i++) {
		if (phases[i].all.last_ns == 0)
			continue;
		phases[i].json = inferred_json(&layout, &phases[i]);
		if (json_array_append_new(list, phases[i].json) < 0)
			return -ENOMEM;
	}
	for (size_t i = 0; i < summary->ops.count; i++)
		put_op(&layout, intern_at(&summary->ops, i));
	put_bandwidths(&layout, DIRECTION_READ);
	put_bandwidths(&layout, DIRECTION_WRITE);
	if (json_array_size(list) == 1)
		json_array_clear(list);
	return 0;
}
