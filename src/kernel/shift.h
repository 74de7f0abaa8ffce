/* A shift is one thread's work for one recording. It may get stuck, and is then left behind. */
#pragma once

#include "kernel/kernel.h"

struct shift {
	const struct kernel_setup *setup;
	unsigned categories;
	struct trace_feed *feed;
	int wake_fd;           /* an eventfd, written when one of the next two is set */
	atomic_bool ending;    /* it is time to write what is held */
	atomic_bool expecting; /* a command is about to start */
	atomic_bool forsaken;  /* the recording has ended without it */

	/* The rest is kernel.c's. */
	struct kernel *kernel;
	void (*work)(struct shift *shift);
	int stage;
	int users;
};

enum shift_stage {
	SHIFT_STARTING,
	SHIFT_WATCHING,
	SHIFT_WRITTEN
};

/* Tells whoever starts or stops the recording that they may go on. */
void shift_reach(struct shift *shift, enum shift_stage stage);

/* Keeps SHIFT and its feed for another thread, until that drops it. */
void shift_hold(struct shift *shift);
void shift_drop(struct shift *shift);

/* The two kinds of work. */
void sampler_work(struct shift *shift);
void store_work(struct shift *shift);
