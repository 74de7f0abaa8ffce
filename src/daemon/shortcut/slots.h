/* The daemon's side of the board: which file each grant is for. Its owner does the locking. */
#pragma once

#include <sys/queue.h>

#include "daemon/shortcut/collector.h"

struct grant_slot {
	uint32_t id;
	struct granted_file granted; /* its file is null once withdrawn */
	char *path;
	bool deleted;
	uint64_t named_in_pass;
	STAILQ_ENTRY(grant_slot) link;
};

struct grant_slots {
	STAILQ_HEAD(, grant_slot) resting;
	unsigned resting_count;
	unsigned used;
	struct grant_slot list[GRANT_SLOTS];
};

/* SLOTS starts as zeros. */
void slots_init(struct grant_slots *slots);
void slots_destroy(struct grant_slots *slots);

/* Returns a new ID, or 0 if there is no room. */
uint32_t slots_take(struct grant_slots *slots, const struct granted_file *file);
struct grant_slot *slots_find(struct grant_slots *slots, uint32_t id);

/* Asks the file for its path, once in each PASS. */
void slot_refresh_path(struct grant_slot *slot, uint64_t pass);

/* Lets go of the file. The slot is still found, with its last path, until it is taken again. */
void slots_retire(struct grant_slots *slots, struct grant_slot *slot);
