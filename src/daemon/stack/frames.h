/* A walk's frames in words, and which of them is the program's own. */
#pragma once

#include "daemon/stack/unwind.h"

/* Reads the lines of the program's own objects. Those of libraries get only their names. */
void frames_load_sources(struct walk *walk);

/* Describes the frames that are sure. It leaves the note alone. */
void frames_describe(const struct walk *walk, struct record_stack *stack);
