/* The report's arithmetic, summed in parts and merged, against a list of all the requests. */
#include <math.h>
#include <stdio.h>

#include "analysis/sums/summary.h"
#include "base/clock.h"
#include "base/json.h"
#include "unit.h"

#define MOST 300
#define PARTS 4
#define RANKS 4
#define ORIGIN_US 1000000

struct sample {
	int64_t start_ns;
	int64_t dur_ns;
	int64_t ret;
	int rank; /* which also picks its host and its file */
};

static const char *const hosts[] = {"n01", "n02"};
static const char *const paths[RANKS] = {"/a", "/b", "/c", "/d"};

static int by_value(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

static void check_histogram(const struct histogram *histogram, int64_t *values, size_t count)
{
	qsort(values, count, sizeof(*values), by_value);
	assert_int_equal(histogram->count, count);
	assert_int_equal(histogram->min, values[0]);
	assert_int_equal(histogram_percentile(histogram, 100), values[count - 1]);
	for (unsigned percent = 1; percent < 100; percent++) {
		size_t rank = 1;

		while (rank * 100 < count * percent)
			rank++;
		int64_t exact = values[rank - 1];
		assert_in_range(llabs(histogram_percentile(histogram, percent) - exact), 0,
				exact / 250);
	}
}

static void test_percentiles_are_within_their_promise(void **state)
{
	static struct histogram whole, parts[PARTS];
	int64_t values[MOST];

	(void)state;
	for (uint64_t round = 0; round < 300; round++) {
		uint64_t seed = round;
		size_t count = 1 + round % MOST;

		memset(&whole, 0, sizeof(whole));
		memset(parts, 0, sizeof(parts));
		for (size_t i = 0; i < count; i++) {
			values[i] = random_number(&seed);
			histogram_add(&parts[random_next(&seed) % PARTS], values[i]);
		}
		for (int i = 0; i < PARTS; i++)
			histogram_merge(&whole, &parts[i]);
		check_histogram(&whole, values, count);
	}
}

static void add(struct summary *summary, const struct sample *sample)
{
	char line[64];
	struct entry entry = {
		.type = RECORD_OP,
		.count = 1,
		.op = OP_WRITE,
		.op_name = "write",
		.host = hosts[sample->rank % 2],
		.path = paths[sample->rank],
		.path_length = 2,
		.error = sample->ret < 0 ? "EIO" : NULL,
		.ts_us = ORIGIN_US + sample->start_ns / NS_PER_US,
		.dur_ns = sample->dur_ns,
		.io_ns = sample->dur_ns / 2,
		.ret = sample->ret,
		.rank = sample->rank,
		.line = line,
	};

	entry.line_length =
		snprintf(line, sizeof(line), "{\"dur_ns\":%lld}", (long long)entry.dur_ns);
	assert_int_equal(summary_add(summary, &entry), 0);
}

static void check_timeline(const struct timeline *timeline, const struct sample *samples,
			   size_t count)
{
	int64_t step_ns = timeline_step_ns(timeline);

	for (int64_t from = 0; from <= timeline->last_ns + step_ns; from += step_ns) {
		double bytes = 0;

		for (const struct sample *at = samples; at < samples + count; at++) {
			int64_t overlap_ns = MIN(at->start_ns + at->dur_ns, from + step_ns) -
					     MAX(at->start_ns, from);

			bytes +=
				(double)(MAX(at->ret, 0) * MAX(overlap_ns, 0)) / (double)at->dur_ns;
		}
		assert_true(fabs(timeline_between(timeline, from, from + step_ns).bytes - bytes) <
			    0.001);
	}
}

/* SAMPLES are in order of their start. */
static int64_t active_ns(const struct sample *samples, size_t count)
{
	int64_t end_ns = samples[0].start_ns;
	int64_t pauses_ns = 0;

	for (const struct sample *at = samples; at < samples + count; at++) {
		if (at->start_ns - end_ns > 100 * NS_PER_MS)
			pauses_ns += at->start_ns - end_ns;
		end_ns = MAX(end_ns, at->start_ns + at->dur_ns);
	}
	return end_ns - samples[0].start_ns - pauses_ns;
}

static void check_rank(struct summary *summary, int rank, const struct sample *samples,
		       size_t count)
{
	const struct party *host = summary_host(summary, hosts[rank % 2]);
	struct tally tally = summary_rank(summary, host, rank)->totals;
	const struct file_sum *file = intern_get(&summary->files, paths[rank], 2);
	struct tally expected = {0};

	for (const struct sample *at = samples; at < samples + count; at++) {
		if (at->rank != rank)
			continue;
		if (expected.requests++ == 0)
			expected.first_ns = at->start_ns;
		expected.last_ns = MAX(expected.last_ns, at->start_ns + at->dur_ns);
		expected.bytes_written += MAX(at->ret, 0);
		expected.dur_ns += (double)at->dur_ns;
	}
	assert_int_equal(tally.requests, expected.requests);
	assert_int_equal(tally.bytes_written, expected.bytes_written);
	assert_int_equal(tally.dur_ns, expected.dur_ns);
	assert_int_equal(tally.first_ns, expected.first_ns);
	assert_int_equal(tally.last_ns, expected.last_ns);
	assert_int_equal(file->totals.requests, expected.requests);
	assert_int_equal(file->totals.bytes_written, expected.bytes_written);
	assert_int_equal(file->totals.dur_ns, expected.dur_ns);
}

static void check_summary(struct summary *summary, const struct sample *samples, size_t count)
{
	const struct op_sum *sum = summary_op(summary, OP_WRITE, "write");
	struct tally everybody = summary_everybody(summary);
	int64_t durations[MOST];
	int64_t errors = 0, bytes = 0, dur_ns = 0, io_ns = 0;

	for (size_t i = 0; i < count; i++) {
		durations[i] = samples[i].dur_ns;
		errors += samples[i].ret < 0;
		bytes += MAX(samples[i].ret, 0);
		dur_ns += samples[i].dur_ns;
		io_ns += samples[i].dur_ns / 2;
	}
	assert_int_equal(sum->totals.errors, errors);
	assert_int_equal(tally_op_bytes(&sum->totals), bytes);
	assert_int_equal(sum->totals.dur_ns, dur_ns);
	assert_int_equal(sum->totals.io_ns, io_ns);
	assert_int_equal(everybody.bytes_written, bytes);
	check_histogram(&sum->latency, durations, count);
	check_timeline(&sum->timeline, samples, count);
	assert_int_equal(rates_finish(&summary->rates), 0);
	assert_int_equal(spells_between(rates_of_op(&summary->rates, OP_WRITE), 0, INT64_MAX),
			 active_ns(samples, count));
	for (int rank = 0; rank < RANKS; rank++)
		check_rank(summary, rank, samples, count);

	assert_int_equal(json_array_size(summary->slowest), MIN(count, SLOWEST));
	for (size_t i = 0; i < MIN(count, SLOWEST); i++)
		assert_int_equal(member_integer(json_array_get(summary->slowest, i), "dur_ns"),
				 durations[count - 1 - i]);
}

static void play(uint64_t seed)
{
	struct summary *whole = summary_new(ORIGIN_US);
	size_t count = 1 + random_next(&seed) % MOST;
	struct sample samples[MOST];
	void *parts[PARTS];
	int64_t now_ns = 0;

	for (int i = 0; i < PARTS; i++)
		parts[i] = summary_sharing.begin(whole);
	for (size_t i = 0; i < count; i++) {
		now_ns += (int64_t)(random_next(&seed) % 30000) * NS_PER_US;
		samples[i].start_ns = now_ns;
		samples[i].dur_ns = 1 + random_number(&seed) % (40 * NS_PER_MS);
		samples[i].ret = random_next(&seed) % 8 ? random_number(&seed) % 1000000 : -EIO;
		samples[i].rank = random_next(&seed) % RANKS;

		/* The parts end at different times, so that their steps differ. */
		add(parts[(seed % 2 + i * PARTS / count) % PARTS], &samples[i]);
	}
	for (int i = 0; i < PARTS; i++) {
		assert_int_equal(summary_sharing.merge(whole, parts[i]), 0);
		summary_sharing.discard(parts[i]);
	}
	check_summary(whole, samples, count);
	summary_free(whole);
}

static void test_merged_summaries_agree_with_the_requests(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 60; seed++)
		play(seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_percentiles_are_within_their_promise),
		cmocka_unit_test(test_merged_summaries_agree_with_the_requests),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
