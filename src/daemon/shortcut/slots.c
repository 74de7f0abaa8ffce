#include "daemon/shortcut/slots.h"

#include <stdlib.h>
#include <string.h>

/* A transfer may finish after its file was closed, so a slot rests before it is used again. */
#define RESTING_SLOTS 256

void slots_init(struct grant_slots *slots)
{
	STAILQ_INIT(&slots->resting);
}

void slots_destroy(struct grant_slots *slots)
{
	for (unsigned i = 0; i < slots->used; i++)
		free(slots->list[i].path);
}

uint32_t slots_take(struct grant_slots *slots, const struct granted_file *file)
{
	struct grant_slot *slot = STAILQ_FIRST(&slots->resting);

	if (slots->resting_count <= RESTING_SLOTS && slots->used < GRANT_SLOTS) {
		slot = &slots->list[slots->used];
		slot->id = slots->used++;
	} else if (slot) {
		STAILQ_REMOVE_HEAD(&slots->resting, link);
		slots->resting_count--;
	} else {
		return 0;
	}

	uint32_t id = slot->id + GRANT_SLOTS;
	id += id < GRANT_SLOTS ? GRANT_SLOTS : 0;
	free(slot->path);
	*slot = (struct grant_slot){.id = id, .granted = *file};
	return id;
}

struct grant_slot *slots_find(struct grant_slots *slots, uint32_t id)
{
	struct grant_slot *slot = &slots->list[id % GRANT_SLOTS];

	return id && slot->id == id ? slot : NULL;
}

void slot_refresh_path(struct grant_slot *slot, uint64_t pass)
{
	char buffer[RECORD_PATH_MAX];

	if (!slot->granted.file || slot->named_in_pass == pass)
		return;
	slot->named_in_pass = pass;

	const char *path = slot->granted.path(slot->granted.file, buffer, &slot->deleted);
	char *copy = slot->path && strcmp(path, slot->path) == 0 ? NULL : strdup(path);
	if (copy) {
		free(slot->path);
		slot->path = copy;
	}
}

void slots_retire(struct grant_slots *slots, struct grant_slot *slot)
{
	slot->granted.file = NULL;
	STAILQ_INSERT_TAIL(&slots->resting, slot, link);
	slots->resting_count++;
}
