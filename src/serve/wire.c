/*
 * The places where we speak the FUSE protocol past libfuse: features that libfuse 3.14 cannot ask
 * for, and answers that must not wait for one of its locks.
 */
#include <string.h>
#include <sys/uio.h>

#include "base/thread.h"
#include "serve/internal.h"

#define OVER_IO_URING (UINT64_C(1) << 41) /* Linux 6.14 */

/* Hung writeback and readahead occupy these slots, and a healthy file needs one too. */
#define MAX_BACKGROUND 2048

static uint64_t wanted_flags(const struct config *config)
{
	uint64_t flags = FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_BIG_WRITES |
			 FUSE_ATOMIC_O_TRUNC | FUSE_DONT_MASK | FUSE_ASYNC_DIO | FUSE_MAX_PAGES |
			 FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_HAS_IOCTL_DIR |
			 FUSE_INIT_EXT | DIRECT_IO_ALLOW_MMAP;

	if (config->cache != CACHE_NONE)
		flags |= FUSE_AUTO_INVAL_DATA;
	if (config->cache == CACHE_WRITEBACK)
		flags |= FUSE_WRITEBACK_CACHE;
	if (config->allow_other)
		flags |= FUSE_POSIX_ACL;
	return flags;
}

static void amend_greeting(const struct server *server, struct fuse_init_out *greeting)
{
	uint64_t flags = (wanted_flags(server->setup.config) |
			  (server->setup.ring_table ? OVER_IO_URING : 0)) &
			 server->offered_flags;

	greeting->flags = (uint32_t)flags;
	greeting->flags2 = (uint32_t)(flags >> 32);
	greeting->max_write = MIB;
	greeting->max_pages = MAX_TRANSFER / server->page_size;
	greeting->max_background = MAX_BACKGROUND;
	greeting->congestion_threshold = MAX_BACKGROUND;
}

static void amend_answer(const struct worker *worker, const struct iovec *body)
{
	uint32_t opcode = worker->message->opcode;

	if (opcode == FUSE_INIT && body->iov_len >= sizeof(struct fuse_init_out)) {
		amend_greeting(worker->server, body->iov_base);
	} else if (opcode == FUSE_OPEN || opcode == FUSE_CREATE) {
		struct fuse_open_out *open =
			(void *)((char *)body->iov_base + body->iov_len - sizeof(*open));

		if (open->open_flags & FOPEN_DIRECT_IO) {
			open->open_flags |= FOPEN_PARALLEL_DIRECT_WRITES;
			old_kernel_see_open(&worker->server->old_kernel, worker->server->setup.log,
					    worker->message);
		}
	}
}

static ssize_t send_message(int fd, struct iovec *parts, int count, void *userdata)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	struct worker *worker = worker_current();

	(void)userdata;
	if (worker && header->unique != 0 && header->error == 0 && count == 2)
		amend_answer(worker, &parts[1]);
	if (worker && worker->on_ring && header->unique != 0)
		return ring_answer(worker, parts, count);
	return writev(fd, parts, count);
}

/* libfuse insists on this hook, though the workers read for themselves. */
static ssize_t read_message(int fd, void *buffer, size_t size, void *userdata)
{
	(void)userdata;
	return read(fd, buffer, size);
}

int wire_attach(struct server *server)
{
	static const struct fuse_custom_io hooks = {.writev = send_message, .read = read_message};

	server->fd = fuse_session_fd(server->setup.session);
	return fuse_session_custom_io(server->setup.session, &hooks, server->fd);
}

static void note_greeting(struct server *server, const struct fuse_init_in *greeting)
{
	server->offered_flags = greeting->flags;
	if (greeting->flags & FUSE_INIT_EXT)
		server->offered_flags |= (uint64_t)greeting->flags2 << 32;
	old_kernel_init(&server->old_kernel, greeting->minor, server->offered_flags);
}

static void finish_greeting(struct server *server)
{
	if (server->setup.ring_table && server->offered_flags & OVER_IO_URING) {
		if (keeper_start(server) < 0)
			server_raise(server, &server->disconnected);
		return;
	}
	if (server->setup.ring_table)
		log_message(server->setup.log,
			    "the kernel did not offer the ring transport: using /dev/fuse");
	server_raise(server, &server->ready);
}

void wire_dispatch(struct worker *worker, size_t length)
{
	struct server *server = worker->server;
	struct fuse_in_header *message = worker->message;
	uint32_t opcode = message->opcode;

	if (opcode == FUSE_INTERRUPT) {
		const struct fuse_interrupt_in *interrupt = (void *)(message + 1);

		watchdog_note_interrupt(&server->watchdog, interrupt->unique);
		return;
	}
	if (opcode == FUSE_INIT)
		note_greeting(server, (void *)(message + 1));
	old_kernel_see_request(&server->old_kernel, server->setup.log, message);

	/* The two have the same arguments and answer, and every libfuse knows CREATE. */
	worker->tmpfile = opcode == FUSE_TMPFILE;
	if (worker->tmpfile)
		message->opcode = FUSE_CREATE;

	fuse_session_process_buf(server->setup.session,
				 &(struct fuse_buf){.mem = message, .size = length});
	if (opcode == FUSE_INIT)
		finish_greeting(server);
}

void wire_answer_error(struct worker *worker, int error)
{
	struct server *server = worker->server;
	struct fuse_out_header answer = {sizeof(answer), error, worker->request->header->unique};

	if (worker->on_ring) {
		keeper_take_back(server->keeper, worker->entry, error);
		worker->entry = NULL;
		return;
	}

	/* Both errors mean that the mount has ended, and that the caller is free already. */
	if (write(server->fd, &answer, sizeof(answer)) < 0 && errno != ENOENT && errno != ENODEV)
		log_message(server->setup.log, "cannot answer a request: %s", strerror(errno));
}

void request_drop_pages(struct request *rq, uint64_t node, off_t offset, off_t length)
{
	struct server *server = rq->worker->server;

	pool_expect_wait(rq->worker);
	server->invalidations++;
	fuse_lowlevel_notify_inval_inode(server->setup.session, node, offset, length);
	server->invalidations--;
}

struct invalidation {
	struct server *server;
	uint64_t node;
};

static void *invalidate(void *argument)
{
	AUTO_FREE struct invalidation *job = argument;

	fuse_lowlevel_notify_inval_inode(job->server->setup.session, job->node, 0, 0);
	job->server->invalidations--;
	return NULL;
}

/* In a thread of its own, because it waits for every page of the file that is in a request. */
void wire_invalidate_later(struct server *server, uint64_t node)
{
	struct invalidation *job = malloc(sizeof(*job));
	if (!job)
		return;

	*job = (struct invalidation){server, node};
	if (++server->invalidations > server->setup.config->max_workers ||
	    thread_start(NULL, "flowfs-inval", invalidate, job) < 0) {
		server->invalidations--;
		free(job);
	}
}
