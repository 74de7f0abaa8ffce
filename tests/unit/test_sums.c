/* The same seeded requests, reported from single records and from sums. */
#include <fcntl.h>
#include <math.h>

#include "analysis/report/report.h"
#include "base/clock.h"
#include "base/json.h"
#include "capture.h"
#include "daemon/trace/tracer.h"

#define PERCENTILE_ERROR 0.067 /* of the sums, and of the report's own histogram */

struct job {
	uint64_t seed;
	int ranks;
	int files;
	int openings; /* of each rank */
	int64_t min_duration_ns;
};

struct player {
	struct trace_feed *feed;
	uint64_t seed;
	struct record_request request;
	uint64_t flows;
	int64_t now_ns;
};

static void play(struct player *player, enum op op, int64_t ret)
{
	int64_t dur_ns = 200 + (int64_t)(random_next(&player->seed) %
					 (UINT64_C(400) << random_next(&player->seed) % 12));

	player->request.op = op;
	player->request.flow = ++player->flows;
	player->request.start_ns = player->now_ns;
	player->now_ns += dur_ns + NS_PER_US;
	trace_op(player->feed, &player->request,
		 &(struct record_result){ret, dur_ns, dur_ns, -1, .via = VIA_SHORTCUT});
}

static void use_file(struct player *player, const char *path)
{
	struct record_request *request = &player->request;
	uint64_t dice = random_next(&player->seed);
	int64_t size = INT64_C(100) << (dice >> 8) % 15;
	bool is_busy = strcmp(path, "/busy") == 0;

	request->path = path;
	request->open_flow = request->has = 0;
	play(player, OP_STAT, dice % 7 ? 0 : -ENOENT);
	play(player, OP_OPEN, 0);
	request->open_flow = request->flow;
	request->has = HAS_OFFSET | HAS_SIZE;
	request->size = (uint64_t)size;
	for (int64_t i = 0; i < (is_busy ? 500 : 3); i++) {
		request->offset =
			size * (dice & 16 ? (int64_t)(random_next(&player->seed) % 1000) : i);
		play(player, dice & 32 ? OP_READ : OP_WRITE, dice % 31 || is_busy ? size : -EIO);
	}
	play(player, OP_CLOSE, 0);
	player->now_ns += dice % 50 ? 0 : 300 * NS_PER_MS;
}

static json_t *report_of(const struct job *job, int64_t min_duration_ns)
{
	char name[] = "/tmp/flowfs-test-XXXXXX", *path = name, file[64];
	struct capture capture;
	struct error error;
	struct traces *traces;
	json_t *report;

	close(mkstemp(name));
	capture_open(&capture);

	struct tracer *tracer = tracer_new(capture.log, NULL);
	struct player player = {trace_feed_new(tracer, false), job->seed,
				.now_ns = clock_now_ns() + NS_PER_S};
	struct trace_settings settings = {AT_FDCWD,
					  name,
					  .force = true,
					  .categories = CATEGORIES_DEFAULT,
					  .buffer_size = 256 * MIB,
					  .min_duration_ns = min_duration_ns};
	assert_int_equal(tracer_start(tracer, &settings, &error), 0);
	for (int i = 0; i < job->openings * job->ranks; i++) {
		int rank = i % job->ranks,
		    number = (int)(random_next(&player.seed) % (uint64_t)job->files);

		player.request = (struct record_request){
			.pid = 100 + rank, .tid = 100 + rank, .rank = rank, .comm = "job"};
		snprintf(file, sizeof(file), "/d%d/f%d", number % 5, number);
		use_file(&player, i % 500 == 499 ? "/busy" : file);
	}
	assert_int_equal(tracer_stop(tracer, 30 * NS_PER_S, NULL), 0);
	trace_feed_free(player.feed);
	tracer_free(tracer);
	capture_close(&capture);

	assert_int_equal(traces_open(&traces, &path, 1, &error), 0);
	assert_int_equal(report_build(traces, NULL, SORT_TIME, &report, &error), 0);
	traces_close(traces);
	unlink(name);
	return report;
}

static void assert_near(const json_t *a, const json_t *b, const char *key, double error)
{
	if (!json_object_get(a, key) || !json_object_get(b, key) ||
	    fabs(member_number(a, key) - member_number(b, key)) > error * member_number(a, key))
		fail_msg("%s is %f from records and %f from sums", key, member_number(a, key),
			 member_number(b, key));
}

static void assert_same_totals(const json_t *a, const json_t *b)
{
	assert_near(a, b, "requests", 0);
	assert_near(a, b, "bytes_read", 0);
	assert_near(a, b, "bytes_written", 0);
	assert_near(a, b, "dur_ns", 0);
}

static const json_t *find_item(const json_t *report, const char *list, const char *key,
			       const json_t *value)
{
	const json_t *item;
	size_t i;

	json_array_foreach(json_object_get(report, list), i, item)
		if (json_equal(json_object_get(item, key), value))
			return item;
	return NULL;
}

static void assert_same_items(const json_t *whole, const json_t *summed, const char *list,
			      const char *key, size_t most)
{
	const json_t *items = json_object_get(whole, list);

	assert_true(json_array_size(items) > 0);
	for (size_t i = 0; i < MIN(json_array_size(items), most); i++) {
		const json_t *item = json_array_get(items, i);

		assert_same_totals(item, find_item(summed, list, key, json_object_get(item, key)));
	}
}

static void compare(const struct job *job)
{
	AUTO_JSON json_t *whole = report_of(job, 0), *summed = report_of(job, job->min_duration_ns);
	bool is_folded = job->files > 256;
	const char *name;
	json_t *op;

	assert_same_totals(whole, summed);
	assert_true(member_integer(json_object_get(summed, "summed"), "requests") >
		    member_integer(whole, "requests") / 2);
	assert_int_equal(member_is_true(json_object_get(summed, "summed"), "folded"), is_folded);
	json_object_foreach(json_object_get(whole, "ops"), name, op) {
		const json_t *other = json_object_get(json_object_get(summed, "ops"), name);

		for (const char *const *key =
			     (const char *[]){"count", "errors", "bytes", "dur_ns", "max_ns", NULL};
		     *key; key++)
			assert_near(op, other, *key, 0);
		assert_near(op, other, "p50_ns", PERCENTILE_ERROR);
		assert_near(op, other, "p99_ns", PERCENTILE_ERROR);
	}
	assert_near(whole, summed, "read_bytes_per_s", 0.05);
	assert_near(whole, summed, "write_bytes_per_s", 0.05);
	assert_true(
		json_equal(json_object_get(whole, "access"), json_object_get(summed, "access")));
	assert_same_items(whole, summed, "ranks", "rank", SIZE_MAX);
	assert_same_items(whole, summed, "directories", "path", is_folded ? 1 : SIZE_MAX);
	if (!is_folded) {
		assert_same_items(whole, summed, "files", "path", SIZE_MAX);
		return;
	}

	/* What came before its first transfer may count for its directory. */
	const json_t *busiest = json_array_get(json_object_get(whole, "files"), 0);
	const json_t *kept = find_item(summed, "files", "path", json_object_get(busiest, "path"));
	assert_near(busiest, kept, "bytes_read", 0);
	assert_near(busiest, kept, "bytes_written", 0);
	assert_true(member_integer(busiest, "requests") - member_integer(kept, "requests") <= 2);
}

static void all_are_summed(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= 5; seed++)
		compare(&(struct job){seed, 4, 12, 200, NS_PER_S});
}

static void the_slowest_keep_their_records(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= 5; seed++)
		compare(&(struct job){seed, 2, 20, 300, 300 * NS_PER_US});
}

static void many_files_are_folded_and_the_busiest_stays(void **state)
{
	(void)state;
	compare(&(struct job){7, 8, 100000, 2000, NS_PER_S});
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(all_are_summed),
		cmocka_unit_test(the_slowest_keep_their_records),
		cmocka_unit_test(many_files_are_folded_and_the_busiest_stays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
