#include "analysis/reader/commands.h"

#include "base/json.h"

/* From SINCE_US on, a pid runs a command that is named, or one that is not. */
struct naming {
	uint64_t mount;
	int64_t since_us;
	int32_t pid;
	bool is_named;
};

struct search {
	const struct filter *filter;
	struct commands *commands;
	bool found;
};

void commands_free(struct commands *commands)
{
	free(commands->namings);
	*commands = (struct commands){0};
}

static int note_process(void *context, const struct entry *entry)
{
	struct search *search = context;
	struct commands *commands = search->commands;

	if (entry->type == RECORD_SUM)
		search->found |=
			filter_names_command(search->filter, member_text(entry->json, "comm"));
	if (entry->type != RECORD_PROCESS)
		return 0;
	if (!RESERVE(commands->namings, commands->room, commands->count + 1))
		return -ENOMEM;

	bool is_named = filter_names_command(search->filter, member_text(entry->json, "comm"));
	commands->namings[commands->count++] =
		(struct naming){entry->mount, entry->ts_us, entry->pid, is_named};
	search->found |= is_named;
	return 0;
}

static int by_process(const struct naming *a, const struct naming *b)
{
	return COMPARE(a->mount, b->mount) ?: COMPARE(a->pid, b->pid);
}

static int by_process_and_time(const void *left, const void *right)
{
	const struct naming *a = left, *b = right;

	return by_process(a, b) ?: COMPARE(a->since_us, b->since_us);
}

int commands_find(struct filter *filter, struct traces *traces, struct error *error)
{
	struct search search = {filter, .commands = filter_commands(filter)};

	if (!search.commands)
		return 0;
	commands_free(search.commands);

	int r = traces_skim(traces, note_process, &search, error);
	if (r < 0)
		return r == -ENOMEM ? error_set(error, r, "out of memory") : r;
	if (!search.found)
		return error_set(error, -ENOENT, "--comm: the trace has no process of that name");
	if (search.commands->count > 0)
		qsort(search.commands->namings, search.commands->count, sizeof(struct naming),
		      by_process_and_time);
	return 0;
}

bool commands_include(const struct commands *commands, const struct entry *entry)
{
	const struct naming wanted = {entry->mount, entry->ts_us, .pid = entry->pid};
	const struct naming *namings = commands->namings;
	size_t after = 0;

	for (size_t end = commands->count; after < end;) {
		size_t middle = (after + end) / 2;

		if (by_process_and_time(&namings[middle], &wanted) <= 0)
			after = middle + 1;
		else
			end = middle;
	}
	if (after > 0 && by_process(&namings[after - 1], &wanted) == 0)
		return namings[after - 1].is_named;

	/* A span may have begun before its process was first seen. */
	return after < commands->count && by_process(&namings[after], &wanted) == 0 &&
	       namings[after].is_named;
}
