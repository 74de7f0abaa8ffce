/*
 * Sizes and patterns of reads and writes as the application made them. Lines are only roughly in
 * order, so requests are first put back in the order of their flows, and then the pieces of a
 * transfer that the kernel split are joined.
 */
#pragma once

#include "analysis/reader/entry.h"
#include "base/patterns.h"

struct file_access;

struct file_access *access_new(void);
void access_free(struct file_access *access);

/* Takes a read or a write. What the kernel sized is left out. */
void access_add(struct file_access *access, const struct entry *entry);

/* Takes what the daemon has counted in a spread record of either. */
void access_add_spread(struct file_access *access, const struct entry *entry);

/* Counts what is still held back, and returns the patterns of reads and of writes. */
const struct pattern *access_finish(struct file_access *access);

/* Finishes FROM, and adds its patterns. */
void access_merge(struct file_access *into, struct file_access *from);

json_t *pattern_to_json(const struct pattern *pattern);
