#include "library/calls/transfers.h"

#include <linux/stat.h>
#include <stdarg.h>

/* A FIFO's transfers never reach the store, and their waits are not its fault. */
static bool has_position(struct open_file *file, int fd, int64_t *position)
{
	if (file->position == POSITION_KEPT && file_keeps_position(file)) {
		*position = atomic_load_explicit(&file->offset, memory_order_relaxed);
		return true;
	}

	*position = SYSTEM(lseek, fd, 0, SEEK_CUR);
	if (*position == -ESPIPE)
		file->traced = false;
	if (*position >= 0 && file->position == POSITION_UNTRIED) {
		file->offset = *position;
		file->position = POSITION_KEPT;
	}
	return *position >= 0;
}

void transfer_start(struct transfer *transfer, struct open_file *file, enum op op, size_t size,
		    int64_t offset)
{
	struct call *call = &transfer->call;
	const struct call_values asked = {.op = op, .has = size ? HAS_SIZE : 0, .size = size};

	if (!call_prepare_on_file(call, file, &asked))
		return;

	/* To ask for a shared position is to wait for another's transfer, so the call is shown
	 * first. */
	struct call_values *values = &call->frame->values;
	call_publish(call);
	transfer->moves = offset == AT_POSITION;
	transfer->appends = op == OP_WRITE && (transfer->appends || file->appends);
	if (transfer->moves && !has_position(file, transfer->fd, &offset) && !file->traced) {
		call_discard(call);
		return;
	}
	values->offset = offset;
	values->has |= offset >= 0 && !transfer->appends ? HAS_OFFSET : 0;
	call_heed_rules(call);
}

void transfer_finish(struct transfer *transfer, long result)
{
	struct call *call = &transfer->call;
	struct call_values *values = &call->frame->values;

	if (result > 0 && transfer->moves && transfer->appends) {
		call_stop_clock(call);
		call->file->offset = SYSTEM(lseek, transfer->fd, 0, SEEK_CUR);
		values->offset = call->file->offset - result;
		values->has |= values->offset >= 0 ? HAS_OFFSET : 0;
	} else if (result > 0 && transfer->appends) {
		struct statx file = {0};

		call_stop_clock(call);
		SYSTEM(statx, transfer->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE,
		       &file);
		values->offset = (int64_t)file.stx_size - result;
		values->has |= values->offset >= 0 ? HAS_OFFSET : 0;
	} else if (result > 0 && transfer->moves) {
		int64_t before = atomic_fetch_add(&call->file->offset, result);

		if (file_keeps_position(call->file))
			values->offset = before;
	}
	values->has |= HAS_SIZE;
	values->size = MAX(values->size, (uint64_t)MAX(result, 0));
	call_record(call, result < 0 ? -errno : result);
}

void transfer_end_vector(struct transfer *transfer, long result, const struct iovec *parts,
			 int count)
{
	for (int i = 0; transfer->call.frame && result >= 0 && i < count; i++)
		transfer->call.frame->values.size += parts[i].iov_len;
	transfer_end(transfer, result);
}

static int64_t offset_at(const int64_t *offset)
{
	return !offset ? AT_POSITION : paths_is_readable(offset) ? *offset : 0;
}

void copy_begin(struct copy *copy, int from, const int64_t *from_offset, int to,
		const int64_t *to_offset, size_t size)
{
	struct open_file *source = call_traced_file(from), *target = call_traced_file(to);
	struct call *call = &copy->transfer.call;

	*copy = (struct copy){.transfer.fd = source ? from : to};
	if (source)
		transfer_start(&copy->transfer, source, target ? OP_COPY_FILE_RANGE : OP_READ, size,
			       offset_at(from_offset));
	if (target && !call->frame) {
		copy->transfer.fd = to;
		transfer_start(&copy->transfer, target, OP_WRITE, size, offset_at(to_offset));
	} else if (target) {
		struct call_values *values = &call->frame->values;

		values->new_offset = offset_at(to_offset);
		if (to_offset || has_position(target, to, &values->new_offset))
			values->has |= HAS_NEW_OFFSET;
		if (target->traced)
			call_add_text(call, file_path(target));
		else
			values->op = OP_READ;
		copy->target = to_offset ? NULL : target;
	}
}

void copy_end(struct copy *copy, long result)
{
	if (copy->target && result > 0)
		copy->target->offset += result;
	transfer_end(&copy->transfer, result);
}

/* As on a mount, only these reach the store. */
void seek_begin(struct call *call, int fd, int64_t offset, int whence)
{
	if (whence == SEEK_END)
		call_begin(call, FD(fd), DOES(STAT));
	else if (whence > SEEK_END)
		call_begin(call, FD(fd),
			   DOES(LSEEK, .has = HAS_FLAGS | (offset >= 0 ? HAS_OFFSET : 0),
				.flags = (uint32_t)whence, .offset = offset));
}

void seek_end(struct call *call, int fd, long result)
{
	struct open_file *file = result < 0 ? NULL : call_traced_file(fd);

	if (file) {
		atomic_store_explicit(&file->offset, result, memory_order_relaxed);
		file->position = MAX(file->position, POSITION_KEPT);
	}
	call_end(call, result);
}

#define WRAP_TRANSFER(name, op, parameters, arguments, size, offset, rw_flags, end)                \
	DEFINE(ssize_t, name, parameters)                                                          \
	{                                                                                          \
		struct transfer transfer;                                                          \
		transfer_begin(&transfer, OP_##op, fd, size, offset, rw_flags);                    \
		ssize_t result = UNLESS_FAULT(transfer.call, -1, NEXT(name) arguments);            \
		end;                                                                               \
		return result;                                                                     \
	}

#define WRAP_PLAIN(name, op, parameters, arguments, offset)                                        \
	WRAP_TRANSFER(name, op, parameters, arguments, size, offset, 0,                            \
		      transfer_end(&transfer, result))
#define WRAP_VECTOR(name, op, parameters, arguments, offset, rw_flags)                             \
	WRAP_TRANSFER(name, op, parameters, arguments, 0, offset, rw_flags,                        \
		      transfer_end_vector(&transfer, result, parts, count))

#define BUFFER int fd, void *buffer, size_t size
#define VECTOR int fd, const struct iovec *parts, int count

#define WRAP_DIRECTION(verb, op)                                                                   \
	WRAP_PLAIN(verb, op, (BUFFER), (fd, buffer, size), AT_POSITION)                            \
	WRAP_VECTOR(verb##v, op, (VECTOR), (fd, parts, count), AT_POSITION, 0)                     \
	WRAP_PLACED(verb, op, )                                                                    \
	WRAP_PLACED(verb, op, 64)                                                                  \
	WRAP_VECTOR(p##verb##v2, op, (VECTOR, off_t at, int flags), (fd, parts, count, at, flags), \
		    at, flags)                                                                     \
	WRAP_VECTOR(p##verb##v64v2, op, (VECTOR, off_t at, int flags),                             \
		    (fd, parts, count, at, flags), at, flags)
#define WRAP_PLACED(verb, op, bits)                                                                \
	WRAP_PLAIN(p##verb##bits, op, (BUFFER, off_t at), (fd, buffer, size, at), at)              \
	WRAP_VECTOR(p##verb##v##bits, op, (VECTOR, off_t at), (fd, parts, count, at), at, 0)

WRAP_DIRECTION(read, READ)
WRAP_DIRECTION(write, WRITE)
WRAP_PLAIN(__read_chk, READ, (BUFFER, size_t room), (fd, buffer, size, room), AT_POSITION)
WRAP_PLAIN(__pread_chk, READ, (BUFFER, off_t at, size_t room), (fd, buffer, size, at, room), at)
WRAP_PLAIN(__pread64_chk, READ, (BUFFER, off_t at, size_t room), (fd, buffer, size, at, room), at)
WRAP_TRANSFER(vdprintf, WRITE, (int fd, const char *format, va_list rest), (fd, format, rest), 0,
	      AT_POSITION, 0, transfer_end(&transfer, (int)result))
WRAP_TRANSFER(__vdprintf_chk, WRITE, (int fd, int level, const char *format, va_list rest),
	      (fd, level, format, rest), 0, AT_POSITION, 0, transfer_end(&transfer, (int)result))
WRAP_VARIADIC(dprintf, (int fd, const char *format, ...), wrap_vdprintf(fd, format, rest))
WRAP_VARIADIC(__dprintf_chk, (int fd, int level, const char *format, ...),
	      wrap___vdprintf_chk(fd, level, format, rest))

#define WRAP_COPY(name, parameters, arguments, from_offset, to_offset)                             \
	DEFINE(ssize_t, name, parameters)                                                          \
	{                                                                                          \
		struct copy copy;                                                                  \
		copy_begin(&copy, from, from_offset, to, to_offset, size);                         \
		ssize_t result = UNLESS_FAULT(copy.transfer.call, -1, NEXT(name) arguments);       \
		copy_end(&copy, result);                                                           \
		return result;                                                                     \
	}

#define BOTH_ENDS int from, int64_t *from_at, int to, int64_t *to_at, size_t size, unsigned flags

WRAP_COPY(copy_file_range, (BOTH_ENDS), (from, from_at, to, to_at, size, flags), from_at, to_at)
WRAP_COPY(splice, (BOTH_ENDS), (from, from_at, to, to_at, size, flags), from_at, to_at)
WRAP_COPY(sendfile, (int to, int from, int64_t *at, size_t size), (to, from, at, size), at, NULL)
WRAP_COPY(sendfile64, (int to, int from, int64_t *at, size_t size), (to, from, at, size), at, NULL)

#define WRAP_SEEK(name)                                                                            \
	WRAP_AROUND(off_t, -1, name, (int fd, off_t offset, int whence), (fd, offset, whence),     \
		    seek_begin(&call, fd, offset, whence), seek_end(&call, fd, result))

WRAP_SEEK(lseek)
WRAP_SEEK(lseek64)
