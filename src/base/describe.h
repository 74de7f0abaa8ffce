/* The one way in which messages, status and reports name a request. */
#pragma once

#include "flowfs/record.h"

/* "/f, offset 0, size 4096, rank 3, pid 42, host n01, flow 9". */
struct request_text {
	char text[2048];
};

struct request_text request_describe(const struct record_request *record, const char *host);

/* "; called from dump (ckpt.c:41)", with which a message ends; or nothing. STACK may be null. */
struct request_text stack_describe(const struct record_stack *stack);
