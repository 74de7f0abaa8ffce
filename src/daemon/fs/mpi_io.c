#include "daemon/fs/mpi_io.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>

#include "daemon/fs/lock.h"
#include "daemon/fs/pin.h"

#define REMEMBERED_PATHS 16
#define LOCK_TEST ".locktest."          /* OMPIO creates FILE.locktest.RANK before it opens FILE */
#define SERVER_TICK_NS (11 * NS_PER_MS) /* by when a Linux server's clock for files has moved */
#define LONGEST_PAUSE_NS (32 * NS_PER_MS) /* between two attempts at a lock */
#define DEADLOCK_AFTER_NS (5 * NS_PER_S)
#define WAY_OUT "set OMPI_MCA_fs_ufs_lock_algorithm=2 and ROMIO_FSTYPE_FORCE=nfs: for every rank"

/* What one thread of a rank has done lately. Paths are kept as hashes, and 0 is none. */
struct mpi_io_thread {
	pid_t tid;
	uint64_t program; /* its name, which tells of an exec */
	uint64_t missing; /* the last path that it did not find, if it has opened nothing since */
	uint64_t lock_tested;
	uint64_t asked[REMEMBERED_PATHS]; /* the latest first */
};

static uint64_t hash_text(const char *text, size_t length)
{
	return hash_bytes(0, text, length) | 1;
}

static uint64_t path_of(const struct fs_request *req)
{
	return hash_text(req->rq.record.path, strlen(req->rq.record.path));
}

static bool make_room(struct mpi_io *state)
{
	for (size_t i = state->count; i-- > 0;)
		if (kill(state->threads[i].tid, 0) < 0 && errno == ESRCH)
			state->threads[i] = state->threads[--state->count];
	return RESERVE(state->threads, state->room, 2 * state->count + 1);
}

/* Needs the lock. Null without memory. */
static struct mpi_io_thread *obtain_thread(struct mpi_io *state, const struct caller *caller)
{
	uint64_t program = hash_text(caller->process.comm, strlen(caller->process.comm));
	size_t i = 0;

	while (i < state->count && state->threads[i].tid != caller->tid)
		i++;
	if (i == state->count) {
		if (state->count == state->room && !make_room(state))
			return NULL;
		i = state->count++;
	} else if (state->threads[i].program == program) {
		return &state->threads[i];
	}
	state->threads[i] = (struct mpi_io_thread){.tid = caller->tid, .program = program};
	return &state->threads[i];
}

static bool has_asked(const struct mpi_io_thread *thread, uint64_t path)
{
	for (size_t i = 0; i < REMEMBERED_PATHS; i++)
		if (thread->asked[i] == path)
			return true;
	return false;
}

static void note_question(struct mpi_io_thread *thread, uint64_t path)
{
	if (path == 0 || path == thread->asked[0])
		return;
	memmove(thread->asked + 1, thread->asked, sizeof(thread->asked) - sizeof(path));
	thread->asked[0] = path;
}

static void note_open(struct mpi_io_thread *thread, struct fs_request *req)
{
	const char *path = req->rq.record.path;
	const char *test = strstr(path, LOCK_TEST);

	thread->missing = 0;
	if (test)
		thread->lock_tested = hash_text(path, test - path);

	/* When OMPIO asks, it is too late to keep the file out of the mount's own cache. */
	req->uncached |= thread->lock_tested == path_of(req);
}

/* Notes what the caller does. Returns whether it has asked about this path before, or -ENOMEM. */
static int follow_caller(struct fs_request *req, long result)
{
	struct mpi_io *state = &req->fs->mpi_io;
	enum op op = req->rq.record.op;
	uint64_t path = path_of(req);

	if (req->rq.record.rank == NO_RANK)
		return false;

	pthread_mutex_lock(&state->lock);
	struct mpi_io_thread *thread = obtain_thread(state, &req->rq.caller);
	int asked = thread ? has_asked(thread, path) : -ENOMEM;
	if (thread && op == OP_STATFS)
		note_question(thread,
			      S_ISDIR(req->at.node->identity.type) ? thread->missing : path);
	else if (thread && op != OP_LOOKUP)
		note_open(thread, req);
	else if (thread && result == -ENOENT)
		thread->missing = path;
	pthread_mutex_unlock(&state->lock);
	return asked;
}

/* Has the client ask the server. If a directory has changed, it then forgets the names in it. */
static void refresh(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	struct statx ignored;

	req->uncached = true;
	if (pin_subject(req, &pin) == 0)
		BACKING_ASIDE(req->rq.backing,
			      statx(pin.fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
				    STATX_BASIC_STATS, &ignored));
}

/* The rank's own question has left the client sure that there is no such file. */
static long look_up(struct fs_request *req, long (*run)(struct fs_request *req))
{
	long r = follow_caller(req, 0);
	if (r < 0)
		return r;
	if (r)
		refresh(req);

	r = run(req);
	if (r == -ENOENT)
		follow_caller(req, r);
	return r;
}

static long open_file(struct fs_request *req, long (*run)(struct fs_request *req))
{
	int asked = follow_caller(req, 0);
	if (asked <= 0)
		return asked < 0 ? asked : run(req);

	/* By version 3, the other clients see a change of the directory only in its time. */
	if (req->rq.record.op == OP_CREATE)
		clock_sleep_ns(SERVER_TICK_NS);

	req->uncached = true;
	long r = run(req);
	if (req->opened)
		req->opened->mpi_io = MPI_IO_USED;
	return r;
}

static long ask_type(struct fs_request *req, long (*run)(struct fs_request *req))
{
	struct handle *handle;

	int r = follow_caller(req, 0);
	if (r < 0)
		return r;
	if (req->rq.record.rank == NO_RANK || !S_ISREG(req->at.node->identity.type))
		return run(req);

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(handle, &req->at.node->handles, link) {
		if (handle->opener.process.pid != req->rq.record.pid)
			continue;
		handle->mpi_io = handle->mpi_io == MPI_IO_UNUSED ? MPI_IO_ASKED : MPI_IO_USED;
	}
	nodes_unlock(&req->fs->nodes);
	return run(req);
}

static bool is_in_use(struct fs_request *req)
{
	const struct handle *handle;
	bool used = false;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(handle, &req->at.node->handles, link)
		used |= handle->mpi_io == MPI_IO_USED;
	nodes_unlock(&req->fs->nodes);
	return used;
}

enum holder {
	HOLDER_NONE,
	HOLDER_NEIGHBOUR, /* another process on this mount */
	HOLDER_CALLER,
};

static enum holder find_holder(struct fs_request *req, struct byte_range span)
{
	enum holder found = HOLDER_NONE;
	struct lock_owner *owner;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(owner, &req->at.node->lock_owners, link) {
		struct held_lock held = {.span.end = span.start, .type = F_UNLCK};

		while (held.type == F_UNLCK && held.span.end < span.end)
			held = turns_first_held(&owner->turns,
						(struct byte_range){held.span.end, span.end});
		if (held.type == F_UNLCK)
			continue;
		if (owner->pid == req->rq.record.pid || owner->fd == req->at.handle->fd)
			found = HOLDER_CALLER;
		else if (found == HOLDER_NONE)
			found = HOLDER_NEIGHBOUR;
	}
	nodes_unlock(&req->fs->nodes);
	return found;
}

static long set_lock(struct fs_request *req, short type)
{
	struct flock lock = {.l_type = type,
			     .l_start = req->rq.record.offset,
			     .l_len = (off_t)req->rq.record.size};

	return BACKING_ASIDE(req->rq.backing, fcntl(req->at.handle->fd, F_OFD_SETLK, &lock));
}

/*
 * Returns whether it has taken a lock, or an error. A neighbour that holds these bytes, as ROMIO
 * does to fill the gaps of a strided write, may be waiting to write until this write has ended.
 */
static int lock_bytes(struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;
	struct byte_range span = {record->offset, record->offset + record->size};
	int64_t held_up_ns = 0;

	for (int64_t pause_ns = NS_PER_MS;; pause_ns = MIN(2 * pause_ns, LONGEST_PAUSE_NS)) {
		enum holder holder = find_holder(req, span);
		if (holder == HOLDER_CALLER)
			return false;

		/* Where the store has no locks, no other rank can rely on one. */
		long r = set_lock(req, F_WRLCK);
		if (r != -EAGAIN)
			return r == 0;
		if (req->rq.abandoned)
			return -ECANCELED;

		held_up_ns = holder == HOLDER_NEIGHBOUR ? held_up_ns + pause_ns : 0;
		if (held_up_ns > DEADLOCK_AFTER_NS)
			break;
		clock_sleep_ns(pause_ns);
	}
	log_message(
		req->fs->log,
		"an MPI-IO write to %s fails with EDEADLK: the library cannot see that the store is NFS, and writes without a lock where another rank holds one; " WAY_OUT,
		record->path);
	return -EDEADLK;
}

static long refuse_cached(struct fs_request *req)
{
	if (!atomic_exchange(&req->fs->mpi_io.warned_of_cache, true))
		log_message(
			req->fs->log,
			"MPI-IO on %s fails with ENOLCK: the library cannot see that the store is NFS, and the file is in the mount's cache, which other nodes do not see; use --cache none",
			req->rq.record.path);
	return -ENOLCK;
}

static long transfer(struct fs_request *req, long (*run)(struct fs_request *req))
{
	struct handle *handle = req->at.handle;
	enum mpi_io_use use = handle->mpi_io;

	if (use == MPI_IO_ASKED)
		atomic_compare_exchange_strong(&handle->mpi_io, &use, MPI_IO_UNUSED);

	/* Neither is MPI-IO's, and NFS refuses O_DIRECT with O_APPEND. */
	if (use != MPI_IO_USED || req->rq.record.writeback || req->flags & O_APPEND)
		return run(req);
	if (!handle->direct_io)
		return refuse_cached(req);

	req->flags |= O_DIRECT;
	int locked = req->rq.record.op == OP_WRITE ? lock_bytes(req) : false;
	if (locked < 0)
		return locked;

	long r = run(req);
	if (locked)
		set_lock(req, F_UNLCK);
	return r;
}

long mpi_io_serve(struct fs_request *req, long (*run)(struct fs_request *req))
{
	if (volumes_type(&req->fs->volumes, req->at.node) != NFS_SUPER_MAGIC)
		return run(req);

	switch (req->rq.record.op) {
	case OP_LOOKUP:
		return look_up(req, run);
	case OP_OPEN:
	case OP_CREATE:
		return open_file(req, run);
	case OP_STATFS:
		return ask_type(req, run);
	case OP_READ:
	case OP_WRITE:
		return transfer(req, run);
	case OP_STAT:
	case OP_TRUNCATE:
		if (is_in_use(req))
			refresh(req);
		return run(req);
	default:
		return run(req);
	}
}
