/* Rehearsed faults: the rules in force, and the requests that they hold up. */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "config/rule.h"
#include "flowfs/record.h"

struct injector {
	atomic_uint count;
	_Atomic uint64_t ops; /* a bit for each that a rule may hit */
	pthread_mutex_t lock;
	pthread_cond_t cleared;
	_Atomic uint64_t clearings;
	struct armed_rule {
		struct rule rule;
		int64_t matched;
		int64_t hit;
	} rules[MAX_RULES];
};

struct fault {
	int64_t delay_ns;
	int error; /* a negative errno, or 0 */
	uint64_t clearings;
};

void injector_init(struct injector *injector);

/* -ENOSPC past MAX_RULES. */
int injector_add(struct injector *injector, const struct rule *rule);

/* Also lets go of the requests that are being held. */
void injector_clear(struct injector *injector);

/* [{rule, matched, hit}] */
json_t *injector_to_json(struct injector *injector);

/* The first rule that hits decides. One that may not fail the request can only delay it. */
bool injector_choose(struct injector *injector, const struct record_request *request, bool may_fail,
		     struct fault *fault);
void injector_delay(struct injector *injector, const struct fault *fault);
