#include "daemon/trace/spans.h"

#include "base/clock.h"
#include "daemon/trace/encode_span.h"
#include "daemon/trace/feed.h"
#include "daemon/trace/put.h"

static bool is_wanted(const struct feeds *feeds, int64_t end_ns)
{
	return feeds->categories & CATEGORY_BIT(CATEGORY_APP) && end_ns >= feeds->started_ns;
}

void trace_spans_before_stop(struct trace_feed *feed, void (*conclude)(void *), void *context)
{
	feed_owner(feed)->conclude = conclude;
	feed_owner(feed)->conclude_context = context;
}

bool trace_sums_quick_spans(const struct trace_feed *feed)
{
	return feed_owner(feed)->min_duration_ns > 0;
}

static void sum_span(struct trace_feed *feed, enum sum_reason reason,
		     const struct record_span *span)
{
	struct sums *sums = feed_enter_sums(feed);

	if (sums)
		feed_leave_sums(feed, sums_add_span(sums, reason, span));
}

void trace_span(struct trace_feed *feed, struct record_span *span)
{
	const struct feeds *feeds = feed_owner(feed);
	char line[TAG_SIZE + ENCODE_SPAN_MAX];
	struct sums *sums =
		is_wanted(feeds, span->start_ns + span->dur_ns) ? feed_enter_sums(feed) : NULL;

	if (!sums)
		return;
	span->inner = sums_take_inner(sums, span->flow);
	feed_leave_sums(feed, false);
	if (!span->open && span->dur_ns < feeds->min_duration_ns)
		sum_span(feed, SUM_QUICK, span);
	else if (!feed_put(feed, RECORD_SPAN, span->start_ns, span->pid, line,
			   encode_span(line + TAG_SIZE, &feeds->encoder, span)))
		sum_span(feed, SUM_OVERFLOW, span);
}

void trace_link(struct trace_feed *feed, const struct record_span *link)
{
	const struct feeds *feeds = feed_owner(feed);
	char line[TAG_SIZE + ENCODE_FIXED_MAX];

	if (is_wanted(feeds, link->start_ns))
		feed_put(feed, RECORD_LINK, link->start_ns, link->pid, line,
			 encode_link(line + TAG_SIZE, &feeds->encoder, link));
}

void trace_functions(struct trace_feed *feed, int32_t pid, const char *list, size_t length)
{
	const struct feeds *feeds = feed_owner(feed);
	int64_t now_ns = clock_now_ns();

	if (!is_wanted(feeds, now_ns))
		return;

	AUTO_FREE char *line = malloc(TAG_SIZE + ENCODE_FUNCTIONS_BOUND(length));
	size_t size =
		line ? encode_functions(line + TAG_SIZE, &feeds->encoder, pid, list, length, now_ns)
		     : 0;

	/* The writer needs no type of its own for it. */
	feed_put(feed, RECORD_SPAN, now_ns, pid, line, size);
}

/* To the writer it is like a mark: news, and of no caller. */
void trace_unseen(struct trace_feed *feed, const struct record_unseen *unseen)
{
	AUTO_FREE char *line = malloc(TAG_SIZE + ENCODE_LINE_MAX);

	feed_put(feed, RECORD_MARK, unseen->time_ns, 0, line,
		 line ? encode_unseen(line + TAG_SIZE, feed_encoder(feed), unseen) : 0);
}

void trace_layout(struct trace_feed *feed, json_t *keys, int64_t time_ns)
{
	const struct encoder *encoder = feed_encoder(feed);
	size_t length = json_dumpb(keys, NULL, 0, JSON_COMPACT | JSON_EMBED);
	size_t bound = ENCODE_FIXED_MAX + length;
	AUTO_FREE char *line = bound <= ENCODE_LINE_MAX ? malloc(TAG_SIZE + bound) : NULL;
	size_t size = 0;

	time_ns = MAX(time_ns, feed_owner(feed)->started_ns);
	if (line) {
		char *at = put_time(PUT(line + TAG_SIZE, "{\"type\":\"layout\""), encoder, time_ns);

		at = PUT(put_host(at, encoder), ",");
		size = end_line(line + TAG_SIZE,
				at + json_dumpb(keys, at, length, JSON_COMPACT | JSON_EMBED));
	}
	feed_put(feed, RECORD_SPAN, time_ns, 0, line, size);
}

bool trace_lost_spans(struct trace_feed *feed, uint64_t count)
{
	if (count == 0 || !is_wanted(feed_owner(feed), INT64_MAX))
		return false;
	trace_lost_records(feed, count);
	return true;
}

json_t *trace_span_to_json(const struct trace_feed *feed, const struct record_span *span)
{
	char line[ENCODE_SPAN_MAX];

	return json_loadb(line, encode_span(line, feed_encoder(feed), span), 0, NULL);
}
