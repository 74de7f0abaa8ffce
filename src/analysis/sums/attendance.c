#include "analysis/sums/attendance.h"

#include "base/clock.h"
#include "base/ranks.h"

#define NOTABLE_US 100000

void attendance_free(struct attendance *attendance)
{
	if (!attendance)
		return;
	for (size_t i = 0; i < attendance->members.count; i++) {
		struct member *member = intern_at(&attendance->members, i);

		for (size_t a = 0; a < MOST_ACTIVITIES; a++)
			json_decref(member->activities[a].record);
	}
	for (size_t i = 0; i < attendance->count; i++)
		free(attendance->collectives[i].ranks);
	intern_free(&attendance->files);
	intern_free(&attendance->members);
	intern_free(&attendance->ranks);
	intern_free(&attendance->visits);
	intern_free(&attendance->mounts);
	free(attendance);
}

static int note_mounts(struct attendance *attendance, const struct run *run, size_t number)
{
	for (const struct recording *one = run->recordings; one; one = one->next_of_run) {
		struct place *place =
			intern_get(&attendance->mounts, &one->traces[0]->mount, sizeof(uint64_t));

		if (!place)
			return -ENOMEM;
		*place = (struct place){.recording = one, .run = number};
	}
	return 0;
}

/* Null without memory. */
static struct place *place_of(struct attendance *attendance, uint64_t mount)
{
	struct place *place = intern_get(&attendance->mounts, &mount, sizeof(mount));

	if (place && !place->recording)
		place->run = SIZE_MAX;
	return place;
}

static bool is_same(const struct collective *a, const struct collective *b, const char *b_ranks)
{
	const struct wait *one = a->wait, *other = b->wait;

	if (a->run != b->run || a->sequence != b->sequence || strcmp(a->name, b->name) != 0 ||
	    (a->sequence && strcmp(a->ranks, b_ranks) != 0))
		return false;
	if (one->start_us <= other->end_us && other->start_us <= one->end_us)
		return true;

	/* On one host that is another launch. Between two, it may be their clocks. */
	return one->mount != other->mount && (a->sequence || !(one->has_ended || other->has_ended));
}

static int add_collective(struct attendance *attendance, const struct wait *wait, int64_t *seats)
{
	const char *ranks = member_text(wait->record, "text_ranks");
	const struct place *place = place_of(attendance, wait->mount);
	if (!place)
		return -ENOMEM;

	int64_t size = ranks_count(ranks);
	struct collective fresh = {
		.wait = wait,
		.run = place->run,
		.file = member_text(wait->record, "text_file"),
		.name = member_text(wait->record, "name"),
		.is_declared = size,
		.sequence = size ? MAX(member_integer(wait->record, "int_sequence"), 0) : 0,
	};
	struct collective **first = intern_get(&attendance->files, fresh.file, strlen(fresh.file));

	if (!first)
		return -ENOMEM;
	for (const struct collective *known = *first; known; known = known->next_of_file)
		if (is_same(known, &fresh, ranks))
			return 0;
	if (!size && place->recording)
		size = place->recording->world_size;
	if (*seats + size > MOST_SEATS)
		return 0;
	*seats += size;
	if (fresh.sequence && !(fresh.ranks = strdup(ranks)))
		return -ENOMEM;
	fresh.next_of_file = *first;
	*first = &attendance->collectives[attendance->count++];
	**first = fresh;
	return 0;
}

static int by_gravity(const void *left, const void *right)
{
	const struct wait *a = *(const struct wait *const *)left;
	const struct wait *b = *(const struct wait *const *)right;

	return COMPARE(a->has_ended, b->has_ended)
		       ?: COMPARE(b->end_us - b->start_us, a->end_us - a->start_us)
		       ?: COMPARE(a->mount, b->mount)
		       ?: COMPARE(a->flow, b->flow);
}

static int choose(struct attendance *attendance, const struct waits *waits)
{
	size_t latest = waits->latest.count, count = latest + waits->ended.count;
	AUTO_FREE void **sorted = calloc(count + 1, sizeof(void *));
	int64_t seats = 0;
	int r = 0;

	if (!sorted)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		sorted[i] = i < latest ? intern_at(&waits->latest, i)
				       : intern_at(&waits->ended, i - latest);
	qsort(sorted, count, sizeof(void *), by_gravity);
	for (size_t i = 0; r == 0 && i < count && attendance->count < MOST_COLLECTIVES; i++)
		r = add_collective(attendance, sorted[i], &seats);
	return r;
}

struct attendance *attendance_new(const struct waits *waits, const struct runs_found *runs)
{
	struct attendance *attendance = calloc(1, sizeof(*attendance));
	int r = 0;

	if (!attendance)
		return NULL;
	attendance->files = attendance->ranks = INTERN_OF(void *);
	attendance->members = INTERN_OF(struct member);
	attendance->visits = INTERN_OF(struct visit);
	attendance->mounts = INTERN_OF(struct place);
	for (size_t i = 0; r == 0 && i < runs->count; i++)
		r = note_mounts(attendance, &runs->list[i], i);
	if (r == 0 && choose(attendance, waits) == 0)
		return attendance;
	attendance_free(attendance);
	return NULL;
}

static struct member *member_of(struct attendance *attendance, const struct entry *entry)
{
	const uint64_t key[] = {entry->mount, entry->pid, entry->rank};
	struct member *member = intern_get(&attendance->members, key, sizeof(key));

	if (!member || member->pid)
		return member;

	struct place *place = place_of(attendance, entry->mount);
	if (!place)
		return NULL;

	const uint64_t rank_key[] = {place->run, entry->rank};
	struct member **first = intern_get(&attendance->ranks, rank_key, sizeof(rank_key));
	if (!first)
		return NULL;
	*member = (struct member){.mount = entry->mount,
				  .pid = entry->pid,
				  .rank = entry->rank,
				  .place = place,
				  .next_of_rank = *first,
				  .first_us = entry->ts_us};
	snprintf(member->host, sizeof(member->host), "%s", entry->host);
	return *first = member;
}

static struct stretch_of_call stretch_of(const struct entry *entry)
{
	/* Of a sum only the end of its last call is known. */
	if (entry->type == RECORD_SUM) {
		int64_t end_us = MAX(entry->ts_us, 1) + entry_length_ns(entry) / NS_PER_US;

		return (struct stretch_of_call){UINT64_MAX,
						entry->pid,
						end_us,
						end_us,
						true,
						entry_is_span_sum(entry),
						entry_layer(entry)};
	}

	bool has_ended = (entry->type == RECORD_OP && !entry->unfinished) ||
			 (entry->type == RECORD_SPAN && !entry->is_open);

	return (struct stretch_of_call){entry->flow,          entry->tid, MAX(entry->ts_us, 1),
					entry_seen_us(entry), has_ended,  entry_is_of_span(entry),
					entry_layer(entry)};
}

static void prolong(struct stretch_of_call *known, const struct stretch_of_call *more)
{
	known->end_us = MAX(known->end_us, more->end_us);
	known->has_ended |= more->has_ended;
}

/* Those that ended give way first. */
static int64_t worth_of(const struct stretch_of_call *time)
{
	return time->end_us - time->start_us + (time->has_ended ? 0 : FIELD_EXACT_MAX);
}

static void add_activity(struct member *member, const struct entry *entry,
			 const struct stretch_of_call *time)
{
	struct activity *least = member->activities;

	for (struct activity *at = least; at < member->activities + MOST_ACTIVITIES; at++) {
		if (at->record && at->time.flow == time->flow &&
		    (time->flow || at->time.start_us == time->start_us)) {
			prolong(&at->time, time);
			at->timed_out |= entry->type == RECORD_TIMEOUT;
			if (entry->type == RECORD_SPAN) {
				json_decref(at->record);
				at->record = entry_to_json(entry);
			}
			return;
		}
		if (least->record && (!at->record || worth_of(&at->time) < worth_of(&least->time)))
			least = at;
	}
	if ((time->has_ended && time->end_us - time->start_us < NOTABLE_US) ||
	    (least->record && worth_of(time) <= worth_of(&least->time)))
		return;
	json_decref(least->record);
	*least = (struct activity){*time, entry_to_json(entry),
				   !entry_is_of_span(entry) && !entry->wait,
				   entry->type == RECORD_TIMEOUT};
}

static void note_last(struct member *member, const struct entry *entry,
		      const struct stretch_of_call *time)
{
	const char *name = entry_has_requests(entry) ? entry->op_name : entry->name;
	const char *file = (entry_has_requests(entry) ? entry->path : entry->call_file) ?: "";
	size_t length = strlen(file), kept = MIN(length, sizeof(member->last_file) - 1);

	member->beyond[LAYER_NONE] = *time;
	for (enum layer layer = time->layer; time->is_span && layer <= LAYER_MPI; layer++)
		member->beyond[layer] = *time;

	/* Of a call and the last request in it, either may seem to end later. */
	if (time->end_us + (time->is_span ? 2 : 0) < member->last.end_us || !name)
		return;
	member->last = *time;
	*(char *)mempcpy(member->last_name, name, strnlen(name, sizeof(member->last_name) - 1)) = 0;
	memcpy(member->last_file, file + length - kept, kept + 1);
}

static bool is_nearer(const struct wait *wait, const struct stretch_of_call *one,
		      const struct stretch_of_call *other)
{
	if (one->start_us == wait->start_us || other->start_us == wait->start_us)
		return one->start_us == wait->start_us;
	if (!wait->has_ended)
		return one->start_us > other->start_us;
	return llabs(one->end_us - wait->end_us) < llabs(other->end_us - wait->end_us);
}

/* A call above MPI-IO is among the ranks that opened its file. */
static int learn_ranks(struct collective *collective, const struct entry *entry)
{
	const struct wait *wait = collective->wait;

	if (entry->mount != wait->mount || entry->pid != wait->pid || entry->ts_us > wait->end_us ||
	    (collective->ranks && strcmp(collective->ranks, entry->call_ranks) == 0) ||
	    ranks_count(entry->call_ranks) > MOST_SEATS)
		return 0;
	free(collective->ranks);
	collective->ranks = strdup(entry->call_ranks);
	return collective->ranks ? 0 : -ENOMEM;
}

static int add_visit(struct attendance *attendance, struct collective *collective,
		     const struct member *member, const struct entry *entry)
{
	bool is_other = strcmp(entry->name, collective->name) != 0;

	if (!collective->sequence && entry->call_ranks)
		return learn_ranks(collective, entry);
	if (collective->sequence ? entry->call_sequence > collective->sequence ||
					   entry->call_sequence < collective->sequence - 1 ||
					   strcmp(entry->call_ranks ?: "", collective->ranks) != 0
				 : is_other)
		return 0;

	const void *key[] = {collective, member};
	const struct stretch_of_call time = stretch_of(entry);
	struct visit *visit = intern_get(&attendance->visits, key, sizeof(key));
	if (!visit)
		return -ENOMEM;
	if (collective->sequence && entry->call_sequence < collective->sequence) {
		visit->earlier++;
		return 0;
	}
	collective->is_declared |=
		entry->call_collective > 0 && entry->flow == collective->wait->flow;
	visit->earlier += !collective->sequence && time.has_ended;
	if (visit->time.flow == time.flow)
		prolong(&visit->time, &time);
	else if (!visit->time.flow || is_nearer(collective->wait, &time, &visit->time))
		*visit = (struct visit){time, is_other, visit->earlier, false};
	return 0;
}

/* A sum holds only calls that have ended, and says the highest number among them. */
static int add_summed_visits(struct attendance *attendance, struct collective *collective,
			     const struct member *member, const struct entry *entry)
{
	bool is_other = strcmp(entry->name, collective->name) != 0;

	if (!collective->sequence && entry->call_ranks)
		return learn_ranks(collective, entry);
	if (collective->sequence ? strcmp(entry->call_ranks ?: "", collective->ranks) != 0
				 : is_other)
		return 0;

	const void *key[] = {collective, member};
	struct visit *visit = intern_get(&attendance->visits, key, sizeof(key));
	if (!visit)
		return -ENOMEM;
	visit->earlier += collective->sequence ? entry->call_sequence == collective->sequence - 1
					       : (uint64_t)entry->count;
	visit->is_summed = true;
	if (!visit->time.flow && !collective->wait->has_ended &&
	    (!collective->sequence || entry->call_sequence >= collective->sequence))
		*visit = (struct visit){stretch_of(entry),
					is_other && entry->call_sequence == collective->sequence,
					visit->earlier, true};
	return 0;
}

int attendance_add(void *context, const struct entry *entry)
{
	struct attendance *attendance = context;
	bool is_call = entry->type == RECORD_OP || entry->type == RECORD_SPAN ||
		       entry->type == RECORD_SLOW || entry->type == RECORD_TIMEOUT ||
		       entry->type == RECORD_BLOCKED;

	attendance->has_folded_calls |= entry_is_span_sum(entry) &&
					layer_is_io(entry_layer(entry)) &&
					member_is_true(entry->json, "folded");
	if (entry->rank < 0 || !entry->pid ||
	    (!is_call && entry->type != RECORD_PROCESS && entry->type != RECORD_SUM) ||
	    entry_is_background(entry))
		return 0;

	const struct stretch_of_call time = stretch_of(entry);
	struct member *member = member_of(attendance, entry);
	enum layer layer = entry_layer(entry);
	if (!member)
		return -ENOMEM;
	member->first_us = MIN(member->first_us, MAX(entry->ts_us, 1));
	member->last_us = MAX(member->last_us, time.end_us);
	member->place->heard_us = MAX(member->place->heard_us, time.end_us);
	member->uses_library |= layer != LAYER_NONE;
	if (is_call)
		add_activity(member, entry, &time);
	if (time.has_ended && (entry_has_requests(entry) || layer != LAYER_NONE))
		note_last(member, entry, &time);
	if (!layer_is_io(layer) || !entry_may_be_collective(entry))
		return 0;

	struct collective **first =
		intern_find(&attendance->files, entry->call_file, strlen(entry->call_file));
	for (struct collective *at = first ? *first : NULL; at; at = at->next_of_file)
		if (at->run == member->place->run &&
		    (entry->type == RECORD_SUM ? add_summed_visits : add_visit)(attendance, at,
										member, entry) < 0)
			return -ENOMEM;
	return 0;
}

const struct member *attendance_waiter(struct attendance *attendance,
				       const struct collective *collective)
{
	const struct wait *wait = collective->wait;
	const uint64_t key[] = {wait->mount, wait->pid, member_integer(wait->record, "rank")};

	return intern_find(&attendance->members, key, sizeof(key));
}

/* The less, the likelier that it is the rank itself, and of this launch. */
static int64_t distance_of(const struct member *member, const struct member *waiter)
{
	int64_t apart_us =
		MAX(member->first_us - waiter->last_us, waiter->first_us - member->last_us);

	return MAX(apart_us, 0) + (member->uses_library ? 0 : FIELD_EXACT_MAX);
}

const struct member *attendance_member(struct attendance *attendance,
				       const struct collective *collective, int32_t rank)
{
	const struct member *waiter = attendance_waiter(attendance, collective), *best = NULL;
	const uint64_t key[] = {collective->run, rank};
	struct member **first = intern_find(&attendance->ranks, key, sizeof(key));

	if (!waiter || waiter->rank == rank)
		return waiter;
	for (const struct member *at = first ? *first : NULL; at; at = at->next_of_rank) {
		/* A call that ended before the waiter began is of an earlier launch. */
		if (at->mount == waiter->mount && at->last_us < waiter->first_us &&
		    attendance_visit(attendance, collective, at)->time.flow)
			continue;
		if (!best || distance_of(at, waiter) < distance_of(best, waiter))
			best = at;
	}
	return best;
}

const struct visit *attendance_visit(struct attendance *attendance,
				     const struct collective *collective,
				     const struct member *member)
{
	static const struct visit none;
	const void *key[] = {collective, member};

	return intern_find(&attendance->visits, key, sizeof(key)) ?: &none;
}
