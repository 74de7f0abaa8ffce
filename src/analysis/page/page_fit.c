/* Makes the report small and harmless enough to stand in a page. */
#include "analysis/hangs/incidents.h"
#include "analysis/page/page_parts.h"
#include "base/intern.h"
#include "base/sort.h"

/* The end of a path tells more than its start. */
#define TEXT_HEAD 200
#define TEXT_TAIL 400

#define TABLE_ROWS 1000
#define INCIDENTS 1024

/* The lists that the page shows as tables, and the figures by which those can be sorted. */
static const char *const tables[] = {"files",      "directories", "processes", "commands",
				     "ranks",      "hosts",       "phases",    "spans",
				     "scheduling", "datasets",    "targets"};
static const char *const measures[] = {"dur_ns",
				       "requests",
				       "bytes_read",
				       "bytes_written",
				       "reread_bytes",
				       "bytes",
				       "data_ns",
				       "sync_ns",
				       "meta_ns",
				       "life_ns",
				       "io_share",
				       "files",
				       "processes",
				       "ranks",
				       "count",
				       "max_ns",
				       "cpu_ns",
				       "running_ns",
				       "waiting_ns",
				       "runnable_ns",
				       "store_ns",
				       "read_bytes_per_s",
				       "write_bytes_per_s"};

static const char *character_start(const char *at)
{
	while ((*at & 0xc0) == 0x80)
		at++;
	return at;
}

json_t *page_text(const char *text)
{
	AUTO_JSON json_t *whole = printable_json(text);
	size_t length = json_string_length(whole);

	if (length <= TEXT_HEAD + TEXT_TAIL)
		return json_incref(whole);

	text = json_string_value(whole);
	return json_sprintf("%.*s…%s", (int)(character_start(text + TEXT_HEAD) - text), text,
			    character_start(text + length - TEXT_TAIL));
}

ssize_t page_print_json(FILE *out, const json_t *value)
{
	static const char escaped[] = "\\u003c";
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
	ssize_t size = 0;

	if (!text)
		return -ENOMEM;
	for (const char *at = text; *at; at++) {
		size_t length = *at == '<' ? sizeof(escaped) - 1 : 1;

		size += (ssize_t)length;
		if (out)
			fwrite(*at == '<' ? escaped : at, 1, length, out);
	}
	return size;
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth of what it parses. */
static json_t *shortened(json_t *value)
{
	if (json_is_string(value))
		return page_text(json_string_value(value));
	if (!json_is_array(value) && !json_is_object(value))
		return json_incref(value);

	json_t *copy = json_is_array(value) ? json_array() : json_object();
	const char *key;
	json_t *member;

	for (size_t i = 0; i < json_array_size(value); i++)
		json_array_append_new(copy, shortened(json_array_get(value, i)));
	json_object_foreach(value, key, member)
		json_object_set_new(copy, key, shortened(member));
	return copy;
}

/* Null if it does not fit in *ROOM, which it otherwise takes from. */
static json_t *fit_value(json_t *value, size_t *room)
{
	AUTO_JSON json_t *copy = shortened(value);
	ssize_t size = page_print_json(NULL, copy);

	if (size < 0 || (size_t)size >= *room)
		return NULL;
	*room -= (size_t)size + 1;
	return json_incref(copy);
}

static json_t *fit_list(const json_t *list, size_t most, size_t *room)
{
	json_t *start = json_array();

	for (size_t i = 0; i < MIN(json_array_size(list), most); i++)
		if (json_array_append_new(start, fit_value(json_array_get(list, i), room)) < 0)
			break;
	return start;
}

/* The first row by each measure, then the second by each, and so on: it can be cut anywhere. */
static json_t *tops_first(json_t *list)
{
	AUTO_JSON json_t *orders = json_array();
	struct intern taken = INTERN_OF(bool);
	json_t *rows = json_array(), *order;
	size_t i;

	for (i = 0; i < COUNT_OF(measures); i++) {
		order = sort_by_member(json_copy(list), measures[i], DESCENDING);
		json_array_append_new(orders, order);
	}
	for (size_t place = 0; place < MIN(json_array_size(list), TABLE_ROWS); place++) {
		json_array_foreach(orders, i, order) {
			json_t *row = json_array_get(order, place);
			bool *is_taken = intern_get(&taken, (const void *)&row, sizeof(void *));

			if (!is_taken || *is_taken ||
			    (i > 0 && member_number(row, measures[i]) <= 0))
				continue;
			*is_taken = true;
			json_array_append(rows, row);
		}
	}
	intern_free(&taken);
	return rows;
}

/* Without their lists, which their lines sum up and which may name thousands of hosts. */
static json_t *brief_incidents(const json_t *incidents, size_t most)
{
	AUTO_JSON json_t *gravest = incidents_gravest(incidents, most);
	json_t *brief = json_deep_copy(gravest);
	json_t *incident, *member;
	const char *key;
	void *next;
	size_t i;

	json_array_foreach(brief, i, incident)
		json_object_foreach_safe(incident, next, key, member) if (json_is_array(member) &&
									  strcmp(key, "lines") != 0)
			json_object_del(incident, key);
	return brief;
}

static json_t *fit_incidents(const json_t *incidents, size_t *room)
{
	for (size_t most = INCIDENTS;; most /= 2) {
		AUTO_JSON json_t *brief = brief_incidents(incidents, most);
		json_t *fitted = fit_value(brief, room);

		if (fitted || most == 0)
			return fitted;
	}
}

static json_t *fit_lookups(json_t *lookups, size_t *room)
{
	json_t *fitted = json_copy(lookups);
	size_t share = *room / 2;

	*room -= share;
	json_object_set_new(fitted, "by_name",
			    fit_list(json_object_get(lookups, "by_name"), TABLE_ROWS, &share));
	*room += share;
	json_object_set_new(fitted, "by_directory",
			    fit_list(json_object_get(lookups, "by_directory"), TABLE_ROWS, room));
	return fitted;
}

static json_t *fit_member(const char *key, json_t *member, size_t *room)
{
	if (strcmp(key, "incidents") == 0)
		return fit_incidents(member, room);
	if (strcmp(key, "failed_lookups") == 0)
		return fit_lookups(member, room);
	if (!json_is_array(member))
		return fit_value(member, room);
	for (size_t i = 0; i < COUNT_OF(tables); i++) {
		if (strcmp(key, tables[i]) == 0) {
			AUTO_JSON json_t *rows = tops_first(member);

			return fit_list(rows, TABLE_ROWS, room);
		}
	}
	return fit_list(member, SIZE_MAX, room);
}

/* The keys of REPORT, those with the shortest values first. */
static json_t *keys_by_size(const json_t *report)
{
	json_t *keys = json_array(), *member;
	const char *key;

	json_object_foreach((json_t *)report, key, member) {
		size_t size = json_dumpb(member, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);

		json_array_append_new(
			keys, json_pack("{s:s, s:I}", "key", key, "size", (json_int_t)size));
	}
	return sort_by_member(keys, "size", ASCENDING);
}

/* Each member has an equal share of the room that the smaller ones have left. */
json_t *page_fit_report(const json_t *report, size_t room)
{
	AUTO_JSON json_t *keys = keys_by_size(report);
	json_t *fitted = json_object();
	json_t *totals = json_object();
	size_t count = json_array_size(keys);

	for (size_t i = 0; i < count; i++) {
		const char *key = member_text(json_array_get(keys, i), "key");
		json_t *member = json_object_get(report, key);
		size_t share = room / (count - i);

		room -= share;
		json_object_set_new(fitted, key, fit_member(key, member, &share));
		room += share;
		if (json_is_array(member))
			json_object_set_new(totals, key,
					    json_integer((json_int_t)json_array_size(member)));
	}
	json_object_set_new(fitted, "totals", totals);
	return fitted;
}
