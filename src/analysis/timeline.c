#include "analysis/timeline.h"

#include "base/clock.h"
#include "base/util.h"

/* So that later steps are round numbers of milliseconds. */
#define FIRST_STEP_NS (125 * NS_PER_US)
#define PAUSE_NS (10 * NS_PER_MS)

int64_t timeline_step_ns(const struct timeline *timeline)
{
	return FIRST_STEP_NS << timeline->widenings;
}

static void pour(struct timeline_slot *into, struct timeline_slot from)
{
	if (from.last_ns == 0)
		return;
	into->first_ns = into->last_ns ? MIN(into->first_ns, from.first_ns) : from.first_ns;
	into->last_ns = MAX(into->last_ns, from.last_ns);
	into->bytes += from.bytes;
}

static void widen(struct timeline *timeline)
{
	for (size_t i = 1; i < TIMELINE_SLOTS; i++) {
		pour(&timeline->slots[i / 2], timeline->slots[i]);
		timeline->slots[i] = (struct timeline_slot){0};
	}
	timeline->widenings++;
}

void timeline_add(struct timeline *timeline, int64_t start_ns, int64_t dur_ns, uint64_t bytes)
{
	int64_t end_ns = start_ns + MAX(dur_ns, 1);

	while (end_ns / TIMELINE_SLOTS >= timeline_step_ns(timeline))
		widen(timeline);

	int64_t step_ns = timeline_step_ns(timeline);
	double rate = (double)bytes / (double)(end_ns - start_ns);
	for (int64_t slot = start_ns / step_ns; start_ns < end_ns; slot++) {
		int64_t until_ns = MIN(end_ns, (slot + 1) * step_ns);

		pour(&timeline->slots[slot],
		     (struct timeline_slot){rate * (double)(until_ns - start_ns), start_ns,
					    until_ns});
		start_ns = until_ns;
	}
}

void timeline_merge(struct timeline *into, struct timeline *from)
{
	while (into->widenings != from->widenings)
		widen(into->widenings < from->widenings ? into : from);
	for (size_t i = 0; i < TIMELINE_SLOTS; i++)
		pour(&into->slots[i], from->slots[i]);
}

int64_t timeline_active_ns(const struct timeline *timeline)
{
	int64_t active_ns = 0;
	int64_t last_ns = 0;

	for (size_t i = 0; i < TIMELINE_SLOTS; i++) {
		const struct timeline_slot *slot = &timeline->slots[i];

		if (slot->last_ns == 0)
			continue;
		if (last_ns == 0 || slot->first_ns - last_ns > PAUSE_NS)
			last_ns = slot->first_ns;
		active_ns += slot->last_ns - last_ns;
		last_ns = slot->last_ns;
	}
	return active_ns;
}

double timeline_bytes(const struct timeline *timeline, int64_t from_ns, int64_t to_ns)
{
	int64_t step_ns = timeline_step_ns(timeline);
	double bytes = 0;

	for (int64_t i = from_ns / step_ns; i < MIN(to_ns / step_ns, TIMELINE_SLOTS); i++)
		bytes += timeline->slots[i].bytes;
	return bytes;
}
