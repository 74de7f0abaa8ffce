#include "analysis/sums/sites.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/date.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"

#define GREATEST_OFFSET_S 86400

void sites_init(struct sites *sites)
{
	*sites = (struct sites){INTERN_OF(struct site), INTERN_OF(json_t *), NULL};
}

void sites_free(struct sites *sites)
{
	for (size_t i = 0; i < sites->mounts.count; i++) {
		struct site *site = intern_at(&sites->mounts, i);

		json_decref(site->header);
		json_decref(site->job);
	}
	for (size_t i = 0; i < sites->jobs.count; i++)
		json_decref(*(json_t **)intern_at(&sites->jobs, i));
	intern_free(&sites->mounts);
	intern_free(&sites->jobs);
}

static json_t *copy_keys(const json_t *record, const char *const *keys)
{
	json_t *copy = json_object();

	for (; *keys; keys++)
		json_object_set_new(copy, *keys, json_deep_copy(json_object_get(record, *keys)));
	return copy;
}

static void replace(json_t **held, json_t *value)
{
	if (!value)
		return;
	json_incref(value);
	json_decref(*held);
	*held = value;
}

static int add_job(struct sites *sites, const struct entry *process)
{
	static const char *const keys[] = {"job", "step", NULL};
	const uint64_t key[] = {process->mount, process->pid};
	AUTO_JSON json_t *job = copy_keys(process->json, keys);

	if (json_object_size(job) == 0)
		return 0;

	json_t **kept = intern_get(&sites->jobs, key, sizeof(key));
	if (!kept)
		return -ENOMEM;
	/* Most processes share one copy. */
	if (!json_equal(job, sites->latest->job))
		replace(&sites->latest->job, job);
	replace(kept, sites->latest->job);
	return 0;
}

int sites_add(struct sites *sites, const struct entry *entry)
{
	static const char *const keys[] = {
		"source",    "mount",          "fs_type",      "mounts",    "fs_types",
		"fs_points", "fs_point_types", "utc_offset_s", "time_zone", "settings_slow",
		NULL};
	struct site *site = sites->latest;

	if (!site || site->mount != entry->mount) {
		site = intern_get(&sites->mounts, &entry->mount, sizeof(entry->mount));
		if (!site)
			return -ENOMEM;
		site->mount = entry->mount;
		sites->latest = site;
	}
	site->end_us = MAX(site->end_us, entry->ts_us + entry->dur_ns / NS_PER_US);
	if (entry->type == RECORD_HEADER) {
		json_decref(site->header);
		site->header = copy_keys(entry->json, keys);
	}
	return entry->type == RECORD_PROCESS ? add_job(sites, entry) : 0;
}

int sites_merge(struct sites *into, const struct sites *from)
{
	for (size_t i = 0; i < from->mounts.count; i++) {
		const struct site *part = intern_at(&from->mounts, i);
		struct site *site = intern_counterpart(&into->mounts, &from->mounts, i);

		if (!site)
			return -ENOMEM;
		site->mount = part->mount;
		site->end_us = MAX(site->end_us, part->end_us);
		replace(&site->header, part->header);
		replace(&site->job, part->job);
	}
	for (size_t i = 0; i < from->jobs.count; i++) {
		json_t **job = intern_counterpart(&into->jobs, &from->jobs, i);

		if (!job)
			return -ENOMEM;
		replace(job, *(json_t **)intern_at(&from->jobs, i));
	}
	return 0;
}

const struct site *sites_find(struct sites *sites, uint64_t mount)
{
	return intern_find(&sites->mounts, &mount, sizeof(mount));
}

const json_t *sites_job(struct sites *sites, uint64_t mount, int64_t pid)
{
	const uint64_t key[] = {mount, pid};
	json_t **job = intern_find(&sites->jobs, key, sizeof(key));

	/* A thread can block before its process has made any request. */
	return job ? *job : sites_find(sites, mount)->job;
}

/* What follows DIRECTORY in PATH, or null if it lies elsewhere. */
static const char *below(const char *path, const char *directory)
{
	size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);

	if (!*directory || strncmp(path, directory, length) != 0)
		return NULL;
	return path[length] == '/' || !path[length] ? path + length : NULL;
}

/* REST is null if the record names no file. */
static json_t *place_in(json_t *record, const char *store, const char *type, const char *rest)
{
	if (rest) {
		bool is_top = !*rest || strcmp(rest, "/") == 0;
		bool in_root = strcmp(store, "/") == 0 && !is_top;

		json_object_set_new(record, "store_path",
				    json_sprintf("%s%s", in_root ? "" : store, is_top ? "" : rest));
	}
	return json_pack("{s:s,s:s}", "path", store, "fs_type", type);
}

static json_t *find_directory(const struct site *site, json_t *record)
{
	const json_t *header = site->header;
	const json_t *points = json_object_get(header, "mounts");
	const char *source = member_text(header, "source");
	const char *path = member_text(record, "path");
	const char *rest = *path ? path : NULL;
	const json_t *point;
	size_t i;

	/* Several directories are each mounted over themselves, and records have whole paths. */
	json_array_foreach(points, i, point) {
		const char *store = json_string_value(point) ?: "";
		const json_t *type = json_array_get(json_object_get(header, "fs_types"), i);

		if (below(path, store))
			return place_in(record, store, json_string_value(type) ?: "",
					below(path, store));
	}
	if (points || !*source)
		return NULL;
	if (strcmp(member_text(record, "type"), "blocked") == 0) {
		rest = below(path, member_text(header, "mount")) ?: below(path, source);
		if (*path && !rest)
			return NULL;
		if (!*path)
			rest = NULL;
	}
	return place_in(record, source, member_text(header, "fs_type"), rest);
}

json_t *site_locate(const struct site *site, json_t *record)
{
	json_t *store = find_directory(site, record), *point;
	const char *path = json_string_value(json_object_get(record, "store_path"))
				   ?: member_text(store, "path");
	const json_t *types = json_object_get(site->header, "fs_point_types");
	const json_t *points = json_object_get(site->header, "fs_points");
	size_t i, best = SIZE_MAX;

	json_array_foreach(points, i, point)
		if (below(path, json_string_value(point) ?: "") &&
		    json_string_length(point) >= json_string_length(json_array_get(points, best)))
			best = i;
	if (!store || best == SIZE_MAX)
		return store;

	/* A filesystem below the traced directory is a store of its own. */
	point = json_array_get(points, best);
	json_object_set_new(store, "fs_point", json_copy(point));
	if (json_string_length(point) > strlen(member_text(store, "path")))
		json_object_update_new(
			store, json_pack("{s:o,s:s}", "path", json_copy(point), "fs_type",
					 json_string_value(json_array_get(types, best)) ?: ""));
	return store;
}

bool site_would_report(const struct site *site, int64_t dur_ns)
{
	int64_t slow_ns;

	return units_parse_duration(member_text(site->header, "settings_slow"), &slow_ns) == 0 &&
	       slow_ns > 0 && dur_ns - NS_PER_S > slow_ns;
}

json_t *site_date(const struct site *site, int64_t time_us)
{
	const json_t *offset = json_object_get(site->header, "utc_offset_s");
	int64_t epoch_s = time_us / (NS_PER_S / NS_PER_US);
	struct zone zone = {(int32_t)MIN(MAX(json_integer_value(offset), -GREATEST_OFFSET_S),
					 GREATEST_OFFSET_S),
			    ""};

	if (json_is_integer(offset))
		text_append(zone.name, sizeof(zone.name), "%s",
			    member_text(site->header, "time_zone"));
	else
		zone = zone_at(epoch_s);
	return printable_json(date_text(epoch_s, &zone).text);
}
