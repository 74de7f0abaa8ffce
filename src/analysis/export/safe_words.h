/* The fixed lists of words that an anonymous trace may hold as they are. */
#pragma once

#include <regex.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/intern.h"

enum vocabulary {
	WORDS_NONE,

	WORDS_TYPE,
	WORDS_OP,
	WORDS_CATEGORY,
	WORDS_ERROR,
	WORDS_FLAGS,
	WORDS_MODE,
	WORDS_IOCTL,
	WORDS_CHOICE, /* of flowfs's keys and options that have a few values each */
	WORDS_AMOUNT,
	WORDS_DEADLINE,
	WORDS_VERSION,
	WORDS_FS_TYPE,
	WORDS_COMP,
	WORDS_OWN_SPAN,
	WORDS_CALL,
	WORDS_RANKS,
	WORDS_SYSCALL,
	WORDS_WCHAN,
	WORDS_FUNCTION,
	WORDS_UNIT,
	WORDS_COUNTER,
	WORDS_NOTE,
	WORDS_KERNEL,
	WORDS_COUNT,
};

/* Starts zeroed. */
struct safe_words {
	regex_t patterns[WORDS_COUNT];
	bool is_compiled[WORDS_COUNT];
	struct intern known[WORDS_COUNT]; /* the whole texts that have matched */
};

/*
 * Returns 1 and the part of TEXT that is safe, 0 if none is, or -ENOMEM. That is all of it, but the
 * end of a counter's name or a stack's note, and the start of a kernel's release.
 */
int safe_words_find(struct safe_words *words, enum vocabulary vocabulary, const char *text,
		    regmatch_t *part);
void safe_words_free(struct safe_words *words);
