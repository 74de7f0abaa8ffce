/* A recorder is one thread's work for one recording. It may get stuck, and is then left behind. */
#pragma once

#include "daemon/kernel/kernel.h"

struct recorder {
	const struct kernel_setup *setup;
	unsigned categories;
	struct trace_feed *feed;
	int wake_fd;           /* an eventfd, written when one of the next two is set */
	atomic_bool ending;    /* it is time to write what is held */
	atomic_bool expecting; /* a command is about to start */
	atomic_bool forsaken;  /* the recording has ended without it */

	/* The rest is kernel.c's. */
	struct kernel *kernel;
	void (*work)(struct recorder *recorder);
	int stage;
	int users;
};

enum recorder_stage {
	RECORDER_STARTING,
	RECORDER_WATCHING,
	RECORDER_WRITTEN
};

/* Tells whoever starts or stops the recording that they may go on. */
void recorder_reach(struct recorder *recorder, enum recorder_stage stage);

/* Keeps SHIFT and its feed for another thread, until that drops it. */
void recorder_hold(struct recorder *recorder);
void recorder_drop(struct recorder *recorder);

/* The two kinds of work. */
void sampler_work(struct recorder *recorder);
void store_work(struct recorder *recorder);
