#include "config/config.h"

#include <mntent.h>

#include "base/text.h"
#include "config/layer.h"

#define AUTO_LAYER CLEANUP(layer_free)

static int assign(struct config *config, const struct option_row *row, const char *value,
		  const char *source, struct error *error)
{
	struct error why = {""};

	int r = row->type->parse(row, (char *)config + row->offset, value, &why);
	if (r < 0)
		return error_set(error, r, "%s: invalid value '%.80s%s': %s", source, value,
				 strlen(value) > 80 ? "..." : "", why.text);
	return 0;
}

int config_set(struct config *config, const char *name, const char *value, struct error *error)
{
	const struct option_row *row = option_find(name, strlen(name));
	char source[64];

	if (!row || row->type == &option_mount_options)
		return error_set(error, -EINVAL, "'%s' is not an option that can be set here",
				 name);
	snprintf(source, sizeof(source), "--%s", row->name);
	return assign(config, row, value, source, error);
}

static int set_defaults(struct config *config, struct error *error)
{
	int r = 0;

	*config = (struct config){0};
	for (int category = 0; category < CATEGORY_COUNT; category++)
		config->timeouts.category_ns[category] = TIMEOUT_UNSET;
	for (int op = 0; op < OP_COUNT; op++)
		config->timeouts.op_ns[op] = TIMEOUT_UNSET;
	for (const struct option_row *row = option_table; r == 0 && row->name; row++)
		if (row->initial)
			r = assign(config, row, row->initial, row->name, error);
	return r;
}

/* The layer's last word on the member of struct config at OFFSET, or null. */
static const struct assignment *find_assignment(const struct layer *layer, size_t offset)
{
	for (size_t i = layer->count; i > 0; i--)
		if (layer->items[i - 1].row->offset == offset)
			return &layer->items[i - 1];
	return NULL;
}

static int apply(struct config *config, enum config_command command, const struct layer *layer,
		 struct error *error)
{
	int r = 0;

	/* To name a trace is to ask for one, unless this same layer says otherwise. */
	if (find_assignment(layer, offsetof(struct config, trace)))
		config->no_trace = false;
	if (find_assignment(layer, offsetof(struct config, on_timeout)))
		config->on_timeout_given = true;
	if (find_assignment(layer, offsetof(struct config, libraries)))
		config->libraries_given = true;
	for (size_t i = 0; r == 0 && i < layer->count; i++) {
		const struct assignment *item = &layer->items[i];

		/* One file or environment serves both commands. */
		if (option_applies(item->row, command))
			r = assign(config, item->row, item->value, item->source, error);
	}
	return r;
}

static int gather_file(struct layer *file, const struct layer *flags,
		       const struct layer *environment, struct error *error)
{
	const size_t offset = offsetof(struct config, file);
	const struct assignment *path =
		find_assignment(flags, offset) ?: find_assignment(environment, offset);

	if (!path)
		return 0;

	int r = layer_from_file(file, path->value, error);
	if (r < 0) {
		text_append(error->text, sizeof(error->text), " (named by %s)", path->source);
		return r;
	}
	const struct assignment *nested = find_assignment(file, offset);
	if (nested)
		return error_set(error, -EINVAL, "%s: one file cannot name another; remove the key",
				 nested->source);
	return 0;
}

static void heed_fail_open(struct config *config, const struct layer *layer)
{
	const struct assignment *item = find_assignment(layer, offsetof(struct config, fail_open));
	struct error ignored;

	if (item)
		assign(config, item->row, item->value, item->source, &ignored);
}

/* Every layer is gathered in spite of errors, since any may say what to do about them. */
static int load(struct config *config, enum config_command command, int argc, char **argv,
		struct operands *operands, struct error *error)
{
	AUTO_LAYER struct layer flags = {0};
	AUTO_LAYER struct layer environment = {0};
	AUTO_LAYER struct layer file = {0};
	const struct layer *const layers[] = {&file, &environment, &flags};
	struct error later;

	int r = set_defaults(config, error);
	if (r == 0)
		r = layer_from_flags(&flags, command, argc, argv, operands, error);
	if (operands->help)
		return r;

	int next = layer_from_environment(&environment, r ? &later : error);
	r = r ?: next;
	next = gather_file(&file, &flags, &environment, r ? &later : error);
	r = r ?: next;
	for (size_t i = 0; r == 0 && i < COUNT_OF(layers); i++)
		r = apply(config, command, layers[i], error);
	for (size_t i = 0; r < 0 && i < COUNT_OF(layers); i++)
		heed_fail_open(config, layers[i]);
	if (config->shortcut && !config->on_timeout_given)
		config->on_timeout = ON_TIMEOUT_ABORT;
	if (config->shortcut && !config->libraries_given)
		config->libraries = LIBRARIES_ALL;
	return r < 0 ? r : config_check(config, error);
}

int config_load(struct config *config, enum config_command command, int argc, char **argv,
		struct operands *operands, struct error *error)
{
	struct error raw = {""};

	*operands = (struct operands){0};
	int r = load(config, command, argc, argv, operands, &raw);
	/* The text quotes the input, which may hold line breaks. */
	if (r < 0)
		text_printable(error->text, sizeof(error->text), raw.text);
	return r;
}

int config_check(const struct config *config, struct error *error)
{
	if (config->keep && !config->rotate_size)
		return error_set(error, -EINVAL, "--keep counts pieces, so it needs --rotate SIZE");
	if (config->shortcut && !config_demands_mount(config) &&
	    config->on_timeout == ON_TIMEOUT_FAIL)
		return error_set(
			error, -EINVAL,
			"--shortcut cannot have --on-timeout fail, since a caller that makes its own call cannot be freed: use abort or warn");
	return 0;
}

const char *config_demands_mount(const struct config *config)
{
	struct mntent asked = {.mnt_opts = config->mount_options};

	if (config->mountpoint)
		return "--mountpoint";
	return asked.mnt_opts && hasmntopt(&asked, "ro") ? "-o ro" : NULL;
}

void config_drop_shortcut(struct config *config)
{
	config->shortcut = false;
	if (!config->on_timeout_given)
		config->on_timeout = ON_TIMEOUT_FAIL;
	if (!config->libraries_given)
		config->libraries = 0;
}

int config_copy(struct config *copy, const struct config *config)
{
	char **strings[] = {&copy->trace,      &copy->path_glob,     &copy->functions,
			    &copy->mountpoint, &copy->mount_options, &copy->file,
			    &copy->log,        &copy->label,         &copy->metrics};
	int r = 0;

	*copy = *config;
	for (size_t i = 0; i < COUNT_OF(strings); i++) {
		if (!*strings[i])
			continue;
		*strings[i] = strdup(*strings[i]);
		if (!*strings[i])
			r = -ENOMEM;
	}
	return r;
}

void config_free(struct config *config)
{
	free(config->trace);
	free(config->path_glob);
	free(config->functions);
	free(config->mountpoint);
	free(config->mount_options);
	free(config->file);
	free(config->log);
	free(config->label);
	free(config->metrics);
	*config = (struct config){0};
}

int64_t config_timeout_ns(const struct config *config, enum op op, bool lock_wait)
{
	const struct timeouts *timeouts = &config->timeouts;
	int64_t category_ns = timeouts->category_ns[op_table[op].category];

	if (timeouts->op_ns[op] != TIMEOUT_UNSET)
		return timeouts->op_ns[op];
	if (category_ns != TIMEOUT_UNSET)
		return category_ns;
	return lock_wait ? 0 : timeouts->general_ns;
}
