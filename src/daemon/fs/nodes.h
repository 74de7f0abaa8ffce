/*
 * The files that the kernel knows of. A node has an ID that is never reused, the names by which it
 * was reached, and perhaps a descriptor from a bounded cache; without one it is reopened by name.
 *
 * One lock guards the table, its nodes, their aliases and their lists of handles and lock owners.
 * It is never held across a call: descriptors to close wait for nodes_unlock().
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/hash.h"
#include "daemon/fs/closer.h"

#define ROOT_NODE_ID 1

struct contents;
struct handle;
struct lock_owner;

/* What tells one file from another. */
struct identity {
	uint64_t inode;
	uint32_t generation; /* tells files with one inode number apart; 0 if there is no way */
	uint16_t volume;     /* index of the mounted filesystem that holds it */
	uint16_t type;       /* S_IFMT */
};

struct alias {
	struct hash_link link; /* in by_name, unless gone */
	struct alias *next;    /* of the same node; the latest used is first */
	struct node *node;
	struct node *parent; /* holds a reference */
	char *name;
	bool gone; /* kept only as the last known path of a node that has no other */
};

struct node {
	struct hash_link link; /* in by_identity unless superseded; in the free list once freed */
	uint64_t id;           /* a slot, and above it how often that slot was used before */
	struct identity identity;
	uint64_t lookups;    /* the kernel's references */
	uint32_t references; /* ours: requests, handles, children */
	uint32_t pins;       /* users of fd */
	int fd;              /* O_PATH, or -1 */
	union {
		uint32_t stamp;   /* of a file's size and times, at the last open */
		uint32_t stale_s; /* when an entry of a directory last gave ESTALE */
	};
	union {
		uint32_t version;  /* of a directory's names: raised as a change begins and ends */
		uint32_t shrunk_s; /* when another client last made a foreign file shorter */
	};
	uint16_t changing;   /* such changes under way */
	bool superseded : 1; /* its identity belongs to another file now */
	bool evictable : 1;
	bool bulky : 1;
	bool paged : 1;     /* the kernel may have kept pages from when it was open */
	bool foreign : 1;   /* another's regular file, in a user namespace: see ids.h */
	uint8_t late_error; /* see late_error.h */
	off_t size;         /* of a foreign file, as the kernel was told */
	TAILQ_ENTRY(node) lru;
	struct alias *aliases;
	struct contents *contents; /* of a regular file, while it is open or being truncated */
	LIST_HEAD(, handle) handles;
	LIST_HEAD(, lock_owner) lock_owners;
};

struct nodes {
	pthread_mutex_t lock;
	struct node **chunks;
	uint32_t slots_used;
	size_t count;
	struct hash_link *free_nodes;
	struct hash_table by_identity;
	struct hash_table by_name;
	struct node *root;
	const char *prefix; /* of every path, with a leading slash; or null */

	TAILQ_HEAD(, node) evictable; /* the least recently used first */
	unsigned evictable_count;
	unsigned cache_limit;

	struct fd_list closing; /* empty whenever the lock is free */
};

/* Takes ROOT_FD, even on failure. */
int nodes_init(struct nodes *nodes, int root_fd, const struct identity *root, unsigned cache_limit);
void nodes_destroy(struct nodes *nodes);

void nodes_lock(struct nodes *nodes);

/* Closes the descriptors that were dropped since nodes_lock(), and so may block if any were. */
void nodes_unlock(struct nodes *nodes);

/* For where no deadline watches: leaves those descriptors to CLOSER. */
void nodes_unlock_promptly(struct nodes *nodes, struct closer *closer);

/* Everything below needs the lock. */

struct node *nodes_find(const struct nodes *nodes, uint64_t id);

/* The node with this identity, which is made if need be. The caller gives it a reference. */
struct node *nodes_obtain(struct nodes *nodes, const struct identity *identity);

/* Both free the node once nothing refers to it. NODE may be null. */
void node_put(struct nodes *nodes, struct node *node);
void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

/* Replaces the node's descriptor with FD (-1 for none), or closes FD if the old one is in use. */
void node_set_fd(struct nodes *nodes, struct node *node, int fd);

/* To be called when a node's pins or names have changed. */
void node_recache(struct nodes *nodes, struct node *node);

bool identity_equal(const struct identity *a, const struct identity *b);
