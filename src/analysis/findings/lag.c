/*
 * Callers that share cores differ by a half or more in a healthy run, and any of them may lose its
 * CPU for tens of milliseconds. So a member has to be far behind the median of its peers, in many
 * requests, and either steadily so or by a long time.
 */
#include "analysis/findings/lag.h"

#include <math.h>

#include "analysis/sums/habits.h"
#include "base/util.h"

#define SLOW_FACTOR 3
#define LEAST_REQUESTS 3
#define LEAST_EXCESS_NS 250e3 /* of a typical request */
#define LONE_EXCESS_NS 250e6  /* of one that is too rare to be called typical */

/* A busy CPU can make the typical request a few times as slow, but hardly this many. */
#define PLAIN_FACTOR 10
#define PLAIN_LOSS_NS 100e6
#define STEADY_LOSS_NS 500e6
#define LONG_LOSS_NS 1e9

#define LEAST_PAUSE_NS 5e6
#define LEAST_PAUSES 10
#define MAIN_SHARE 0.95
#define SLACK 0.1 /* in when peers end, and in how much they do */

void comparison_add(struct comparison *comparison, uint32_t member, uint64_t group,
		    const struct request_classes *classes, bool partial)
{
	if (!RESERVE(comparison->rows, comparison->room, comparison->count + classes->count)) {
		comparison->failed = true;
		return;
	}
	for (uint32_t i = 0; i < classes->count; i++) {
		struct lag_row *row = &comparison->rows[comparison->count++];

		*row = (struct lag_row){
			.alike = classes->at[i], .member = member, .partial = partial};
		row->alike.likeness.group = group;
	}
}

void comparison_free(struct comparison *comparison)
{
	free(comparison->rows);
}

static uint64_t but_for_length(const struct lag_row *row)
{
	union likeness likeness = row->alike.likeness;

	likeness.length = LENGTH_SHORT;
	return likeness.all;
}

static int by_member(const void *left, const void *right)
{
	const struct lag_row *a = left, *b = right;

	return COMPARE(a->member, b->member) ?: COMPARE(but_for_length(a), but_for_length(b));
}

static int by_likeness(const void *left, const void *right)
{
	return COMPARE(but_for_length(*(struct lag_row *const *)left),
		       but_for_length(*(struct lag_row *const *)right));
}

static int ascending(const void *left, const void *right)
{
	return COMPARE(*(const double *)left, *(const double *)right);
}

static double mean_ns(const struct request_class *alike)
{
	return alike->ns / (double)alike->count;
}

static double span_ns(const struct request_class *alike)
{
	return (double)(alike->last_ns - alike->first_ns);
}

/* Whether they cannot all have waited in one freeze. */
static bool recurs(const struct request_class *alike)
{
	return alike->count > 1 && span_ns(alike) >= 1.9 * alike->squares / alike->ns;
}

/*
 * Long requests count if they are not far from the others, or else if they recur. Those as long
 * as a stall must then be the rule.
 */
static struct request_class without_stalls(const struct request_class *lengths,
					   const struct request_class *all_lengths)
{
	struct request_class sum = lengths[LENGTH_SHORT];

	for (int length = LENGTH_LONG; length < LENGTH_COUNT; length++) {
		const struct request_class *alike = &lengths[length];

		if (alike->count == 0)
			continue;
		if ((sum.count > 0 && mean_ns(alike) < STALL_FACTOR * class_typical_ns(&sum)) ||
		    (recurs(&all_lengths[length]) &&
		     (length == LENGTH_LONG || alike->count > sum.count)))
			class_merge(&sum, alike);
	}
	return sum;
}

static void clear_lengths(struct request_class *lengths)
{
	for (int length = 0; length < LENGTH_COUNT; length++)
		lengths[length] = (struct request_class){.first_ns = INT64_MAX};
}

/* Writes what is left of one member's rows from OUT on, and returns the end of that. */
static struct lag_row *settle_member(const struct lag_row *row, const struct lag_row *end,
				     struct lag_row *out)
{
	struct request_class all[2][LENGTH_COUNT], lengths[LENGTH_COUNT];

	clear_lengths(all[0]);
	clear_lengths(all[1]);
	for (const struct lag_row *at = row; at < end; at++)
		class_merge(&all[at->alike.likeness.pause][at->alike.likeness.length], &at->alike);

	while (row < end) {
		struct lag_row joined = *row;

		clear_lengths(lengths);
		for (; row < end && by_member(row, &joined) == 0; row++)
			class_merge(&lengths[row->alike.likeness.length], &row->alike);
		lengths[LENGTH_SHORT].likeness.all = but_for_length(&joined);
		joined.alike = without_stalls(lengths, all[joined.alike.likeness.pause]);
		if (joined.alike.count > 0)
			*out++ = joined;
	}
	return out;
}

void comparison_settle(struct comparison *comparison)
{
	struct lag_row *rows = comparison->rows, *out = rows;

	if (comparison->failed)
		comparison->count = 0;
	if (comparison->count == 0)
		return;
	qsort(rows, comparison->count, sizeof(*rows), by_member);
	for (size_t first = 0, next = 1; first < comparison->count; next++) {
		if (next < comparison->count && rows[next].member == rows[first].member)
			continue;
		out = settle_member(&rows[first], &rows[next], out);
		first = next;
	}
	comparison->count = out - rows;
}

static double count_of(const struct request_class *alike)
{
	return (double)alike->count;
}

static double last_ns(const struct request_class *alike)
{
	return (double)alike->last_ns;
}

/* The median of the others, as a member in the slower half sees it. */
static double median(struct lag_row *const *rows, size_t count, double *room,
		     double (*measure)(const struct request_class *))
{
	size_t used = 0;

	for (size_t i = 0; i < count; i++)
		if (!rows[i]->partial)
			room[used++] = measure(&rows[i]->alike);
	qsort(room, used, sizeof(*room), ascending);
	return used ? room[(used - 1) / 2] : INFINITY;
}

static void set_usual(struct lag_row *const *rows, size_t count, double *room)
{
	const struct usual usual = {
		.typical_ns = median(rows, count, room, class_typical_ns),
		.mean_ns = median(rows, count, room, mean_ns),
		.count = median(rows, count, room, count_of),
		.span_ns = median(rows, count, room, span_ns),
		.last_ns = median(rows, count, room, last_ns),
	};

	for (size_t i = 0; i < count && isfinite(usual.count); i++) {
		rows[i]->usual = usual;
		rows[i]->peers = (uint32_t)count;
	}
}

void comparison_compare(struct comparison *comparison)
{
	comparison_settle(comparison);

	AUTO_FREE struct lag_row **order = calloc(comparison->count + 1, sizeof(struct lag_row *));
	AUTO_FREE double *room = calloc(comparison->count + 1, sizeof(*room));
	if (!order || !room)
		return;

	for (size_t i = 0; i < comparison->count; i++)
		order[i] = &comparison->rows[i];
	qsort(order, comparison->count, sizeof(struct lag_row *), by_likeness);
	for (size_t first = 0, next = 1; first < comparison->count; next++) {
		if (next < comparison->count && by_likeness(&order[first], &order[next]) == 0)
			continue;
		set_usual(&order[first], next - first, room);
		first = next;
	}
}

struct lag_row *comparison_rows(const struct comparison *comparison, uint32_t member, size_t *count)
{
	size_t low = 0;

	for (size_t high = comparison->count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (comparison->rows[middle].member < member)
			low = middle + 1;
		else
			high = middle;
	}
	for (*count = 0;
	     low + *count < comparison->count && comparison->rows[low + *count].member == member;)
		++*count;
	return *count ? &comparison->rows[low] : NULL;
}

bool classes_are_alike(const struct request_class *a, const struct request_class *b)
{
	union likeness difference = {.all = a->likeness.all ^ b->likeness.all};

	difference.length = 0;
	difference.group = 0;
	return difference.all == 0;
}

void rows_subtract(struct lag_row *rows, size_t count, const struct lag_row *parts,
		   size_t part_count)
{
	for (size_t p = 0; p < part_count; p++) {
		struct request_class part = parts[p].alike;

		for (size_t i = 0; i < count && part.count > 0; i++) {
			struct request_class *alike = &rows[i].alike;
			uint64_t taken = MIN(alike->count, part.count);
			double share = (double)taken / count_of(&part);

			if (!classes_are_alike(alike, &part))
				continue;
			alike->count -= taken;
			alike->ns = MAX(alike->ns - share * part.ns, 0);
			alike->squares = MAX(alike->squares - share * part.squares, 1);
			alike->log_sum -=
				MIN(alike->log_sum, (uint64_t)(share * (double)part.log_sum));
			part.count -= taken;
			part.ns *= 1 - share;
			part.squares *= 1 - share;
			part.log_sum = (uint64_t)((1 - share) * (double)part.log_sum);
		}
	}
}

bool row_is_steadily_slow(const struct lag_row *row)
{
	double typical_ns = class_typical_ns(&row->alike);

	return typical_ns >= SLOW_FACTOR * row->usual.typical_ns &&
	       typical_ns - row->usual.typical_ns >= LEAST_EXCESS_NS;
}

/*
 * One that is itself held up, by a busy or throttled node, has quick requests and long pauses. It
 * can be judged so only if it has the same work as its peers: another may just be keeping the log.
 */
static bool row_is_slow(const struct lag_row *row)
{
	const struct request_class *alike = &row->alike;

	if (row->peers < 2 || alike->count == 0)
		return false;
	if (alike->likeness.pause &&
	    (span_ns(alike) < SLOW_FACTOR * row->usual.span_ns ||
	     fabs(count_of(alike) - row->usual.count) > SLACK * row->usual.count + 1))
		return false;
	return mean_ns(alike) > row->usual.mean_ns &&
	       (mean_ns(alike) >= SLOW_FACTOR * row->usual.mean_ns ||
		class_typical_ns(alike) >= SLOW_FACTOR * row->usual.typical_ns);
}

/* What it would have lost if all its requests were typical, which chance delays hardly change. */
static double steady_loss_ns(const struct lag_row *row, double factor)
{
	double typical_ns = class_typical_ns(&row->alike);
	double excess_ns = typical_ns - row->usual.typical_ns;
	double least_ns = row->alike.count < LEAST_REQUESTS ? LONE_EXCESS_NS
			  : row->alike.likeness.pause       ? LEAST_PAUSE_NS
							    : LEAST_EXCESS_NS;

	if (typical_ns < factor * row->usual.typical_ns || excess_ns < least_ns)
		return 0;
	return excess_ns * count_of(&row->alike);
}

/* The span stands in for the end where clocks differ. */
static bool ends_last(const struct lag_row *row)
{
	double slack_ns = SLACK * row->usual.span_ns;

	return last_ns(&row->alike) >= row->usual.last_ns - slack_ns ||
	       span_ns(&row->alike) >= row->usual.span_ns - slack_ns;
}

static struct lag lag_at(const struct lag_row *rows, size_t count, uint32_t least_peers,
			 enum work work)
{
	struct lag lag = {.work = work, .one_op = true};
	double expected_ns = 0, steady_ns = 0, plain_ns = 0, squares = 0, worst_ns = 0;
	uint64_t steady_count = 0;

	for (size_t i = 0; i < count; i++) {
		const struct lag_row *row = &rows[i];
		double usual_ns = row->usual.mean_ns * count_of(&row->alike);

		if (row->peers < least_peers || work_of(row->alike.likeness) != work)
			continue;
		expected_ns += usual_ns;
		if (!row_is_slow(row))
			continue;

		double loss_ns = steady_loss_ns(row, SLOW_FACTOR);
		steady_ns += loss_ns;
		steady_count += loss_ns > 0 ? row->alike.count : 0;
		plain_ns += steady_loss_ns(row, PLAIN_FACTOR);
		squares += row->alike.squares;
		lag.lost_ns += row->alike.ns - usual_ns;
		lag.took_ns += row->alike.ns;
		lag.count += row->alike.count;
		lag.one_op &=
			!lag.worst.peers || lag.worst.alike.likeness.op == row->alike.likeness.op;
		if (row->alike.ns - usual_ns >= worst_ns) {
			worst_ns = row->alike.ns - usual_ns;
			lag.worst = *row;
		}
	}
	if (!lag.worst.peers)
		return (struct lag){0};

	/* As many as would share the time evenly: one or two delays do not make a member slow. */
	double spread = lag.took_ns * lag.took_ns / squares;
	bool is_pause = work == WORK_PAUSE;
	bool steady = steady_count > 1 && lag.lost_ns >= expected_ns &&
		      (steady_ns >= STEADY_LOSS_NS || (plain_ns >= PLAIN_LOSS_NS && !is_pause));
	bool long_behind = lag.lost_ns >= (1 + is_pause) * LONG_LOSS_NS &&
			   lag.lost_ns >= (SLOW_FACTOR - 1) * expected_ns &&
			   spread > (is_pause ? LEAST_PAUSES : LEAST_REQUESTS) - 0.5;

	lag.steady = steady && steady_ns >= lag.lost_ns / 4;
	lag.holds_up = ends_last(&lag.worst);

	/* Rows that hardly add to the loss would only blur the evidence. */
	if (worst_ns >= MAIN_SHARE * lag.lost_ns) {
		lag.lost_ns = worst_ns;
		lag.took_ns = lag.worst.alike.ns;
		lag.count = lag.worst.alike.count;
		lag.one_op = true;
	}

	/* Whose fsync writes out everybody's data is chance, so there it takes both. */
	return (work == WORK_SYNC ? steady && long_behind : steady || long_behind)
		       ? lag
		       : (struct lag){0};
}

struct lag lag_of(const struct lag_row *rows, size_t count, uint32_t least_peers, unsigned works)
{
	struct lag worst = {0};

	for (int work = 0; work < WORK_COUNT; work++) {
		struct lag lag =
			works & 1U << work ? lag_at(rows, count, least_peers, work) : worst;

		if (lag.lost_ns > worst.lost_ns)
			worst = lag;
	}
	return worst;
}
