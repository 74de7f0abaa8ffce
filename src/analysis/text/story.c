#include "analysis/text/story.h"

#include <inttypes.h>

#include "analysis/sums/spans.h"
#include "analysis/sums/stack_groups.h"
#include "base/clock.h"
#include "base/intern.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"

#define BLOCKED_SHOWN 10
#define SPANS_SHOWN 64
#define LINE_SIZE 9000

struct story {
	uint64_t flow;
	uint64_t handle; /* the flow of its open, or its own if it has none */
	uint64_t blocked_by;
	uint64_t next_span; /* the innermost one around it that is not yet in "spans" */
	bool has_advanced;
	int32_t pid;
	int64_t answered_us;
	json_t *json;
	struct story *next; /* of the same mount */
};

struct story_search {
	struct intern stories;
	struct intern mounts; /* of the first story of each */
	bool takes_timeout;
};

static void search_free(struct story_search *search)
{
	intern_free(&search->stories);
	intern_free(&search->mounts);
}

static struct story *stories_of(struct story_search *search, const struct entry *entry)
{
	struct story **first = intern_find(&search->mounts, &entry->mount, sizeof(entry->mount));

	return first ? *first : NULL;
}

static const char *part_name(enum record_type type)
{
	static const char *const names[ENTRY_TYPE_COUNT] = {
		[RECORD_OP] = "answer", [RECORD_SLOW] = "slow", [RECORD_TIMEOUT] = "timeout",
		[RECORD_LATE] = "late", [RECORD_SPAN] = "span",
	};

	return names[type];
}

static json_t *record_of(const struct entry *entry)
{
	if (entry->json)
		return json_deep_copy(entry->json);

	json_t *record = entry_to_json(entry);
	if (record)
		return record;
	/* The reader takes numbers that jansson does not. */
	return json_pack("{s:s?,s:I,s:I,s:I,s:I}", "op", entry->op_name, "flow",
			 (json_int_t)entry->flow, "ts_us", (json_int_t)entry->ts_us, "dur_ns",
			 (json_int_t)entry->dur_ns, "ret", (json_int_t)entry->ret);
}

static int keep(struct story *story, const char *key, const struct entry *entry)
{
	return json_object_set_new(story->json, key, record_of(entry)) < 0 ? -ENOMEM : 0;
}

static int find_request(void *context, const struct entry *entry)
{
	if (!part_name(entry->type) || !entry->flow)
		return 0;

	struct story_search *search = context;
	uint64_t key[] = {entry->mount, entry->flow};
	struct story **first = intern_get(&search->mounts, key, sizeof(*key));
	struct story *story = first ? intern_get(&search->stories, key, sizeof(key)) : NULL;
	if (!story)
		return -ENOMEM;
	if (!story->flow) {
		story->next = *first;
		*first = story;
	}
	if (!story->json)
		story->json = json_pack(
			"{s:I,s:o,s:o,s:I,s:[],s:i,s:[]}", "flow", (json_int_t)entry->flow, "host",
			printable_json(entry->host), "op", printable_json(entry->op_name ?: "span"),
			"ts_us", (json_int_t)entry->ts_us, "blocked", "blocked_count", 0, "spans");
	story->flow = entry->flow;
	story->handle = entry->open_flow ? entry->open_flow : entry->flow;
	story->blocked_by = MAX(story->blocked_by, entry->blocked_by);
	story->next_span = MAX(story->next_span, entry->span);
	story->pid = MAX(story->pid, entry->pid);
	story->answered_us = MAX(story->answered_us, entry->ts_us + entry->dur_ns / NS_PER_US);
	return story->json ? 0 : -ENOMEM;
}

/* A pid has a record for each program that it ran. The last before the answer is the caller. */
static int add_process(struct story *story, const struct entry *entry)
{
	const json_t *known = json_object_get(story->json, "process");

	if (entry->pid != story->pid || (known && entry->ts_us > story->answered_us))
		return 0;
	return keep(story, "process", entry);
}

static int add_blocked(struct story *story, const struct entry *entry)
{
	json_t *count = json_object_get(story->json, "blocked_count");
	json_t *list = json_object_get(story->json, "blocked");

	json_integer_set(count, json_integer_value(count) + 1);
	if (json_array_size(list) >= BLOCKED_SHOWN)
		return 0;
	return json_array_append_new(list, record_of(entry)) < 0 ? -ENOMEM : 0;
}

/* A span that hung may have nothing but its timeout record. */
static int add_span(struct story *story, const struct entry *entry, bool takes_timeout)
{
	json_t *spans = json_object_get(story->json, "spans");

	if (!story->next_span || entry->flow != story->next_span ||
	    !(entry->type == RECORD_SPAN || (takes_timeout && entry_is_of_span(entry))))
		return 0;
	if (json_array_append_new(spans, record_of(entry)) < 0)
		return -ENOMEM;
	story->next_span = json_array_size(spans) < SPANS_SHOWN ? entry->span : 0;
	story->has_advanced = true;
	return 0;
}

static int find_spans(void *context, const struct entry *entry)
{
	struct story_search *search = context;
	int r = 0;

	for (struct story *story = stories_of(search, entry); story && r == 0; story = story->next)
		r = add_span(story, entry, search->takes_timeout);
	return r;
}

/* One reading does, unless a span ended before one within it, or has no record. */
static int climb(struct traces *traces, struct story_search *search, struct error *error)
{
	const struct intern *stories = &search->stories;

	for (bool is_first = true;; is_first = false) {
		bool is_wanted = false, has_advanced = is_first;

		for (size_t i = 0; i < stories->count; i++) {
			struct story *story = intern_at(stories, i);

			is_wanted |= story->next_span != 0;
			has_advanced |= story->has_advanced;
			story->has_advanced = false;
		}
		if (!is_wanted || (!has_advanced && search->takes_timeout))
			return 0;
		search->takes_timeout = !has_advanced;

		int r = traces_read(traces, NULL, find_spans, search, error);
		if (r < 0)
			return r;
	}
}

static int add_part(struct story *story, const struct entry *entry)
{
	if (entry->type == RECORD_PROCESS)
		return add_process(story, entry);
	if (!part_name(entry->type) || !entry->flow)
		return 0;
	if (entry->flow == story->flow)
		return keep(story, part_name(entry->type), entry);
	if (entry->flow == story->blocked_by && !json_object_get(story->json, "blocker"))
		return keep(story, "blocker", entry);
	if (entry->type != RECORD_OP)
		return 0;
	if (entry->blocked_by == story->flow)
		return add_blocked(story, entry);
	if (entry->flow == story->handle)
		return keep(story, "open", entry);
	if (entry->open_flow == story->handle &&
	    (entry->op == OP_RELEASE || entry->op == OP_RELEASEDIR))
		return keep(story, "release", entry);

	/* The shortcut has no release. The last copy to be closed ends the open file. */
	if (entry->open_flow == story->handle && entry->op == OP_CLOSE &&
	    entry->via == VIA_SHORTCUT &&
	    entry->ts_us >= member_integer(json_object_get(story->json, "close"), "ts_us"))
		return keep(story, "close", entry);
	return 0;
}

static int find_parts(void *context, const struct entry *entry)
{
	int r = 0;

	for (struct story *story = stories_of(context, entry); story && r == 0; story = story->next)
		r = add_part(story, entry);
	return r;
}

int story_build(struct traces *traces, const struct filter *filter, json_t **stories,
		struct error *error)
{
	CLEANUP(search_free)
	struct story_search found = {INTERN_OF(struct story), INTERN_OF(struct story *), false};
	AUTO_JSON json_t *list = json_array();

	/* The reader replaces this text, unless it is a visitor that fails. */
	error_set(error, -ENOMEM, "out of memory");
	int r = traces_read(traces, filter, find_request, &found, error);
	if (r == 0 && found.stories.count == 0)
		return error_set(error, -ENOENT, "the trace has no such request");
	if (r == 0)
		r = traces_read(traces, NULL, find_parts, &found, error);
	if (r == 0)
		r = climb(traces, &found, error);

	for (size_t i = 0; i < found.stories.count; i++) {
		struct story *story = intern_at(&found.stories, i);

		if (json_array_append_new(list, story->json) < 0 && r == 0)
			r = -ENOMEM;
	}
	if (r == 0)
		*stories = json_incref(list);
	return r;
}

struct story_line {
	char text[LINE_SIZE];
};

static void append_keys(struct story_line *line, const json_t *record, const char *const *keys)
{
	for (; *keys; keys++) {
		const json_t *value = json_object_get(record, *keys);

		if (json_is_string(value))
			text_append(line->text, LINE_SIZE, ", %s %s", *keys,
				    json_string_value(value));
		else if (json_is_integer(value))
			text_append(line->text, LINE_SIZE, ", %s %lld", *keys,
				    json_integer_value(value));
		else if (json_is_true(value))
			text_append(line->text, LINE_SIZE, ", %s", *keys);
	}
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct units_text duration(const json_t *record, const char *key)
{
	return units_duration(member_integer(record, key));
}

static void print_request(FILE *out, const char *label, const json_t *record)
{
	struct story_line line = {""};

	append_keys(&line, record,
		    KEYS("new_path", "target", "xattr", "offset", "size", "flags", "mode", "lock",
			 "datasync", "deleted", "writeback", "injected", "rank"));
	words_wrap(out, label, "%s %s%s", member_text(record, "op"), member_text(record, "path"),
		   line.text);
}

static void print_related(FILE *out, const char *label, const json_t *record, int64_t start_us)
{
	struct story_line line = {""};

	if (!record)
		return;

	double after_ns = ((double)member_integer(record, "ts_us") - (double)start_us) * NS_PER_US;
	double apart_ns = MIN(after_ns < 0 ? -after_ns : after_ns, 9e18);
	append_keys(&line, record, KEYS("flags", "error"));
	words_wrap(out, label, "flow %" PRId64 ", %s %s: %s %s%s", member_integer(record, "flow"),
		   units_duration((int64_t)apart_ns).text, after_ns < 0 ? "earlier" : "later",
		   member_text(record, "op"), member_text(record, "path"), line.text);
}

static void print_result(FILE *out, const char *label, const json_t *record)
{
	struct story_line line = {""};

	if (!record)
		return;
	if (member_is_true(record, "unfinished"))
		text_append(line.text, LINE_SIZE, "none: it was cut off by its thread's death");
	else if (*member_text(record, "error"))
		text_append(line.text, LINE_SIZE, "failed with %s", member_text(record, "error"));
	else
		text_append(line.text, LINE_SIZE, "returned %" PRId64,
			    member_integer(record, "ret"));
	text_append(line.text, LINE_SIZE, " after %s", duration(record, "dur_ns").text);
	if (member_integer(record, "io_ns") > 0)
		text_append(line.text, LINE_SIZE, ", %s of it in the store",
			    duration(record, "io_ns").text);
	append_keys(&line, record, KEYS("via", "blocked_by"));
	words_wrap(out, label, "%s", line.text);
}

static void print_wait(FILE *out, const char *label, const json_t *record)
{
	struct story_line line = {""};

	if (!record)
		return;
	append_keys(&line, record, KEYS("action", "wchan"));
	words_wrap(out, label, "still running after %s%s", duration(record, "age_ns").text,
		   line.text);
}

static void print_caller(FILE *out, const json_t *process, const json_t *request)
{
	struct story_line line = {""};

	append_keys(&line, request, KEYS("pid", "tid"));
	append_keys(&line, process, KEYS("uid", "job"));
	if (*line.text)
		words_wrap(out, "  process    ", "%s%s",
			   process ? member_text(process, "comm") : "unknown", line.text);
}

static void print_outcome(FILE *out, const json_t *story)
{
	const json_t *timeout = json_object_get(story, "timeout");
	const json_t *answer = json_object_get(story, "answer");
	const json_t *late = json_object_get(story, "late");

	print_wait(out, "  slow       ", json_object_get(story, "slow"));
	print_wait(out, "  timeout    ", timeout);
	print_result(out, "  answer     ", answer);
	if (!answer)
		fputs("  answer     none in this trace\n", out);
	print_result(out, "  late       ", late);
	if (!late && strcmp(member_text(timeout, "action"), "fail") == 0)
		fputs("  late       none in this trace: the call's effect is unknown\n", out);
}

static void print_span(FILE *out, const char *label, const json_t *record)
{
	struct story_line line = {""};

	if (json_object_get(record, "dur_ns"))
		text_append(line.text, LINE_SIZE, ", %s %s",
			    member_is_true(record, "open") ? "still open after" : "took",
			    duration(record, "dur_ns").text);
	append_keys(&line, record, KEYS("flow"));
	words_wrap(out, label, "%s%s", words_span_name(record).text, line.text);
}

/* The frame of the program's own code is marked. */
static void print_stack(FILE *out, const json_t *story)
{
	const json_t *slow = json_object_get(story, "slow");
	AUTO_JSON json_t *record = json_deep_copy(json_object_get(story, "timeout") ?: slow);
	const json_t *frame;
	size_t i;

	stack_inherit(record, slow);
	json_array_foreach(json_object_get(record, "stack"), i, frame) {
		bool is_own = *stack_own_text(record) &&
			      (int64_t)i == member_integer(record, "own_frame");
		char lead[16];

		snprintf(lead, sizeof(lead), "  %-9s%s ", i ? "" : "stack", is_own ? ">" : " ");
		words_wrap(out, lead, "%s", json_string_value(frame) ?: "?");
	}
	words_wrap(out, i ? "             " : "  stack      ", "%s%s",
		   !i && *member_text(record, "stack_note") ? "unknown: " : "",
		   member_text(record, "stack_note"));
}

static void print_story(FILE *out, const json_t *story)
{
	const json_t *blocked = json_object_get(story, "blocked");
	int64_t more = member_integer(story, "blocked_count") - (int64_t)json_array_size(blocked);
	int64_t start_us = member_integer(story, "ts_us");
	const json_t *spans = json_object_get(story, "spans");
	const json_t *request = NULL;

	for (int type = 0; type < ENTRY_TYPE_COUNT && !request; type++)
		request = part_name(type) ? json_object_get(story, part_name(type)) : NULL;

	words_wrap(out, "", "Flow %" PRId64 " on %s", member_integer(story, "flow"),
		   member_text(story, "host"));
	print_caller(out, json_object_get(story, "process"), request);
	for (size_t i = json_array_size(spans); i > 0; i--)
		print_span(out, "  within     ", json_array_get(spans, i - 1));
	if (record_is_of_span(request)) {
		print_span(out, "  span       ", json_object_get(story, "span") ?: request);
		print_wait(out, "  slow       ", json_object_get(story, "slow"));
		print_wait(out, "  timeout    ", json_object_get(story, "timeout"));
		print_stack(out, story);
		return;
	}
	print_related(out, "  open       ", json_object_get(story, "open"), start_us);
	print_request(out, "  request    ", request);
	print_related(out, "  blocked by ", json_object_get(story, "blocker"), start_us);
	print_outcome(out, story);
	for (size_t i = 0; i < json_array_size(blocked); i++)
		print_related(out, "  blocked    ", json_array_get(blocked, i), start_us);
	if (more > 0)
		fprintf(out, "  blocked    %" PRId64 " more\n", more);
	print_related(out, "  close      ", json_object_get(story, "close"), start_us);
	print_related(out, "  release    ", json_object_get(story, "release"), start_us);
	print_stack(out, story);
}

void story_print(FILE *out, const json_t *stories)
{
	for (size_t i = 0; i < json_array_size(stories); i++) {
		if (i > 0)
			fputc('\n', out);
		print_story(out, json_array_get(stories, i));
	}
}
