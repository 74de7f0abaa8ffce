#include "daemon/trace/header.h"

#include <limits.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/date.h"
#include "base/text.h"

static json_t *printable_string(const char *text)
{
	char printable[PATH_MAX];

	return json_string(text_printable(printable, sizeof(printable), text));
}

static void add_flattened(json_t *header, const char *prefix, json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		char name[128];

		snprintf(name, sizeof(name), "%s_%s", prefix, key);
		for (char *c = strchr(name, '-'); c; c = strchr(c, '-'))
			*c = '_';
		json_object_set_new(header, name, json_deep_copy(value));
	}
}

json_t *header_new(const struct encoder *encoder, const char *host, unsigned categories,
		   json_t *extra)
{
	int64_t now_ns = clock_now_ns();
	int64_t real_ns = clock_read_ns(CLOCK_REALTIME);
	struct zone zone = zone_at(real_ns / NS_PER_S);
	struct utsname system = {0};
	json_t *names = json_array();

	uname(&system);
	for (int category = 0; category < CATEGORY_COUNT; category++)
		if (categories & CATEGORY_BIT(category))
			json_array_append_new(names, json_string(category_names[category]));

	/* clang-format off */
	json_t *header = json_pack("{ss ss si ss si sI ss so sI sI si ss so}",
		"type", "header",
		"format", "flowfs",
		"version", TRACE_FORMAT_VERSION,
		"host", host,
		"pid", (int)getpid(),
		"ts_us", (json_int_t)encoder_time_us(encoder, now_ns),
		"flowfs_version", FLOWFS_VERSION,
		"kernel", printable_string(system.release),
		"monotonic_us", (json_int_t)(now_ns / NS_PER_US),
		"realtime_us", (json_int_t)(real_ns / NS_PER_US),
		"utc_offset_s", zone.offset_s,
		"time_zone", zone.name,
		"categories", names);
	/* clang-format on */
	if (header)
		header_extend(header, extra);
	return header;
}

void header_extend(json_t *header, json_t *extra)
{
	const char *key;
	json_t *value;

	json_object_foreach(extra, key, value) {
		if (json_is_object(value))
			add_flattened(header, key, value);
		else if (!json_object_get(header, key))
			json_object_set_new(header, key, json_deep_copy(value));
	}
}

char *header_line(json_t *header, const char *continues)
{
	json_auto_t *copy = json_deep_copy(header);
	char *line;

	if (continues)
		json_object_set_new(copy, "continues", printable_string(continues));
	AUTO_FREE char *text = json_dumps(copy, JSON_COMPACT);
	return text && asprintf(&line, "%s\n", text) >= 0 ? line : NULL;
}
