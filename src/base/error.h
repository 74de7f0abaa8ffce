/* A failure explained in one line, for whoever called to show. */
#pragma once

#include "base/util.h"

struct error {
	char text[1024];
};

/* Sets the text and returns CODE, a negative errno, so that one statement reports and fails. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);
