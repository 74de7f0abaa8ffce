#include "analysis/sums/stack_groups.h"

#include "base/json.h"
#include "base/ranks.h"
#include "base/sort.h"
#include "base/text.h"

#define MOST_GROUPS 1000
#define GROUPS_LISTED 10
#define FRAMES_IN_WORDS 4
#define FRAME_COLUMNS 100

static const char *frame_at(const json_t *record, size_t index)
{
	return json_string_value(json_array_get(json_object_get(record, "stack"), index)) ?: "";
}

const char *stack_own_text(const json_t *record)
{
	const json_t *own = json_object_get(record, "own_frame");

	return json_is_integer(own) ? frame_at(record, (size_t)json_integer_value(own)) : "";
}

static size_t own_index(const json_t *record)
{
	return *stack_own_text(record) ? (size_t)member_integer(record, "own_frame") : 0;
}

static size_t depth_of(const json_t *record)
{
	return json_array_size(json_object_get(record, "stack"));
}

static json_t *stack_part(const json_t *record)
{
	return json_pack("{s:O*,s:O*,s:O*}", "stack", json_object_get(record, "stack"), "own_frame",
			 json_object_get(record, "own_frame"), "stack_note",
			 json_object_get(record, "stack_note"));
}

void stack_groups_add(json_t *groups, const json_t *record)
{
	char key[4 * KIB] = "";

	for (size_t i = own_index(record); i < depth_of(record); i++)
		text_append(key, sizeof(key), "%s\n", frame_at(record, i));
	text_append(key, sizeof(key), "%s", member_text(record, "stack_note"));

	json_t *group = json_object_get(groups, key);
	if (!*key || (!group && json_object_size(groups) >= MOST_GROUPS))
		return;
	if (!group) {
		group = stack_part(record);
		json_object_set_new(group, "ranks", json_object());
		if (json_object_set_new_nocheck(groups, key, group) < 0)
			return;
	}
	json_object_set_new(group, "count", json_integer(member_integer(group, "count") + 1));

	json_t *rank = json_object_get(record, "rank");
	snprintf(key, sizeof(key), "%lld", (long long)json_integer_value(rank));
	if (json_is_integer(rank))
		json_object_set(json_object_get(group, "ranks"), key, rank);
}

/* Turns the set of its ranks into a list. */
static void name_callers(json_t *group)
{
	json_t *set = json_object_get(group, "ranks"), *list = json_array(), *rank;
	AUTO_FREE int32_t *ranks = calloc(json_object_size(set) + 1, sizeof(*ranks));
	size_t count = 0;
	const char *key;

	json_object_foreach(set, key, rank)
		if (ranks)
			ranks[count++] = (int32_t)json_integer_value(rank);

	struct words callers = count ? ranks_words(ranks, count, (int64_t)count)
				     : words_count(member_integer(group, "count"), "call");
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_integer(ranks[i]));
	json_object_set_new(group, "ranks", list);
	json_object_set_new(group, "callers", json_string(callers.text));
}

json_t *stack_groups_list(json_t *groups)
{
	json_t *list = json_array(), *group;
	AUTO_JSON json_t *bare = json_array();
	const char *key;
	size_t i;

	json_object_foreach(groups, key, group)
		json_array_append_new(depth_of(group) ? list : bare, json_copy(group));
	json_array_extend(sort_by_member(list, "count", DESCENDING),
			  sort_by_member(bare, "count", DESCENDING));
	sort_keep_first(list, GROUPS_LISTED);
	json_array_foreach(list, i, group)
		name_callers(group);
	return list;
}

static bool is_of_function(const char *frame, const char *function)
{
	return text_equals(frame, strcspn(frame, " "), function);
}

/* The call that the program made, past the frame that all wrappers of libraries share. */
static size_t call_index(const json_t *record)
{
	size_t index = MAX(own_index(record), 1) - 1;

	return index - (index > 0 && is_of_function(frame_at(record, index), "layer_enter"));
}

struct words stack_words(const json_t *record)
{
	size_t first = call_index(record), second = MAX(own_index(record), first + 1);
	size_t end = MIN(second + FRAMES_IN_WORDS - 1, depth_of(record));
	struct words out = {""};

	for (size_t i = first; i < end; i = MAX(i + 1, second)) {
		const char *frame = frame_at(record, i);

		text_append(out.text, sizeof(out.text), "%s%s", i > first ? " < " : "",
			    words_fit(frame, FRAME_COLUMNS, false).text);
		if (is_of_function(frame, "main") || is_of_function(frame, "MAIN__"))
			break;
		if (i + 1 == end && end < depth_of(record))
			text_append(out.text, sizeof(out.text), " < ...");
	}
	if (*member_text(record, "stack_note"))
		text_append(out.text, sizeof(out.text), "%s%s", *out.text ? "; " : "unknown: ",
			    words_fit(member_text(record, "stack_note"), 200, false).text);
	return out;
}

static int worth(const json_t *record)
{
	return (depth_of(record) > 0) +
	       (depth_of(record) > 0 && !json_object_get(record, "stack_note"));
}

void stack_inherit(json_t *to, const json_t *from)
{
	if (worth(from) <= worth(to))
		return;
	json_object_del(to, "own_frame");
	json_object_del(to, "stack_note");
	json_object_update_new(to, stack_part(from));
}
