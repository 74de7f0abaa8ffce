#include "analysis/sums/spreads.h"

#define SPELL_NUMBERS 4
#define MOST_SPELLS 64 /* more than a daemon writes */

bool spread_spell(const struct entry *entry, const char *key, size_t number, int64_t start_ns,
		  struct spell *spell)
{
	const json_t *list = json_object_get(entry->json, key);
	int64_t values[SPELL_NUMBERS];

	if (number >= MOST_SPELLS || SPELL_NUMBERS * (number + 1) > json_array_size(list))
		return false;
	for (size_t i = 0; i < SPELL_NUMBERS; i++)
		values[i] = json_amount(json_array_get(list, (SPELL_NUMBERS * number) + i));
	*spell = (struct spell){start_ns + values[0], start_ns + values[0] + MAX(values[1], 1),
				MIN(values[2], values[1]), (uint64_t)values[3]};
	return true;
}

bool spread_part(const struct entry *entry, size_t number, int64_t start_ns,
		 struct timeline_slot *part)
{
	struct spell spell;
	double all = 0;

	for (size_t i = 0; spread_spell(entry, "spells", i, start_ns, &spell); i++)
		all += (double)spell.requests;
	if (!spread_spell(entry, "spells", number, start_ns, &spell))
		return false;

	double share = all > 0 ? (double)spell.requests / all : 0;
	*part = (struct timeline_slot){share * (double)entry_amount(entry, "bytes"),
				       share * (double)entry->dur_ns, spell.requests,
				       spell.first_ns, spell.last_ns};
	return true;
}

void spread_add_latency(const struct entry *entry, struct histogram *latency)
{
	const json_t *counts = json_object_get(entry->json, "latency");
	int64_t least_ns = entry_amount(entry, "min_ns");
	int64_t most_ns = MAX(entry_amount(entry, "max_ns"), least_ns);
	size_t first = histogram_bucket(least_ns) / HISTOGRAM_COARSE;
	size_t end = MIN(first + json_array_size(counts),
			 histogram_bucket(most_ns) / HISTOGRAM_COARSE + 1);

	for (size_t coarse = first; coarse < end; coarse++) {
		int64_t count = json_amount(json_array_get(counts, coarse - first));
		int64_t middle_ns = histogram_middle((unsigned)(coarse * HISTOGRAM_COARSE) +
						     HISTOGRAM_COARSE / 2 - 1);

		/* The longest is known exactly. */
		if (count > 0 && coarse + 1 == end) {
			histogram_add(latency, most_ns);
			count--;
		}
		if (count > 0)
			histogram_add_many(latency, MIN(MAX(middle_ns, least_ns), most_ns),
					   (uint64_t)count);
	}
}
