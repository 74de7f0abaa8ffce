/* Reading the files of a set side by side. */
#pragma once

#include "analysis/reader/pass.h"
#include "base/intern.h"

/*
 * Runs PLAN over SOURCES: in threads with SHARING, and without it file by file. The batches depend
 * on the files alone and are merged in order, so the number of threads never shows in the result,
 * the warnings or the error.
 */
int batches_run(const struct intern *sources, const struct pass_plan *plan,
		const struct sharing *sharing, struct warnings *warnings, struct error *error);
