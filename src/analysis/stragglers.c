/*
 * Ranks that share cores differ by a half or more in a healthy run. So a straggler has to be far
 * behind the median of its peers, and either steadily so or by a long time.
 */
#include <math.h>
#include <stdio.h>

#include "analysis/findings.h"
#include "analysis/words.h"
#include "base/json.h"

#define MOST_NAMED 16
#define LEAST_REQUESTS 3
#define STEADY_LOSS_NS 100e6
#define LONG_LOSS_NS 1e9

enum measure {
	MEASURE_COST,    /* time in requests for each byte, or else for each request */
	MEASURE_TYPICAL, /* the logarithm of a request's usual duration */
	MEASURE_PACE,    /* as the cost, but of the time from the first start to the last end */
	MEASURE_WORK,
	MEASURE_COUNT,
};

/* One kind of request, over all parties that make it. */
struct peer_group {
	enum kind kind;
	bool queued; /* the kernel set their pace */
	size_t count;
	double *sorted[MEASURE_COUNT];
};

static const char *const kind_names[] = {"reads", "writes", "fsyncs", "metadata operations"};

static double work_of(const struct tally *tally, enum kind kind)
{
	return (double)(kind == KIND_READ || kind == KIND_WRITE ? tally->bytes : tally->count);
}

static double measure(const struct tally *tally, enum kind kind, enum measure which)
{
	if (which == MEASURE_WORK)
		return work_of(tally, kind);
	if (which == MEASURE_TYPICAL)
		return (double)tally->log_sum / (double)tally->count / HISTOGRAM_OCTAVE;
	return (which == MEASURE_COST ? tally->dur_ns
				      : (double)(tally->last_ns - tally->first_ns)) /
	       work_of(tally, kind);
}

static int ascending(const void *left, const void *right)
{
	return (*(const double *)left > *(const double *)right) -
	       (*(const double *)left < *(const double *)right);
}

/* The median of the others, as a party in the slower half sees it. */
static double usual(const struct peer_group *field, enum measure which)
{
	return field->sorted[which][(field->count - 1) / 2];
}

static bool explain(const struct peer_group *field, const struct tally *tally, char *text,
		    size_t size)
{
	enum kind kind = field->kind;
	double work = work_of(tally, kind);
	double expected_ns = usual(field, MEASURE_COST) * work;
	double lost_ns = tally->dur_ns - expected_ns;
	double typical =
		exp2(measure(tally, kind, MEASURE_TYPICAL) - usual(field, MEASURE_TYPICAL));

	bool steady = typical >= 3 && tally->count >= LEAST_REQUESTS && lost_ns >= STEADY_LOSS_NS &&
		      lost_ns >= expected_ns;
	bool long_behind = lost_ns >= LONG_LOSS_NS && lost_ns >= 2 * expected_ns;

	/* Whose fsync writes out everybody's data is chance, so there it takes both. */
	if (kind == KIND_SYNC ? steady && long_behind : steady || long_behind) {
		snprintf(text, size, "its %s took %s, where its peers need %s for as much",
			 kind_names[kind], words_duration(tally->dur_ns).text,
			 words_duration(expected_ns).text);
		return true;
	}

	/*
	 * A party that is itself held up, by a busy or throttled node, has quick requests. Only one
	 * with the same work as its peers can be judged so: another may just be keeping the log.
	 */
	double span_ns = (double)(tally->last_ns - tally->first_ns);
	expected_ns = usual(field, MEASURE_PACE) * work;
	if (kind > KIND_WRITE || field->queued || span_ns < 3 * expected_ns ||
	    span_ns - expected_ns < LONG_LOSS_NS / 2 || work != usual(field, MEASURE_WORK))
		return false;
	snprintf(
		text, size,
		"it needed %s from the first of its %s to the last, and its peers %s; it spent %s of that in them",
		words_duration(span_ns).text, kind_names[kind], words_duration(expected_ns).text,
		words_duration(tally->dur_ns).text);
	return true;
}

static void name(const struct summary *summary, const struct party *party, const char *evidence,
		 json_t *findings)
{
	const char *host = summary_host_name(summary, party);
	json_t *finding;

	if (party->rank < 0) {
		finding = finding_add(
			findings, "slow_host",
			"Check that host's load, its network and its client of the filesystem; report --host shows its requests.",
			"Host %s is the slowest: %s.", host, evidence);
	} else {
		finding = finding_add(
			findings, "straggler",
			"Check its host, and the disk or server that holds its file; report --rank shows its requests.",
			"Rank %d on %s is a straggler: %s.", party->rank, host, evidence);
		json_object_set_new(finding, "rank", json_integer(party->rank));
	}
	member_set_name(finding, "host", host);
}

static void survey(struct peer_group *field, const struct intern *parties)
{
	for (size_t i = 0; i < parties->count; i++) {
		const struct tally *tally =
			&((struct party *)intern_at(parties, i))->kinds[field->kind];

		if (work_of(tally, field->kind) == 0)
			continue;
		for (int which = 0; which < MEASURE_COUNT; which++)
			field->sorted[which][field->count] = measure(tally, field->kind, which);
		field->count++;
	}
	for (int which = 0; which < MEASURE_COUNT; which++)
		qsort(field->sorted[which], field->count, sizeof(double), ascending);
}

void find_stragglers(const struct summary *summary, const struct intern *parties, bool serialised,
		     json_t *findings)
{
	struct peer_group fields[] = {{.kind = KIND_WRITE, .queued = serialised},
				      {.kind = KIND_READ},
				      {.kind = KIND_SYNC},
				      {.kind = KIND_META}};
	AUTO_FREE double *room =
		calloc(parties->count + 1, COUNT_OF(fields) * MEASURE_COUNT * sizeof(double));
	if (!room)
		return;

	for (size_t f = 0; f < COUNT_OF(fields); f++) {
		for (size_t which = 0; which < MEASURE_COUNT; which++)
			fields[f].sorted[which] =
				room + (f * MEASURE_COUNT + which) * parties->count;
		survey(&fields[f], parties);
	}

	for (size_t i = 0, named = 0; i < parties->count && named < MOST_NAMED; i++) {
		const struct party *party = intern_at(parties, i);
		char evidence[256];

		for (size_t f = 0; f < COUNT_OF(fields); f++) {
			const struct tally *tally = &party->kinds[fields[f].kind];

			if (fields[f].count > 1 && work_of(tally, fields[f].kind) > 0 &&
			    explain(&fields[f], tally, evidence, sizeof(evidence))) {
				name(summary, party, evidence, findings);
				named++;
				break;
			}
		}
	}
}
