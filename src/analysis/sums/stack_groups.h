/* The stacks of slow, timeout and blocked records, with those that are alike taken together. */
#pragma once

#include "base/words.h"

/*
 * Counts RECORD's stack in GROUPS, an object that starts empty. Stacks are alike if they are the
 * same from the program's own code outwards, since ranks wait at different places of a library.
 */
void stack_groups_add(json_t *groups, const json_t *record);

/* A new list of the largest groups: stack, own_frame, stack_note, count, ranks and callers. */
json_t *stack_groups_list(json_t *groups);

/* The innermost frame of the program's own code, in a record or a group; or "". */
const char *stack_own_text(const json_t *record);

/* "pwrite (libc.so.6+0xf83a6) < dump (ckpt.c:41) < main (ckpt.c:60)", or why there is none. */
struct words stack_words(const json_t *record);

/* Gives TO the stack of FROM, an earlier record of the same wait, if that says more. */
void stack_inherit(json_t *to, const json_t *from);
