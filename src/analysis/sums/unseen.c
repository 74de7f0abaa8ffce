#include "analysis/sums/unseen.h"

#include "base/json.h"
#include "base/sort.h"
#include "base/text.h"
#include "base/words.h"

#define LISTED 1000

static const struct {
	const char *name;
	const char *what;
} reasons[UNSEEN_REASONS] = {
	{"no_library",
	 "the calls of a program without its library (static, setuid, or with a cleared environment)"},
	{"mapping", "reads and writes through a mapping"},
	{"io_uring", "calls through io_uring"},
	{"raw_calls", "system calls that go past the C library, as Go's do"},
	{"", "some calls"},
};

static int keep(struct unseen_sum *unseen, const json_t *record)
{
	if (!unseen->records)
		unseen->records = json_array();
	if (json_array_size(unseen->records) >= LISTED)
		return 0;
	return json_array_append_new(unseen->records, json_deep_copy(record)) < 0 ? -ENOMEM : 0;
}

int unseen_sum_add(struct unseen_sum *unseen, const struct entry *entry)
{
	size_t reason = 0;

	while (reason + 1 < UNSEEN_REASONS &&
	       strcmp(reasons[reason].name, member_text(entry->json, "reason")) != 0)
		reason++;
	if (unseen->counts[reason]++ == 0)
		unseen->firsts[reason] = json_deep_copy(entry->json);
	return keep(unseen, entry->json);
}

int unseen_sum_merge(struct unseen_sum *into, const struct unseen_sum *from)
{
	int r = 0;

	for (size_t reason = 0; reason < UNSEEN_REASONS; reason++) {
		if (into->counts[reason] == 0)
			into->firsts[reason] = json_incref(from->firsts[reason]);
		into->counts[reason] += from->counts[reason];
	}
	for (size_t i = 0; r == 0 && i < json_array_size(from->records); i++)
		r = keep(into, json_array_get(from->records, i));
	return r;
}

void unseen_sum_free(struct unseen_sum *unseen)
{
	json_decref(unseen->records);
	for (size_t reason = 0; reason < UNSEEN_REASONS; reason++)
		json_decref(unseen->firsts[reason]);
}

static struct words name_case(const json_t *record, int64_t count)
{
	const char *path = member_text(record, "path");
	struct words out = {""};

	text_append(out.text, sizeof(out.text), "%s, pid %lld%s%s",
		    words_fit(member_text(record, "comm"), 32, false).text,
		    (long long)member_integer(record, "pid"), *path ? ", on " : "",
		    words_fit(path, 80, false).text);
	if (count > 1)
		text_append(out.text, sizeof(out.text), ", and %s",
			    words_count(count - 1, "more case").text);
	return out;
}

void unseen_sum_report(const struct unseen_sum *unseen, json_t *report)
{
	char text[4 * KIB] = "";
	int64_t count = 0;

	for (size_t reason = 0; reason < UNSEEN_REASONS; reason++) {
		if (unseen->counts[reason] == 0)
			continue;
		text_append(text, sizeof(text), "%s %s: %s.",
			    count ? " Nor" : "The shortcut could not see", reasons[reason].what,
			    name_case(unseen->firsts[reason], unseen->counts[reason]).text);
		count += unseen->counts[reason];
	}
	json_object_set_new(report, "unseen",
			    unseen->records
				    ? sort_by_member(json_copy(unseen->records), "ts_us", ASCENDING)
				    : json_array());
	json_object_set_new(report, "unseen_count", json_integer(count));
	if (count == 0)
		return;
	text_append(text, sizeof(text), " To see them, run without --shortcut.");
	json_object_set_new(report, "unseen_text", printable_json(text));
}
