/* A file that a command writes: it appears whole or not at all, and never in place of an input. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

/* It must not move while it is open. */
struct output {
	FILE *file; /* writes need no checks: output_finish() reports the first that failed */

	const char *name;
	int fd;          /* open as long as FILE is */
	int failure;     /* of the first write that failed */
	char *target;    /* null if written in place */
	char *temporary; /* null while the data has no name */
	struct gzFile_s *gzip;
};

#define AUTO_OUTPUT CLEANUP(output_discard)

/*
 * "-" is standard output, and a name that ends in .gz is compressed. Devices and FIFOs are written
 * in place. INPUTS are named as for traces_open(). PATH must outlast the output.
 */
int output_open(struct output *output, const char *path, char *const *inputs, size_t count,
		struct error *error);

/* Puts the file in place, and releases everything even if that fails. */
int output_finish(struct output *output, struct error *error);

/* Leaves PATH as it was. Does nothing to an output that is finished or zeroed. */
void output_discard(struct output *output);
