/* An incident in words, for somebody who runs the store and has never heard of flowfs. */
#include "analysis/hangs/incident.h"
#include "analysis/sums/stack_groups.h"
#include "base/json.h"
#include "base/text.h"

#define NAMED 8
#define STACKS_SHOWN 3

#define APPEND(words, ...) text_append((words).text, sizeof((words).text), __VA_ARGS__)

static void add_line(json_t *lines, const char *label, const char *text)
{
	if (*text)
		json_array_append_new(lines, json_pack("{s:s,s:o}", "label", label, "text",
						       printable_json(text)));
}

static struct words name_alone(const json_t *name)
{
	return words_fit(json_string_value(name), 64, false);
}

static struct words name_store(const json_t *store)
{
	struct words out = words_fit(member_text(store, "path"), 200, false);

	if (*member_text(store, "fs_type"))
		APPEND(out, " (%s)", words_fit(member_text(store, "fs_type"), 32, false).text);
	return out;
}

static struct words name_place(const json_t *place)
{
	struct words out = words_fit(member_text(place, "wchan"), 64, false);

	APPEND(out, " (%lld)", (long long)member_integer(place, "count"));
	return out;
}

static struct words listed(const json_t *incident, const char *key,
			   struct words (*name)(const json_t *))
{
	const json_t *list = json_object_get(incident, key);
	size_t count = json_array_size(list);
	struct words out = {""};

	for (size_t i = 0; i < MIN(count, NAMED); i++)
		APPEND(out, "%s%s", i ? ", " : "", name(json_array_get(list, i)).text);
	if (count > NAMED)
		APPEND(out, " and %zu more", count - NAMED);
	return out;
}

static bool is_thread(const json_t *record)
{
	return strcmp(member_text(record, "type"), "blocked") == 0;
}

static struct words say_first(const json_t *incident)
{
	AUTO_JSON json_t *record = json_copy(json_object_get(incident, "first"));

	json_object_set(record, "path", json_object_get(record, "store_path"));
	return is_thread(record) ? words_blocked(record) : words_request(record);
}

/* That there is no stack is said only if no caller has one. */
static void add_stacks(json_t *lines, const json_t *incident)
{
	const json_t *stacks = json_object_get(incident, "stacks"), *group;
	bool is_alone = json_array_size(stacks) == 1 && member_integer(incident, "followed") == 0;
	size_t i;

	json_array_foreach(stacks, i, group) {
		struct words out = {""};

		if (i == STACKS_SHOWN || (i > 0 && !json_object_get(group, "stack")))
			break;
		APPEND(out, "%s%s%s", is_alone ? "" : member_text(group, "callers"),
		       is_alone ? "" : ": ", stack_words(group).text);
		if (i == STACKS_SHOWN - 1 && json_array_size(stacks) > STACKS_SHOWN)
			APPEND(out, " (report --json has more stacks)");
		add_line(lines, "Stack", out.text);
	}
}

static struct words say_job(const json_t *incident)
{
	struct words out = listed(incident, "jobs", name_alone);
	size_t steps = json_array_size(json_object_get(incident, "steps"));

	if (steps)
		APPEND(out, "%sstep%s %s", *out.text ? ", " : "", steps > 1 ? "s" : "",
		       listed(incident, "steps", name_alone).text);
	return out;
}

static struct words say_store(const json_t *incident)
{
	const json_t *first = json_object_get(incident, "first");
	struct words out = listed(incident, "stores", name_store);

	if (!is_thread(first) || json_object_get(first, "store_path"))
		return *out.text ? out : (struct words){"unknown: the trace does not name it"};
	if (*out.text)
		APPEND(out, "; but the first wait may have been on another filesystem");
	else if (*member_text(first, "path"))
		APPEND(out, "the one that holds %s, which was not traced",
		       words_fit(member_text(first, "path"), 200, false).text);
	return out;
}

static struct words say_followers(const json_t *incident)
{
	int64_t followed = member_integer(incident, "followed");
	int64_t threads =
		member_integer(incident, "blocked") - is_thread(json_object_get(incident, "first"));
	int64_t refused = member_integer(incident, "refused");
	struct words out = {""};

	if (followed > threads)
		APPEND(out, "%s", words_count(followed - threads, "more request").text);
	if (refused)
		APPEND(out, " (%lld failed at once, behind a hung one)", (long long)refused);
	if (threads)
		APPEND(out, "%s%s blocked in the kernel", *out.text ? ", and " : "",
		       words_count(threads, "thread").text);
	return followed ? out : (struct words){"no other request"};
}

static struct words say_deadlines(const json_t *incident)
{
	int64_t timeouts = member_integer(incident, "timeouts");
	struct words out = {""};

	if (timeouts)
		APPEND(out, "%s timed out", words_count(timeouts, "request").text);
	else
		APPEND(out, member_is_true(incident, "missed_deadline")
				    ? "missed by a blocked thread"
				    : "none was missed");
	return out;
}

static struct words say_places(const json_t *incident)
{
	struct words out = listed(incident, "waited_in", name_place);

	if (!*out.text && !member_is_true(incident, "rehearsed"))
		APPEND(out, member_is_true(incident, "missed_deadline")
				    ? "unknown: the kernel did not show it"
				    : "unknown: that is recorded only at a deadline");
	return out;
}

static struct units_text time_until(const json_t *incident, const char *key)
{
	return words_duration(1e3 *
			      (member_number(incident, key) - member_number(incident, "start_us")));
}

static struct words name_outcome(const json_t *object)
{
	const char *outcome = member_text(object, "outcome");
	struct words out = {""};

	if (json_object_get(object, "error"))
		APPEND(out, "failed with %s", member_text(object, "error"));
	else if (strcmp(outcome, "succeeded") == 0)
		APPEND(out, "succeeded");
	else
		APPEND(out,
		       strcmp(outcome, "unknown") == 0 ? "had no end recorded" : "never returned");
	return out;
}

static struct words count_outcome(const json_t *outcome)
{
	struct words out = {""};

	APPEND(out, "%lld %s", (long long)member_integer(outcome, "count"),
	       name_outcome(outcome).text);
	return out;
}

static int64_t count_calls(const json_t *incident, bool only_failed)
{
	const json_t *outcome;
	int64_t count = 0;
	size_t i;

	json_array_foreach(json_object_get(incident, "outcomes"), i, outcome)
		if (!only_failed || json_object_get(outcome, "error"))
			count += member_integer(outcome, "count");
	return count;
}

static struct words say_outcomes(const json_t *incident)
{
	const json_t *outcomes = json_object_get(incident, "outcomes");
	int64_t calls = count_calls(incident, false);
	struct words out = {""};

	if (calls == 1)
		APPEND(out, "the call %s", name_outcome(json_array_get(outcomes, 0)).text);
	else if (json_array_size(outcomes) == 1)
		APPEND(out, "all %lld calls %s", (long long)calls,
		       name_outcome(json_array_get(outcomes, 0)).text);
	else if (calls)
		APPEND(out, "of %lld calls, %s", (long long)calls,
		       listed(incident, "outcomes", count_outcome).text);
	if (json_array_size(outcomes) > 1 && json_object_get(incident, "outcome"))
		APPEND(out, "; the first %s", name_outcome(incident).text);
	return out;
}

static struct words say_ending(const json_t *incident)
{
	const json_t *came_back = json_object_get(incident, "came_back");
	int64_t unfinished = member_integer(incident, "unfinished");
	bool only_threads =
		member_integer(incident, "blocked") > member_integer(incident, "followed");
	struct words out = {""};

	if (member_is_true(incident, "rehearsed"))
		APPEND(out, "the store was never away; callers were held for %s",
		       time_until(incident, "end_us").text);
	else if (json_is_true(came_back))
		APPEND(out, "%s, %s %s, after %s%s",
		       count_calls(incident, true) ? "with an error" : "yes",
		       only_threads ? "by" : "at", member_text(incident, "back_time"),
		       only_threads ? "at most " : "", time_until(incident, "back_us").text);
	else if (came_back && member_integer(incident, "cut_off") == unfinished)
		APPEND(out,
		       "not in time: %s had not returned when the callers died, by %s, after %s",
		       words_count(unfinished, "call").text, member_text(incident, "end_time"),
		       time_until(incident, "end_us").text);
	else if (came_back)
		APPEND(out, "no: %s had not returned when the trace ended at %s, after %s",
		       words_count(unfinished, "call").text, member_text(incident, "end_time"),
		       time_until(incident, "end_us").text);
	else if (!member_integer(incident, "blocked"))
		APPEND(out, "unknown: the recording's filters left out the end of the call");
	else
		APPEND(out, "unknown: no thread that waited made another request");
	if (json_is_true(came_back) && unfinished)
		APPEND(out, "; %s had not returned when a trace ended before that",
		       words_count(unfinished, "call").text);
	return out;
}

struct words incident_headline(const json_t *incident)
{
	bool only_threads =
		member_integer(incident, "blocked") > member_integer(incident, "followed");
	bool is_over = member_is_true(incident, "came_back");
	struct words out = {""};

	if (member_is_true(incident, "rehearsed"))
		APPEND(out, "A rehearsed hang held requests for %s",
		       time_until(incident, "end_us").text);
	else if (member_is_true(incident, "suspended"))
		APPEND(out, "Requests stalled for %s, probably while the job was suspended",
		       time_until(incident, "end_us").text);
	else if (only_threads)
		APPEND(out, "A thread was blocked in the kernel for %s or more",
		       words_duration(member_number(json_object_get(incident, "first"), "age_ns"))
			       .text);
	else
		APPEND(out, "The store hung for %s%s", time_until(incident, "end_us").text,
		       is_over ? "" : " or more");
	return out;
}

json_t *incident_lines(const json_t *incident)
{
	bool one_host = json_array_size(json_object_get(incident, "hosts")) == 1;
	json_t *lines = json_array();

	add_line(lines, "When", member_text(incident, "time"));
	if (member_is_true(incident, "rehearsed"))
		add_line(lines, "Rehearsed",
			 "flowfs injected this hang; the store is not at fault");
	if (member_is_true(incident, "suspended"))
		add_line(lines, "Suspended",
			 "flowfs itself did not run meanwhile, so the store need not be at fault");
	add_line(lines, one_host ? "Host" : "Hosts", listed(incident, "hosts", name_alone).text);
	add_line(lines, "Job", say_job(incident).text);
	add_line(lines, "Store", say_store(incident).text);
	add_line(lines, "OST", incident_say_targets(incident).text);
	add_line(lines, "First", say_first(incident).text);
	add_line(lines, "Followed by", say_followers(incident).text);
	add_stacks(lines, incident);
	add_line(lines, "Deadlines", say_deadlines(incident).text);
	add_line(lines, "Waited in", say_places(incident).text);
	add_line(lines, "Came back", say_ending(incident).text);
	add_line(lines, "Outcome", say_outcomes(incident).text);
	return lines;
}
