/*
 * An asynchronous call is recorded when the program learns its result, and lasts from its
 * submission until then. It is in progress, for deadlines, while a thread waits for it.
 */
#include "library/calls/async.h"

#include <aio.h>
#include <sys/uio.h>

#define PENDING_SLOTS 16384

struct pending {
	const void
		*_Atomic block; /* the program's, by which it is known; null if the slot is free */
	const void *context;    /* null for POSIX aio */
	int fd;
	enum op op;
	bool datasync;
	int64_t offset;
	uint64_t size;
	int64_t start_ns;
	int64_t awaited_ns; /* since when threads have waited for it in vain, or 0 */
};

/* A library in other people's programs has nowhere else to keep these. */
static struct pending table[PENDING_SLOTS];
static atomic_uint used; /* slots, from the first; the rest have never been */
static atomic_uint pending_count;

/* The table is only as long as the deepest queue has been. */
static struct pending *find(const void *block)
{
	for (unsigned i = 0; block && pending_count > 0 && i < used; i++)
		if (atomic_load_explicit(&table[i].block, memory_order_relaxed) == block)
			return &table[i];
	return NULL;
}

static void drop(struct pending *pending)
{
	if (pending && atomic_exchange(&pending->block, NULL))
		pending_count--;
}

static void add(const void *block, struct pending pending)
{
	if (!call_traced_file(pending.fd))
		return;
	drop(find(block));
	pending.start_ns = system_now_ns();
	for (unsigned i = 0; i < PENDING_SLOTS; i++) {
		const void *none = NULL;

		if (table[i].block ||
		    !atomic_compare_exchange_strong(&table[i].block, &none, block))
			continue;
		memcpy(&table[i].context, &pending.context,
		       sizeof(pending) - sizeof(pending.block));
		for (unsigned end = used;
		     end <= i && !atomic_compare_exchange_weak(&used, &end, i + 1);)
			continue;
		pending_count++;
		return;
	}
	calls_tell_unseen(UNSEEN_RAW_CALLS, call_traced_file(pending.fd));
}

static bool show(struct call *call, const struct pending *pending, unsigned traits)
{
	struct open_file *file = call_traced_file(pending->fd);
	const struct call_values values = {
		.op = pending->op,
		.has = pending->op == OP_FSYNC || pending->offset < 0 ? 0 : HAS_OFFSET | HAS_SIZE,
		.traits = traits | CALL_ASYNCHRONOUS | (pending->datasync ? CALL_DATASYNC : 0),
		.offset = pending->offset,
		.size = pending->size,
	};

	if (!file || !call_prepare_on_file(call, file, &values))
		return false;
	call_publish(call);
	return true;
}

static void complete(const void *block, long result)
{
	struct pending *pending = find(block);
	struct call call = {0};

	if (pending && show(&call, pending, 0)) {
		call.frame->entry.start_ns = pending->start_ns;
		call.frame->entry.cpu_ns = -1;
		call_record(&call, result);
	}
	drop(pending);
}

static void await(struct call *call, struct pending *pending)
{
	if (!pending || !show(call, pending, CALL_HELD))
		return;
	pending->awaited_ns = pending->awaited_ns ?: call->frame->entry.start_ns;
	call->frame->entry.start_ns = pending->awaited_ns;
}

static void add_block(const void *context, const struct iocb *block)
{
	unsigned command = block->aio_lio_opcode;
	bool is_vector = command == IOCB_CMD_PREADV || command == IOCB_CMD_PWRITEV;
	const struct iovec *parts = (const struct iovec *)(uintptr_t)block->aio_buf;
	struct pending pending = {
		.context = context,
		.fd = (int)block->aio_fildes,
		.op = command == IOCB_CMD_PREAD || command == IOCB_CMD_PREADV     ? OP_READ
		      : command == IOCB_CMD_PWRITE || command == IOCB_CMD_PWRITEV ? OP_WRITE
										  : OP_FSYNC,
		.datasync = command == IOCB_CMD_FDSYNC,
		.offset = block->aio_offset,
		.size = is_vector ? 0 : block->aio_nbytes,
	};

	for (size_t i = 0;
	     is_vector && i < MIN(block->aio_nbytes, UIO_MAXIOV) && paths_is_readable(parts); i++)
		pending.size += parts[i].iov_len;
	if (is_vector || command <= IOCB_CMD_FDSYNC)
		add(block, pending);
}

/* Without O_DIRECT, the kernel does the work in the submission itself. */
void submission_begin(struct call *call, const void *context, long count, struct iocb **list)
{
	struct pending *first = NULL;

	for (long i = 0;
	     i < count && calls_are_on() && paths_is_readable(list) && paths_is_readable(list[i]);
	     i++) {
		add_block(context, list[i]);
		first = first ?: find(list[i]);
	}
	if (first && show(call, first, 0))
		call_heed_rules(call);
}

void submission_end(struct call *call, long count, struct iocb **list, long result)
{
	call_discard(call);
	for (long i = MAX(result, 0); i < count && pending_count > 0 && paths_is_readable(list);
	     i++) {
		if (i == 0 && result != -EAGAIN)
			complete(list[i], result);
		else
			drop(find(list[i]));
	}
}

void reaping_begin(struct call *call, const void *context)
{
	struct pending *oldest = NULL;

	for (unsigned i = 0; pending_count > 0 && i < used; i++)
		if (table[i].block && table[i].context == context &&
		    (!oldest || table[i].start_ns < oldest->start_ns))
			oldest = &table[i];
	await(call, oldest);
}

void reaping_end(struct call *call, const struct io_event *events, long result)
{
	call_discard(call);
	for (long i = 0; i < result && pending_count > 0; i++)
		complete((const void *)(uintptr_t)events[i].obj, events[i].res);
}

DEFINE(int, io_submit, (void *context, long count, struct iocb **list))
{
	struct call call = {0};

	submission_begin(&call, context, count, list);
	int result = call.fault ? -call.fault : NEXT(io_submit)(context, count, list);
	submission_end(&call, count, list, result);
	return result;
}

#define REAPING void *context, long least, long most, struct io_event *events, void *patience

WRAP_AROUND(int, -1, io_getevents, (REAPING), (context, least, most, events, patience),
	    reaping_begin(&call, context), reaping_end(&call, events, result))
WRAP_AROUND(int, -1, io_pgetevents, (REAPING, void *mask),
	    (context, least, most, events, patience, mask), reaping_begin(&call, context),
	    reaping_end(&call, events, result))

static void add_posix(const struct aiocb *block, enum op op, bool datasync)
{
	add(block, (struct pending){.fd = block->aio_fildes,
				    .op = op,
				    .datasync = datasync,
				    .offset = block->aio_offset,
				    .size = block->aio_nbytes});
}

static void submitted(const struct aiocb *block, int result)
{
	if (result < 0)
		drop(find(block));
}

/* These two members are what aio_error() and aio_return() give. */
static void look_at(const struct aiocb *block)
{
	int error = block ? __atomic_load_n(&block->__error_code, __ATOMIC_ACQUIRE) : EINPROGRESS;

	if (error != EINPROGRESS)
		complete(block, error ? -error : block->__return_value);
}

static void list_begin(struct call *call, const struct aiocb *const *list, int count, bool submits,
		       bool waits)
{
	struct pending *first = NULL;

	for (int i = 0; i < count; i++) {
		if (submits && list[i] && list[i]->aio_lio_opcode != LIO_NOP)
			add_posix(list[i], list[i]->aio_lio_opcode == LIO_READ ? OP_READ : OP_WRITE,
				  false);
		first = first || !list[i] ? first : find(list[i]);
	}
	if (waits)
		await(call, first);
}

static void list_end(struct call *call, const struct aiocb *const *list, int count)
{
	call_discard(call);
	for (int i = 0; i < count; i++)
		look_at(list[i]);
}

#define WRAP_POSIX(bits)                                                                           \
	WRAP_AROUND(int, -1, aio_read##bits, (struct aiocb * block), (block),                      \
		    add_posix(block, OP_READ, false), submitted(block, result))                    \
	WRAP_AROUND(int, -1, aio_write##bits, (struct aiocb * block), (block),                     \
		    add_posix(block, OP_WRITE, false), submitted(block, result))                   \
	WRAP_AROUND(int, -1, aio_fsync##bits, (int how, struct aiocb *block), (how, block),        \
		    add_posix(block, OP_FSYNC, how == O_DSYNC), submitted(block, result))          \
	WRAP_AROUND(int, -1, aio_error##bits, (const struct aiocb *block), (block), ,              \
		    look_at(result == EINPROGRESS ? NULL : block))                                 \
	WRAP_AROUND(ssize_t, -1, aio_return##bits, (struct aiocb * block), (block),                \
		    look_at(block), )                                                              \
	WRAP_AROUND(int, -1, aio_suspend##bits,                                                    \
		    (const struct aiocb *const *list, int count, const void *patience),            \
		    (list, count, patience), list_begin(&call, list, count, false, true),          \
		    list_end(&call, list, count))                                                  \
	WRAP_AROUND(int, -1, lio_listio##bits,                                                     \
		    (int how, const struct aiocb *const *list, int count, void *event),            \
		    (how, list, count, event),                                                     \
		    list_begin(&call, list, count, true, how == LIO_WAIT),                         \
		    list_end(&call, list, count))

WRAP_POSIX()
WRAP_POSIX(64)

#define WRAP_URING(function)                                                                       \
	WRAP_AROUND(int, -1, function,                                                             \
		    (unsigned size, void *ring, void *how, void *memory, size_t room),             \
		    (size, ring, how, memory, room), ,                                             \
		    if (result >= 0 && calls_are_on()) calls_tell_unseen(UNSEEN_IO_URING, NULL))

WRAP_URING(io_uring_setup)
WRAP_URING(io_uring_queue_init)
WRAP_URING(io_uring_queue_init_params)
WRAP_URING(io_uring_queue_init_mem)
