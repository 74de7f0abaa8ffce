/*
 * Messages that never make their sender wait. They go into a bounded queue, and a thread of the
 * log's own hands them to a sink that may block for ever. What does not fit is dropped and counted,
 * and the count is reported once there is room. Debug lines never crowd out other messages.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

struct log;

/* Gets one or more whole lines, each beginning with "flowfs: " and ending with a newline. */
typedef void log_sink(void *context, const char *lines, size_t length);

struct log *log_new(log_sink *sink, void *context);

/* Control characters are escaped, so a message is one line. Debug lines are marked "debug: ". */
void log_message(struct log *log, const char *format, ...) PRINTF_LIKE(2, 3);
void log_debug(struct log *log, const char *format, ...) PRINTF_LIKE(2, 3);

/* Queues lines as another log's sink got them. */
void log_relay(struct log *log, const char *lines, size_t length);

/* Waits until the sink has taken everything and its thread rests. False after TIMEOUT_NS. */
bool log_flush(struct log *log, int64_t timeout_ns);

/* If the sink is stuck, the log's thread frees the log when it gets loose. */
void log_free(struct log *log);

/* Ready sinks. The first takes a pointer to a descriptor as its context; the second takes none. */
void log_sink_fd(void *context, const char *lines, size_t length);
void log_sink_syslog(void *context, const char *lines, size_t length);
