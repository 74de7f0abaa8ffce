/*
 * The C library makes a stream's transfers itself, past any wrapper. What a call has taken or
 * given, and how full the buffer is before and after it, tell how many bytes have moved.
 */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "library/calls/transfers.h"

#define UNKNOWN_SIZE SIZE_MAX

struct stream_call {
	struct transfer transfer;
	FILE *stream; /* null unless it is traced, and then locked */
	size_t buffered;
	off64_t kernel_at;
	int flags;
	int error; /* errno before the call */
	struct _pthread_cleanup_buffer unlocking;
};

/* SIZE is what the call will take from the program. */
void stream_begin_output(struct stream_call *call, FILE *stream, size_t size);
void stream_end_output(struct stream_call *call, size_t taken);

/* The call will give the program SIZE bytes at most, and stop after DELIMITER unless that is EOF.
 */
void stream_begin_input(struct stream_call *call, FILE *stream, size_t size, int delimiter);
void stream_end_input(struct stream_call *call, size_t given);

void stream_begin_seek(struct stream_call *call, FILE *stream);
void stream_end_seek(struct stream_call *call);

/* Writes what a traced stream has buffered, as the call that follows would. EOF if that fails. */
int stream_flush(FILE *stream);

/* The same, if only the write itself can tell where the bytes land. */
int stream_flush_appended(FILE *stream);

/* The same for every stream. AT_EXIT passes over those that another thread has locked. */
int streams_flush(bool at_exit);

/* Its descriptor, or -1 if it is a stream in memory. */
int stream_descriptor(const FILE *stream);
