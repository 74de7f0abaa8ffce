#include "base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

#define PREFIX "flowfs: "
#define DEBUG_PREFIX PREFIX "debug: "
#define LINE_SIZE (20 * KIB) /* holds two paths of the greatest length */
#define QUEUE_SIZE (1024 * KIB)
#define DEBUG_SHARE (QUEUE_SIZE / 2)
#define NOTICE_SIZE 128
#define FREE_PATIENCE_NS (200 * NS_PER_MS)

struct log {
	log_sink *sink;
	void *context;
	pthread_t thread;

	pthread_mutex_t lock; /* guards what follows; never held while the sink runs */
	pthread_cond_t work;
	pthread_cond_t drained;
	char *queue; /* one of the buffers; the thread empties the other */
	size_t queued;
	uint64_t dropped;
	bool started;
	bool delivering;
	bool closing;
	bool orphaned;

	char buffers[2][QUEUE_SIZE + NOTICE_SIZE];
};

static bool has_prefix(const char *line, size_t length, const char *prefix)
{
	return length >= strlen(prefix) && memcmp(line, prefix, strlen(prefix)) == 0;
}

static size_t first_line_length(const char *lines, size_t length)
{
	const char *end = memchr(lines, '\n', length);

	return end ? (size_t)(end - lines) + 1 : length;
}

/* Pieces within PIPE_BUF do not mingle with the output of others who share a pipe. */
static size_t piece_length(const char *lines, size_t length)
{
	const char *end = memrchr(lines, '\n', MIN(length, PIPE_BUF));

	return end ? (size_t)(end - lines) + 1 : first_line_length(lines, length);
}

static void deliver(struct log *log)
{
	char *lines = log->queue;
	size_t length = log->queued;

	if (log->dropped > 0)
		length += (size_t)snprintf(
			lines + length, NOTICE_SIZE,
			PREFIX "%" PRIu64 " messages were dropped: the log did not keep up\n",
			log->dropped);
	log->queue = log->buffers[lines == log->buffers[0]];
	log->queued = 0;
	log->dropped = 0;
	log->delivering = true;
	while (length > 0 && !log->closing) {
		size_t piece = piece_length(lines, length);

		pthread_mutex_unlock(&log->lock);
		log->sink(log->context, lines, piece);
		pthread_mutex_lock(&log->lock);
		lines += piece;
		length -= piece;
	}
	log->delivering = false;
	pthread_cond_broadcast(&log->drained);
}

static void destroy(struct log *log)
{
	pthread_cond_destroy(&log->work);
	pthread_cond_destroy(&log->drained);
	pthread_mutex_destroy(&log->lock);
	free(log);
}

static void *run(void *argument)
{
	struct log *log = argument;

	pthread_mutex_lock(&log->lock);
	log->started = true;
	pthread_cond_broadcast(&log->drained);
	while (!log->closing) {
		if (log->queued > 0 || log->dropped > 0)
			deliver(log);
		else
			pthread_cond_wait(&log->work, &log->lock);
	}
	bool orphaned = log->orphaned;
	pthread_mutex_unlock(&log->lock);
	if (orphaned)
		destroy(log);
	return NULL;
}

struct log *log_new(log_sink *sink, void *context)
{
	struct log *log = calloc(1, sizeof(*log));
	if (!log)
		return NULL;

	log->sink = sink;
	log->context = context;
	log->queue = log->buffers[0];
	pthread_mutex_init(&log->lock, NULL);
	pthread_cond_init(&log->work, NULL);
	pthread_cond_init(&log->drained, NULL);
	if (thread_start(&log->thread, "flowfs-log", run, log) < 0) {
		destroy(log);
		return NULL;
	}
	return log;
}

static void enqueue(struct log *log, const char *line, size_t length)
{
	size_t limit = has_prefix(line, length, DEBUG_PREFIX) ? DEBUG_SHARE : QUEUE_SIZE;

	pthread_mutex_lock(&log->lock);
	if (log->queued + length <= limit) {
		memcpy(log->queue + log->queued, line, length);
		log->queued += length;
	} else {
		log->dropped++;
	}
	pthread_cond_signal(&log->work);
	pthread_mutex_unlock(&log->lock);
}

PRINTF_LIKE(3, 0)
static void compose(struct log *log, const char *prefix, const char *format, va_list arguments)
{
	char raw[LINE_SIZE];
	char line[LINE_SIZE];
	int saved_errno = errno;
	char *text = stpcpy(raw, prefix);

	vsnprintf(text, sizeof(raw) - (size_t)(text - raw), format, arguments);
	size_t length = strlen(text_printable(line, sizeof(line), raw));
	line[length] = '\n';
	enqueue(log, line, length + 1);
	errno = saved_errno;
}

void log_message(struct log *log, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(log, PREFIX, format, arguments);
	va_end(arguments);
}

void log_debug(struct log *log, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(log, DEBUG_PREFIX, format, arguments);
	va_end(arguments);
}

void log_relay(struct log *log, const char *lines, size_t length)
{
	for (size_t at = 0, line; at < length; at += line) {
		line = first_line_length(lines + at, length - at);
		enqueue(log, lines + at, line);
	}
}

static bool is_drained(const struct log *log)
{
	return log->started && log->queued == 0 && log->dropped == 0 && !log->delivering;
}

bool log_flush(struct log *log, int64_t timeout_ns)
{
	int64_t until_ns = clock_now_ns() + timeout_ns;

	pthread_mutex_lock(&log->lock);
	while (!is_drained(log) && thread_wait_until(&log->drained, &log->lock, until_ns))
		continue;
	bool drained = is_drained(log);
	pthread_mutex_unlock(&log->lock);
	return drained;
}

void log_free(struct log *log)
{
	if (!log)
		return;
	log_flush(log, FREE_PATIENCE_NS);

	pthread_mutex_lock(&log->lock);
	pthread_t thread = log->thread;
	bool stuck = log->delivering;
	log->closing = true;
	log->orphaned = stuck;
	pthread_cond_signal(&log->work);
	pthread_mutex_unlock(&log->lock);

	if (stuck) {
		pthread_detach(thread);
		return;
	}
	pthread_join(thread, NULL);
	destroy(log);
}

void log_sink_fd(void *context, const char *lines, size_t length)
{
	struct pollfd out = {.fd = *(const int *)context, .events = POLLOUT};

	while (length > 0) {
		long written = or_errno(write(out.fd, lines, length));

		if (written > 0) {
			lines += written;
			length -= (size_t)written;
		} else if (written == -EAGAIN) {
			/* Launchers such as mpirun leave a shared stderr non-blocking. */
			poll(&out, 1, -1);
		} else if (written != -EINTR) {
			return;
		}
	}
}

void log_sink_syslog(void *context, const char *lines, size_t length)
{
	(void)context;
	for (size_t at = 0, size; at < length; at += size) {
		const char *line = lines + at;

		size = first_line_length(line, length - at);
		/* syslog adds the program's name itself. */
		size_t skip = has_prefix(line, size, PREFIX) ? strlen(PREFIX) : 0;
		int level = has_prefix(line, size, DEBUG_PREFIX) ? LOG_DEBUG : LOG_WARNING;
		syslog(LOG_DAEMON | level, "%.*s", (int)(size - skip), line + skip);
	}
}
