/* Aliases for names: a keyed hash, so that only the key's owner can test a guess. */
#pragma once

#include <nettle/hmac.h>
#include <stdbool.h>

#include "base/error.h"

#define ALIAS_LETTERS 14 /* 65 bits; a command's name has room for no more than 15 */

struct alias_key {
	struct hmac_sha256_ctx hmac;
	bool is_short; /* it could be guessed */
};

struct alias {
	char text[ALIAS_LETTERS + 1];
};

int alias_key_random(struct alias_key *key, struct error *error);

/* White space around the file's text, and a byte order mark, are no part of the key. */
int alias_key_read(struct alias_key *key, const char *path, struct error *error);

/* Makes a file with a random key, unless there is one. */
int alias_key_provide(const char *path, struct error *error);

/* Users keep aliases, so these two must never change. */
struct alias alias_of_name(struct alias_key *key, const char *name, size_t length);
uint64_t alias_of_number(struct alias_key *key, int64_t number);
