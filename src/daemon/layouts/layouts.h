/*
 * Records where files lie on Lustre. Those who tell of a request only queue its path: a thread of
 * its own, which may hang with the store, reads the layout. All but layouts_add_store() accept
 * null.
 */
#pragma once

#include "control/mounts.h"
#include "daemon/trace/tracer.h"

struct layouts;

/*
 * Follows what of Lustre lies at or below DIRECTORY, whose records' paths lack their first
 * PREFIX_LENGTH bytes. ROOT_FD, if not negative, leads there past our own mount, and is not kept.
 * *LAYOUTS stays null for as long as there is no Lustre. This comes before any request.
 */
void layouts_add_store(struct layouts **layouts, struct tracer *tracer, const char *directory,
		       size_t prefix_length, int root_fd, const struct mount_entry *backing);

/* Of a request that has ended, and has a record. */
void layouts_note(struct layouts *layouts, const struct record_request *request, int64_t ret);

/* Of one that is slow or has timed out. Its file's OSTs are asked whether they live. */
void layouts_note_wait(struct layouts *layouts, const struct record_request *request);

/* Gives the queue a moment to empty. False if the thread is stuck, and nothing may be freed. */
bool layouts_stop(struct layouts *layouts);
void layouts_free(struct layouts *layouts);
