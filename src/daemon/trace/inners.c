#include "daemon/trace/inners.h"

#include "base/util.h"
#include "daemon/trace/cells.h"

/* Those of spans whose records were lost stay, so past this the ones with least go. */
#define MOST_INNERS 65536

struct inner {
	struct hash_link link;
	struct record_inner sum;
};

/* The hash is one to one. */
static struct inner *find(const struct inners *inners, uint64_t flow)
{
	struct hash_link *link =
		inners->by_flow.buckets ? hash_first(&inners->by_flow, hash_mix(0, flow)) : NULL;

	return link ? CONTAINER_OF(link, struct inner, link) : NULL;
}

static void forget_below(struct inners *inners, uint64_t requests)
{
	struct hash_table *table = &inners->by_flow;

	for (size_t i = 0; table->buckets && i <= table->mask; i++) {
		for (struct hash_link *link = table->buckets[i], *next; link; link = next) {
			struct inner *inner = CONTAINER_OF(link, struct inner, link);

			next = link->next;
			if (inner->sum.requests < requests) {
				hash_remove(table, link);
				free(inner);
			}
		}
	}
}

void inners_add(struct inners *inners, uint64_t flow, const struct record_inner *more)
{
	struct inner *inner = find(inners, flow);

	if (!inner) {
		bool is_full = inners->by_flow.count >= MOST_INNERS;

		for (uint64_t least = 2; is_full && inners->by_flow.count > MOST_INNERS / 2;
		     least *= 2)
			forget_below(inners, least);
		if ((!inners->by_flow.buckets && hash_init(&inners->by_flow) < 0) ||
		    !(inner = calloc(1, sizeof(*inner))))
			return;
		hash_insert(&inners->by_flow, &inner->link, hash_mix(0, flow));
	}
	inner_merge(&inner->sum, more);
}

struct record_inner inners_take(struct inners *inners, uint64_t flow)
{
	AUTO_FREE struct inner *inner = find(inners, flow);

	if (!inner)
		return (struct record_inner){0};
	hash_remove(&inners->by_flow, &inner->link);
	return inner->sum;
}

void inners_free(struct inners *inners)
{
	forget_below(inners, UINT64_MAX);
	hash_destroy(&inners->by_flow);
}
