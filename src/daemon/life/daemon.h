/* The process that serves a mount, or collects what the shortcut sees. */
#pragma once

#include "base/clock.h"
#include "daemon/life/plan.h"

/* Within this time a second signal is an echo: timeout(1) and others send each one twice. */
#define REPEATED_SIGNAL_NS (200 * NS_PER_MS)

/*
 * Starts the daemon in a session of its own, with none of this process's descriptors, and returns a
 * socket connected to it. Call it before the process has threads. The daemon sends:
 *
 *   starting  pid, step: what it is about to do, which may hang
 *   ready     pid, mounts, shortcut; if they are private: namespace ("mount" or "user")
 *   elsewhere text: why a run that may move has to; an error follows, unless it asked to join
 *   occupied  mount: a live mount is there already, which this run may join; an error follows
 *   left      failed, lost_writes: the mount goes on for other runs
 *   speaker   this client is the one to print the summary
 *   error     text; if it comes before "ready", the daemon has given up
 *   log       text: whole lines
 *   abort     a deadline was missed under --on-timeout abort
 *   done      requests, timeouts, failed, aborted, lost_writes; if it traced: trace, ops, dropped,
 *             complete, pieces
 */
int daemon_spawn(const struct daemon_plan *plan, struct error *error);
