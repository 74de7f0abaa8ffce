/* The table of options, which flags, the environment, the file and the help all read. */
#pragma once

#include "config/config.h"

struct option_row;

/* How one kind of value is read and shown. FIELD is the option's member of struct config. */
struct option_type {
	/* On failure it adds what is allowed to WHY. */
	int (*parse)(const struct option_row *row, void *field, const char *text,
		     struct error *why);
	json_t *(*to_json)(const struct option_row *row, const void *field);
	enum {
		FORM_SWITCH,   /* needs no value */
		FORM_SINGLE,   /* a value replaces the one before */
		FORM_LIST,     /* so does a list, which JSON may give as an array */
		FORM_REPEATED, /* values add up; JSON may give an array or an object */
	} form;
	/* Whether ITEM, after this option's value in -o LIST, is more of that value. Optional. */
	bool (*continues)(const char *item, size_t length);
};

#define ONLY_MOUNT (1U << CONFIG_FOR_MOUNT)
#define ONLY_RUN (1U << CONFIG_FOR_RUN)

struct option_row {
	const char *name;
	const struct option_type *type;
	size_t offset;
	const char *argument; /* its name in the help */
	const char *initial;
	const char *help;
	const char *const *words; /* of a choice */
	uint64_t least, most;     /* of a count or size */
	unsigned only;
	char letter;
};

/* It ends with a row that has no name. */
extern const struct option_row option_table[];

extern const struct option_type option_switch, option_path, option_trace_path, option_globs,
	option_label, option_choice, option_count, option_count_or_auto, option_size,
	option_duration, option_categories, option_libraries, option_timeouts, option_rules,
	option_mount_options;

/* Underscores may stand for hyphens. Null if there is no such option. */
const struct option_row *option_find(const char *name, size_t length);
bool option_applies(const struct option_row *row, enum config_command command);

/* Appends the names of all options, each after PREFIX, or those of the kernel's mount options. */
void option_list_names(struct error *error);
void option_list_kernel_names(struct error *error);
bool option_is_for_kernel(const char *name, size_t length);
