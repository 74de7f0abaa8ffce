/*
 * Records as lines of strict JSON, written by hand because this runs on every request.
 *
 * Each function writes one line, with its newline and no terminator, and returns its length. None
 * checks for room: OUT must hold ENCODE_FIXED_MAX bytes, or for a request its encode_bound().
 */
#pragma once

#include <stddef.h>

#include "flowfs/record.h"

#define ENCODE_HOST_MAX 64
#define ENCODE_WORD_MAX 127 /* lock, action and wchan are cut to this many bytes */
#define ENCODE_FIXED_MAX 4096
#define ENCODE_PROCESS_MAX 1280 /* with every byte of host, comm, job and step escaped */
/* Longer strings than record.h allows are cut, so that no line is longer than this. */
#define ENCODE_LINE_MAX                                                                            \
	(ENCODE_FIXED_MAX + 8 * (2 * RECORD_PATH_MAX + 4096 + 3 * 256 + SPAN_VALUES_BYTES +        \
				 sizeof(struct record_stack)))

/* What all records of a mount share. */
struct encoder {
	int64_t epoch_offset_ns;
	size_t host_length;
	char host[16 + 6 * ENCODE_HOST_MAX]; /* the key and its value, ready to copy */
};

struct record_totals {
	uint64_t requests;
	uint64_t ops;
	uint64_t dropped_ops;
	uint64_t dropped_other;
	uint64_t timeouts;
	uint64_t summed; /* requests in sum records */
};

struct record_ending {
	const char *cut_by; /* null if the mount ends too */
	int status;         /* negative if there is none */
};

void encoder_init(struct encoder *encoder, const char *host, int64_t epoch_offset_ns);
int64_t encoder_time_us(const struct encoder *encoder, int64_t monotonic_ns);

size_t encode_bound(const struct record_request *request);

/* TYPE is RECORD_OP or RECORD_LATE. */
size_t encode_result(char *out, const struct encoder *encoder, enum record_type type,
		     const struct record_request *request, const struct record_result *result)
	__attribute__((nonnull));
/* TYPE is RECORD_SLOW or RECORD_TIMEOUT. */
size_t encode_wait(char *out, const struct encoder *encoder, enum record_type type,
		   const struct record_request *request, const struct record_wait *wait)
	__attribute__((nonnull));
/* This one needs ENCODE_LINE_MAX. */
size_t encode_blocked(char *out, const struct encoder *encoder,
		      const struct record_blocked *blocked);
/* And so does this. */
size_t encode_unseen(char *out, const struct encoder *encoder, const struct record_unseen *unseen);
size_t encode_process(char *out, const struct encoder *encoder,
		      const struct record_process *process, int64_t now_ns);
/* This one needs twice ENCODE_FIXED_MAX. */
size_t encode_mark(char *out, const struct encoder *encoder, const char *text, int64_t now_ns);
size_t encode_dropped(char *out, const struct encoder *encoder, uint64_t ops, uint64_t others,
		      int64_t now_ns);
size_t encode_footer(char *out, const struct encoder *encoder, const struct record_totals *totals,
		     struct record_ending ending, int64_t now_ns);
