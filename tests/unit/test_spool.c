#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/thread.h"
#include "daemon/trace/spool.h"
#include "unit.h"

#define SPOOL_SIZE (4 * MIB)
#define LINE_LENGTH 100

struct drain {
	struct spool *spool;
	pthread_mutex_t gate; /* held while a burst builds up */
	uint64_t lines;
	uint64_t wrong;
};

static void make_line(char line[LINE_LENGTH], uint64_t number)
{
	memset(line, 'x', LINE_LENGTH - 1);
	memcpy(line, &number, sizeof(number));
	line[LINE_LENGTH - 1] = '\n';
}

static void *drain_spool(void *argument)
{
	struct drain *drain = argument;
	AUTO_FREE char *taken = malloc(MIB + SPOOL_OVERSHOOT);
	char expected[LINE_LENGTH];

	while (spool_next_task(drain->spool) != SPOOL_FINISH) {
		pthread_mutex_lock(&drain->gate);
		size_t length = spool_take(drain->spool, taken, MIB, false);
		for (size_t at = 0; at < length; at += LINE_LENGTH) {
			make_line(expected, drain->lines++);
			drain->wrong += memcmp(taken + at, expected, LINE_LENGTH) != 0;
		}
		pthread_mutex_unlock(&drain->gate);
	}
	return NULL;
}

/* A line to a chunk, until COUNT are stored or the spool is full. Returns the first one's chunk. */
static struct chunk *burst(struct drain *drain, uint64_t *sent, uint64_t count)
{
	struct chunk *first = NULL;
	struct chunk *chunk = NULL;
	char line[LINE_LENGTH];

	pthread_mutex_lock(&drain->gate);
	for (; count > 0; count--, ++*sent) {
		make_line(line, *sent);
		if (!spool_store(drain->spool, &chunk, line, LINE_LENGTH, true))
			break;
		first = first ?: chunk;
	}
	spool_submit(drain->spool, chunk, &(struct record_totals){0});
	pthread_mutex_unlock(&drain->gate);
	spool_hurry(drain->spool);
	return first;
}

static size_t resident_bytes(void *memory)
{
	unsigned char pages[SPOOL_SIZE / (4 * KIB)];
	size_t page = (size_t)getpagesize();
	size_t bytes = 0;

	assert_int_equal(mincore(memory, SPOOL_SIZE, pages), 0);
	for (size_t i = 0; i < SPOOL_SIZE / page; i++)
		bytes += (pages[i] & 1) * page;
	return bytes;
}

static void bursts_lose_no_line_and_leave_no_memory(void **state)
{
	struct drain drain = {spool_new(SPOOL_SIZE, NULL, &(struct encoder){0}),
			      PTHREAD_MUTEX_INITIALIZER, 0, 0};
	uint64_t seed = 1;
	uint64_t sent = 0;
	pthread_t writer;

	(void)state;
	void *memory = burst(&drain, &sent, 1);
	madvise(memory, SPOOL_SIZE, MADV_NOHUGEPAGE);
	assert_int_equal(thread_start(&writer, "writer", drain_spool, &drain), 0);

	/* Some fill the spool, and some meet it while it gives memory back. */
	for (int i = 0; i < 300; i++) {
		burst(&drain, &sent, random_next(&seed) % 1200);
		clock_sleep_ns((int64_t)(random_next(&seed) % NS_PER_MS));
	}
	for (int64_t until_ns = clock_now_ns() + 30 * NS_PER_S; resident_bytes(memory) > MIB / 4;) {
		assert_true(clock_now_ns() < until_ns);
		burst(&drain, &sent, 500);
		clock_sleep_ns(20 * NS_PER_MS);
	}

	spool_close(drain.spool);
	pthread_join(writer, NULL);
	assert_int_equal(drain.lines, sent);
	assert_int_equal(drain.wrong, 0);
	spool_unref(drain.spool);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bursts_lose_no_line_and_leave_no_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
