#include "library/calls/streams.h"

#include <stdio_ext.h>

#include "library/calls/libc.h"

/* Flags of glibc's FILE, which the macros in old programs have fixed for good. */
#define UNBUFFERED 0x2
#define IN_PUSHBACK 0x100
#define LINE_BUFFERED 0x200
#define APPENDING 0x1000
#define OF_A_FILE 0x2000

/* NOLINTBEGIN(bugprone-reserved-identifier): the C library's */
extern FILE *_IO_list_all;
void _IO_list_lock(void);
void _IO_list_unlock(void);
/* NOLINTEND(bugprone-reserved-identifier) */

int stream_descriptor(const FILE *stream)
{
	return stream && stream->_flags & OF_A_FILE ? stream->_fileno : -1;
}

static size_t unwritten(const FILE *stream)
{
	return (size_t)(stream->_IO_write_ptr - stream->_IO_write_base);
}

static size_t unread(const FILE *stream)
{
	return (size_t)(stream->_IO_read_end - stream->_IO_read_ptr) +
	       (stream->_flags & IN_PUSHBACK
			? (size_t)(stream->_IO_save_end - stream->_IO_save_base)
			: 0);
}

static void unlock(void *stream)
{
	funlockfile(stream);
}

/* The lock is given back if the thread is cancelled in the call, or jumps out of it. */
static bool take(struct stream_call *call, FILE *stream)
{
	int fd = stream_descriptor(stream);
	struct open_file *file = call_traced_file(fd);

	call->stream = NULL;
	call->transfer = (struct transfer){.fd = fd};
	if (!file)
		return false;
	if (stream->_mode > 0) {
		calls_tell_unseen(UNSEEN_RAW_CALLS, file);
		return false;
	}
	file->position = POSITION_ASKED;
	flockfile(stream);
	libc_push_cleanup(&call->unlocking, unlock, stream);
	call->stream = stream;
	call->transfer.call.file = file;
	call->flags = stream->_flags;
	call->error = errno;
	if (call->flags & _IO_ERR_SEEN)
		errno = 0;
	return true;
}

/* A rule can only hit a call that is SURE to reach the store. */
static void show(struct stream_call *call, enum op op, bool sure)
{
	struct call *inner = &call->transfer.call;

	if (!call_prepare_on_file(inner, inner->file, &(struct call_values){.op = op}))
		return;
	call_publish(inner);
	if (sure)
		call_heed_rules(inner);
	if (inner->fault) {
		call->stream->_flags |= _IO_ERR_SEEN;
		if (op == OP_WRITE)
			call->stream->_IO_write_ptr = call->stream->_IO_write_base;
	}
}

/* The mark of an error stays on a stream, and then only errno tells of the next. */
static bool has_failed(const struct stream_call *call)
{
	return call->transfer.call.fault ||
	       (call->flags & _IO_ERR_SEEN ? errno : call->stream->_flags & _IO_ERR_SEEN);
}

static void finish(struct stream_call *call, long moved)
{
	struct call *inner = &call->transfer.call;
	int seen = call->stream->_flags & ~call->flags;
	bool failed = has_failed(call);

	if (inner->frame && (moved > 0 || failed || seen & _IO_EOF_SEEN)) {
		struct call_values *values = &inner->frame->values;

		call_stop_clock(inner);
		moved = failed ? 0 : MAX(moved, 0);
		long position = SYSTEM(lseek, call->transfer.fd, 0, SEEK_CUR);
		values->offset = position - moved;
		values->size = (uint64_t)moved;
		values->has = HAS_SIZE | (values->offset >= 0 ? HAS_OFFSET : 0);
		inner->file->traced = position != -ESPIPE;
		if (inner->file->traced)
			call_record(inner, failed ? -(errno ?: EIO) : moved);
	}
	call_discard(inner);
	if (call->flags & _IO_ERR_SEEN && errno == 0)
		errno = call->error;
	libc_pop_cleanup(&call->unlocking);
	funlockfile(call->stream);
}

void stream_begin_output(struct stream_call *call, FILE *stream, size_t size)
{
	if (!take(call, stream))
		return;

	bool eager = stream->_flags & (UNBUFFERED | LINE_BUFFERED);
	size_t room = (size_t)(stream->_IO_buf_end - stream->_IO_buf_base) ?: BUFSIZ;
	call->buffered = unwritten(stream);
	if (eager || size >= (size_t)(stream->_IO_write_end - stream->_IO_write_ptr))
		show(call, OP_WRITE,
		     stream->_flags & UNBUFFERED ||
			     (size != UNKNOWN_SIZE && call->buffered + size > room));
}

void stream_end_output(struct stream_call *call, size_t taken)
{
	if (call->stream)
		finish(call, (long)(call->buffered + taken - unwritten(call->stream)));
}

/* It flushes when it is given EOF, and no other tracer counts that as a call of the program's. */
DEFINE(int, __overflow, (FILE * stream, int byte))
{
	struct stream_call call;

	if (take(&call, stream)) {
		call.buffered = unwritten(stream);
		show(&call, OP_WRITE,
		     byte == EOF || stream->_IO_write_ptr == stream->_IO_buf_end ? call.buffered > 0
										 : false);
	}

	int result = UNLESS_FAULT(call.transfer.call, EOF, NEXT(__overflow)(stream, byte));
	stream_end_output(&call, byte != EOF && result != EOF);
	return result;
}

int stream_flush(FILE *stream)
{
	struct open_file *file = call_traced_file(stream_descriptor(stream));

	if (file && stream->_mode > 0)
		calls_tell_unseen(UNSEEN_RAW_CALLS, file);
	return file && stream->_mode <= 0 && unwritten(stream) > 0 ? wrap___overflow(stream, EOF)
								   : 0;
}

int streams_flush(bool at_exit)
{
	int result = 0;

	_IO_list_lock();
	for (FILE *stream = _IO_list_all; stream; stream = stream->_chain) {
		if (!call_traced_file(stream_descriptor(stream)) ||
		    (at_exit && ftrylockfile(stream) != 0))
			continue;
		result |= stream_flush(stream);
		if (at_exit)
			funlockfile(stream);
	}
	_IO_list_unlock();
	return result;
}

void stream_begin_input(struct stream_call *call, FILE *stream, size_t size, int delimiter)
{
	stream_flush(stream);
	if (!take(call, stream))
		return;

	bool is_open_ended = size == UNKNOWN_SIZE && delimiter == EOF;
	size_t ready = (size_t)(stream->_IO_read_end - stream->_IO_read_ptr);
	call->buffered = unread(stream);
	if (size <= call->buffered ||
	    (delimiter != EOF && ready && memchr(stream->_IO_read_ptr, delimiter, ready)))
		return;
	show(call, OP_READ,
	     !(stream->_flags & _IO_EOF_SEEN) && (!is_open_ended || call->buffered == 0));

	/* Such a call may not say how much it has taken. */
	if (delimiter == EOF && size > 1)
		call->kernel_at = SYSTEM(lseek, call->transfer.fd, 0, SEEK_CUR);
}

void stream_end_input(struct stream_call *call, size_t given)
{
	const FILE *stream = call->stream;

	if (stream && given != UNKNOWN_SIZE)
		finish(call, (long)(unread(stream) + given - call->buffered));
	else if (stream)
		finish(call, SYSTEM(lseek, call->transfer.fd, 0, SEEK_CUR) - call->kernel_at);
}

/* A flush of ours would change what the seek reads, so the write is left to it. */
void stream_begin_seek(struct stream_call *call, FILE *stream)
{
	if (!take(call, stream))
		return;
	call->buffered = unwritten(stream);
	call->kernel_at = stream->_offset;
	if (call->buffered)
		call->kernel_at = SYSTEM(lseek, call->transfer.fd, 0, SEEK_CUR) +
				  (stream->_IO_write_base - stream->_IO_read_end);
	show(call, call->buffered ? OP_WRITE : OP_READ, call->buffered);
}

void stream_end_seek(struct stream_call *call)
{
	const FILE *stream = call->stream;
	struct call *inner = &call->transfer.call;
	if (!stream)
		return;

	bool has_written = call->buffered > unwritten(stream) && !has_failed(call);
	if (has_written && inner->frame) {
		struct call_values *values = &inner->frame->values;

		values->offset = call->kernel_at;
		values->size = call->buffered;
		values->has = HAS_SIZE | (values->offset >= 0 ? HAS_OFFSET : 0);
		call_record(inner, (long)call->buffered);
		show(call, OP_READ, false);
	}
	finish(call, has_written || (!call->buffered && stream->_offset != call->kernel_at)
			     ? stream->_IO_read_end - stream->_IO_read_base
			     : 0);
}

int stream_flush_appended(FILE *stream)
{
	const struct open_file *file = call_traced_file(stream_descriptor(stream));

	return file && (file->appends || stream->_flags & APPENDING) ? stream_flush(stream) : 0;
}
