/* The lists of functions that programs have sent, kept so that each recording gets each once. */
#pragma once

#include <sys/queue.h>

#include "base/hash.h"
#include "daemon/trace/tracer.h"

struct function_lists {
	STAILQ_HEAD(, function_list) all;
	struct hash_table by_text;
	size_t bytes;
	uint64_t lost;
	unsigned recording; /* the last that has them all, or 0 if one has come since */
};

int function_lists_init(struct function_lists *lists);
void function_lists_destroy(struct function_lists *lists);

/* RECORDING is the one in progress, or else the last. */
void function_lists_add(struct function_lists *lists, pid_t pid, const char *text, size_t length,
			unsigned recording);

/* Records those that RECORDING lacks, and forgets those of programs that had ended before it. */
void function_lists_record(struct function_lists *lists, struct trace_feed *feed,
			   unsigned recording);
