/* Where traced files lie in one address space. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/intern.h"
#include "daemon/kernel/kernel.h"

struct mapping {
	uint64_t start;
	uint64_t end;
	int64_t offset;
	const char *path; /* as the trace has it; null for any other memory */
};

/* In order of address. It starts as zeros, and its user frees LIST. */
struct mappings {
	struct mapping *list;
	size_t count;
};

/* Turns the kernel's names of files into the trace's, and keeps them. */
struct file_names {
	const struct kernel_setup *setup;
	struct intern kept;
};

/* Null unless the file is traced. */
const char *file_names_get(struct file_names *names, dev_t device, const char *name);

/* Takes the place of whatever was at its addresses. */
void mappings_put(struct mappings *mappings, const struct mapping *mapping);
void mappings_copy(struct mappings *mappings, const struct mappings *original);
const struct mapping *mappings_find(const struct mappings *mappings, uint64_t address);

/* Puts those of a /proc/PID/maps, whose text is cut up. */
void mappings_parse(struct mappings *mappings, struct file_names *names, char *text);
