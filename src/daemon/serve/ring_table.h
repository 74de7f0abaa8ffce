/*
 * The entries of the ring transport, in memory that outlives the daemon. A request on the ring can
 * be answered only by its commit ID, so this is how the guardian fails those of a dead daemon.
 */
#pragma once

struct ring_table;
struct ring_entry;

/* Shared with the processes forked after it. Untouched memory, unless the ring is used. */
struct ring_table *ring_table_new(void);

void ring_table_each(struct ring_table *ring_table,
		     void (*visit)(struct ring_entry *entry, void *context), void *context);

/* Adds an entry with new pages. Null without memory, or if the table is full. */
struct ring_entry *ring_add_entry(struct ring_table *ring_table, unsigned queue);

/* For the guardian: answers every request with ENOTCONN, until none has come for a moment. */
void ring_table_fail_requests(struct ring_table *ring_table, int fuse_fd);
