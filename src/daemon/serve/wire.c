/*
 * The places where we speak the FUSE protocol past libfuse: features that libfuse 3.14 cannot ask
 * for, and the way of its answers to a transport.
 */
#include "daemon/serve/wire.h"

#include <fcntl.h>

#include "daemon/serve/connection.h"

/* Hung writeback and readahead occupy these slots, and a healthy file needs one too. */
#define MAX_BACKGROUND 2048

/* Not passthrough, whose reads and writes would never reach the trace. */
static uint64_t wanted_flags(const struct config *config)
{
	uint64_t flags = FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_BIG_WRITES |
			 FUSE_ATOMIC_O_TRUNC | FUSE_DONT_MASK | FUSE_ASYNC_DIO | FUSE_MAX_PAGES |
			 FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_HAS_IOCTL_DIR |
			 FUSE_INIT_EXT | DIRECT_IO_ALLOW_MMAP;

	if (config_caches_data(config))
		flags |= FUSE_AUTO_INVAL_DATA;
	if (config->cache == CACHE_WRITEBACK)
		flags |= FUSE_WRITEBACK_CACHE;
	if (config->allow_other)
		flags |= FUSE_POSIX_ACL;
	return flags;
}

static void amend_greeting(const struct server *server, struct fuse_init_out *greeting)
{
	uint64_t flags = (wanted_flags(server->setup.config) | server->transport_flags) &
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
	if (worker && header->unique != 0)
		return worker->transport->answer(worker, parts, count);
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
	struct fuse_session *session = server->setup.session;

	server->fd = server->setup.request_fd;
	return fuse_session_custom_io(session, &hooks, fuse_session_fd(session));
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
	bool later = false;

	EACH_TRANSPORT(server, transport)
		later |= transport->greeted && transport->greeted(server);
	if (!later)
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
	if (opcode == FUSE_NOTIFY_REPLY) {
		peek_receive(server, message, (char *)message + length);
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

bool wire_is_essential(const struct fuse_in_header *message)
{
	const void *argument = message + 1;

	switch (message->opcode) {
	case FUSE_WRITE:
		return ((const struct fuse_write_in *)argument)->write_flags & FUSE_WRITE_CACHE;
	case FUSE_SETLK:
	case FUSE_SETLKW:
		return ((const struct fuse_lk_in *)argument)->lk.type == F_UNLCK;
	case FUSE_FLUSH:
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		return true;
	default:
		return false;
	}
}

bool wire_is_request(const struct fuse_in_header *message)
{
	uint32_t opcode = message->opcode;

	return opcode != FUSE_INIT && opcode != FUSE_DESTROY && opcode != FUSE_INTERRUPT &&
	       opcode != FUSE_NOTIFY_REPLY && opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET;
}

/* The kernel names a lock owner only for transfers to and from the caller's own memory. */
bool wire_holds_pages(const struct fuse_in_header *message)
{
	const void *argument = message + 1;

	if (message->opcode == FUSE_READ)
		return !(((const struct fuse_read_in *)argument)->read_flags & FUSE_READ_LOCKOWNER);
	return message->opcode == FUSE_WRITE &&
	       !(((const struct fuse_write_in *)argument)->write_flags & FUSE_WRITE_LOCKOWNER);
}
