/*
 * A layer is what one source says, as a list of options with their values as text. All layers are
 * gathered before any is applied, because the upper ones name the file that lies below them.
 */
#pragma once

#include "config/options.h"

struct assignment {
	const struct option_row *row;
	char *value;
	char *source; /* for messages: "--cache", "FLOWFS_CACHE" */
};

struct layer {
	struct assignment *items;
	size_t count;
};

/* A list of mount options is added as the options that it holds. */
int layer_add(struct layer *layer, const struct option_row *row, const char *value,
	      const char *source, struct error *error);
void layer_free(struct layer *layer);

/* Each reports its first error, and still adds what it can make out of the rest. */
int layer_from_flags(struct layer *layer, enum config_command command, int argc, char **argv,
		     struct operands *operands, struct error *error);
int layer_from_environment(struct layer *layer, struct error *error);
int layer_from_file(struct layer *layer, const char *path, struct error *error);
