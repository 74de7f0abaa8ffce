#pragma once

#include "daemon/serve/worker.h"

int wire_attach(struct server *server);
void wire_dispatch(struct worker *worker, size_t length);

/* Whether refusing it would lose data, or leak a lock or a file. */
bool wire_is_essential(const struct fuse_in_header *message);

/* Whether a caller or the kernel waits for the store to do something. */
bool wire_is_request(const struct fuse_in_header *message);

/* Whether pages of the kernel's cache stay locked until it is answered. */
bool wire_holds_pages(const struct fuse_in_header *message);
