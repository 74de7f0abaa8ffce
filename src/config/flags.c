/* The layer of the command line. */
#include "base/flags.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "config/layer.h"

struct target {
	struct layer *layer;
	enum config_command command;
};

static int take_option(void *context, const char *name, const char *value, struct error *error)
{
	const struct target *target = context;
	const struct option_row *row = option_find(name, strlen(name));
	char flag[64];

	snprintf(flag, sizeof(flag), "--%s", name);
	if (!option_applies(row, target->command))
		return error_set(error, -EINVAL, "%s is an option of 'flowfs %s' only", flag,
				 row->only == ONLY_RUN ? "run" : "mount");
	return layer_add(target->layer, row, value, flag, error);
}

static struct flag *make_flags(struct target *target)
{
	size_t count = 0;

	while (option_table[count].name)
		count++;

	struct flag *flags = calloc(count + 1, sizeof(*flags));
	for (const struct option_row *row = option_table; flags && row->name; row++)
		flags[row - option_table] = (struct flag){
			.name = row->name,
			.placeholder = row->type->form == FORM_SWITCH ? NULL : row->argument,
			.take = take_option,
			.context = target,
			.letter = row->letter,
			.wary = true,
		};
	return flags;
}

/* Tries each word with its successor alone. No flag takes "--" as its value. */
static void salvage(const struct flag *const *tables, int argc, char *const *typed, char **argv,
		    struct operands *operands)
{
	int end = 1;

	while (end < argc && strcmp(typed[end], "--") != 0)
		end++;
	operands->rest = end < argc ? argv + end + 1 : NULL;
	for (int i = 1; i < end; i++) {
		char *pair[] = {typed[0], typed[i], i + 1 < end ? typed[i + 1] : NULL};

		flags_parse(pair[2] ? 3 : 2, pair, tables, true, &(struct operands){0},
			    &(struct error){""});
	}
}

int layer_from_flags(struct layer *layer, enum config_command command, int argc, char **argv,
		     struct operands *operands, struct error *error)
{
	struct target target = {layer, command};
	AUTO_FREE struct flag *flags = make_flags(&target);
	AUTO_FREE char **typed = calloc(argc, sizeof(*typed));
	const struct flag *const tables[] = {flags, NULL};
	bool run = command == CONFIG_FOR_RUN;
	int most = run ? MAX_DIRECTORIES : 2;

	if (!flags || !typed)
		return error_set(error, -ENOMEM, "out of memory");

	memcpy(typed, argv, argc * sizeof(*typed));
	int r = flags_parse(argc, argv, tables, run, operands, error);
	if (r < 0 && run)
		salvage(tables, argc, typed, argv, operands);
	if (r == 0 && operands->count > most)
		return error_set(error, -EINVAL, "unexpected argument '%.200s'; %s",
				 operands->words[most],
				 run ? "give at most 16 directories, and put -- before the command"
				     : "give DIR and at most one MOUNTPOINT");
	if (r == 0 && run && operands->count > 1 && !operands->rest && !operands->help)
		return error_set(error, -EINVAL, "is '%.200s' the command? Then put -- before it",
				 operands->words[1]);
	return r;
}
