#include "analysis/findings/common_cause.h"

#include <math.h>

#include "analysis/findings/finding.h"
#include "analysis/sums/spans.h"
#include "analysis/sums/valued.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define MOST_TRIED 16 /* of the culprits, since each try takes a pass over all files or spans */
#define LEAST_CALLERS 2
#define LEAST_FILES 3
#define SLOW_FACTOR 3
#define SLOW_SPAN_FACTOR 2 /* a span has other work too */
#define DEEPEST_SPAN 16

/* The first LENGTH bytes of a path, with the slash that ends the directory. */
struct directory {
	const char *path;
	size_t length;
};

/* The culprits that one finding stands for. */
struct group {
	const struct culprit *first;
	size_t count;
	struct lag lag;
};

static void enrol(struct group *group, const struct culprit **culprit)
{
	const struct lag *lag = &(*culprit)->lag;

	if (group->count++ == 0) {
		group->first = *culprit;
		group->lag = *lag;
	} else {
		group->lag.one_op &= lag->one_op && lag->worst.alike.likeness.op ==
							    group->lag.worst.alike.likeness.op;
		group->lag.count += lag->count;
		group->lag.took_ns += lag->took_ns;
		group->lag.lost_ns += lag->lost_ns;
	}
	*culprit = NULL;
}

static struct words evidence_of(const struct group *group)
{
	static const char *const nouns[] = {[CULPRIT_PROCESS] = "processes",
					    [CULPRIT_RANK] = "ranks",
					    [CULPRIT_FILE] = "files"};
	const struct lag *lag = &group->lag;
	struct words words = {""};

	text_append(words.text, sizeof(words.text),
		    "%s %s %zu %s took %s in the store, where the same take %s elsewhere",
		    words_requests(lag).text, group->first->process ? "by" : "on", group->count,
		    nouns[group->first->kind], words_duration(lag->took_ns).text,
		    words_duration(lag->took_ns - lag->lost_ns).text);
	return words;
}

static void weigh(json_t *finding, const struct group *group)
{
	finding_weigh(finding, CULPRIT_WEIGHT * group->lag.lost_ns *
				       (group->first->process ? group->lag.worst.peers : 1));
}

static bool holds(struct directory directory, const char *path)
{
	return strncmp(path, directory.path, directory.length) == 0;
}

/* The deepest one in which it lost its time. */
static struct directory directory_of(const struct peers *peers, const struct culprit *culprit)
{
	struct directory directory = {"", 0};

	if (!culprit->process) {
		const char *slash = strrchr(culprit->path, '/');

		return (struct directory){culprit->path, slash ? slash + 1 - culprit->path : 0};
	}
	for (size_t depth = 0; depth < PEER_DEPTHS; depth++) {
		const struct directory_vote *vote = &culprit->busiest->directories[depth];

		if (!vote->file || vote->lead_ns < culprit->lag.lost_ns / 2)
			break;
		directory = (struct directory){intern_key(&peers->files, vote->file, NULL),
					       vote->length};
	}
	return directory;
}

/* Whether such requests are about as slow in all of it as WORST's, and quick outside. */
static bool is_slow(const struct peers *peers, struct directory directory,
		    const struct lag_row *worst)
{
	struct request_class inside = {0}, outside = {0};

	for (size_t i = 0; i < peers->files.count; i++) {
		const struct peer_file *file = intern_at(&peers->files, i);
		bool is_inside = holds(directory, intern_key(&peers->files, file, NULL));

		for (uint32_t c = 0; c < file->classes.count && (is_inside || !file->partial); c++)
			if (classes_are_alike(&file->classes.at[c], &worst->alike))
				class_merge(is_inside ? &inside : &outside, &file->classes.at[c]);
	}
	if (inside.count == 0 || outside.count == 0)
		return false;

	double factor = class_typical_ns(&inside) / class_typical_ns(&outside);
	return factor >= SLOW_FACTOR &&
	       factor >= pow(class_typical_ns(&worst->alike) / class_typical_ns(&outside), 0.9);
}

static bool lost_time_in(const struct convicts *convicts, const struct culprit *culprit,
			 enum work work, struct directory directory)
{
	if (!culprit || culprit->lag.work != work)
		return false;

	struct directory own = directory_of(convicts->peers, culprit);
	return own.length >= directory.length && holds(directory, own.path);
}

static void name_directory(const struct convicts *convicts, const struct culprit *first,
			   struct directory directory)
{
	struct directory common = directory_of(convicts->peers, first);
	struct group group = {0};

	for (size_t i = 0; i < convicts->count; i++) {
		if (!lost_time_in(convicts, convicts->culprits[i], first->lag.work, directory))
			continue;

		struct directory own = directory_of(convicts->peers, convicts->culprits[i]);
		while (common.length > own.length || common.path[common.length - 1] != '/' ||
		       !holds(common, own.path))
			common.length--;
		enrol(&group, &convicts->culprits[i]);
	}

	AUTO_FREE char *path = strndup(common.path, common.length - 1);
	if (!path || group.count == 0)
		return;

	json_t *finding = finding_add(
		convicts->blame->findings, "slow_directory",
		"Check the disk or server that holds it, and whether it has moved to slower storage or is in use elsewhere; report --path shows its requests.",
		"Directory %s is slow: %s.", words_fit(path, PATH_COLUMNS, false).text,
		evidence_of(&group).text);
	if (finding)
		member_set_name(finding, "path", path);
	weigh(finding, &group);
}

/* The highest directory that is slow throughout takes in most culprits. */
static void try_directories(const struct convicts *convicts, const struct culprit *first)
{
	struct directory own = directory_of(convicts->peers, first);

	for (struct directory above = {own.path, 2}; above.length <= own.length; above.length++) {
		size_t members = 0;

		if (own.path[above.length - 1] != '/')
			continue;
		for (size_t i = 0; i < convicts->count; i++)
			members += lost_time_in(convicts, convicts->culprits[i], first->lag.work,
						above);
		if (members < (first->process ? LEAST_CALLERS : LEAST_FILES))
			return;
		if (is_slow(convicts->peers, above, &first->lag.worst)) {
			name_directory(convicts, first, above);
			return;
		}
	}
}

void name_slow_directories(const struct convicts *convicts)
{
	for (size_t i = 0, tried = 0; i < convicts->count && tried < MOST_TRIED; i++) {
		if (!convicts->culprits[i] || convicts->culprits[i]->lag.work == WORK_PAUSE)
			continue;
		try_directories(convicts, convicts->culprits[i]);
		tried++;
	}
}

bool lies_in_slow_directory(const json_t *findings, const char *path)
{
	const json_t *finding;
	size_t i;

	json_array_foreach(findings, i, finding) {
		const char *directory = member_text(finding, "path");

		if (strcmp(member_text(finding, "kind"), "slow_directory") == 0 &&
		    strncmp(path, directory, strlen(directory)) == 0 &&
		    path[strlen(directory)] == '/')
			return true;
	}
	return false;
}

/* One value of the spans of one name. */
struct value {
	const char *name;
	const char *key;
	json_t *json;
	const char *comm; /* of the processes that are compared */
};

struct values {
	const struct convicts *convicts;
	const bool *is_guilty;
	json_t *records; /* of the sample's spans, in their order */
};

/* The records of the span in which PROCESS waited longest, and of those around it. */
static size_t spans_of(const struct values *values, const struct peer_process *process,
		       json_t *records[DEEPEST_SPAN])
{
	struct intern *spans = &values->convicts->peers->spans;
	const struct valued_span *span =
		valued_find(spans, process->key.mount, process->longest_span.flow);
	size_t count = 0;

	for (; span && count < DEEPEST_SPAN; span = valued_find(spans, span->mount, span->outer))
		records[count++] = json_array_get(values->records, intern_number(span));
	return count;
}

/* Null if RECORD is of another name, or lacks the key. */
static const json_t *value_in(const json_t *record, struct value value)
{
	return strcmp(member_text(record, "name"), value.name) == 0
		       ? json_object_get(record, value.key)
		       : NULL;
}

static bool has_value(const struct values *values, const struct peer_process *process,
		      struct value value)
{
	json_t *records[DEEPEST_SPAN];

	for (size_t i = spans_of(values, process, records); i-- > 0;)
		if (json_equal(value_in(records[i], value), value.json))
			return true;
	return false;
}

static bool lost_time_with(const struct values *values, const struct culprit *culprit,
			   enum work work, struct value value)
{
	return culprit && culprit->lag.work == work && has_value(values, culprit->busiest, value);
}

/* Whether its spans are typically slower than those with another value, and can hold LOST_NS. */
static bool is_slow_value(const struct values *values, struct value value, double lost_ns)
{
	const struct intern *spans = &values->convicts->peers->spans;
	double counts[2] = {0}, logs[2] = {0}, took_ns = 0;

	for (size_t i = 0; i < spans->count; i++) {
		const struct valued_span *span = intern_at(spans, i);
		const json_t *its = value_in(json_array_get(values->records, i), value);
		bool same = json_equal(its, value.json);

		if (!its)
			continue;
		counts[same]++;
		logs[same] += log((double)MAX(span->dur_ns, 1));
		took_ns += same ? (double)span->dur_ns : 0;
	}
	return counts[false] > 0 && took_ns >= lost_ns / 2 &&
	       logs[true] / counts[true] - logs[false] / counts[false] >= log(SLOW_SPAN_FACTOR);
}

/* How many culprits VALUE explains. */
static size_t try_value(const struct values *values, enum work work, struct value value)
{
	const struct convicts *convicts = values->convicts;
	const struct intern *processes = &convicts->peers->processes;
	size_t guilty = 0, innocent = 0;
	double lost_ns = 0;

	for (size_t i = 0; i < convicts->count; i++) {
		if (!lost_time_with(values, convicts->culprits[i], work, value))
			continue;
		guilty++;
		lost_ns += convicts->culprits[i]->lag.lost_ns;
	}
	for (size_t i = 0; i < processes->count && guilty >= LEAST_CALLERS; i++) {
		const struct peer_process *process = intern_at(processes, i);

		innocent += !values->is_guilty[i] && has_value(values, process, value) &&
			    strcmp(process->key.comm, value.comm) == 0;
	}
	return guilty >= LEAST_CALLERS && 2 * innocent < guilty &&
			       is_slow_value(values, value, lost_ns)
		       ? guilty
		       : 0;
}

static void name_value(const struct values *values, enum work work, struct value value)
{
	const struct convicts *convicts = values->convicts;
	AUTO_JSON json_t *span = json_pack("{s:s,s:O}", "name", value.name, value.key, value.json);
	struct group group = {0};

	for (size_t i = 0; i < convicts->count; i++)
		if (lost_time_with(values, convicts->culprits[i], work, value))
			enrol(&group, &convicts->culprits[i]);
	if (group.count == 0)
		return;

	json_t *finding = finding_add(
		convicts->blame->findings, "slow_span_value",
		"Check what that value stands for, such as a shard or its server; report --span shows the requests of those spans.",
		"The spans %s are slow: %s.", words_span_name(span).text, evidence_of(&group).text);
	json_object_update_new(finding, json_pack("{s:s,s:s,s:O}", "name", value.name, "key",
						  strchr(value.key, '_') + 1, "value", value.json));
	weigh(finding, &group);
}

static void try_values(const struct values *values, const struct culprit *first)
{
	json_t *records[DEEPEST_SPAN];
	size_t count = spans_of(values, first->busiest, records), most = 0;
	struct value value = {.comm = first->busiest->key.comm}, best;

	for (size_t i = 0; i < count; i++) {
		value.name = member_text(records[i], "name");
		json_object_foreach(records[i], value.key, value.json) {
			if (strncmp(value.key, "int_", 4) != 0 &&
			    strncmp(value.key, "text_", 5) != 0)
				continue;

			size_t explained = try_value(values, first->lag.work, value);
			if (explained > most) {
				most = explained;
				best = value;
			}
		}
	}
	if (most > 0)
		name_value(values, first->lag.work, best);
}

void name_slow_values(const struct convicts *convicts, const bool *is_guilty)
{
	const struct intern *spans = &convicts->peers->spans;
	AUTO_JSON json_t *records = json_array();
	const struct values values = {convicts, is_guilty, records};

	for (size_t i = 0; i < spans->count; i++) {
		const char *line = ((const struct valued_span *)intern_at(spans, i))->line;

		if (json_array_append_new(records, (line ? json_loads(line, 0, NULL) : NULL)
							   ?: json_null()) < 0)
			return;
	}
	for (size_t i = 0, tried = 0; i < convicts->count && tried < MOST_TRIED; i++) {
		if (!convicts->culprits[i] || convicts->culprits[i]->lag.work == WORK_PAUSE)
			continue;
		try_values(&values, convicts->culprits[i]);
		tried++;
	}
}
