/* The keys that an anonymous trace may have, and what becomes of their values. */
#pragma once

#include "analysis/export/safe_words.h"

enum treatment {
	TREAT_DROP,
	TREAT_NUMBER,
	TREAT_BOOLEAN,
	TREAT_WORD,      /* only what its vocabulary has */
	TREAT_NAME,      /* an alias, but for what its vocabulary has */
	TREAT_PATH,      /* an alias for each part between slashes */
	TREAT_EXACT,     /* KEY_hex: its bytes take the place of KEY's text */
	TREAT_SPAN_NAME, /* or a link's, or a counter's */
	TREAT_FRAME,
	TREAT_OWNER, /* these two become other numbers */
	TREAT_VALUE,
};

/* Elsewhere, a key that starts with int_ or text_ is the program's own. */
enum scope {
	IN_ANY,
	IN_CALL,    /* of a library */
	IN_COMMAND, /* of `flowfs span` */
};

struct safe_key {
	const char *keys; /* with spaces between */
	enum treatment treatment;
	enum vocabulary vocabulary;
	bool is_list;
	enum scope scope;
};

/* Null for a key that is not on the list. Slow. */
const struct safe_key *safe_key_find(const char *key);
