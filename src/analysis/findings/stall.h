/* The findings about waits that went on for too long. They come before all others. */
#pragma once

#include <jansson.h>

void find_stall(const json_t *report, json_t *findings);
void find_span_timeout(const json_t *report, json_t *findings);
