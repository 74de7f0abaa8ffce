/* From the names on a command line to files that can be read any number of times. */
#pragma once

#include "analysis/reader/pass.h"
#include "base/intern.h"

/* SOURCES is an INTERN_OF(struct source), keyed so that each file is in it once. */
int sources_add(struct intern *sources, const char *name, struct warnings *warnings,
		struct error *error);
void sources_free(struct intern *sources);

bool is_named_like_trace(const char *name);
/* NAME holds the latest sums of a trace, and is taken in with that. */
bool is_beside_its_trace(const char *name);

/* $TMPDIR or /tmp, and a new file there that has no name. That sets errno if it fails. */
const char *temporary_directory(void);
int open_temporary(void);
