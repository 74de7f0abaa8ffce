#include "config/layer.h"

#include <ctype.h>

#include "base/text.h"

static int append(struct layer *layer, const struct option_row *row, const char *value,
		  size_t length, const char *source, struct error *error)
{
	struct assignment *items = reallocarray(layer->items, layer->count + 1, sizeof(*items));
	if (!items)
		return error_set(error, -ENOMEM, "out of memory");
	layer->items = items;

	struct assignment *item = &items[layer->count++];
	*item = (struct assignment){row, strndup(value, length), strdup(source)};
	return item->value && item->source ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static int refuse_item(const char *item, size_t length, const char *source, struct error *error)
{
	error_set(error, 0, "%s: unknown mount option '%.*s'; use ", source, (int)MIN(length, 80),
		  item);
	option_list_kernel_names(error);
	text_append(error->text, sizeof(error->text), ", or NAME=VALUE with ");
	option_list_names(error);
	return -EINVAL;
}

/* These speak to mount(8) or systemd, or of access times, which the backing filesystem keeps. */
static bool is_fstab_word(const char *item, size_t length)
{
	static const char *const words[] = {
		"defaults",    "auto",          "noauto",   "user",       "nouser",   "users",
		"owner",       "group",         "nofail",   "_netdev",    "relatime", "norelatime",
		"strictatime", "nostrictatime", "diratime", "nodiratime", "lazytime", "nolazytime",
	};
	static const char *const prefixes[] = {"x-", "X-", "comment=", "user="};

	for (size_t i = 0; i < COUNT_OF(words); i++)
		if (text_equals(item, length, words[i]))
			return true;
	for (size_t i = 0; i < COUNT_OF(prefixes); i++)
		if (strncmp(item, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

/* Adds the item of a -o list that *LIST points to, and moves *LIST to its end. */
static int add_item(struct layer *layer, const struct option_row *list_row, const char **list,
		    const char *source, struct error *error)
{
	const char *item = *list;

	*list += strcspn(item, ",");
	size_t length = text_trim(&item, (size_t)(*list - item));
	if (length == 0 || is_fstab_word(item, length))
		return 0;
	if (option_is_for_kernel(item, length))
		return append(layer, list_row, item, length, source, error);

	const char *equals = memchr(item, '=', length);
	const struct option_row *row = option_find(item, equals ? (size_t)(equals - item) : length);
	if (!row || row == list_row)
		return refuse_item(item, length, source, error);

	char inner[512];
	snprintf(inner, sizeof(inner), "%s %s", source, row->name);
	if (!equals && row->type->form != FORM_SWITCH)
		return error_set(error, -EINVAL, "%s needs a value: %s=%s", inner, row->name,
				 row->argument);
	if (!equals)
		return append(layer, row, "1", 1, inner, error);

	while (**list && row->type->continues &&
	       row->type->continues(*list + 1, strcspn(*list + 1, ",")))
		*list += 1 + strcspn(*list + 1, ",");
	return append(layer, row, equals + 1, (size_t)(*list - equals - 1), inner, error);
}

int layer_add(struct layer *layer, const struct option_row *row, const char *value,
	      const char *source, struct error *error)
{
	if (row->type != &option_mount_options)
		return append(layer, row, value, strlen(value), source, error);

	for (; *value; value += *value == ',') {
		int r = add_item(layer, row, &value, source, error);
		if (r < 0)
			return r;
	}
	return 0;
}

void layer_free(struct layer *layer)
{
	for (size_t i = 0; i < layer->count; i++) {
		free(layer->items[i].value);
		free(layer->items[i].source);
	}
	free(layer->items);
}

/* An empty variable counts as unset, as job scripts expect of FLOWFS_LOG=$UNSET. */
static int add_variable(struct layer *layer, const struct option_row *row, const char *variable,
			struct error *error)
{
	const char *value = getenv(variable);

	return value && *value ? layer_add(layer, row, value, variable, error) : 0;
}

int layer_from_environment(struct layer *layer, struct error *error)
{
	int r = add_variable(layer, option_find("timeout", strlen("timeout")),
			     "FLOWFS_OPERATION_TIMEOUT", error);

	for (const struct option_row *row = option_table; row->name; row++) {
		struct error later;
		char variable[64];

		snprintf(variable, sizeof(variable), "FLOWFS_%s", row->name);
		for (char *c = variable; *c; c++)
			*c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));

		int next = add_variable(layer, row, variable, r ? &later : error);
		r = r ?: next;
	}
	return r;
}
