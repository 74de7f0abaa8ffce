/* A request as the handlers see it: its nodes and handles, its arguments, and room for a result. */
#pragma once

#include <sys/statvfs.h>

#include "daemon/fs/contents.h"
#include "daemon/fs/fs.h"
#include "daemon/fs/handle.h"
#include "daemon/fs/ids.h"
#include "daemon/fs/names.h"
#include "daemon/fs/space.h"
#include "daemon/fs/turns.h"
#include "daemon/fs/volumes.h"

struct fs {
	const struct config *config;
	struct backing_engine *engine;
	struct log *log;
	atomic_bool warned_of_fds;
	atomic_bool introducing;
	_Atomic pid_t prober;
	struct ids ids;
	struct nodes nodes;
	struct closer closer;
	struct mpi_io mpi_io;
	struct volumes volumes;
	atomic_size_t original_bytes; /* see originals.h */

	/* Under the node table's lock. */
	LIST_HEAD(, handle) handles;
	LIST_HEAD(, contents) paged; /* those that locks bring up to date */
	LIST_HEAD(, lock_waiter) lock_waiters;
	struct removals removals;
};

/* One of the two places that a request can be about. */
struct operand {
	uint64_t id;
	const char *name;      /* an entry of that directory, or null for the node itself */
	struct handle *handle; /* or null */

	/* Held from req_serve() on. */
	struct node *node;
	struct node *named; /* what the name referred to, if it is known and may be changed */
	uint32_t version;   /* of the directory's names, when the request came */
};

struct fs_request {
	struct request rq;
	struct fs *fs;
	fuse_req_t fuse;
	long (*handler)(struct fs_request *req);

	struct operand at;
	struct operand to; /* rename, link, copy_file_range */
	bool changes;      /* for an operation that CHANGES_BY_ARGUMENT */
	bool on_open_file; /* no permission is checked, so the opener's credentials will do */
	struct creds creds;
	struct access access;

	/* Arguments that the record does not hold. */
	const void *data;
	size_t data_size;
	int flags;
	mode_t umask;
	bool for_exec;
	dev_t device;
	uint64_t lock_owner;
	struct timespec times[2];

	/* Results. */
	struct node *entry; /* with a lookup count, which is the kernel's once it is told */
	struct handle *opened;
	bool made_empty; /* the entry is a file that this very call has created */
	bool keep_cache;
	bool uncached; /* the kernel must not cache the handle's pages, nor the attributes */
	struct lock_owner *locker;
	struct turn turn;
	bool is_syncing; /* it has set its handle's flag */
	bool may_fail_late;
	bool changed_locks; /* the store may differ from what the locker was granted */
	union {
		struct stat attributes;
		struct statvfs space;
		struct flock lock;
		off_t offset;
	};
};

/* FILE may be null. Set the arguments, then serve. */
void req_init(struct fs_request *req, fuse_req_t fuse, enum op op, fuse_ino_t node,
	      const struct fuse_file_info *file);
void req_serve(struct fs_request *req, long (*handler)(struct fs_request *req));

struct handle *req_handle_of(const struct fuse_file_info *file);

static inline void req_set_range(struct fs_request *req, off_t offset, uint64_t size)
{
	req->rq.record.has |= HAS_OFFSET | HAS_SIZE;
	req->rq.record.offset = offset;
	req->rq.record.size = size;
}

static inline void req_set_flags(struct fs_request *req, unsigned flags)
{
	req->rq.record.has |= HAS_FLAGS;
	req->rq.record.flags = flags;
}

static inline void req_set_mode(struct fs_request *req, mode_t mode)
{
	req->rq.record.has |= HAS_MODE;
	req->rq.record.mode = mode;
}

/* The mode to create with, once the caller's umask is in force. */
mode_t req_creation_mode(struct fs_request *req);

/* Handlers start out acting as the caller. Both do nothing on a single-user mount. */
int req_act_as_daemon(struct fs_request *req);
int req_act_as_caller(struct fs_request *req);

/* claim.c: needs the table's lock, and the operands' nodes. */
void req_stake_claim(struct fs_request *req);

/* answer.c */
void req_answer(struct fs_request *req, long result);

/* entry.c: makes the file behind FD the request's result, as NAME in PARENT. */
enum entry_source {
	ENTRY_LOOKED_UP, /* FD is O_PATH, and is taken */
	ENTRY_OPENED,    /* FD stays the caller's */
	ENTRY_UNNAMED,   /* likewise, and NAME is only for show */
};

int entry_adopt(struct fs_request *req, const struct operand *place, int fd,
		enum entry_source source);
