/*
 * MPI-IO on NFS. An NFS client widens a write to its whole page, and trusts its cache of data,
 * sizes and names. MPI libraries therefore lock each transfer where statfs() says NFS, but through
 * a mount it can only say FUSE. So flowfs makes up for it, on the files of ranks that have asked:
 *
 *   ROMIO   statfs(file), and statfs(directory) if there is no such file; then open(file)
 *   OMPIO   open(file), statfs(file), statvfs(file)
 *
 * Such a file bypasses the client's caches. A write takes a lock as well, since a rank that is not
 * traced writes whole pages under one. To take another program for MPI-IO costs only speed.
 *
 * The libraries' variables would force their NFS drivers on all of the job's files, cannot be set
 * by `flowfs mount`, and must be the same for every rank, traced or not.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

struct fs_request;

/* Of an open file. */
enum mpi_io_use {
	MPI_IO_UNUSED,
	MPI_IO_ASKED, /* once since its last transfer, as posix_fallocate() does too */
	MPI_IO_USED,
};

struct mpi_io {
	pthread_mutex_t lock;
	struct mpi_io_thread *threads;
	size_t count;
	size_t room;
	atomic_bool warned_of_cache;
};

/* Runs the request's handler by RUN, with whatever MPI-IO needs around it. */
long mpi_io_serve(struct fs_request *req, long (*run)(struct fs_request *req));
