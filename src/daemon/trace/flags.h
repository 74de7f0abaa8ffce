/* The flags of a request, by name. */
#pragma once

#include <stdint.h>

#include "flowfs/ops.h"

#define FLAGS_TEXT_MAX 256

/*
 * Writes FLAGS as OP understands them, such as "O_RDWR|O_CREAT", and returns the end of the text,
 * which need not be terminated. Bits without a name come last, in hexadecimal; no flags are "0".
 */
char *flags_put(char *out, enum op op, uint32_t flags);
