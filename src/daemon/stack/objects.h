/* The programs and libraries that an unwinder has read. It keeps them for as long as it lives. */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include "base/intern.h"
#include "daemon/stack/board.h"
#include "daemon/stack/capture.h"

struct symbol {
	uint64_t start;
	uint64_t size;
	const char *name;
};

struct object {
	struct matter matter;
	Elf *elf; /* null until it is read */
	Dwarf_CFI *cfi;
	struct symbol *symbols; /* by address */
	size_t symbol_count;
	bool has_sought_source;
	Dwarf *dwarf;         /* null without debugging information */
	struct intern places; /* see source.c */
};

struct objects {
	struct board *board;
	struct desk *desk;
	struct intern known;

	/* Is told the name of each file that is about to be read, which may hang. */
	void (*before_reading)(void *context, const char *name);
	void *context;
};

void objects_init(struct objects *objects, struct board *board, struct desk *desk);

/* The object that is mapped as REGION. Null if it cannot be had, and then *WHY says so. */
struct object *objects_get(struct objects *objects, const struct capture *capture,
			   const struct region *region, const char **why);

/* Reads the object's debugging information, from itself or from a file on this host. */
void objects_load_source(struct objects *objects, const struct capture *capture,
			 const struct region *region, struct object *object);

/* The address that the object's own tables have for ADDRESS in the process, or 0. */
uint64_t object_address(const struct object *object, const struct region *region, uint64_t address);

/* SIZE bytes from such an address on, or null. */
const unsigned char *object_code(const struct object *object, uint64_t address, size_t size);

/* The function there, or null. */
const struct symbol *object_symbol(const struct object *object, uint64_t address);

const char *region_name(const struct region *region);
