/* When a wait is slow and when it is past its deadline: one rule for requests, spans and threads.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/util.h"

/* A pause of ours counts as a suspension from half a deadline on, within these limits. */
#define SHORTEST_SUSPENSION_NS (50 * NS_PER_MS)
#define SURE_SUSPENSION_NS (200 * NS_PER_MS)

struct timer {
	int64_t allowed_ns;   /* 0 if unlimited */
	int64_t suspended_ns; /* of its age, which does not count */
	bool told_slow;
	bool told_timeout;
};

/* When a wait that began at START_NS has lasted LIMIT_NS. INT64_MAX is never, as for a limit of 0.
 */
static inline int64_t timer_reaches(const struct timer *timer, int64_t start_ns, int64_t limit_ns)
{
	int64_t since_ns = start_ns + timer->suspended_ns;

	return limit_ns > 0 && limit_ns < INT64_MAX - since_ns ? since_ns + limit_ns : INT64_MAX;
}

static inline int64_t timer_slow_at(const struct timer *timer, int64_t start_ns, int64_t slow_ns)
{
	return timer_reaches(timer, start_ns, timer->told_slow ? 0 : slow_ns);
}

static inline int64_t timer_timeout_at(const struct timer *timer, int64_t start_ns)
{
	return timer_reaches(timer, start_ns, timer->told_timeout ? 0 : timer->allowed_ns);
}

/*
 * A scheduler that suspends a job stops us too, by a signal or by freezing the cgroup, and the
 * clock runs on. All that shows it is that we come LATE_NS late to look.
 */
static inline bool timer_is_suspension(int64_t late_ns, int64_t allowed_ns)
{
	int64_t least_ns =
		allowed_ns ? MAX(allowed_ns / 2, SHORTEST_SUSPENSION_NS) : SURE_SUSPENSION_NS;

	return late_ns > MIN(least_ns, SURE_SUSPENSION_NS);
}
