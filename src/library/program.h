/* Whether a program's file will load the library. `flowfs run` and the library both ask. */
#pragma once

#include <stddef.h>

enum program_kind {
	PROGRAM_ORDINARY, /* or it cannot be found or read */
	PROGRAM_STATIC,   /* or made for another loader, or for 32 bits */
	PROGRAM_SETUID,
	PROGRAM_GO, /* it loads the library, and makes its calls past it */
};

/* Looks for NAME as execvp() does. Returns null if it is not there, or else NAME or PATH. */
const char *program_find(const char *name, char *path, size_t size);

/* A script is of its interpreter's kind. Takes no memory and keeps errno, so a vfork() child may
 * ask. */
enum program_kind program_inspect(int directory, const char *name);
