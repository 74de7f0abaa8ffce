/* The OSTs on which a hang's calls waited. */
#include "analysis/hangs/incident.h"
#include "base/json.h"
#include "base/sort.h"
#include "base/text.h"

#define NAMED 8

struct search {
	const struct layouts *layouts;
	json_t *targets;  /* by name */
	int64_t start_us; /* of the current call */
	json_t *seen;     /* the names that the current call has counted for */
};

static bool is_suspect(const struct search *search, const struct stripe_map *layout,
		       const char *name)
{
	const json_t *suspect;
	size_t i;

	json_array_foreach(layout->suspects, i, suspect)
		if (layout->ts_us == search->start_us &&
		    strcmp(json_string_value(suspect) ?: "", name) == 0)
			return true;
	return false;
}

static void count_stripe(void *context, const struct stripe_map *layout, uint32_t number,
			 int64_t bytes)
{
	struct search *search = context;
	AUTO_JSON json_t *named = layouts_name(search->layouts, number);
	const char *name = member_text(named, "name");
	json_t *target = json_object_get(search->targets, name) ?: named;

	(void)bytes;
	if (json_object_get(search->seen, name))
		return;
	json_object_set_new(search->seen, name, json_true());
	json_object_set_new(target, "calls", json_integer(member_integer(target, "calls") + 1));
	if (is_suspect(search, layout, name))
		json_object_set_new(target, "suspect", json_true());
	json_object_set(search->targets, name, target);
}

/* Returns whether its OSTs are known. */
static bool count_call(struct search *search, const struct stall *stall)
{
	const json_t *record = stall->record;
	const char *name = member_text(record, "op");
	int op = op_from_name(name, strlen(name));
	bool is_placed = (op == OP_READ || op == OP_WRITE) && json_object_get(record, "offset");

	if (!stall->watched || stall->is_behind || stall->watched->injected ||
	    !op_may_wait_for_data(op))
		return false;
	json_object_clear(search->seen);
	search->start_us = stall->start_us;
	return layouts_visit(
		       search->layouts,
		       &(struct reach){stall->site->mount, member_text(record, "path"),
				       stall->start_us,
				       is_placed ? member_integer(record, "offset") : ENTRY_ABSENT,
				       MAX(member_integer(record, "size"), 1)},
		       count_stripe, search) > 0;
}

static void mark_suspects(void *context, const struct stripe_map *layout, uint32_t number,
			  int64_t bytes)
{
	struct search *search = context;
	AUTO_JSON json_t *named = layouts_name(search->layouts, number);

	if (is_suspect(search, layout, member_text(named, "name")))
		count_stripe(context, layout, number, bytes);
}

/*
 * Those that the daemon found in trouble are the ones, also where a transfer only waited behind
 * another stripe. Failing that, those that every call needed; or else all.
 */
json_t *incident_targets(const struct stall *list, size_t count, const struct layouts *layouts)
{
	AUTO_JSON json_t *all = json_object(), *seen = json_object();
	struct search search = {layouts, all, .seen = seen};
	json_t *choices[] = {json_array(), json_array(), json_array()}, *target, *chosen = NULL;
	int64_t calls = 0;
	const char *name;

	for (const struct stall *stall = list; stall < list + count; stall++) {
		if (!count_call(&search, stall))
			continue;
		calls++;
		layouts_visit(layouts,
			      &(struct reach){stall->site->mount,
					      member_text(stall->record, "path"), stall->start_us,
					      ENTRY_ABSENT, 0},
			      mark_suspects, &search);
	}
	json_object_foreach(all, name, target)
		json_array_append(choices[member_is_true(target, "suspect")          ? 0
					  : member_integer(target, "calls") == calls ? 1
										     : 2],
				  target);
	for (size_t i = 0; i < COUNT_OF(choices); i++) {
		if (!chosen && (json_array_size(choices[i]) > 0 || i + 1 == COUNT_OF(choices)))
			chosen = choices[i];
		else
			json_decref(choices[i]);
	}
	return sort_by_member(chosen, "calls", DESCENDING);
}

struct words incident_say_targets(const json_t *incident)
{
	const json_t *targets = json_object_get(incident, "targets");
	size_t count = json_array_size(targets);
	bool is_sure = member_is_true(json_array_get(targets, 0), "suspect");
	const char *op = member_text(json_object_get(incident, "first"), "op");
	struct words out = {""};

	for (size_t i = 0; i < MIN(count, NAMED); i++)
		text_append(out.text, sizeof(out.text), "%s%s",
			    i                       ? ", "
			    : count > 1 && !is_sure ? "one or more of "
						    : "",
			    words_target(json_array_get(targets, i)).text);
	if (count > NAMED)
		text_append(out.text, sizeof(out.text), " and %zu more", count - NAMED);
	if (count && !is_sure &&
	    (strcmp(op, "stat") == 0 || strcmp(op, "lookup") == 0 || strcmp(op, "close") == 0 ||
	     strcmp(op, "truncate") == 0))
		text_append(out.text, sizeof(out.text), "; or else the metadata server");
	return out;
}
