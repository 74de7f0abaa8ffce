/* What the mount has done in the last second or so. It is counted only while somebody looks. */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/intern.h"
#include "base/tally.h"
#include "flowfs/record.h"

struct activity {
	_Atomic int64_t watched_until_ns;

	pthread_mutex_t lock;
	int64_t since_ns;
	struct tally ops[OP_COUNT];
	struct intern files;
	struct intern ranks;
	json_t *latest; /* the last whole interval; only the viewers' thread uses it */
};

void tally_add_result(struct tally *tally, enum op op, const struct record_result *result);
json_t *tally_to_status(const struct tally *tally);

void activity_init(struct activity *activity);
void activity_destroy(struct activity *activity);
void activity_add(struct activity *activity, const struct record_request *request,
		  const struct record_result *result);

/*
 * Keeps the counting on for a few seconds, and returns {interval_ns, ops, files, ranks}: lists of
 * tallies, each with its op, path or rank, the busiest first. The first interval is empty.
 */
json_t *activity_watch(struct activity *activity);
