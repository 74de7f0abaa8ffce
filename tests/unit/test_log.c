#include <fcntl.h>

#include "capture.h"

static void a_message_is_one_line(void **state)
{
	struct capture capture;

	(void)state;
	capture_open(&capture);
	log_message(capture.log, "a%sb", "\n");
	log_debug(capture.log, "%d", 7);
	log_relay(capture.log, "flowfs: c\nflowfs: d\n", 20);
	assert_string_equal(capture_text(&capture),
			    "flowfs: a\\x0ab\nflowfs: debug: 7\nflowfs: c\nflowfs: d\n");
	capture_close(&capture);
}

static void debug_lines_give_way_and_are_counted(void **state)
{
	const long sent = 3000;
	struct capture capture;
	long accounted = 0;

	(void)state;
	capture_open(&capture);
	pthread_mutex_lock(&capture.gate);
	for (long i = 0; i < sent; i++)
		log_debug(capture.log, "%1000ld", i);
	log_message(capture.log, "timed out%2000s", "");
	assert_false(log_flush(capture.log, 10 * NS_PER_MS));
	pthread_mutex_unlock(&capture.gate);

	const char *text = capture_text(&capture);
	assert_contains(text, "flowfs: timed out");
	assert_contains(text, "messages were dropped");
	for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
		line += strlen("flowfs: ");
		accounted += *line == 'd' ? 1 : strtol(line, NULL, 10);
	}
	assert_int_equal(accounted, sent);
	capture_close(&capture);
}

static void a_stuck_log_can_be_freed(void **state)
{
	static int ends[2];
	char byte;

	(void)state;
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	int capacity = fcntl(ends[1], F_SETPIPE_SZ, 4096);
	struct log *log = log_new(log_sink_fd, &ends[1]);
	for (int i = 0; i < capacity / 1000 + 10; i++)
		log_message(log, "%1000d", i);
	assert_int_equal(read(ends[0], &byte, 1), 1);
	assert_false(log_flush(log, 10 * NS_PER_MS));
	log_free(log);

	/* Once loose, the thread frees the log, which the sanitizers watch. */
	close(ends[0]);
	clock_sleep_ns(50 * NS_PER_MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_message_is_one_line),
		cmocka_unit_test(debug_lines_give_way_and_are_counted),
		cmocka_unit_test(a_stuck_log_can_be_freed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
