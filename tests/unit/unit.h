/* What the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* cmocka needs the headers above. */
#include <cmocka.h>

/* A seeded generator (SplitMix64), so that a failure repeats. */
static inline uint64_t random_next(uint64_t *seed)
{
	uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

/* Below 2^63, with every length as likely as any other. */
static inline int64_t random_number(uint64_t *seed)
{
	uint64_t shift = 1 + random_next(seed) % 63;

	return (int64_t)(random_next(seed) >> shift);
}

static inline void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' is not in '%.2000s'", part, text);
}
