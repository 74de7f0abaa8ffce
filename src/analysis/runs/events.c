/*
 * A store is known by its filesystem's type and mount point, or the traced directory if the trace
 * names none. Two are one if the type is the same and one directory holds the other; and, unless
 * they lie on servers, if they are on the same host.
 */
#include "analysis/runs/events.h"

#include <time.h>

#include "analysis/hangs/incident.h"
#include "base/fs_types.h"
#include "base/json.h"
#include "base/sort.h"

/* Its key is the type, the host or nothing, and the path, with a terminator after the first two. */
struct hung_store {
	size_t path_at;
};

struct hang {
	const struct hung_store *store;
	int64_t start_us, end_us;
	bool came_back;
	size_t run;
	json_t *hosts, *job;
};

void events_init(struct events *events)
{
	*events = (struct events){INTERN_OF(struct hung_store), INTERN_OF(struct hang)};
}

void events_free(struct events *events)
{
	for (size_t i = 0; i < events->hangs.count; i++) {
		struct hang *hang = intern_at(&events->hangs, i);

		json_decref(hang->hosts);
		json_decref(hang->job);
	}
	intern_free(&events->hangs);
	intern_free(&events->stores);
}

json_t *local_time_json(int64_t time_us)
{
	const time_t seconds = time_us / 1000000;
	struct tm parts;
	char text[64];

	if (!localtime_r(&seconds, &parts) || !strftime(text, sizeof(text), "%FT%T%z", &parts))
		return json_string("");

	int cut = (int)strlen(text) - 2;
	return json_sprintf("%.*s:%s", cut, text, text + cut);
}

/* Takes the hang's hosts over. HOST is empty for a store that hosts share. */
static int add_hang(struct events *events, const json_t *store, const char *host, struct hang hang)
{
	const char *path =
		json_string_value(json_object_get(store, "fs_point")) ?: member_text(store, "path");
	const size_t number = events->hangs.count;
	AUTO_JSON json_t *hosts = hang.hosts;
	char *key;

	int length = asprintf(&key, "%s%c%s%c%s", member_text(store, "fs_type"), 0, host, 0, path);
	if (length < 0)
		return -ENOMEM;

	struct hung_store *known = intern_get(&events->stores, key, length);
	struct hang *kept = known ? intern_get(&events->hangs, &number, sizeof(number)) : NULL;
	free(key);
	if (!kept)
		return -ENOMEM;
	known->path_at = length - strlen(path);
	*kept = hang;
	kept->store = known;
	json_incref(kept->hosts);
	json_incref(kept->job);
	return 0;
}

static int add_store(struct events *events, const json_t *incident, const json_t *store, size_t run,
		     json_t *job)
{
	json_t *hosts = json_object_get(incident, "hosts");
	struct hang hang = {.start_us = member_integer(incident, "start_us"),
			    .end_us = member_integer(incident, "end_us"),
			    .came_back = member_is_true(incident, "came_back"),
			    .run = run,
			    .job = job};
	int r = 0;

	if (fs_type_is_remote(member_text(store, "fs_type"))) {
		hang.hosts = json_incref(hosts);
		return add_hang(events, store, "", hang);
	}
	for (size_t i = 0; r == 0 && i < json_array_size(hosts); i++) {
		hang.hosts = json_pack("[O]", json_array_get(hosts, i));
		r = add_hang(events, store, json_string_value(json_array_get(hosts, i)), hang);
	}
	return r;
}

int events_add(struct events *events, const json_t *report, size_t number)
{
	json_t *job = json_object_get(json_array_get(json_object_get(report, "runs"), 0), "job");
	const json_t *incident, *store;
	size_t i, j;

	json_array_foreach(json_object_get(report, "incidents"), i, incident) {
		if (member_is_true(incident, "rehearsed") || member_is_true(incident, "suspended"))
			continue;
		json_array_foreach(json_object_get(incident, "stores"), j, store)
			if (add_store(events, incident, store, number, job) < 0)
				return -ENOMEM;
	}
	return 0;
}

/* The outermost directory that holds STORE, among those on which anything hung. */
static const struct hung_store *outermost(const struct intern *stores,
					  const struct hung_store *store)
{
	size_t length;
	const char *key = intern_key(stores, store, &length);

	for (size_t end = store->path_at + 1; end < length; end++) {
		const struct hung_store *outer = key[end] == '/' || end == store->path_at + 1
							 ? intern_look(stores, key, end)
							 : NULL;
		if (outer)
			return outer;
	}
	return store;
}

static int by_store_and_start(const void *left, const void *right)
{
	const struct hang *a = left, *b = right;

	return COMPARE(intern_number(a->store), intern_number(b->store))
		       ?: COMPARE(a->start_us, b->start_us) ?: COMPARE(a->run, b->run);
}

static void add_name(json_t *list, json_t *seen, json_t *name)
{
	if (json_string_length(name) && !json_object_get(seen, json_string_value(name)) &&
	    json_object_set(seen, json_string_value(name), name) == 0)
		json_array_append(list, name);
}

static int add_event(json_t *list, const struct intern *stores, const struct hang *hangs,
		     size_t count, int64_t end_us)
{
	AUTO_JSON json_t *runs = json_array(), *hosts = json_array(), *jobs = json_array();
	AUTO_JSON json_t *seen_hosts = json_object(), *seen_jobs = json_object();
	CLEANUP(intern_free) struct intern seen_runs = INTERN_OF(bool);
	const char *key = intern_key(stores, hangs->store, NULL);
	bool came_back = false;

	for (const struct hang *hang = hangs; hang < hangs + count; hang++) {
		if (!intern_get(&seen_runs, &hang->run, sizeof(hang->run)))
			return -ENOMEM;
		if (seen_runs.count > json_array_size(runs))
			json_array_append_new(runs, json_integer((json_int_t)hang->run));
		for (size_t i = 0; i < json_array_size(hang->hosts); i++)
			add_name(hosts, seen_hosts, json_array_get(hang->hosts, i));
		add_name(jobs, seen_jobs, hang->job);
		came_back |= hang->came_back && hang->end_us + GAP_US >= end_us;
	}
	if (seen_runs.count < 2)
		return 0;
	return json_array_append_new(list, json_pack("{s:I,s:I,s:o,s:b,s:o,s:o,s:O,s:O,s:O}",
						     "start_us", (json_int_t)hangs->start_us,
						     "end_us", (json_int_t)end_us, "started",
						     local_time_json(hangs->start_us), "came_back",
						     came_back, "store",
						     printable_json(key + hangs->store->path_at),
						     "fs_type", printable_json(key), "runs", runs,
						     "jobs", jobs, "hosts", hosts)) < 0
		       ? -ENOMEM
		       : 0;
}

json_t *events_list(struct events *events, const size_t *places)
{
	const size_t count = events->hangs.count;
	AUTO_FREE struct hang *hangs = calloc(count + 1, sizeof(*hangs));
	AUTO_JSON json_t *list = json_array();

	if (!hangs)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		hangs[i] = *(const struct hang *)intern_at(&events->hangs, i);
		hangs[i].store = outermost(&events->stores, hangs[i].store);
		hangs[i].run = places[hangs[i].run];
	}
	qsort(hangs, count, sizeof(*hangs), by_store_and_start);
	for (size_t i = 0, end = 0; i < count; i = end) {
		int64_t until_us = hangs[i].end_us;

		for (end = i + 1; end < count && hangs[end].store == hangs[i].store &&
				  hangs[end].start_us <= until_us + GAP_US;
		     end++)
			until_us = MAX(until_us, hangs[end].end_us);
		if (add_event(list, &events->stores, &hangs[i], end - i, until_us) < 0)
			return NULL;
	}
	return json_incref(sort_by_member(list, "start_us", ASCENDING));
}
