/* A spread record: when one operation's summed requests ran, and how long each took. */
#pragma once

#include "analysis/reader/entry.h"
#include "analysis/sums/timeline.h"
#include "base/histogram.h"
#include "base/spells.h"

/* Spell number NUMBER of its list KEY, if the record starts at START_NS. False past the last. */
bool spread_spell(const struct entry *entry, const char *key, size_t number, int64_t start_ns,
		  struct spell *spell);

/* The same of its own spells, with their share of the bytes and the time. */
bool spread_part(const struct entry *entry, size_t number, int64_t start_ns,
		 struct timeline_slot *part);

void spread_add_latency(const struct entry *entry, struct histogram *latency);
