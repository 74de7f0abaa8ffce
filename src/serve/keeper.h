/* The keeper is the thread that holds the ring transport's spare entries. It never waits on a call.
 */
#pragma once

#include "serve/ring_entry.h"

struct error;
struct keeper;
struct server;

/* Whether this process has the address space and the io_uring that a keeper needs. */
int keeper_probe(struct error *error);

/* Sets *RESULT before the thread runs. FILLED gets each entry that holds a request. */
int keeper_start(struct server *server,
		 void (*filled)(struct server *server, struct ring_entry *entry),
		 struct keeper *_Atomic *result);
void keeper_stop(struct keeper *keeper); /* may be null; once no worker is left */

/* Has the keeper commit the entry, if any, with ERROR if that is not 0. Never waits. */
void keeper_take_back(struct keeper *keeper, struct ring_entry *entry, int error);
