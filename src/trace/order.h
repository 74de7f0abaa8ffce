/*
 * Lines reach the writer feed by feed. On a quiet mount that would put a file's write before its
 * create, so a batch that is not full is sorted by time. A busy mount is spared the work.
 */
#pragma once

#include <stddef.h>

/* LINES are whole records as the encoder writes them. Without memory they stay as they are. */
void order_lines(char *lines, size_t length);
