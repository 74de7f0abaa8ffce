#include "daemon/trace/writer.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "daemon/trace/batch.h"
#include "daemon/trace/pieces.h"
#include "daemon/trace/put.h"

#define TAKEN_MAX (BATCH_BYTES + SPOOL_OVERSHOOT)
#define PIECE_KEY_MAX 32
#define BATCH_MAX (TAKEN_MAX + BATCH_GROWTH + ENCODE_FIXED_MAX + PIECE_KEY_MAX)
#define RETRY_AFTER_NS NS_PER_S
/* Even with no patience, a healthy disk gets the time for a call. */
#define LEAST_PATIENCE_NS (50 * NS_PER_MS)

struct writer {
	atomic_uint references;
	struct writer_links links;
	struct sink sink;
	struct pieces *pieces;        /* null unless it rotates */
	char *header;                 /* for each piece, and for the latest sums */
	struct record_totals counted; /* in all batches */
	struct record_totals earlier; /* in the pieces before this one */
	struct record_ending ending;  /* set before the spool is closed */
	bool has_latest;              /* a file of sums lies beside the sink */
	char *rescue_directory;       /* null unless it is to open its own sink there */

	pthread_mutex_t lock; /* guards what follows */
	pthread_cond_t changed;
	int64_t call_since_ns; /* 0 outside a call on the sink */
	bool held;             /* the header may yet change */
	bool finishing;
	bool discarding;
	bool abandoned;
	bool done;
	struct writer_outcome outcome;

	/* The lines being written. They do not change during a call, so a rescue may copy them. */
	size_t taken_length;
	char taken[TAKEN_MAX]; /* as they came from the spool */
	size_t tail_at;        /* in the batch: of a dropped record or the footer */
	size_t length;
	bool has_footer;
	char batch[];
};

void writer_unref(struct writer *writer)
{
	if (!writer || --writer->references > 0)
		return;
	spool_unref(writer->links.spool);
	pthread_cond_destroy(&writer->changed);
	pthread_mutex_destroy(&writer->lock);
	free(writer->rescue_directory);
	pieces_free(writer->pieces);
	free(writer->header);
	free(writer);
}

static void enter_call(struct writer *writer)
{
	pthread_mutex_lock(&writer->lock);
	writer->call_since_ns = clock_now_ns();
	pthread_mutex_unlock(&writer->lock);
}

/* Returns RESULT, or -ECANCELED if the writer was abandoned meanwhile. */
static int leave_call(struct writer *writer, int result)
{
	pthread_mutex_lock(&writer->lock);
	writer->call_since_ns = 0;
	if (writer->abandoned)
		result = -ECANCELED;
	pthread_mutex_unlock(&writer->lock);
	return result;
}

/* False if the recording is over, and so there is no time for another try. */
static bool pause_before_retry(struct writer *writer)
{
	int64_t until_ns = clock_now_ns() + RETRY_AFTER_NS;

	pthread_mutex_lock(&writer->lock);
	bool again = !writer->finishing;
	while (!writer->finishing && thread_wait_until(&writer->changed, &writer->lock, until_ns))
		continue;
	pthread_mutex_unlock(&writer->lock);
	return again;
}

static int try_batch(struct writer *writer)
{
	enter_call(writer);
	return leave_call(writer, sink_write(&writer->sink, writer->batch, writer->length));
}

/* A full disk is tried again, since the job may well delete what filled it. */
static int recover(struct writer *writer, int r)
{
	spool_set_stuck(writer->links.spool);
	log_message(
		writer->links.log,
		"cannot write the trace to '%s': %s; keeping records in memory while there is room",
		writer->sink.path, strerror(-r));
	while (sink_may_retry(&writer->sink, r) && pause_before_retry(writer))
		r = try_batch(writer);
	if (r == 0)
		log_message(writer->links.log, "the trace '%s' is being written again",
			    writer->sink.path);
	return r;
}

static int write_batch(struct writer *writer)
{
	int r = try_batch(writer);
	if (r < 0 && r != -ECANCELED && !writer->rescue_directory)
		r = recover(writer, r);
	if (r < 0)
		return r;

	writer->length = writer->tail_at = writer->taken_length = 0;
	if (writer->links.extent)
		writer->links.extent->whole_bytes = writer->sink.whole_bytes;
	return 0;
}

static void fill_batch(struct writer *writer, bool takes_sums)
{
	struct spool *spool = writer->links.spool;
	uint64_t ops = 0;
	uint64_t others = 0;

	writer->taken_length = spool_take(spool, writer->taken, BATCH_BYTES, takes_sums);
	writer->length = writer->tail_at =
		batch_compose(writer->links.feeds, writer->batch, writer->taken,
			      writer->taken_length, &writer->counted);
	spool_take_drops(spool, &ops, &others);
	writer->counted.summed = spool_totals(spool).summed;
	writer->counted.dropped_ops += ops;
	writer->counted.dropped_other += others;
	writer->counted.requests = writer->counted.ops + writer->counted.dropped_ops;
	if (ops + others > 0)
		writer->length +=
			encode_dropped(writer->batch + writer->length,
				       &writer->links.feeds->encoder, ops, others, clock_now_ns());
}

/* TOTALS are those of the whole recording. */
static size_t make_footer(const struct writer *writer, char *out, struct record_totals totals,
			  struct record_ending ending)
{
	totals.requests -= writer->earlier.requests;
	totals.ops -= writer->earlier.ops;
	totals.dropped_ops -= writer->earlier.dropped_ops;
	totals.dropped_other -= writer->earlier.dropped_other;
	totals.timeouts -= writer->earlier.timeouts;
	totals.summed -= writer->earlier.summed;
	return encode_footer(out, &writer->links.feeds->encoder, &totals, ending, clock_now_ns());
}

/* The batch holds a header, and nothing else. */
static void number_piece(struct writer *writer, unsigned number)
{
	size_t at = writer->length - strlen("}\n");

	writer->length = writer->tail_at = at + (size_t)snprintf(writer->batch + at, PIECE_KEY_MAX,
								 ",\"piece\":%u}\n", number);
}

static void publish_extent(struct writer *writer)
{
	if (!writer->links.extent)
		return;
	writer->links.extent->whole_bytes = writer->sink.whole_bytes;
	writer->links.extent->fd = writer->sink.regular ? writer->sink.fd : -1;
}

static void retract_extent(struct writer *writer)
{
	if (writer->links.extent)
		writer->links.extent->fd = -1;
}

/* Before its sums are written again, so that no reader has them twice. */
static int remove_latest(struct writer *writer)
{
	if (!writer->has_latest)
		return 0;
	writer->has_latest = false;
	enter_call(writer);
	sink_remove_latest(&writer->sink);
	return leave_call(writer, 0);
}

/* If they cannot be kept beside the trace, they go into it. */
static int advance_sums(struct writer *writer)
{
	struct sums *sums = spool_sums(writer->links.spool);
	size_t length;
	AUTO_FREE char *lines = sums_advance(sums, writer->sink.regular && writer->header, &length);

	if (length == 0)
		return 0;

	AUTO_FREE char *text = malloc(strlen(writer->header) + ENCODE_FIXED_MAX + length);
	int r = -ENOMEM;
	if (text) {
		char *at = LABEL(stpcpy(text, writer->header) - strlen("}\n"), "continues");

		at = put_string(at, writer->sink.name, NAME_MAX);
		if (writer->pieces)
			at = put_unsigned(LABEL(at, "piece"), writer->outcome.pieces);
		at = mempcpy(PUT(at, "}\n"), lines, length);
		enter_call(writer);
		r = leave_call(writer, sink_keep_latest(&writer->sink, text, (size_t)(at - text)));
	}
	writer->has_latest |= r == 0;
	if (r < 0 && r != -ECANCELED)
		sums_advance(sums, false, &length);
	return r == -ECANCELED ? r : 0;
}

/* If no new piece can be had the present one grows, which loses nothing. */
static int rotate(struct writer *writer)
{
	char footer[ENCODE_FIXED_MAX];
	size_t length = make_footer(writer, footer, writer->counted,
				    (struct record_ending){"rotation", -1});

	retract_extent(writer);
	enter_call(writer);
	int r = leave_call(writer, pieces_advance(writer->pieces, &writer->sink, footer, length));
	if (r == -ECANCELED)
		return r;
	publish_extent(writer);
	if (r < 0) {
		log_message(writer->links.log,
			    "cannot begin the piece after '%s', which grows on: %s",
			    writer->sink.path, strerror(-r));
		return 0;
	}

	pthread_mutex_lock(&writer->lock);
	memcpy(writer->outcome.path, writer->sink.path, sizeof(writer->outcome.path));
	writer->outcome.pieces++;
	pthread_mutex_unlock(&writer->lock);
	writer->earlier = writer->counted;
	feeds_begin_file(writer->links.feeds, false);
	writer->length = writer->tail_at = strlen(writer->header);
	memcpy(writer->batch, writer->header, writer->length);
	number_piece(writer, writer->outcome.pieces);
	return write_batch(writer);
}

static void fill_footer(struct writer *writer)
{
	writer->length = make_footer(writer, writer->batch, spool_totals(writer->links.spool),
				     writer->ending);
	writer->has_footer = true;
}

static int write_all(struct writer *writer)
{
	int r = write_batch(writer);

	while (r == 0 && !writer->has_footer) {
		enum spool_task task = spool_next_task(writer->links.spool);

		if (task == SPOOL_COLLECT) {
			feeds_collect(writer->links.feeds);
			continue;
		}
		if (task == SPOOL_SUM) {
			r = advance_sums(writer);
			continue;
		}

		bool rotates = task == SPOOL_WRITE && writer->pieces &&
			       pieces_is_full(writer->pieces, &writer->sink);
		bool takes_sums = sums_have_lines(spool_sums(writer->links.spool));
		if (rotates || takes_sums)
			r = remove_latest(writer);
		if (r == 0 && rotates)
			r = rotate(writer);
		if (r < 0)
			break;
		if (task == SPOOL_WRITE)
			fill_batch(writer, takes_sums);
		else
			fill_footer(writer);
		r = write_batch(writer);
	}
	return r;
}

static int open_rescue(struct writer *writer)
{
	enter_call(writer);
	int r = leave_call(writer, sink_open_temporary(&writer->sink, writer->rescue_directory));
	if (r == 0)
		memcpy(writer->outcome.path, writer->sink.path, sizeof(writer->outcome.path));
	return r;
}

/* Even after a failure the file stays open until the end, which may yet ask for its removal. */
static void close_sink(struct writer *writer, int r)
{
	pthread_mutex_lock(&writer->lock);
	while (!writer->finishing)
		pthread_cond_wait(&writer->changed, &writer->lock);
	if (!writer->abandoned) {
		writer->outcome.error = r;
		writer->outcome.footer_written = r == 0;
		retract_extent(writer);
	}
	bool discarding = writer->discarding;
	writer->call_since_ns = clock_now_ns();
	pthread_mutex_unlock(&writer->lock);

	int synced = 0;
	if (discarding)
		sink_remove(&writer->sink);
	else if (writer->sink.fd >= 0)
		synced = sink_sync(&writer->sink);
	sink_close(&writer->sink);

	pthread_mutex_lock(&writer->lock);
	if (r == 0)
		writer->outcome.error = synced;
	writer->done = true;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

static void await_header(struct writer *writer)
{
	pthread_mutex_lock(&writer->lock);
	while (writer->held && !writer->finishing)
		pthread_cond_wait(&writer->changed, &writer->lock);
	writer->held = false;
	pthread_mutex_unlock(&writer->lock);
}

static void *run(void *argument)
{
	struct writer *writer = argument;
	int r = writer->rescue_directory ? open_rescue(writer) : 0;

	await_header(writer);
	if (writer->pieces)
		number_piece(writer, 1);
	close_sink(writer, r < 0 ? r : write_all(writer));
	writer_unref(writer);
	return NULL;
}

static struct writer *writer_new(const struct writer_links *links, const char *header)
{
	size_t length = strlen(header);
	struct writer *writer = calloc(1, sizeof(*writer) + length + BATCH_MAX);
	if (!writer)
		return NULL;

	writer->references = 1;
	writer->links = *links;
	writer->sink = SINK_NONE;
	spool_ref(links->spool);
	pthread_mutex_init(&writer->lock, NULL);
	pthread_cond_init(&writer->changed, NULL);
	memcpy(writer->batch, header, length + 1);
	writer->length = writer->tail_at = length;
	return writer;
}

static int launch(struct writer *writer, struct writer **started)
{
	writer->references = 2;
	int r = thread_start(NULL, "flowfs-trace", run, writer);
	if (r == 0) {
		*started = writer;
		return 0;
	}
	retract_extent(writer);
	writer->references = 1;
	writer_unref(writer);
	return r;
}

int writer_start(struct writer **writer, const struct writer_links *links, const struct sink *sink,
		 const char *header, const struct trace_settings *settings)
{
	struct writer *new = writer_new(links, header);
	if (!new)
		return -ENOMEM;

	new->header = strdup(header);
	new->pieces = settings->rotate_size ? pieces_new(settings, sink) : NULL;
	if (!new->header || (settings->rotate_size && !new->pieces)) {
		writer_unref(new);
		return -ENOMEM;
	}
	new->sink = *sink;
	new->held = settings->header_waits;
	new->outcome.pieces = 1;
	memcpy(new->outcome.path, sink->path, sizeof(new->outcome.path));
	publish_extent(new);
	return launch(new, writer);
}

int writer_start_rescue(struct writer **writer, const struct writer *failed, const char *directory,
			const char *header)
{
	struct writer *new = writer_new(&failed->links, header);
	if (!new)
		return -ENOMEM;

	size_t tail = failed->length - failed->tail_at;
	if (failed->pieces)
		number_piece(new, failed->outcome.pieces);
	feeds_begin_file(new->links.feeds, false);
	new->length += batch_compose(new->links.feeds, new->batch + new->length, failed->taken,
				     failed->taken_length, &new->counted);
	memcpy(new->batch + new->length, failed->batch + failed->tail_at, tail);
	new->length += tail;
	new->earlier = failed->earlier;
	new->ending = failed->ending;
	new->has_footer = failed->has_footer;
	new->links.extent = NULL;
	new->rescue_directory = strdup(directory);
	if (new->rescue_directory)
		return launch(new, writer);
	writer_unref(new);
	return -ENOMEM;
}

void writer_release(struct writer *writer, char *header)
{
	pthread_mutex_lock(&writer->lock);
	if (writer->held && header && strlen(header) <= writer->length + BATCH_BYTES) {
		writer->length = writer->tail_at = strlen(header);
		memcpy(writer->batch, header, writer->length);
		free(writer->header);
		writer->header = header;
	} else {
		free(header);
	}
	writer->held = false;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

void writer_path(struct writer *writer, char path[PATH_MAX])
{
	pthread_mutex_lock(&writer->lock);
	memcpy(path, writer->outcome.path, PATH_MAX);
	pthread_mutex_unlock(&writer->lock);
}

void writer_set_ending(struct writer *writer, struct record_ending ending)
{
	writer->ending = ending;
}

void writer_discard(struct writer *writer)
{
	pthread_mutex_lock(&writer->lock);
	writer->discarding = true;
	pthread_mutex_unlock(&writer->lock);
}

void writer_finish(struct writer *writer, int64_t patience_ns, struct writer_outcome *outcome)
{
	patience_ns = MIN(MAX(patience_ns, LEAST_PATIENCE_NS), INT64_MAX / 2);

	pthread_mutex_lock(&writer->lock);
	writer->finishing = true;
	pthread_cond_broadcast(&writer->changed);
	while (!writer->done && !writer->abandoned) {
		int64_t now_ns = clock_now_ns();
		int64_t since_ns = writer->call_since_ns ? writer->call_since_ns : now_ns;

		if (now_ns - since_ns >= patience_ns)
			writer->abandoned = true;
		else
			thread_wait_until(&writer->changed, &writer->lock, since_ns + patience_ns);
	}
	*outcome = writer->outcome;
	if (writer->abandoned && outcome->error == 0)
		outcome->error = -ETIMEDOUT;
	retract_extent(writer);
	pthread_mutex_unlock(&writer->lock);
}
