/* A descriptor of a node, which stays open and its own until it is unpinned. */
#pragma once

#include "daemon/fs/fs_request.h"

struct pin {
	struct fs *fs;
	struct node *node;     /* whose cached descriptor it is, */
	struct handle *handle; /* or whose open file */
	int fd;                /* may be O_PATH, and may be a symlink's */
};

#define PIN_NONE ((struct pin){.fd = -1})
#define AUTO_UNPIN CLEANUP(pin_release)

/* Reopens the node by name if need be. -ESTALE if none of its names leads to it any more. */
int pin_node(struct fs_request *req, struct node *node, struct pin *pin);
void pin_release(struct pin *pin);

/* The same, but gives the node a descriptor of its own, which outlasts its open files. */
int pin_lasting(struct fs_request *req, struct node *node, struct pin *pin);

/* As pin_node(), for what the request is about, through its handle if it has one. */
int pin_subject(struct fs_request *req, struct pin *pin);
