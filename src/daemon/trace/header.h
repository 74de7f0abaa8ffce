/* The first record of a trace. */
#pragma once

#include <jansson.h>

#include "daemon/trace/encode.h"

/*
 * Adds the keys of EXTRA, which may be null, to those that every trace has. Records are flat, so
 * {"settings": {"max-workers": 8}} becomes {"settings_max_workers": 8}. Null if out of memory.
 */
json_t *header_new(const struct encoder *encoder, const char *host, unsigned categories,
		   json_t *extra);

/* Adds the keys of EXTRA, in the same way. */
void header_extend(json_t *header, json_t *extra);

/* The header as a line, to be freed. CONTINUES names the file that holds the start, or is null. */
char *header_line(json_t *header, const char *continues);
