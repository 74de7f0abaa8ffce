#include <fcntl.h>
#include <ftw.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "capture.h"
#include "daemon/trace/tracer.h"

#define PATIENCE_NS (30 * NS_PER_S)
#define SMALL_BUFFER (64 * KIB)

struct fixture {
	char directory[32];
	struct capture capture;
	struct trace_extent extent;
	struct tracer *tracer;
	struct trace_feed *feed;
	struct trace_settings settings;
	struct trace_summary summary;
	struct error error;
	_Atomic uint64_t flows;
	atomic_bool quit;
};

/* What one or more files hold. */
struct census {
	int64_t ops, timeouts, dropped_ops, footers;
	int64_t footer_requests, footer_ops, footer_dropped;
};

static int set_up(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	snprintf(f->directory, sizeof(f->directory), "/tmp/flowfs-test-XXXXXX");
	if (!mkdtemp(f->directory) || chdir(f->directory) < 0)
		return -1;
	capture_open(&f->capture);
	f->tracer = tracer_new(f->capture.log, &f->extent);
	f->feed = trace_feed_new(f->tracer, false);
	f->settings =
		(struct trace_settings){AT_FDCWD, "t", f->directory,
					.categories = CATEGORIES_DEFAULT, .buffer_size = 64 * MIB};
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static int tear_down(void **state)
{
	AUTO_FREE struct fixture *f = *state;

	trace_feed_free(f->feed);
	tracer_free(f->tracer);
	capture_close(&f->capture);
	return nftw(f->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void start(struct fixture *f)
{
	if (tracer_start(f->tracer, &f->settings, &f->error) < 0)
		fail_msg("%s", f->error.text);
}

static void stop(struct fixture *f, int64_t patience_ns)
{
	assert_int_equal(tracer_stop(f->tracer, patience_ns, &f->summary), 0);
}

static void record(struct fixture *f, struct trace_feed *feed, const char *path, int count)
{
	for (int i = 0; i < count; i++)
		trace_op(feed, &(struct record_request){OP_WRITE, .flow = ++f->flows, .path = path},
			 &(struct record_result){0});
}

static int64_t number(json_t *record, const char *key)
{
	return json_integer_value(json_object_get(record, key));
}

static void census_file(struct census *census, const char *path)
{
	FILE *file = fopen(path, "r");
	AUTO_FREE char *line = NULL;
	size_t size = 0;

	assert_non_null(file);
	for (bool first = true; getline(&line, &size, file) > 0; first = false) {
		json_auto_t *parsed = json_loads(line, 0, NULL);
		const char *type = json_string_value(json_object_get(parsed, "type"));

		assert_non_null(type);
		assert_contains(line, "}\n");
		assert_int_equal(strcmp(type, "header") == 0, first);
		assert_int_equal(census->footers, 0);
		census->ops += strcmp(type, "op") == 0;
		census->timeouts += strcmp(type, "timeout") == 0;
		census->dropped_ops += strcmp(type, "dropped") == 0 ? number(parsed, "ops") : 0;
		census->footers += strcmp(type, "footer") == 0;
		census->footer_requests = number(parsed, "requests");
		census->footer_ops = number(parsed, "ops");
		census->footer_dropped = number(parsed, "dropped");
	}
	fclose(file);
}

/* Reads the trace, or its rescued rest, or both, and checks that all counts agree. */
static struct census check_files(struct fixture *f, const char *trace)
{
	struct census census = {0};

	if (trace)
		census_file(&census, trace);
	if (f->summary.rescued[0])
		census_file(&census, f->summary.rescued);
	assert_int_equal(f->summary.complete, !f->summary.rescued[0]);
	assert_int_equal(census.footers, 1);
	assert_int_equal(census.footer_ops, census.ops);
	assert_int_equal(census.footer_dropped, census.dropped_ops);
	assert_int_equal(census.footer_requests, census.ops + census.dropped_ops);
	assert_int_equal(census.footer_requests, f->summary.requests);
	return census;
}

static off_t size_of(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 ? status.st_size : -1;
}

static void await_size(const char *path, off_t size)
{
	for (int64_t until_ns = clock_now_ns() + PATIENCE_NS; size_of(path) < size;) {
		assert_true(clock_now_ns() < until_ns);
		clock_sleep_ns(NS_PER_MS);
	}
}

static void a_lone_record_is_written_before_the_end(void **state)
{
	struct fixture *f = *state;

	f->settings.categories = CATEGORY_BIT(CATEGORY_DATA);
	record(f, f->feed, "/before", 1);
	start(f);
	await_size("t", 1);
	off_t header_size = size_of("t");
	record(f, f->feed, "/f", 1);
	trace_op(f->feed, &(struct record_request){.op = OP_STAT}, &(struct record_result){0});
	await_size("t", header_size + 1);
	assert_true(f->extent.fd >= 0);
	stop(f, PATIENCE_NS);
	assert_int_equal(check_files(f, "t").ops, 1);
	assert_int_equal(f->extent.whole_bytes, size_of("t"));
	assert_true(f->extent.fd < 0);
	assert_int_equal(tracer_stop(f->tracer, 0, &f->summary), -ENOENT);
}

static void idle_feeds_share_a_small_buffer(void **state)
{
	struct fixture *f = *state;
	struct trace_feed *feeds[1000];

	f->settings.buffer_size = SMALL_BUFFER;
	start(f);
	for (size_t i = 0; i < COUNT_OF(feeds); i++) {
		feeds[i] = trace_feed_new(f->tracer, false);
		record(f, feeds[i], "/f", 1);
	}
	for (size_t i = 0; i < COUNT_OF(feeds); i++)
		trace_feed_free(feeds[i]);
	stop(f, PATIENCE_NS);
	assert_int_equal(f->summary.requests, COUNT_OF(feeds));
	/* A busy machine may keep the writer from running in time now and then. */
	assert_true(check_files(f, "t").ops > 100);
}

static void *record_until_told(void *argument)
{
	struct fixture *f = argument;
	char path[RECORD_PATH_MAX] = "";

	memset(path, '\n', sizeof(path) - 1);
	for (uint64_t seed = f->flows++; !f->quit;) {
		struct trace_feed *feed = trace_feed_new(f->tracer, random_next(&seed) % 4 == 0);

		record(f, feed, "/f", 50);
		record(f, feed, path + random_next(&seed) % sizeof(path), 1);
		trace_feed_free(feed);
	}
	return NULL;
}

static void counts_agree_when_stopped_under_load(void **state)
{
	struct fixture *f = *state;
	struct trace_summary summaries[8];
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT_OF(threads); i++)
		assert_int_equal(thread_start(&threads[i], "load", record_until_told, f), 0);
	for (size_t i = 0; i < COUNT_OF(summaries); i++) {
		f->settings.path = (char[]){(char)('a' + i), '\0'};
		f->settings.buffer_size = SMALL_BUFFER << i;
		start(f);
		await_size(f->settings.path, 200 * KIB);
		stop(f, PATIENCE_NS);
		summaries[i] = f->summary;
	}
	f->quit = true;
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	for (size_t i = 0; i < COUNT_OF(summaries); i++) {
		f->summary = summaries[i];
		assert_true(check_files(f, f->summary.path).ops > 0);
	}
	assert_int_equal(tracer_recordings(f->tracer), COUNT_OF(summaries));
}

static void a_window_names_its_own_callers_and_no_others(void **state)
{
	struct fixture *f = *state;

	for (int32_t pid = 1; pid <= 1000; pid++)
		trace_process(f->feed, &(struct record_process){pid, .comm = "early"}, 0);
	f->settings.force = true;
	for (int32_t pid = 7; pid <= 9; pid++) {
		static const char *const types[] = {"header", "process", "op", "op", "footer"};

		start(f);
		for (int i = 0; i < 2; i++)
			trace_op(f->feed, &(struct record_request){OP_WRITE, .pid = pid},
				 &(struct record_result){0});
		stop(f, PATIENCE_NS);

		FILE *file = fopen(f->summary.path, "r");
		assert_non_null(file);
		for (size_t i = 0; i < COUNT_OF(types); i++) {
			json_auto_t *line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);

			assert_non_null(line);
			assert_string_equal(json_string_value(json_object_get(line, "type")),
					    types[i]);
			if (i == 1)
				assert_int_equal(number(line, "pid"), pid);
		}
		fclose(file);
	}
}

static void a_hung_file_costs_records_and_nothing_else(void **state)
{
	struct fixture *f = *state;
	struct trace_feed *urgent = trace_feed_new(f->tracer, true);

	/* A pipe that is full from the start takes nothing, not even the header. */
	assert_int_equal(mkfifo("t", 0600), 0);
	AUTO_CLOSE int reader = open("t", O_RDWR | O_NONBLOCK);
	while (write(reader, "12345678", 8) > 0)
		continue;
	f->settings.buffer_size = SMALL_BUFFER;
	start(f);
	record(f, f->feed, "/f", 20000);
	trace_timeout(urgent, &(struct record_request){.flow = 1}, &(struct record_wait){0});
	trace_feed_free(urgent);
	assert_contains(capture_text(&f->capture), "records are dropped");
	stop(f, 100 * NS_PER_MS);

	struct census census = check_files(f, NULL);
	assert_true(census.ops > 0 && census.dropped_ops > 0);
	assert_int_equal(census.footer_requests, 20000);
	assert_int_equal(census.timeouts, 1);
	assert_contains(capture_text(&f->capture), f->summary.rescued);

	f->settings.path = "next";
	start(f);
	record(f, f->feed, "/f", 3);
	stop(f, PATIENCE_NS);
	assert_int_equal(check_files(f, "next").ops, 3);
}

static void a_full_device_is_rescued(void **state)
{
	struct fixture *f = *state;

	f->settings.path = "/dev/full";
	start(f);
	record(f, f->feed, "/f", 5000);
	stop(f, PATIENCE_NS);
	assert_int_equal(check_files(f, NULL).ops, 5000);
	assert_contains(capture_text(&f->capture), "No space left");
}

/* A limit on file size tears a write as a full disk does, and needs no mount. */
static void a_torn_write_is_cut_off(void **state)
{
	struct fixture *f = *state;
	int64_t until_ns = clock_now_ns() + PATIENCE_NS;
	struct rlimit before;

	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){300001, before.rlim_max});
	start(f);
	record(f, f->feed, "/f", 5000);
	for (bool failed = false; !failed && clock_now_ns() < until_ns; clock_sleep_ns(NS_PER_MS)) {
		pthread_mutex_lock(&f->capture.gate);
		failed = ftell(f->capture.stream) > 0;
		pthread_mutex_unlock(&f->capture.gate);
	}
	setrlimit(RLIMIT_FSIZE, &before);
	stop(f, PATIENCE_NS);
	assert_false(f->summary.complete);
	assert_int_equal(check_files(f, "t").ops, 5000);
}

static void expect_refused(struct fixture *f, const char *path, const char *reason)
{
	f->settings.path = path;
	assert_true(tracer_start(f->tracer, &f->settings, &f->error) < 0);
	assert_contains(f->error.text, reason);
}

static void files_are_made_with_care(void **state)
{
	struct fixture *f = *state;
	struct stat status;
	char name[128];

	assert_int_equal(mkfifo("fifo", 0600), 0);
	expect_refused(f, "fifo", "no reader");
	expect_refused(f, "missing/t", "'missing/' does not exist");
	expect_refused(f, ".", "is a directory");

	snprintf(name, sizeof(name), "%s-%d-%%", tracer_host(f->tracer), (int)getpid());
	f->settings.path = "%h-%p-%%";
	start(f);
	assert_int_equal(stat(name, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
	expect_refused(f, "other", "already");
	tracer_discard(f->tracer);
	assert_int_equal(size_of(name), -1);

	f->settings.path = "t";
	start(f);
	record(f, f->feed, "/f", 9);
	stop(f, PATIENCE_NS);
	expect_refused(f, "t", "--force");
	assert_int_equal(check_files(f, "t").ops, 9);
	f->settings.force = true;
	start(f);
	stop(f, PATIENCE_NS);
	assert_int_equal(check_files(f, "t").ops, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_lone_record_is_written_before_the_end),
		TEST(idle_feeds_share_a_small_buffer),
		TEST(counts_agree_when_stopped_under_load),
		TEST(a_window_names_its_own_callers_and_no_others),
		TEST(a_hung_file_costs_records_and_nothing_else),
		TEST(a_full_device_is_rescued),
		TEST(a_torn_write_is_cut_off),
		TEST(files_are_made_with_care),
	};

	/* Rescued files land in each test's own directory. */
	setenv("TMPDIR", ".", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
