/* Grants the shortcut on open files, and calls them back to the mount. */
#pragma once

#include "daemon/fs/fs_request.h"

/* Answers one of the library's ioctls, unrecorded. False if COMMAND is none of them. */
bool shortcut_answer(fuse_req_t fuse, struct handle *handle, unsigned command, const void *input,
		     size_t input_size);

/* Ends the handle's grant, if it has one, and with WAIT also the transfers under it. */
void shortcut_withdraw(struct handle *handle, bool wait);

/* The same for every handle of a file that has pages, which the shortcut would go past. */
void shortcut_recall(struct fs *fs, struct node *node, const atomic_bool *give_up);

/* Has what a handle's transfers did recorded before what follows them. */
void shortcut_catch_up(const struct handle *handle);
