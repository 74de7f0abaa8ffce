/* One reading of one file. It shares nothing that changes, so files may be read side by side. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "analysis/reader/starts.h"
#include "analysis/reader/traces.h"
#include "analysis/reader/warnings.h"

struct source {
	char *name;
	int fd; /* below 0 if the file is opened by name for each pass */
	dev_t device;
	ino_t inode;
	off_t start;
	off_t end;
	uint32_t first_section; /* with the next, what precedes START in a part of a file */
	uint64_t lines_before;
	uint32_t number;     /* its place in the set */
	bool is_tied;        /* a mount has traces both before it, and in it or after it */
	uint32_t tied_until; /* the files from this one up to that number are tied */
};

enum pass_depth {
	PASS_PROBE,   /* stops once the file is known to be a trace, and visits nothing */
	PASS_OUTLINE, /* may leave out the op, span and thread records that follow a header */
	PASS_FULL,
};

struct pass_plan {
	enum pass_depth depth;
	const struct filter *filter; /* may be null */
	int64_t origin_us;
	const json_t *ahead_us; /* clock offsets by host; may be null */
	entry_visitor *visit;
	void *context;

	/* The traces whose footer is in a rescued file, as header_identity() names them. */
	const struct intern *rescued; /* may be null */

	/* The only traces to visit, as entries name them. */
	const struct intern *only; /* may be null */

	/* For each file, by its number. Needed with ONLY; without it, filled in unless null. */
	struct starts *starts;

	/* Told now and then how many more of the file's bytes are done. May be null. */
	void (*advance)(void *context, uint64_t bytes);
	void *advance_context;

	/* How many CPUs no pass uses. A long file borrows one to read ahead. May be null. */
	atomic_int *spare_cpus;
};

/*
 * Fails with -ENODATA for an empty file and -EMEDIUMTYPE for one that is no trace. WARNINGS may be
 * null.
 */
int pass_run(const struct source *source, const struct pass_plan *plan, struct warnings *warnings,
	     struct error *error);

/* The same for a trace, its copies and its rescued file. */
uint64_t header_identity(const struct entry *header);
