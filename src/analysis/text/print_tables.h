/* The tables of the report's text. Each prints at most the sheet's MOST rows, or nothing. */
#pragma once

#include "analysis/text/sheet.h"

/* "Files by time" over a whole list, and "Files by time: 3 of 12000" over a part of one. */
struct words table_title(const char *name, const char *order, size_t shown, int64_t total);

bool has_many_failed_lookups(const struct sheet *sheet);

void print_ops(const struct sheet *sheet);
void print_commands(const struct sheet *sheet);
void print_processes(const struct sheet *sheet);
void print_hosts(const struct sheet *sheet);
void print_ranks(const struct sheet *sheet);
void print_targets(const struct sheet *sheet);
void print_directories(const struct sheet *sheet);
void print_files(const struct sheet *sheet);
void print_lookups(const struct sheet *sheet);

/* print_layers.c */
void print_stuck_collectives(const struct sheet *sheet);
void print_layers(const struct sheet *sheet);
void print_datasets(const struct sheet *sheet);

/* print_time.c */
void print_phases(const struct sheet *sheet);
void print_timeline(const struct sheet *sheet);
void print_slowest(const struct sheet *sheet);
void print_access(const struct sheet *sheet);
