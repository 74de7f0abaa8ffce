/* A log whose lines a test can read, and whose sink it can hold up by taking the gate. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "unit.h"

struct capture {
	struct log *log;
	pthread_mutex_t gate;
	FILE *stream;
	char *text;
	size_t length;
};

static inline void capture_sink(void *context, const char *lines, size_t length)
{
	struct capture *capture = context;

	pthread_mutex_lock(&capture->gate);
	fwrite(lines, 1, length, capture->stream);
	pthread_mutex_unlock(&capture->gate);
}

static inline void capture_open(struct capture *capture)
{
	pthread_mutex_init(&capture->gate, NULL);
	capture->stream = open_memstream(&capture->text, &capture->length);
	capture->log = log_new(capture_sink, capture);
	assert_non_null(capture->log);
}

static inline const char *capture_text(struct capture *capture)
{
	assert_true(log_flush(capture->log, 30 * NS_PER_S));
	pthread_mutex_lock(&capture->gate);
	fflush(capture->stream);
	pthread_mutex_unlock(&capture->gate);
	return capture->text;
}

static inline void capture_close(struct capture *capture)
{
	capture_text(capture);
	log_free(capture->log);
	fclose(capture->stream);
	free(capture->text);
}
