/*
 * The entries of the ring transport, in memory that outlives the daemon. A request on the ring can
 * be answered only by its commit ID, so this is how the guardian fails those of a dead daemon.
 */
#pragma once

struct ledger;
struct ring_entry;

/* Shared with the processes forked after it. Untouched memory, unless the ring is used. */
struct ledger *ledger_new(void);

/* For the keeper. Null if it is full. */
struct ring_entry *ledger_add(struct ledger *ledger);
void ledger_each(struct ledger *ledger, void (*visit)(struct ring_entry *entry, void *context),
		 void *context);

/* For the guardian: answers every request with ENOTCONN, until none has come for a moment. */
void ledger_fail_requests(struct ledger *ledger, int fuse_fd);
