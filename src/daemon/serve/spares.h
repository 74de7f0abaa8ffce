/* The ring's spare entries, and the one thread that holds them. It never waits on a call.
 */
#pragma once

#include "daemon/serve/ring_entry.h"

struct error;
struct spares;
struct server;

/* Whether this process has the address space and the io_uring that the spares' thread needs. */
int spares_probe(struct error *error);

/* Sets *RESULT before the thread runs. FILLED gets each entry that holds a request. */
int spares_start(struct server *server,
		 void (*filled)(struct server *server, struct ring_entry *entry),
		 struct spares *_Atomic *result);
void spares_stop(struct spares *spares); /* may be null; once no worker is left */

/* Has the spares' thread commit the entry, if any, with ERROR if that is not 0. Never waits. */
void spares_take_back(struct spares *spares, struct ring_entry *entry, int error);
