/* The times in which something ran, added in any order. Their ends stay exact. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/util.h"

/* What follows within this time is one spell. */
#define SPELL_JOIN_NS NS_PER_MS

struct spell {
	int64_t first_ns;
	int64_t last_ns;
	int64_t idle_ns; /* 0, unless there were too many to keep apart */
	uint64_t requests;
};

/* Starts zeroed. */
struct spells {
	struct spell *list;
	size_t count;
	size_t room;
};

void spells_free(struct spells *spells);
int spells_add_any(struct spells *spells, struct spell spell);

/* Most spells only lengthen the last, and passing one to a function costs more than that. */
static inline __attribute__((always_inline)) int spells_add(struct spells *spells,
							    struct spell spell)
{
	if (spells->count == 0)
		return spells_add_any(spells, spell);

	struct spell *last = &spells->list[spells->count - 1];
	if (last->idle_ns || spell.idle_ns ||
	    MAX(last->first_ns, spell.first_ns) - MIN(last->last_ns, spell.last_ns) > SPELL_JOIN_NS)
		return spells_add_any(spells, spell);
	last->first_ns = MIN(last->first_ns, spell.first_ns);
	last->last_ns = MAX(last->last_ns, spell.last_ns);
	last->requests += spell.requests;
	return 0;
}
int spells_merge(struct spells *into, const struct spells *from);

/* Puts them in order and apart, which the functions after it need. */
void spells_settle(struct spells *spells);

/* The same, and joins the nearest until there are MOST, which is 1 or more. */
void spells_coarsen(struct spells *spells, size_t most);

/* The first one that ends after AT_NS, or COUNT. */
size_t spells_find(const struct spells *spells, int64_t at_ns);
int64_t spells_between(const struct spells *spells, int64_t from_ns, int64_t to_ns);

/* Of those that lie wholly between the two times. */
uint64_t spells_requests(const struct spells *spells, int64_t from_ns, int64_t to_ns);
