#include "trace/lane.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define ROOM_PATIENCE_NS (100 * NS_PER_MS)
#define STACK_LINE_SIZE (16 * KIB) /* enough for 1536 bytes of names */

struct trace_lane {
	/* Only a collection ever competes for it. It guards the next three members. */
	_Alignas(CACHE_LINE) pthread_mutex_t lock;
	struct spool *spool; /* whose the chunk and the counts are; null if there are none */
	struct chunk *chunk;
	struct record_totals counts;

	struct lanes *lanes;
	bool urgent;
	LIST_ENTRY(trace_lane) link;
};

struct trace_lane *lanes_add(struct lanes *lanes, bool urgent)
{
	struct trace_lane *lane = aligned_alloc(CACHE_LINE, sizeof(*lane));
	if (!lane)
		return NULL;

	*lane = (struct trace_lane){.lanes = lanes, .urgent = urgent};
	pthread_mutex_init(&lane->lock, NULL);
	pthread_mutex_lock(&lanes->lock);
	LIST_INSERT_HEAD(&lanes->list, lane, link);
	pthread_mutex_unlock(&lanes->lock);
	return lane;
}

static void collect(struct trace_lane *lane)
{
	pthread_mutex_lock(&lane->lock);
	if (lane->spool)
		spool_submit(lane->spool, lane->chunk, &lane->counts);
	lane->spool = NULL;
	lane->chunk = NULL;
	lane->counts = (struct record_totals){0};
	pthread_mutex_unlock(&lane->lock);
}

void lanes_collect(struct lanes *lanes)
{
	struct trace_lane *lane;

	pthread_mutex_lock(&lanes->lock);
	LIST_FOREACH(lane, &lanes->list, link)
		collect(lane);
	pthread_mutex_unlock(&lanes->lock);
}

void trace_lane_free(struct trace_lane *lane)
{
	if (!lane)
		return;
	pthread_mutex_lock(&lane->lanes->lock);
	collect(lane);
	LIST_REMOVE(lane, link);
	pthread_mutex_unlock(&lane->lanes->lock);
	pthread_mutex_destroy(&lane->lock);
	free(lane);
}

static bool store(struct trace_lane *lane, struct spool *spool, const char *line, size_t length)
{
	struct chunk *chunk = lane->chunk;

	if (!chunk || chunk->room < length)
		return spool_store(spool, &lane->chunk, line, length, lane->urgent);
	memcpy(chunk->lines + chunk->used, line, length);
	chunk->used += (uint32_t)length;
	chunk->room -= (uint32_t)length;
	return true;
}

/* Lets go of the lane meanwhile, or the writer could not collect it. */
static bool wait_for_room(struct trace_lane *lane, struct spool *spool, size_t length,
			  int64_t *until_ns)
{
	int64_t now_ns = clock_now_ns();

	if (*until_ns == 0)
		*until_ns = now_ns + ROOM_PATIENCE_NS;
	if (now_ns >= *until_ns)
		return false;

	spool_ref(spool);
	pthread_mutex_unlock(&lane->lock);
	bool room = spool_wait_for_room(spool, length, *until_ns);
	spool_unref(spool);
	pthread_mutex_lock(&lane->lock);
	return room;
}

/* A record is counted under the lock that stored or dropped it, so the footer always adds up. */
static void settle(struct trace_lane *lane, struct spool *spool, enum record_type type, bool stored)
{
	lane->spool = spool;
	lane->counts.requests += type == RECORD_OP;
	lane->counts.ops += type == RECORD_OP && stored;
	lane->counts.timeouts += type == RECORD_TIMEOUT;
	if (!stored)
		spool_count_drop(spool, type == RECORD_OP);
	else if (type != RECORD_OP && type != RECORD_PROCESS)
		spool_hurry(spool);
}

/* A null LINE is a record that could not be made, and counts as dropped. */
static void put(struct trace_lane *lane, enum record_type type, const char *line, size_t length)
{
	bool may_wait = line && !lane->urgent;
	int64_t until_ns = 0;

	pthread_mutex_lock(&lane->lock);
	for (struct spool *spool = lane->lanes->spool; spool; spool = lane->lanes->spool) {
		bool stored = line && store(lane, spool, line, length);

		if (stored || !may_wait) {
			settle(lane, spool, type, stored);
			break;
		}
		may_wait = wait_for_room(lane, spool, length, &until_ns);
	}
	pthread_mutex_unlock(&lane->lock);
}

/* One of RESULT and WAIT is given. */
static void put_request(struct trace_lane *lane, enum record_type type,
			const struct record_request *request, const struct record_result *result,
			const struct record_wait *wait)
{
	const struct encoder *encoder = &lane->lanes->encoder;
	char on_stack[STACK_LINE_SIZE];
	size_t bound = encode_bound(request);
	char *line = bound <= sizeof(on_stack) ? on_stack : malloc(bound);
	size_t length = 0;

	if (line)
		length = result ? encode_result(line, encoder, type, request, result)
				: encode_wait(line, encoder, type, request, wait);
	put(lane, type, line, length);
	if (line != on_stack)
		free(line);
}

static bool has_wanted_path(struct trace_lane *lane, const struct record_request *request)
{
	const char *glob = lane->lanes->path_glob;

	pthread_mutex_lock(&lane->lock);
	bool wanted = lane->lanes->spool && (text_path_matches(glob, request->path) ||
					     text_path_matches(glob, request->new_path));
	pthread_mutex_unlock(&lane->lock);
	return wanted;
}

void trace_op(struct trace_lane *lane, const struct record_request *request,
	      const struct record_result *result)
{
	unsigned categories = lane->lanes->categories;
	struct record_result without_cpu;

	if (!(categories & CATEGORY_BIT(op_table[request->op].category)))
		return;
	if (result->dur_ns < lane->lanes->min_duration_ns ||
	    (lane->lanes->by_path && !has_wanted_path(lane, request)))
		return;
	if (result->cpu_ns >= 0 && !(categories & CATEGORY_BIT(CATEGORY_CPU))) {
		without_cpu = *result;
		without_cpu.cpu_ns = -1;
		result = &without_cpu;
	}
	put_request(lane, RECORD_OP, request, result, NULL);
}

void trace_late(struct trace_lane *lane, const struct record_request *request,
		const struct record_result *result)
{
	put_request(lane, RECORD_LATE, request, result, NULL);
}

void trace_slow(struct trace_lane *lane, const struct record_request *request,
		const struct record_wait *wait)
{
	put_request(lane, RECORD_SLOW, request, NULL, wait);
}

void trace_timeout(struct trace_lane *lane, const struct record_request *request,
		   const struct record_wait *wait)
{
	put_request(lane, RECORD_TIMEOUT, request, NULL, wait);
}

void trace_blocked(struct trace_lane *lane, const struct record_blocked *blocked)
{
	AUTO_FREE char *line = malloc(ENCODE_LINE_MAX);

	put(lane, RECORD_BLOCKED, line,
	    line ? encode_blocked(line, &lane->lanes->encoder, blocked) : 0);
}

void trace_process(struct trace_lane *lane, const struct record_process *process, int64_t now_ns)
{
	char line[ENCODE_FIXED_MAX];

	put(lane, RECORD_PROCESS, line,
	    encode_process(line, &lane->lanes->encoder, process, now_ns));

	/* The writer repeats it in each piece, so it must arrive before the caller's requests. */
	if (lane->lanes->rotating)
		collect(lane);
}

bool trace_mark(struct trace_lane *lane, const char *text, int64_t now_ns)
{
	char line[2 * ENCODE_FIXED_MAX];

	if (!lane->lanes->spool)
		return false;
	put(lane, RECORD_MARK, line, encode_mark(line, &lane->lanes->encoder, text, now_ns));
	return true;
}
