/*
 * A process that writes to standard error for us, if that is a file. A thread that was stuck on
 * the file's disk would keep our own process from exiting.
 */
#pragma once

#include <stdint.h>

/* Returns the descriptor to write to, or a negative errno. Call it before any thread starts. */
int stderr_writer_start(void);

/* Waits until all is delivered, for PATIENCE_NS at most. Does nothing if FD is negative. */
void stderr_writer_finish(int fd, int64_t patience_ns);

/*
 * To be called last. Closing a file on a hung store hangs, even in exit(), so a process that shares
 * our descriptors is left to do it. It is also the last to have our program's own file open.
 */
void stderr_writer_inherit_files(void);
