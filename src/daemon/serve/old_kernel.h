/*
 * Says, once each, that an old kernel may have hurt this run. What the kernel offered decides, and
 * not its release, since distributions bring features back.
 */
#pragma once

#include <linux/fuse.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/log.h"

#define DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36) /* Linux 6.6 */

#define WRITES_TAKE_TURNS "this kernel lets one write at a time into a file"

struct old_kernel {
	bool cannot_map;
	bool serialises;
	bool may_hold_all_pages; /* of a cached write, locked until its answer */
	atomic_bool uncached;    /* such a file has been opened */

	/* Who wrote last to each of some files. A race between workers only miscounts. */
	struct written_file {
		_Atomic uint64_t node;
		_Atomic uint32_t writer;
		atomic_uint handovers;
	} written[64];
};

void old_kernel_init(struct old_kernel *kernel, uint32_t protocol_minor, uint64_t offered_flags);

/* MESSAGE is the OPEN or CREATE of a file that gets no cache. */
void old_kernel_see_open(struct old_kernel *kernel, struct log *log,
			 const struct fuse_in_header *message);
void old_kernel_see_request(struct old_kernel *kernel, struct log *log,
			    const struct fuse_in_header *message);
