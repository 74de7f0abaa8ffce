/* What the client's /sys tells any user of an OST and its server. All of it belongs to one thread.
 */
#pragma once

#include <jansson.h>

#include "base/intern.h"

struct ost {
	char server[64]; /* its network ID, such as 10.0.0.2@o2ib; empty if unknown */
	int64_t read_ns; /* when */
	void *ping;      /* the latest, which may still be under way; or null */
	int64_t pinged_ns;
};

#define SERVERS_INIT INTERN_OF(struct ost)

/* Of a name such as "scratch-OST0003". */
const char *servers_address(struct intern *osts, const char *name);

/*
 * Of the OSTs in the array NAMES, a new array of those that are in trouble: those that do not
 * answer a ping, or else, for a call that FLUSHES, those that still owe the client a write. It
 * takes a second at most.
 */
json_t *servers_find_suspects(struct intern *osts, const json_t *names, bool flushes);

void servers_free(struct intern *osts);
