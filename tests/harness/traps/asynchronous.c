/* POSIX aio and libaio. */
#include "traps.h"

#include <aio.h>
#include <libaio.h>

enum {
	DEPTH = 32
};

static long outcome(struct aiocb *block)
{
	while (aio_error(block) == EINPROGRESS)
		aio_suspend(&(const struct aiocb *){block}, 1, NULL);
	return aio_return(block);
}

SCENARIO(posix_aio)
{
	int fd = used("f");
	struct aiocb block = {.aio_fildes = fd, .aio_buf = buffer, .aio_nbytes = 7};

	for (block.aio_offset = 5; block.aio_offset < 100; block.aio_offset += 20) {
		MUST(aio_write(&block) == 0);
		WROTE(outcome(&block));
	}
	MUST(aio_fsync(O_SYNC, &block) == 0);
	SHOW(outcome(&block));
	block.aio_offset = 90;
	GOT((aio_read(&block), outcome(&block)));
	block.aio_fildes = open("f", O_RDONLY);
	MUST(aio_write(&block) == 0);
	SHOW(outcome(&block));
}

SCENARIO(posix_aio_lists)
{
	int fd = used("f");
	struct aiocb blocks[DEPTH];
	struct aiocb *list[DEPTH + 1] = {NULL};

	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < DEPTH; i++) {
			blocks[i] = (struct aiocb){.aio_fildes = fd,
						   .aio_lio_opcode = LIO_WRITE,
						   .aio_buf = buffer,
						   .aio_nbytes = i + 1,
						   .aio_offset = i * 100L};
			list[i] = &blocks[i];
		}
		MUST(lio_listio(round ? LIO_NOWAIT : LIO_WAIT, list, DEPTH + 1, NULL) == 0);
		for (int i = 0; i < DEPTH; i++)
			WROTE(outcome(&blocks[i]));
	}
}

SCENARIO(libaio_queue)
{
	int fd = (used("f"), open("f", O_RDWR | O_DIRECT));
	io_context_t context = NULL;
	struct iocb blocks[DEPTH];
	struct iocb *list[DEPTH];
	struct io_event events[DEPTH];
	struct iovec parts[] = {{buffer, PAGE}, {buffer + PAGE, PAGE}};

	MUST(io_setup(DEPTH, &context) == 0);
	for (int i = 0; i < DEPTH; i++) {
		list[i] = &blocks[i];
		if (i % 2)
			io_prep_pwritev(list[i], fd, parts, 2, PAGE * 3 * i);
		else
			io_prep_pwrite(list[i], fd, buffer, PAGE, PAGE * 3 * i);
	}
	SHOW(io_submit(context, DEPTH, list));
	MUST(io_getevents(context, DEPTH, DEPTH, events, NULL) == DEPTH);
	for (int i = 0; i < DEPTH; i++)
		events[0].res += i ? events[i].res : 0;
	WROTE(events[0].res);

	io_prep_pread(list[0], fd, buffer, 2 * PAGE, PAGE);
	io_prep_pwrite(list[1], -1, buffer, PAGE, 0);
	SHOW(io_submit(context, 2, list));
	MUST(io_getevents(context, 1, DEPTH, events, NULL) == 1);
	GOT(events[0].res);
	SHOW(io_destroy(context));
}
