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

int layer_from_flags(struct layer *layer, enum config_command command, int argc, char **argv,
		     struct operands *operands, struct error *error)
{
	struct target target = {layer, command};
	AUTO_FREE struct flag *flags = make_flags(&target);
	bool run = command == CONFIG_FOR_RUN;
	int most = run ? MAX_DIRECTORIES : 2;

	if (!flags)
		return error_set(error, -ENOMEM, "out of memory");

	int r = flags_parse(argc, argv, (const struct flag *const[]){flags, NULL}, run, operands,
			    error);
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
