/* What old versions of liburing lack. */
#pragma once

#include <liburing.h>

/*
 * liburing has this call from 2.5 on, but at first leaves 64 bytes for each entry even where they
 * take 128, and so lays the queues over them. 2.14 is known to be right.
 */
#if !defined(IO_URING_VERSION_MAJOR) || (IO_URING_VERSION_MAJOR == 2 && IO_URING_VERSION_MINOR < 14)
int compat_uring_init_mem(unsigned entries, struct io_uring *uring, struct io_uring_params *p,
			  void *memory, size_t size);
#define io_uring_queue_init_mem compat_uring_init_mem
#endif
