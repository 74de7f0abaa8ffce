#include "analysis/reader/filter.h"

#include <ctype.h>
#include <fnmatch.h>

#include "analysis/reader/calls.h"
#include "analysis/reader/commands.h"
#include "analysis/reader/fields.h"
#include "analysis/reader/flows.h"
#include "analysis/reader/partial.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

#define COMM_LENGTH 15

/* A range of numbers, or a glob. */
struct choice {
	int64_t least;
	int64_t most;
	char *glob;
};

struct choices {
	struct choice *items;
	size_t count;
};

struct filter {
	char text[400];  /* its flags, as they were given */
	unsigned hides;  /* of enum partial_kind */
	int64_t from_us; /* ENTRY_ABSENT if not given */
	int64_t to_us;
	uint64_t ops;
	struct choices ranks;
	struct choices pids;
	struct choices commands;
	struct choices flows;
	struct choices paths;
	struct choices hosts;
	struct choices spans;
	struct intern within; /* the flows of those spans, and of all within them */
	struct commands named;
};

struct filter *filter_new(void)
{
	struct filter *filter = malloc(sizeof(*filter));

	if (filter)
		*filter = (struct filter){
			.from_us = ENTRY_ABSENT, .to_us = ENTRY_ABSENT, .within = FLOWS_EMPTY};
	return filter;
}

static void choices_free(struct choices *choices)
{
	for (size_t i = 0; i < choices->count; i++)
		free(choices->items[i].glob);
	free(choices->items);
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	choices_free(&filter->ranks);
	choices_free(&filter->pids);
	choices_free(&filter->commands);
	commands_free(&filter->named);
	choices_free(&filter->flows);
	choices_free(&filter->paths);
	choices_free(&filter->hosts);
	choices_free(&filter->spans);
	intern_free(&filter->within);
	free(filter);
}

static int add_choice(struct choices *choices, struct choice choice, struct error *error)
{
	struct choice *items = reallocarray(choices->items, choices->count + 1, sizeof(*items));

	if (!items) {
		free(choice.glob);
		return error_set(error, -ENOMEM, "out of memory");
	}
	items[choices->count++] = choice;
	choices->items = items;
	return 0;
}

static int add_glob(struct choices *choices, const char *value, struct error *error)
{
	if (!*value)
		return error_set(error, -EINVAL, "the pattern is empty");

	char *glob = strdup(value);
	if (!glob)
		return error_set(error, -ENOMEM, "out of memory");
	return add_choice(choices, (struct choice){.glob = glob}, error);
}

static bool take_number(const char **at, int64_t *number)
{
	char *end;

	if (!isdigit((unsigned char)**at))
		return false;
	errno = 0;
	*number = strtoll(*at, &end, 10);
	*at = end;
	return errno == 0;
}

static bool take_range(const char **at, struct choice *range)
{
	if (!take_number(at, &range->least))
		return false;
	range->most = range->least;
	if (**at != '-')
		return true;
	++*at;
	return take_number(at, &range->most) && range->most >= range->least;
}

static int add_ranges(struct choices *choices, const char *value, struct error *error)
{
	for (const char *at = value;; at++) {
		struct choice range = {0};

		if (!take_range(&at, &range) || (*at && *at != ','))
			return error_set(error, -EINVAL,
					 "'%s' is not a list of numbers and ranges, such as 0,4-7",
					 value);

		int r = add_choice(choices, range, error);
		if (r < 0 || !*at)
			return r;
	}
}

static int add_ops(struct filter *filter, const char *value, struct error *error)
{
	for (const char *at = value;; at++) {
		size_t length = strcspn(at, ",");
		int r = ops_add_named(&filter->ops, at, length, error);

		at += length;
		if (r < 0 || !*at)
			return r;
	}
}

/* A bound that is given twice is a choice like any other, so the wider one holds. */
static int add_bound(struct filter *filter, bool is_end, const char *value, struct error *error)
{
	int64_t ns;

	if (units_parse_duration(value, &ns) < 0)
		return error_set(error, -EINVAL, "'%s' is not a time, such as 1.5s or 20ms", value);

	int64_t us = ns / NS_PER_US + (ns % NS_PER_US != 0);
	if (is_end)
		filter->to_us = MAX(filter->to_us, us);
	else if (filter->from_us == ENTRY_ABSENT || us < filter->from_us)
		filter->from_us = us;
	if (filter->to_us != ENTRY_ABSENT && filter->to_us < filter->from_us)
		return error_set(error, -EINVAL, "--to is before --from");
	return 0;
}

static enum partial_kind kind_hidden_by(const char *name)
{
	static const struct {
		const char *name;
		enum partial_kind kind;
	} kinds[] = {{"from", PARTIAL_TIME},    {"to", PARTIAL_TIME},     {"op", PARTIAL_OPS},
		     {"rank", PARTIAL_CALLERS}, {"pid", PARTIAL_CALLERS}, {"comm", PARTIAL_CALLERS},
		     {"host", PARTIAL_CALLERS}, {"path", PARTIAL_PATHS}};

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (strcmp(name, kinds[i].name) == 0)
			return kinds[i].kind;
	return PARTIAL_THINNED;
}

int filter_add(struct filter *filter, const char *name, const char *value, struct error *error)
{
	text_append(filter->text, sizeof(filter->text), "%s--%s %s", filter->hides ? " " : "", name,
		    value);
	filter->hides |= kind_hidden_by(name);
	if (strcmp(name, "from") == 0 || strcmp(name, "to") == 0)
		return add_bound(filter, strcmp(name, "to") == 0, value, error);
	if (strcmp(name, "op") == 0)
		return add_ops(filter, value, error);
	if (strcmp(name, "rank") == 0)
		return add_ranges(&filter->ranks, value, error);
	if (strcmp(name, "pid") == 0)
		return add_ranges(&filter->pids, value, error);
	if (strcmp(name, "comm") == 0)
		return add_glob(&filter->commands, value, error);
	if (strcmp(name, "flow") == 0)
		return add_ranges(&filter->flows, value, error);
	if (strcmp(name, "path") == 0)
		return add_glob(&filter->paths, value, error);
	if (strcmp(name, "host") == 0)
		return add_glob(&filter->hosts, value, error);
	if (strcmp(name, "span") == 0)
		return add_glob(&filter->spans, value, error);
	return error_set(error, -EINVAL, "there is no filter '%s'", name);
}

bool filter_is_empty(const struct filter *filter)
{
	return !filter->hides;
}

void filter_tell_part(const struct filter *filter, json_t *report)
{
	if (filter->hides)
		partial_add(report, filter->hides, "Only what passes %s is counted.", filter->text);
}

bool filter_has_flow(const struct filter *filter)
{
	return filter->flows.count > 0;
}

static bool allows_number(const struct choices *choices, int64_t number)
{
	for (size_t i = 0; i < choices->count; i++)
		if (number >= choices->items[i].least && number <= choices->items[i].most)
			return true;
	return choices->count == 0;
}

static bool allows_name(const struct choices *choices, const char *name)
{
	for (size_t i = 0; i < choices->count; i++)
		if (text_path_matches(choices->items[i].glob, name))
			return true;
	return choices->count == 0;
}

struct intern *filter_within(struct filter *filter)
{
	return filter->spans.count ? &filter->within : NULL;
}

/* A name such as "operator[]" or "load[3]" is no glob for itself. */
bool filter_names_span(const struct filter *filter, const char *name)
{
	for (size_t i = 0; name && i < filter->spans.count; i++)
		if (strcmp(filter->spans.items[i].glob, name) == 0 ||
		    fnmatch(filter->spans.items[i].glob, name, 0) == 0)
			return true;
	return false;
}

struct commands *filter_commands(struct filter *filter)
{
	return filter->commands.count ? &filter->named : NULL;
}

/* The kernel keeps only the start of a long name. */
bool filter_names_command(const struct filter *filter, const char *name)
{
	for (size_t i = 0; i < filter->commands.count; i++)
		if (strncmp(filter->commands.items[i].glob, name, COMM_LENGTH) == 0 ||
		    fnmatch(filter->commands.items[i].glob, name, 0) == 0)
			return true;
	return false;
}

static bool allows_caller(const struct filter *filter, const struct entry *entry)
{
	if (!allows_number(&filter->ranks, entry->rank) ||
	    !allows_number(&filter->pids, entry->pid))
		return false;
	if (!filter->commands.count)
		return true;
	return entry->type == RECORD_SUM
		       ? filter_names_command(filter, member_text(entry->json, "comm"))
		       : commands_include(&filter->named, entry);
}

static bool is_interval(const struct entry *entry)
{
	return entry->type == RECORD_SPAN || entry->type == RECORD_THREAD;
}

static bool allows_time(const struct filter *filter, const struct entry *entry, int64_t origin_us)
{
	int64_t at_us = MAX(entry->ts_us - origin_us, 0);
	int64_t last_us = at_us + (is_interval(entry) ? (entry->dur_ns - 1) / NS_PER_US : 0);

	return last_us >= filter->from_us &&
	       (filter->to_us == ENTRY_ABSENT || at_us < filter->to_us);
}

static bool allows_span(const struct filter *filter, const struct entry *entry)
{
	if (filter->spans.count && entry_is_span_sum(entry))
		return filter_names_span(filter, entry->name);
	return !filter->spans.count ||
	       flows_have(&filter->within, entry->mount,
			  entry_is_of_span(entry) ? entry->flow : entry->span);
}

static bool allows_request(const struct filter *filter, const struct entry *entry)
{
	if (filter->ops && (entry->op == ENTRY_ABSENT || !(filter->ops >> entry->op & 1)))
		return false;
	return allows_span(filter, entry) && (allows_name(&filter->paths, entry->path) ||
					      allows_name(&filter->paths, entry->new_path));
}

/* A library names its file from the root, and a request from the traced directory. */
static bool allows_call(const struct filter *filter, const struct entry *entry)
{
	if (!filter->paths.count || entry_layer(entry) == LAYER_NONE)
		return true;
	for (const char *at = entry->call_file; at && *at; at = strchr(at + 1, '/'))
		if (allows_name(&filter->paths, at))
			return true;
	return false;
}

bool filter_keeps_spreads(const struct filter *filter)
{
	return !filter ||
	       (!filter->paths.count && !filter->ranks.count && !filter->pids.count &&
		!filter->commands.count && !filter->spans.count && !filter->flows.count &&
		filter->from_us <= 0 && filter->to_us == ENTRY_ABSENT);
}

bool filter_passes(const struct filter *filter, const struct entry *entry, int64_t origin_us)
{
	bool passes = true;

	if (entry->type == ENTRY_SPREAD)
		passes = filter_keeps_spreads(filter) && allows_request(filter, entry);
	else if (entry_is_span_sum(entry) || entry->type == RECORD_SPAN ||
		 entry->type == RECORD_LINK)
		passes = allows_span(filter, entry) && allows_call(filter, entry);
	else if (entry_is_request(entry) || entry->type == RECORD_BLOCKED)
		passes = allows_request(filter, entry);
	else if (entry->type == RECORD_FAULT)
		passes = allows_name(&filter->paths, entry->path);
	else if (entry->type != RECORD_THREAD && entry->type != RECORD_COUNTER)
		return true;

	return passes && allows_time(filter, entry, origin_us) &&
	       (entry->type == RECORD_COUNTER || allows_caller(filter, entry)) &&
	       allows_number(&filter->flows, (int64_t)entry->flow) &&
	       allows_name(&filter->hosts, entry->host);
}

void filter_clip(const struct filter *filter, struct entry *entry, int64_t origin_us)
{
	entry->lacks_spread = entry->type == RECORD_SUM && !filter_keeps_spreads(filter);
	if (!is_interval(entry))
		return;

	int64_t whole_ns = entry->dur_ns;
	int64_t early_us = filter->from_us - MAX(entry->ts_us - origin_us, 0);
	if (early_us > 0) {
		entry->ts_us += early_us;
		entry->dur_ns -= early_us * NS_PER_US;
	}

	int64_t room_us = filter->to_us - MAX(entry->ts_us - origin_us, 0);
	if (filter->to_us != ENTRY_ABSENT && room_us <= entry->dur_ns / NS_PER_US)
		entry->dur_ns = MAX(room_us, 0) * NS_PER_US;
	if (entry->dur_ns != whole_ns)
		entry->cpu_ns = ENTRY_ABSENT;
}
