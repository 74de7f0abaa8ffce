/* Which spans lie within those that --span names. */
#pragma once

#include "analysis/reader/traces.h"

/*
 * Tells FILTER the flows of those spans in TRACES, and must come before it is used on them. Reads
 * the set once, if the filter names a span. Fails with -ENOENT if there is no such span.
 */
int within_find(struct filter *filter, struct traces *traces, struct error *error);
