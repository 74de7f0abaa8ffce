/*
 * An io_uring in memory of our own (Linux 6.5), with room for the ring transport's commands.
 *
 * Mapping one from the kernel would keep it open for as long as one stuck thread keeps the
 * address space, and its waiting commands would keep the FUSE connection open. This kind ends when
 * its descriptor is closed, which the guardian can do.
 */
#pragma once

#include <liburing.h>

/* Both counts are powers of two. Only the calling thread may use it. */
int wide_uring_open(struct io_uring *uring, unsigned entries, unsigned completions);
void wide_uring_close(struct io_uring *uring);
