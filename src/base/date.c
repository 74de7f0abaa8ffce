#include "base/date.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"

#define DAY_S 86400
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

struct zone zone_at(int64_t epoch_s)
{
	time_t time = epoch_s;
	struct zone zone = {0};
	struct tm local;

	if (!localtime_r(&time, &local))
		return zone;
	zone.offset_s = (int32_t)local.tm_gmtoff;
	/* Some zones have only a number for a name. */
	snprintf(zone.name, sizeof(zone.name), "%.*s", (int)strspn(local.tm_zone, LETTERS),
		 local.tm_zone);
	return zone;
}

static int days_in(int year, int month)
{
	bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);

	return month == 2 ? 28 + leap : 30 + (month + month / 8) % 2;
}

struct date_text date_text(int64_t epoch_s, const struct zone *zone)
{
	int64_t local_s = MIN(MAX(epoch_s + zone->offset_s, 0), INT64_C(1) << 35);
	int day = (int)(local_s / DAY_S), second = (int)(local_s % DAY_S);
	int year = 1970, month = 1;
	int minutes = abs(zone->offset_s / 60);
	bool named = *zone->name && strcmp(zone->name, "UTC") != 0;
	struct date_text out;

	while (day >= days_in(year, month)) {
		day -= days_in(year, month);
		year += month / 12;
		month = month % 12 + 1;
	}
	snprintf(out.text, sizeof(out.text), "%d-%02d-%02d %02d:%02d:%02d %s%sUTC", year, month,
		 day + 1, second / 3600, second / 60 % 60, second % 60, named ? zone->name : "",
		 named ? " (" : "");
	if (minutes || named)
		text_append(out.text, sizeof(out.text), "%c%02d:%02d%s",
			    zone->offset_s < 0 ? '-' : '+', minutes / 60, minutes % 60,
			    named ? ")" : "");
	return out;
}
