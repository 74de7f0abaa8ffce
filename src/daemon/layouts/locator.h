/*
 * Records where files lie on Lustre. Those who tell of a request only queue its path: a thread of
 * its own, which may hang with the store, reads the layout. All but locator_add_store() accept
 * null.
 */
#pragma once

#include "control/mounts.h"
#include "daemon/trace/tracer.h"

struct locator;

/*
 * Follows what of Lustre lies at or below DIRECTORY, whose records' paths lack their first
 * PREFIX_LENGTH bytes. ROOT_FD, if not negative, leads there past our own mount, and is not kept.
 * *LOCATOR stays null for as long as there is no Lustre. This comes before any request.
 */
void locator_add_store(struct locator **locator, struct tracer *tracer, struct log *log,
		       const char *directory, size_t prefix_length, int root_fd,
		       const struct mount_entry *backing);

/* Of a request that has ended, and has a record. */
void locator_note(struct locator *locator, const struct record_request *request, int64_t ret);

/* Of one that is slow or has timed out. Its file's OSTs are asked whether they live. */
void locator_note_wait(struct locator *locator, const struct record_request *request);

/* Gives the queue a moment to empty. False if the thread is stuck, and nothing may be freed. */
bool locator_stop(struct locator *locator);
void locator_free(struct locator *locator);
