/* Traces in the formats of other tools. See docs/exports.md. */
#pragma once

#include <stdio.h>

#include "reader/traces.h"

struct export_job {
	struct traces *traces;
	const struct filter *filter;
	FILE *out;
	struct error *error;
	struct error caveat; /* for the user, about an export that succeeded; empty if none */
};

/* Each may fail without setting the error: when memory runs out, or when OUT has failed. */
int export_perfetto(struct export_job *job);
int export_dftracer(struct export_job *job);
int export_csv(struct export_job *job);
int export_fio(struct export_job *job);
