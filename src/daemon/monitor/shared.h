/* Memory that the daemon shares with a program, and must read as it would any other input. */
#pragma once

#include <stddef.h>

/* Maps SIZE bytes of zeros, and returns their descriptor. */
int shared_memory_new(const char *name, size_t size, void **memory);
