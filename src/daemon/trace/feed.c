#include "daemon/trace/feed.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define ROOM_PATIENCE_NS (100 * NS_PER_MS)
#define STACK_LINE_SIZE (16 * KIB + TAG_SIZE) /* enough for 1536 bytes of names */

struct trace_feed {
	/* Only a collection ever competes for it. It guards the next three members. */
	_Alignas(CACHE_LINE) pthread_mutex_t lock;
	struct spool *spool; /* whose the chunk and the counts are; null if there are none */
	struct chunk *chunk;
	struct record_totals counts;

	struct feeds *feeds;
	bool urgent;
	LIST_ENTRY(trace_feed) link;
};

struct trace_feed *feeds_add(struct feeds *feeds, bool urgent)
{
	struct trace_feed *feed = aligned_alloc(CACHE_LINE, sizeof(*feed));
	if (!feed)
		return NULL;

	*feed = (struct trace_feed){.feeds = feeds, .urgent = urgent};
	pthread_mutex_init(&feed->lock, NULL);
	pthread_mutex_lock(&feeds->lock);
	LIST_INSERT_HEAD(&feeds->list, feed, link);
	pthread_mutex_unlock(&feeds->lock);
	return feed;
}

static void collect(struct trace_feed *feed)
{
	pthread_mutex_lock(&feed->lock);
	if (feed->spool)
		spool_submit(feed->spool, feed->chunk, &feed->counts);
	feed->spool = NULL;
	feed->chunk = NULL;
	feed->counts = (struct record_totals){0};
	pthread_mutex_unlock(&feed->lock);
}

void feeds_collect(struct feeds *feeds)
{
	struct trace_feed *feed;

	pthread_mutex_lock(&feeds->lock);
	LIST_FOREACH(feed, &feeds->list, link)
		collect(feed);
	pthread_mutex_unlock(&feeds->lock);
}

void feeds_begin_file(struct feeds *feeds, bool begins_recording)
{
	pthread_mutex_lock(&feeds->callers_lock);
	feeds->file++;
	if (begins_recording)
		feeds->started_ns = clock_now_ns();
	pthread_mutex_unlock(&feeds->callers_lock);
}

void trace_feed_free(struct trace_feed *feed)
{
	if (!feed)
		return;
	pthread_mutex_lock(&feed->feeds->lock);
	collect(feed);
	LIST_REMOVE(feed, link);
	pthread_mutex_unlock(&feed->feeds->lock);
	pthread_mutex_destroy(&feed->lock);
	free(feed);
}

static bool store(struct trace_feed *feed, struct spool *spool, const char *line, size_t length)
{
	struct chunk *chunk = feed->chunk;

	if (!chunk || chunk->room < length)
		return spool_store(spool, &feed->chunk, line, length, feed->urgent);
	memcpy(chunk->lines + chunk->used, line, length);
	chunk->used += (uint32_t)length;
	chunk->room -= (uint32_t)length;
	return true;
}

/* Lets go of the feed meanwhile, or the writer could not collect it. */
static bool wait_for_room(struct trace_feed *feed, struct spool *spool, size_t length,
			  int64_t *until_ns)
{
	int64_t now_ns = clock_now_ns();

	if (*until_ns == 0)
		*until_ns = now_ns + ROOM_PATIENCE_NS;
	if (now_ns >= *until_ns)
		return false;

	spool_ref(spool);
	pthread_mutex_unlock(&feed->lock);
	bool room = spool_wait_for_room(spool, length, *until_ns);
	spool_unref(spool);
	pthread_mutex_lock(&feed->lock);
	return room;
}

/* Whether somebody may be waiting to read it. */
static bool is_news(enum record_type type)
{
	return type == RECORD_SLOW || type == RECORD_TIMEOUT || type == RECORD_LATE ||
	       type == RECORD_BLOCKED || type == RECORD_MARK;
}

/* A record is counted under the lock that stored or dropped it, so the footer always adds up. */
static void settle(struct trace_feed *feed, struct spool *spool, enum record_type type, bool stored)
{
	feed->spool = spool;
	feed->counts.requests += type == RECORD_OP;
	feed->counts.ops += type == RECORD_OP && stored;
	feed->counts.timeouts += type == RECORD_TIMEOUT;
	if (!stored)
		spool_count_drops(spool, type == RECORD_OP, 1);
	else if (is_news(type))
		spool_hurry(spool);
}

struct feeds *feed_owner(const struct trace_feed *feed)
{
	return feed->feeds;
}

const struct encoder *feed_encoder(const struct trace_feed *feed)
{
	return &feed->feeds->encoder;
}

bool feed_put(struct trace_feed *feed, enum record_type type, int64_t time_ns, int32_t pid,
	      char *line, size_t length)
{
	struct line_tag tag = {encoder_time_us(&feed->feeds->encoder, time_ns), pid, length, type};
	bool may_wait = line && !feed->urgent;
	bool stored = true;
	int64_t until_ns = 0;

	if (line)
		memcpy(line, &tag, TAG_SIZE);
	length += TAG_SIZE;
	pthread_mutex_lock(&feed->lock);
	for (struct spool *spool = feed->feeds->spool; spool; spool = feed->feeds->spool) {
		stored = line && store(feed, spool, line, length);
		if (stored || !may_wait) {
			settle(feed, spool, type, stored);
			break;
		}
		may_wait = wait_for_room(feed, spool, length, &until_ns);
	}
	pthread_mutex_unlock(&feed->lock);
	return stored;
}

struct sums *feed_enter_sums(struct trace_feed *feed)
{
	pthread_mutex_lock(&feed->lock);
	struct spool *spool = feed->feeds->spool;
	if (!spool) {
		pthread_mutex_unlock(&feed->lock);
		return NULL;
	}
	feed->spool = spool;
	return spool_sums(spool);
}

void feed_leave_sums(struct trace_feed *feed, bool due_has_changed)
{
	if (due_has_changed)
		spool_note_sums(feed->spool);
	pthread_mutex_unlock(&feed->lock);
}

static void sum_request(struct trace_feed *feed, enum sum_reason reason,
			const struct record_request *request, const struct record_result *result)
{
	struct sums *sums = feed_enter_sums(feed);

	if (sums)
		feed_leave_sums(feed, sums_add_request(sums, reason, request, result));
}

/* One of RESULT and WAIT is given. */
static bool put_request(struct trace_feed *feed, enum record_type type,
			const struct record_request *request, const struct record_result *result,
			const struct record_wait *wait)
{
	const struct encoder *encoder = &feed->feeds->encoder;
	char on_stack[STACK_LINE_SIZE];
	size_t bound = TAG_SIZE + encode_bound(request);
	char *line = bound <= sizeof(on_stack) ? on_stack : malloc(bound);
	size_t length = 0;
	struct record_request without_span;

	if (request->span && !request->name &&
	    !(feed->feeds->categories & CATEGORY_BIT(CATEGORY_APP))) {
		without_span = *request;
		without_span.span = 0;
		request = &without_span;
	}
	if (line && result)
		length = encode_result(line + TAG_SIZE, encoder, type, request, result);
	else if (line && wait)
		length = encode_wait(line + TAG_SIZE, encoder, type, request, wait);
	bool stored = feed_put(feed, type, request->start_ns, request->pid, line, length);
	if (line != on_stack)
		free(line);
	return stored;
}

static bool has_wanted_path(struct trace_feed *feed, const struct record_request *request)
{
	const char *glob = feed->feeds->path_glob;

	pthread_mutex_lock(&feed->lock);
	bool wanted = feed->feeds->spool && (text_path_matches(glob, request->path) ||
					     text_path_matches(glob, request->new_path));
	pthread_mutex_unlock(&feed->lock);
	return wanted;
}

bool trace_op(struct trace_feed *feed, const struct record_request *request,
	      const struct record_result *result)
{
	unsigned categories = feed->feeds->categories;
	struct record_result without_cpu;

	if (!(categories & CATEGORY_BIT(op_table[request->op].category)))
		return false;
	if (feed->feeds->by_path && !has_wanted_path(feed, request))
		return false;
	if (result->cpu_ns >= 0 && !(categories & CATEGORY_BIT(CATEGORY_CPU))) {
		without_cpu = *result;
		without_cpu.cpu_ns = -1;
		result = &without_cpu;
	}

	int64_t least_ns = feed->feeds->min_duration_ns;
	if (result->dur_ns < least_ns && !request->unfinished) {
		sum_request(feed, SUM_QUICK, request, result);
		return false;
	}
	if (!put_request(feed, RECORD_OP, request, result, NULL))
		sum_request(feed, SUM_OVERFLOW, request, result);
	else if (least_ns > 0)
		sum_request(feed, SUM_RECORDED, request, result);
	return true;
}

void trace_lost_ops(struct trace_feed *feed, uint64_t count)
{
	if (count == 0 || !(feed->feeds->categories & CATEGORIES_OF_OPS))
		return;

	pthread_mutex_lock(&feed->lock);
	struct spool *spool = feed->feeds->spool;
	if (spool) {
		feed->spool = spool;
		feed->counts.requests += count;
		spool_count_drops(spool, true, count);
	}
	pthread_mutex_unlock(&feed->lock);
}

void trace_lost_records(struct trace_feed *feed, uint64_t count)
{
	pthread_mutex_lock(&feed->lock);
	if (count > 0 && feed->feeds->spool)
		spool_count_losses(feed->feeds->spool, count);
	pthread_mutex_unlock(&feed->lock);
}

void trace_late(struct trace_feed *feed, const struct record_request *request,
		const struct record_result *result)
{
	put_request(feed, RECORD_LATE, request, result, NULL);
}

void trace_slow(struct trace_feed *feed, const struct record_request *request,
		const struct record_wait *wait)
{
	put_request(feed, RECORD_SLOW, request, NULL, wait);
}

void trace_timeout(struct trace_feed *feed, const struct record_request *request,
		   const struct record_wait *wait)
{
	put_request(feed, RECORD_TIMEOUT, request, NULL, wait);
}

void trace_blocked(struct trace_feed *feed, const struct record_blocked *blocked)
{
	AUTO_FREE char *line = malloc(TAG_SIZE + ENCODE_LINE_MAX);

	feed_put(feed, RECORD_BLOCKED, blocked->start_ns, blocked->pid, line,
		 line ? encode_blocked(line + TAG_SIZE, &feed->feeds->encoder, blocked) : 0);
}

static void put_process(struct trace_feed *feed, const struct record_process *process,
			int64_t time_ns)
{
	char line[TAG_SIZE + ENCODE_PROCESS_MAX];

	feed_put(feed, RECORD_PROCESS, time_ns, process->pid, line,
		 encode_process(line + TAG_SIZE, &feed->feeds->encoder, process, time_ns));
}

void trace_process(struct trace_feed *feed, const struct record_process *process, int64_t now_ns)
{
	struct feeds *feeds = feed->feeds;
	struct known_caller *slot = &feeds->callers[(uint32_t)process->pid % TRACE_CALLERS];

	pthread_mutex_lock(&feeds->callers_lock);
	/* With sums, only the callers that some record names get theirs, from the writer. */
	bool recording = feeds->spool && feeds->min_duration_ns == 0;
	struct known_caller old = *slot;
	bool old_is_lacking = old.process.pid != 0 && old.file != feeds->file;
	old.since_ns = MAX(old.since_ns, feeds->started_ns);
	*slot = (struct known_caller){*process, now_ns, recording ? feeds->file : 0};
	pthread_mutex_unlock(&feeds->callers_lock);
	if (!recording)
		return;

	/* Lines of the caller that loses its slot may still be on their way to the writer. */
	if (old_is_lacking)
		put_process(feed, &old.process, MIN(old.since_ns, now_ns));
	put_process(feed, process, now_ns);

	/* It must not arrive a piece later than the caller's requests on other feeds. */
	if (feeds->rotating)
		collect(feed);
}

bool trace_mark(struct trace_feed *feed, const char *text, int64_t now_ns)
{
	char line[TAG_SIZE + 2 * ENCODE_FIXED_MAX];

	struct sums *sums = feed_enter_sums(feed);
	if (!sums)
		return false;
	sums_cut(sums, now_ns);
	feed_leave_sums(feed, true);
	feed_put(feed, RECORD_MARK, now_ns, 0, line,
		 encode_mark(line + TAG_SIZE, &feed->feeds->encoder, text, now_ns));
	return true;
}
