/*
 * The program and the shared libraries of this process, with their functions.
 *
 * There is no lock: a hook may run under the loader's locks or the allocator's, in a signal handler
 * or in a child of fork. Two threads that meet a new object at once both read it.
 */
#pragma once

#include <stdatomic.h>

#include "library/functions/symbols.h"

struct object {
	_Atomic uintptr_t start;
	_Atomic uintptr_t end; /* set last; 0 unless the rest may be used */
	atomic_bool taken;

	uintptr_t base;
	uint64_t path_hash;
	struct symbols symbols;
	char prefix[64]; /* "FILE+0x", for functions without a symbol; empty if they are left out */
};

/* Safe in a signal handler. The object stays for as long as its code runs. */
const struct object *objects_find(uintptr_t address);

/* These allocate memory. */
const struct object *objects_read(uintptr_t address, const char *patterns);
void objects_read_instrumented(const char *patterns);
bool objects_forget_unloaded(void); /* whether there were any */
