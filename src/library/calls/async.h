/* Linux's asynchronous I/O, for libaio's wrappers and for syscall(). RESULT is a count, or
 * negative. */
#pragma once

#include <linux/aio_abi.h>

#include "library/calls/call.h"

void submission_begin(struct call *call, const void *context, long count, struct iocb **list);
void submission_end(struct call *call, long count, struct iocb **list, long result);

void reaping_begin(struct call *call, const void *context);
void reaping_end(struct call *call, const struct io_event *events, long result);
