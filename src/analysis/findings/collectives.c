#include "analysis/findings/collectives.h"

#include "analysis/findings/roll.h"
#include "analysis/reader/partial.h"
#include "base/ranks.h"

#define AFTERMATH_US 1000000 /* for which a request's timeout explains its caller's absence */

struct hearing {
	struct attendance *attendance;
	struct roll rolls[MOST_COLLECTIVES];
	size_t seats;
	bool is_thinned;
	struct intern idle; /* by caller, the nanoseconds of waiting for other ranks */
	bool leads_to[MOST_COLLECTIVES][MOST_COLLECTIVES];
};

static int64_t overlap_us(const struct member *member, const struct stretch_of_call *time,
			  int64_t from_us, int64_t to_us)
{
	return (member_is_still_in(member, time) ? to_us : MIN(time->end_us, to_us)) -
	       MAX(time->start_us, from_us);
}

/* The store, or else the call that the program itself made, or else its innermost span. */
static bool tells_more(const struct activity *one, const struct activity *other)
{
	const struct stretch_of_call *a = &one->time, *b = &other->time;

	return (COMPARE(one->is_store, other->is_store)
			?: COMPARE(a->layer != LAYER_NONE, b->layer != LAYER_NONE)
			?: COMPARE(b->layer, a->layer)
			?: COMPARE(a->start_us, b->start_us)
			?: COMPARE(a->flow, b->flow)) > 0;
}

/* What filled most of that time, or never ended. */
static const struct activity *activity_of(const struct member *member, int64_t from_us,
					  int64_t to_us, bool is_stuck)
{
	const struct activity *best = NULL;

	for (size_t i = 0; i < MOST_ACTIVITIES && member->activities[i].record; i++) {
		const struct activity *one = &member->activities[i];
		const struct stretch_of_call *time = &one->time;
		bool fills = 2 * overlap_us(member, time, from_us, to_us) >= to_us - from_us;
		bool lasts = is_stuck && member_is_still_in(member, time) &&
			     (!one->is_store || time->end_us - time->start_us >= AFTERMATH_US / 10);
		bool failed = is_stuck && one->is_store && one->timed_out &&
			      time->end_us + AFTERMATH_US >= MIN(from_us, member->last.end_us);

		if (!fills && !lasts && !failed)
			continue;
		if (!best || tells_more(one, best))
			best = one;
	}
	return best;
}

/* Whether a call of that rank would be in its trace. */
static bool would_show(const struct hearing *hearing, const struct roll *roll,
		       const struct seat *seat)
{
	const struct recording *recording = seat->member->place->recording;
	const struct collective *collective = roll->collective;

	if (hearing->is_thinned || hearing->attendance->has_folded_calls || roll->is_guessed ||
	    !recording || !recording->about)
		return false;
	if (seat->visit->is_summed && collective->wait->has_ended)
		return false;
	if ((recording->first_pieces || json_object_get(recording->about, "on_demand")) &&
	    (!collective->sequence || !seat->visit->earlier))
		return false;
	if (!recording->lacks_footer && !recording->lacks_last_pieces &&
	    !recording->traces[recording->count - 1]->is_stopped)
		return true;

	/* Its daemon was there for as long as it took to call the waiter's call slow. */
	int64_t slow_us = record_age_us(collective->wait->record);
	return MAX(recording->end_us, seat->member->place->heard_us) >=
	       roll->start_us + (slow_us / 2);
}

static enum seat_state state_of(const struct hearing *hearing, const struct roll *roll,
				const struct seat *seat, const struct visit *waiter)
{
	const struct collective *collective = roll->collective;
	const struct visit *visit = seat->visit;

	if (!seat->member)
		return SEAT_UNTRACED;
	if (visit->time.flow && !visit->is_other && member_is_still_in(seat->member, &visit->time))
		return SEAT_WAITING;
	if (visit->time.flow &&
	    (waiter->time.has_ended ||
	     (collective->sequence ? !visit->is_other : visit->earlier > waiter->earlier)))
		return SEAT_LEFT;
	return would_show(hearing, roll, seat) ? SEAT_ABSENT : SEAT_UNSURE;
}

/* A call of HDF5 that does not say so waits in MPI, or does no I/O, or is collective by name. */
static bool proves_collective(const struct collective *collective, const struct member *waiter,
			      const struct stretch_of_call *call)
{
	bool is_idle = !call->has_ended && waiter->beyond[LAYER_NONE].start_us < call->start_us;

	if (!collective->ranks)
		return false;
	for (size_t i = 0; i < MOST_ACTIVITIES && !call->has_ended; i++) {
		const struct activity *inner = &waiter->activities[i];

		if (inner->time.tid != call->tid || !member_is_still_in(waiter, &inner->time))
			continue;
		if (inner->time.layer == LAYER_MPI || json_object_get(inner->record, "text_ranks"))
			return true;
		is_idle &= inner->time.is_span && inner->time.layer != LAYER_MPIIO;
	}
	return is_idle || strncmp(collective->name, "H5F", 3) == 0 ||
	       strstr(collective->name, "H5Dcreate") || strstr(collective->name, "H5Dset_extent");
}

static int take_seats(struct hearing *hearing, struct roll *roll)
{
	struct attendance *attendance = hearing->attendance;
	const struct collective *collective = roll->collective;
	const struct member *waiter = attendance_waiter(attendance, collective);
	const struct visit *own = attendance_visit(attendance, collective, waiter);
	char all[32] = "";

	if (!own->time.flow || own->time.flow != collective->wait->flow ||
	    (!collective->is_declared && !proves_collective(collective, waiter, &own->time)))
		return 0;
	if (waiter->place->recording)
		snprintf(all, sizeof(all), "0-%d",
			 MIN(waiter->place->recording->world_size, MOST_SEATS) - 1);

	struct ranks_cursor cursor = {.rest = collective->ranks ?: all};
	size_t count = ranks_count(cursor.rest);
	if (hearing->seats + count > MOST_SEATS)
		return 0;
	hearing->seats += count;
	roll->is_guessed = !collective->ranks;
	roll->start_us = own->time.start_us;
	roll->end_us = own->time.end_us;
	roll->seats = calloc(count + 1, sizeof(*roll->seats));
	if (!roll->seats)
		return -ENOMEM;

	/* A launcher's numbers need not be those of MPI_COMM_WORLD. */
	if (!ranks_have(cursor.rest, waiter->rank))
		return 0;
	for (; roll->count < count; roll->count++) {
		struct seat *seat = &roll->seats[roll->count];

		seat->rank = ranks_next(&cursor);
		seat->member = attendance_member(attendance, collective, seat->rank);
		seat->visit = attendance_visit(attendance, collective, seat->member);
		seat->state = state_of(hearing, roll, seat, own);
		roll->entered += seat->state >= SEAT_WAITING;
		roll->waiting += seat->state == SEAT_WAITING;
	}
	return 0;
}

static void explain_stuck(struct roll *roll)
{
	size_t held = 0;

	for (struct seat *seat = roll->seats; seat < roll->seats + roll->count; seat++) {
		if (!seat->member || seat->state == SEAT_LEFT)
			continue;
		seat->activity = activity_of(seat->member, roll->start_us, roll->end_us, true);

		bool is_held = seat->activity && seat->activity->is_store;
		if (seat->state == SEAT_WAITING && is_held) {
			roll->late = roll->late ?: seat;
			held++;
		} else if (seat->state == SEAT_ABSENT && is_held) {
			seat->state = SEAT_HELD;
		} else if (seat->state == SEAT_ABSENT && seat->activity &&
			   record_layer(seat->activity->record) == LAYER_MPI) {
			seat->state = SEAT_IN_MPI;
		}
	}

	/* Nobody waits for a rank, and the hang's own incident says it all. */
	roll->is_behind = held == roll->waiting;
}

/* Its call must be short too, or a host's clock may be all that is late. */
static void find_latecomer(struct roll *roll)
{
	int64_t half_us = (roll->end_us - roll->start_us) / 2;
	struct seat *last = NULL;

	for (struct seat *seat = roll->seats; seat < roll->seats + roll->count; seat++) {
		const struct stretch_of_call *time = &seat->visit->time;

		if (seat->state == SEAT_LEFT && time->start_us > roll->start_us + half_us &&
		    time->end_us - time->start_us < half_us &&
		    (!last || time->start_us > last->visit->time.start_us))
			last = seat;
	}
	if (!last)
		return;
	roll->late = last;
	roll->end_us = MIN(roll->end_us, last->visit->time.start_us);
	last->activity = activity_of(last->member, roll->start_us, roll->end_us, false);
	roll->is_behind = last->activity && record_layer(last->activity->record) != LAYER_NONE &&
			  member_integer(last->activity->record, "int_collective") > 0;
}

static bool lies_within(struct hearing *hearing, const struct roll *inner, const struct roll *outer)
{
	const struct member *waiter = attendance_waiter(hearing->attendance, inner->collective);
	const struct stretch_of_call *time =
		&attendance_visit(hearing->attendance, outer->collective, waiter)->time;

	if (!inner->count || !inner->collective->sequence || outer->collective->sequence ||
	    !time->flow || time->start_us > inner->start_us)
		return false;
	if (inner->waiting)
		return member_is_still_in(waiter, time);
	return !outer->waiting && inner->late && time->end_us >= inner->end_us;
}

static bool is_missing(const struct seat *seat)
{
	return seat->state <= SEAT_UNSURE;
}

/* The number of the stuck collective in which an absent rank waits, or -1. */
static int waits_in(struct hearing *hearing, const struct seat *seat)
{
	for (size_t i = 0; i < hearing->attendance->count; i++) {
		const struct roll *roll = &hearing->rolls[i];

		if (!roll->waiting || roll->is_outer)
			continue;

		const struct visit *visit =
			attendance_visit(hearing->attendance, roll->collective, seat->member);
		if (!visit->is_other && member_is_still_in(seat->member, &visit->time))
			return (int)i;
	}
	return -1;
}

static bool moves_data(const struct roll *roll)
{
	const char *name = roll->collective->name;

	return strstr(name, "write") || strstr(name, "read") || strstr(name, "_put_") ||
	       strstr(name, "_get_") || strstr(name, "_wait");
}

/* Of two that wait for each other, the fewer ranks went astray, or those that skipped a transfer.
 */
static bool prevails(const struct roll *one, const struct roll *other)
{
	return (COMPARE(one->entered, other->entered)
			?: COMPARE(moves_data(one), moves_data(other))
			?: COMPARE(other, one)) > 0;
}

static void trace_chains(struct hearing *hearing)
{
	size_t count = hearing->attendance->count;

	for (size_t i = 0; i < count; i++) {
		const struct roll *roll = &hearing->rolls[i];

		for (size_t s = 0; roll->waiting && !roll->is_outer && s < roll->count; s++) {
			int other = is_missing(&roll->seats[s]) ? waits_in(hearing, &roll->seats[s])
								: -1;

			if (other >= 0)
				hearing->leads_to[i][other] = true;
		}
	}
	for (size_t via = 0; via < count; via++)
		for (size_t from = 0; from < count; from++)
			for (size_t to = 0; hearing->leads_to[from][via] && to < count; to++)
				hearing->leads_to[from][to] |= hearing->leads_to[via][to];
}

static bool heads_its_circle(const struct hearing *hearing, size_t number)
{
	for (size_t i = 0; i < hearing->attendance->count; i++)
		if (hearing->leads_to[number][i] && hearing->leads_to[i][number] &&
		    prevails(&hearing->rolls[i], &hearing->rolls[number]))
			return false;
	return true;
}

static void find_victims(struct hearing *hearing, size_t number)
{
	struct roll *roll = &hearing->rolls[number];
	bool is_head = heads_its_circle(hearing, number);
	size_t victims = 0, others = 0;

	for (struct seat *seat = roll->seats; seat < roll->seats + roll->count; seat++) {
		int other = is_missing(seat) ? waits_in(hearing, seat) : -1;

		if (other >= 0 && !(is_head && hearing->leads_to[other][number])) {
			seat->state = SEAT_VICTIM;
			victims++;
		} else {
			others += is_missing(seat);
		}
	}
	roll->is_behind |= !is_head || (victims && !others);
}

static bool waits_for_store(const struct roll *roll)
{
	for (size_t i = 0; i < roll->count; i++)
		if (roll->seats[i].activity && roll->seats[i].activity->is_store)
			return true;
	return false;
}

static uint64_t caller_key(const char *host, int32_t pid, int32_t rank)
{
	return hash_bytes(hash_mix(hash_mix(0, pid), rank), host, strlen(host));
}

static int add_idle_time(struct hearing *hearing, const struct roll *roll)
{
	if (waits_for_store(roll) || (roll->waiting ? roll->entered == roll->count : !roll->late))
		return 0;
	for (const struct seat *seat = roll->seats; seat < roll->seats + roll->count; seat++) {
		if (seat->state < SEAT_WAITING)
			continue;

		const struct stretch_of_call *time = &seat->visit->time;
		uint64_t key = caller_key(seat->member->host, seat->member->pid, seat->rank);
		double *idle_ns = intern_get(&hearing->idle, &key, sizeof(key));
		int64_t until_us = roll->waiting ? time->end_us : MIN(time->end_us, roll->end_us);

		if (!idle_ns)
			return -ENOMEM;
		*idle_ns += 1e3 * (double)MAX(until_us - time->start_us, 0);
	}
	return 0;
}

static void discount_idle_time(struct hearing *hearing, struct processes *processes)
{
	for (size_t i = 0; i < processes->all.count; i++) {
		struct process_sum *process = intern_at(&processes->all, i);
		uint64_t key =
			caller_key(process_host(processes, process), process->pid, process->rank);
		const double *idle_ns = intern_find(&hearing->idle, &key, sizeof(key));

		if (idle_ns)
			process->library_ns -= MIN(*idle_ns, process->library_ns);
	}
}

static int hear(struct hearing *hearing, json_t *report)
{
	struct roll *rolls = hearing->rolls, *end = rolls + hearing->attendance->count;

	for (struct roll *roll = rolls; roll < end; roll++) {
		roll->collective = &hearing->attendance->collectives[roll - rolls];
		if (take_seats(hearing, roll) < 0)
			return -ENOMEM;
		(roll->waiting ? explain_stuck : find_latecomer)(roll);
	}
	for (struct roll *inner = rolls; inner < end; inner++) {
		for (struct roll *outer = rolls; outer < end; outer++) {
			if (!lies_within(hearing, inner, outer))
				continue;
			inner->within = outer->collective;
			outer->is_outer = true;
		}
	}
	trace_chains(hearing);
	for (struct roll *roll = rolls; roll < end; roll++) {
		if (roll->is_outer)
			continue;
		if (roll->waiting)
			find_victims(hearing, roll - rolls);
		if (add_idle_time(hearing, roll) < 0)
			return -ENOMEM;
		if (roll->is_behind || (!roll->waiting && !roll->late))
			continue;
		if (json_array_append_new(
			    json_object_get(report, roll->waiting ? "stuck_collectives"
								  : "late_collectives"),
			    (roll->waiting ? roll_stuck_json : roll_late_json)(roll)) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Whatever the filters leave out, since the second reading has none. */
static bool is_thinned(struct traces *traces)
{
	AUTO_JSON json_t *gaps = json_object();
	const json_t *warning;
	size_t i;

	json_array_foreach(traces_warnings(traces), i, warning)
		if (strcmp(member_text(warning, "kind"), "damaged") == 0)
			return true;
	if (partial_begin(gaps) < 0)
		return true;
	recordings_tell_part(&traces_runs(traces)->recordings, gaps);
	return partial_lacks(gaps, PARTIAL_THINNED);
}

int collectives_report(struct summary *summary, struct traces *traces, json_t *report,
		       struct error *error)
{
	if (json_object_update_new(
		    report, json_pack("{s:[],s:[]}", "stuck_collectives", "late_collectives")) < 0)
		return -ENOMEM;
	if (summary->waits.latest.count == 0)
		return 0;

	const struct runs_found *runs = traces_runs(traces);
	AUTO_FREE struct hearing *hearing = runs ? calloc(1, sizeof(*hearing)) : NULL;
	if (!hearing || !(hearing->attendance = attendance_new(&summary->waits, runs)))
		return -ENOMEM;
	hearing->idle = INTERN_OF(double);
	hearing->is_thinned = is_thinned(traces);

	int r = traces_read(traces, NULL, attendance_add, hearing->attendance, error)
			?: hear(hearing, report);
	discount_idle_time(hearing, &summary->processes);
	intern_free(&hearing->idle);
	for (size_t i = 0; i < MOST_COLLECTIVES; i++)
		free(hearing->rolls[i].seats);
	attendance_free(hearing->attendance);
	return r;
}
