/*
 * Spans: a program's own named operations, in the trace of flowfs. For C and C++, and through the
 * plain functions for any language that can call C. Link with $(pkg-config --libs flowfs).
 *
 * The calls do nothing unless FLOWFS_SPANS names a daemon when the library is loaded. `flowfs run`
 * sets it, and for a `flowfs mount`, `flowfs status DIR` shows its value. The program must be of
 * the daemon's user or root, and in its network namespace.
 *
 * No call fails, changes errno, keeps a pointer or holds a descriptor, and any may be made in a
 * signal handler. A thread's first waits for the daemon, for 5 s at most. A thread that is 1 MiB of
 * records ahead of the daemon waits for it, and if it has stopped, drops them after 0.5 s.
 *
 * Limits:
 * - A name is cut to 255 bytes, a comp to 31 and a text to 1023. A key of over 63 ends in a hash.
 * - A span keeps 32 values, of 2 KiB in all, and ignores further ones.
 * - Spans nested over 256 deep, and those of a handler that interrupts one of these calls, are
 *   counted as dropped.
 * - cpu_ns is within 20 us of the thread's CPU clock. To read that takes a system call, so for 10
 *   us after each reading the thread is taken to be running.
 * - A new thread starts outside its creator's spans. The child of a fork() starts inside them, as
 *   does a command, and is in each until that ends. Only the parent records them.
 * - Spans belong to the kernel's thread. A coroutine or fiber must end its own before it yields.
 * - exit() ends the spans of the thread that calls it. Those that are open when a thread ends in
 *   any other way, exec included, are recorded with "open":true.
 */
#ifndef FLOWFS_SPAN_H
#define FLOWFS_SPAN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Saves a jump, which is a good part of what a span costs without flowfs. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__) && !defined(__NVCOMPILER) &&         \
	!defined(__INTEL_COMPILER)
#define FLOWFS_HOT_ __attribute__((noplt))
#else
#define FLOWFS_HOT_
#endif

#pragma GCC visibility push(default)

/* COMP is "io", "mem", "cpu", "comm" or a word of your own. A null is "other", or "unnamed". */
FLOWFS_HOT_ void flowfs_begin(const char *comp, const char *name);

/* Ends the thread's innermost span that the program began itself, if there is one. */
FLOWFS_HOT_ void flowfs_end(void);

/* These three apply to the innermost span. A key that is given again gets the new value. */
void flowfs_int(const char *key, int64_t value);
void flowfs_text(const char *key, const char *value);

/* SECONDS count from the span's start, without time for which the job is stopped. 0 is none. */
void flowfs_deadline(double seconds);

/* The points of one NAME and ID form a link, in any threads or processes of the host. */
void flowfs_link_begin(const char *name, int64_t id);
void flowfs_link_step(const char *name, int64_t id);
void flowfs_link_end(const char *name, int64_t id);

/* Whether there is a daemon, for a program that would rather not work out a name for nothing. */
int flowfs_enabled(void);

/*
 * A span that is known by an address, which is not null and is never followed. Its end also ends
 * the spans inside it that were left open, as by a longjmp(). The first returns 0 if there is
 * no daemon, and the second may then be left out.
 */
FLOWFS_HOT_ char flowfs_scope_begin(const char *comp, const char *name, void *scope);
void flowfs_scope_end(void *scope);

#pragma GCC visibility pop

#ifdef __cplusplus
}

class flowfs_scope
{
      public:
	__attribute__((no_instrument_function)) flowfs_scope(const char *comp, const char *name)
	{
		begun = flowfs_scope_begin(comp, name, this);
	}
	__attribute__((no_instrument_function)) ~flowfs_scope()
	{
		if (begun)
			flowfs_scope_end(this);
	}

      private:
	flowfs_scope(const flowfs_scope &);
	flowfs_scope &operator=(const flowfs_scope &);
	char begun;
};

#define FLOWFS_SCOPE_(variable, comp, name) flowfs_scope variable((comp), (name))
#else
__attribute__((no_instrument_function)) static __inline__ void flowfs_scope_leave_(char *begun)
{
	if (*begun)
		flowfs_scope_end(begun);
}

#define FLOWFS_SCOPE_(variable, comp, name)                                                        \
	__attribute__((cleanup(flowfs_scope_leave_), unused)) char(variable) =                     \
		flowfs_scope_begin(comp, name, &(variable))
#endif

#define FLOWFS_JOIN_(a, b) a##b
#define FLOWFS_VARIABLE_(number) FLOWFS_JOIN_(flowfs_span_, number)

/* A span that lasts to the end of the scope. */
#define FLOWFS_SPAN(comp, name) FLOWFS_SCOPE_(FLOWFS_VARIABLE_(__COUNTER__), comp, name)

#endif
