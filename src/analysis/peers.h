/* The sums by which findings compare ranks, hosts, processes and files with their peers. */
#pragma once

#include "analysis/overhead.h"

struct peers;

struct peers *peers_new(int64_t origin_us);
void peers_free(struct peers *peers);

/* Takes records of every type. */
int peers_add(struct peers *peers, const struct entry *entry, const struct mount_traits *mount);

/* The two must have seen different mounts. */
int peers_merge(struct peers *into, struct peers *from);
