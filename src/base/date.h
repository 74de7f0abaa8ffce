/* Dates for people. */
#pragma once

#include <stdint.h>

struct zone {
	int32_t offset_s; /* east of UTC */
	char name[16];    /* such as CET; may be empty */
};

struct date_text {
	char text[80];
};

/* This host's zone at that time. It takes a lock of the C library's, and may read a file. */
struct zone zone_at(int64_t epoch_s);

/* "2026-12-26 08:52:21 CET (UTC+01:00)". It takes no lock, which even gmtime_r() does. */
struct date_text date_text(int64_t epoch_s, const struct zone *zone);
