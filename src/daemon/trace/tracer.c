#include "daemon/trace/tracer.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "daemon/trace/header.h"
#include "daemon/trace/writer.h"

#define DISCARD_PATIENCE_NS NS_PER_S
#define RESCUE_PATIENCE_NS (2 * NS_PER_S)

struct tracer {
	struct log *log;
	struct trace_extent *extent;
	char host[ENCODE_HOST_MAX + 1];
	atomic_uint recordings;
	struct feeds feeds;

	/* Orders starts and stops, and guards what follows. Not held while a file is opened. */
	pthread_mutex_t control;
	pthread_cond_t stopped;
	bool retired;
	int status;            /* once it is retired */
	struct writer *writer; /* null unless recording */
	json_t *header;
	struct trace_follower follower;
};

struct tracer *tracer_new(struct log *log, struct trace_extent *extent)
{
	struct tracer *tracer = calloc(1, sizeof(*tracer));
	char host[HOST_NAME_MAX + 1] = "";

	if (!tracer)
		return NULL;
	tracer->log = log;
	tracer->extent = extent;
	if (extent)
		extent->fd = -1;
	gethostname(host, sizeof(host));
	text_printable(tracer->host, sizeof(tracer->host), host);
	encoder_init(&tracer->feeds.encoder, tracer->host,
		     clock_read_ns(CLOCK_REALTIME) - clock_now_ns());
	LIST_INIT(&tracer->feeds.list);
	pthread_mutex_init(&tracer->feeds.lock, NULL);
	pthread_mutex_init(&tracer->feeds.callers_lock, NULL);
	pthread_mutex_init(&tracer->control, NULL);
	pthread_cond_init(&tracer->stopped, NULL);
	return tracer;
}

void tracer_free(struct tracer *tracer)
{
	if (!tracer)
		return;
	tracer_stop(tracer, DISCARD_PATIENCE_NS, NULL);
	pthread_mutex_destroy(&tracer->feeds.lock);
	pthread_mutex_destroy(&tracer->feeds.callers_lock);
	pthread_mutex_destroy(&tracer->control);
	pthread_cond_destroy(&tracer->stopped);
	free(tracer);
}

static int refuse_second_trace(struct error *error)
{
	return error_set(error, -EBUSY, "a trace is being recorded already; stop it first");
}

static int begin(struct tracer *tracer, const struct trace_settings *settings,
		 const struct sink *sink, struct error *error)
{
	if (tracer->retired)
		return error_set(error, -ESHUTDOWN, "the mount is ending");
	if (tracer->writer)
		return refuse_second_trace(error);

	json_auto_t *header = header_new(&tracer->feeds.encoder, tracer->host, settings->categories,
					 settings->header);
	if (header && settings->min_duration_ns > 0)
		json_object_set_new(header, "sums", json_true());
	if (header && settings->annotate)
		settings->annotate(header, settings->categories);

	AUTO_FREE char *line = header ? header_line(header, NULL) : NULL;
	struct spool *spool =
		line ? spool_new(settings->buffer_size, tracer->log, &tracer->feeds.encoder) : NULL;
	if (!spool)
		return error_set(error, -ENOMEM,
				 "no memory for a trace buffer of %s; lower --buffer-size",
				 units_size(settings->buffer_size).text);

	struct writer_links links = {spool, &tracer->feeds, tracer->log, tracer->extent};
	int r = writer_start(&tracer->writer, &links, sink, line, settings);
	if (r < 0) {
		spool_unref(spool);
		return error_set(error, r, "cannot start the trace's writer: %s", strerror(-r));
	}
	tracer->header = json_incref(header);
	tracer->recordings++;
	if (settings->started) {
		settings->started->recording = tracer->recordings;
		memcpy(settings->started->path, sink->path, sizeof(sink->path));
	}
	snprintf(tracer->feeds.path_glob, sizeof(tracer->feeds.path_glob), "%s",
		 settings->path_glob ? settings->path_glob : "");
	tracer->feeds.by_path = settings->path_glob != NULL;
	tracer->feeds.min_duration_ns = settings->min_duration_ns;
	tracer->feeds.rotating = settings->rotate_size != 0;
	feeds_begin_file(&tracer->feeds, true);
	tracer->feeds.spool = spool;
	tracer->feeds.categories = settings->categories;
	if (tracer->follower.started)
		tracer->follower.started(tracer->follower.context, settings->categories);
	return 0;
}

void tracer_follow(struct tracer *tracer, const struct trace_follower *follower)
{
	pthread_mutex_lock(&tracer->control);
	tracer->follower = *follower;
	if (tracer->writer && follower->started)
		follower->started(follower->context, tracer->feeds.categories);
	pthread_mutex_unlock(&tracer->control);
}

int tracer_start(struct tracer *tracer, const struct trace_settings *settings, struct error *error)
{
	struct sink sink;

	if (tracer->feeds.spool)
		return refuse_second_trace(error);
	int r = sink_open(&sink, settings, tracer->host, error);
	if (r < 0)
		return r;

	pthread_mutex_lock(&tracer->control);
	r = begin(tracer, settings, &sink, error);
	pthread_mutex_unlock(&tracer->control);
	if (r < 0) {
		sink_remove(&sink);
		sink_close(&sink);
	}
	return r;
}

void tracer_complete_header(struct tracer *tracer, json_t *extra)
{
	pthread_mutex_lock(&tracer->control);
	if (tracer->writer) {
		header_extend(tracer->header, extra);
		writer_release(tracer->writer, header_line(tracer->header, NULL));
	}
	pthread_mutex_unlock(&tracer->control);
}

static const char *describe_failure(int error)
{
	return error == -ETIMEDOUT ? "it does not respond" : strerror(-error);
}

/* The rescue has a writer of its own, because $TMPDIR may lie on the same hung disk. */
static void rescue(struct tracer *tracer, int cause, struct trace_summary *summary)
{
	const char *directory = getenv("TMPDIR");
	AUTO_FREE char *header = header_line(tracer->header, summary->path);
	struct writer_outcome outcome = {.error = -ENOMEM};
	struct writer *writer = NULL;

	if (!directory || !*directory)
		directory = "/tmp";
	if (header)
		outcome.error = writer_start_rescue(&writer, tracer->writer, directory, header);
	if (writer)
		writer_finish(writer, RESCUE_PATIENCE_NS, &outcome);
	writer_unref(writer);

	snprintf(summary->rescued, sizeof(summary->rescued), "%s",
		 outcome.footer_written ? outcome.path : "");
	if (outcome.footer_written)
		log_message(tracer->log,
			    "the trace '%s' is incomplete (%s); the rest is saved in '%s'",
			    summary->path, describe_failure(cause), summary->rescued);
	else
		log_message(
			tracer->log,
			"the trace '%s' is incomplete (%s), and the rest could not be saved in '%s' (%s); set TMPDIR to a working directory",
			summary->path, describe_failure(cause), directory,
			describe_failure(outcome.error));
}

static void conclude(struct tracer *tracer, const struct record_totals *totals,
		     const struct writer_outcome *outcome, struct trace_summary *summary)
{
	*summary = (struct trace_summary){
		.requests = totals->requests,
		.ops = totals->ops,
		.dropped = totals->dropped_ops + totals->dropped_other,
		.timeouts = totals->timeouts,
		.pieces = outcome->pieces,
		/* A slow sync is no loss, but a failed one is. */
		.complete = outcome->footer_written &&
			    (outcome->error == 0 || outcome->error == -ETIMEDOUT),
	};
	snprintf(summary->path, sizeof(summary->path), "%s", outcome->path);

	if (!outcome->footer_written)
		rescue(tracer, outcome->error, summary);
	else if (outcome->error < 0)
		log_message(tracer->log, "the trace '%s' was written, but is not safe on disk: %s",
			    summary->path, describe_failure(outcome->error));
	if (summary->dropped > 0)
		log_message(tracer->log, "the trace '%s' lacks %" PRIu64 " dropped records",
			    summary->path, summary->dropped);
}

/* With a null SUMMARY the trace is discarded. */
static int end(struct tracer *tracer, int64_t patience_ns, struct trace_summary *summary)
{
	struct writer_outcome outcome;

	if (!tracer->writer)
		return -ENOENT;
	if (tracer->follower.stopping)
		tracer->follower.stopping(tracer->follower.context);
	feeds_conclude(&tracer->feeds);
	if (!summary)
		writer_discard(tracer->writer);
	writer_set_ending(tracer->writer, tracer->retired
						  ? (struct record_ending){NULL, tracer->status}
						  : (struct record_ending){"stop", -1});

	tracer->feeds.categories = 0;
	struct spool *spool = atomic_exchange(&tracer->feeds.spool, NULL);
	feeds_collect(&tracer->feeds);
	spool_close(spool);
	writer_finish(tracer->writer, patience_ns, &outcome);

	struct record_totals totals = spool_totals(spool);
	if (summary)
		conclude(tracer, &totals, &outcome, summary);
	spool_unref(spool);
	writer_unref(tracer->writer);
	json_decref(tracer->header);
	tracer->writer = NULL;
	tracer->header = NULL;
	pthread_cond_broadcast(&tracer->stopped);
	return 0;
}

int tracer_stop(struct tracer *tracer, int64_t patience_ns, struct trace_summary *summary)
{
	struct trace_summary unwanted;

	pthread_mutex_lock(&tracer->control);
	int r = end(tracer, patience_ns, summary ? summary : &unwanted);
	pthread_mutex_unlock(&tracer->control);
	return r;
}

void tracer_stop_at(struct tracer *tracer, unsigned recording, int64_t until_ns,
		    int64_t patience_ns)
{
	struct trace_summary unwanted;

	pthread_mutex_lock(&tracer->control);
	while (tracer->writer && tracer->recordings == recording) {
		if (clock_now_ns() >= until_ns)
			end(tracer, patience_ns, &unwanted);
		else
			thread_wait_until(&tracer->stopped, &tracer->control, until_ns);
	}
	pthread_mutex_unlock(&tracer->control);
}

void tracer_retire(struct tracer *tracer, int status)
{
	pthread_mutex_lock(&tracer->control);
	tracer->retired = true;
	tracer->status = status;
	pthread_mutex_unlock(&tracer->control);
}

unsigned tracer_recordings(const struct tracer *tracer)
{
	return tracer->recordings;
}

void tracer_discard(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->control);
	end(tracer, DISCARD_PATIENCE_NS, NULL);
	pthread_mutex_unlock(&tracer->control);
}

unsigned tracer_categories(const struct tracer *tracer)
{
	return tracer->feeds.categories;
}

const char *tracer_host(const struct tracer *tracer)
{
	return tracer->host;
}

struct trace_feed *trace_feed_new(struct tracer *tracer, bool urgent)
{
	return feeds_add(&tracer->feeds, urgent);
}

json_t *tracer_wait_to_json(const struct tracer *tracer, const struct record_request *request,
			    const struct record_wait *wait)
{
	AUTO_FREE char *line = malloc(encode_bound(request));
	if (!line)
		return NULL;

	size_t length = encode_wait(line, &tracer->feeds.encoder, RECORD_SLOW, request, wait);
	return json_loadb(line, length, 0, NULL);
}

json_t *tracer_blocked_to_json(const struct tracer *tracer, const struct record_blocked *blocked)
{
	AUTO_FREE char *line = malloc(ENCODE_LINE_MAX);

	return line ? json_loadb(line, encode_blocked(line, &tracer->feeds.encoder, blocked), 0,
				 NULL)
		    : NULL;
}

json_t *tracer_state_to_json(struct tracer *tracer)
{
	/* Whoever holds it is starting or stopping the recording. */
	if (pthread_mutex_trylock(&tracer->control) != 0)
		return json_null();

	json_t *state = json_null();
	if (tracer->writer) {
		struct record_totals totals = spool_totals(tracer->feeds.spool);
		char path[PATH_MAX];

		writer_path(tracer->writer, path);
		state = json_pack("{s:o,s:I}", "path", printable_json(path), "dropped",
				  (json_int_t)totals.dropped_ops +
					  (json_int_t)totals.dropped_other);
	}
	pthread_mutex_unlock(&tracer->control);
	return state;
}
