/* What the mounts of one daemon have in common. */
#pragma once

#include "config/config.h"
#include "serve/activity.h"
#include "serve/callers.h"
#include "serve/inject.h"
#include "watch/watch.h"

struct monitor {
	_Alignas(CACHE_LINE) _Atomic uint64_t flows; /* the last that was given out */
	_Alignas(CACHE_LINE) struct callers *callers;
	struct watch *_Atomic users; /* is told of each caller; or null */
	struct injector injector;
	struct activity activity;
};

int monitor_init(struct monitor *monitor, const struct config *config, struct tracer *tracer);
void monitor_destroy(struct monitor *monitor);
