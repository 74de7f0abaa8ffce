/*
 * A network filesystem does not remove a file that its client still holds. It gives the file a
 * hidden name (.nfs...), which keeps the directory from being removed. So what only we still hold
 * has to be closed before its name goes, although the kernel does not wait for a release. On any
 * store, that also frees the file's space before the removal returns.
 */
#pragma once

#include "daemon/fs/fs_request.h"

bool leftovers_is_name(const char *name);

/* Whether removing a name of NODE could leave one. */
bool leftovers_possible(const struct fs *fs, const struct node *node);

/* Lets go of NODE, and waits a moment for closes that are under way. */
void leftovers_avoid(struct fs_request *req, struct node *node);

/* Serves a release so that the file is closed when it returns. */
long leftovers_release(struct fs_request *req);

/*
 * After ENOTEMPTY for PLACE, whose directory is DIR: waits a little, and says whether it is worth
 * another try. *SINCE_NS starts as 0.
 */
bool leftovers_await(struct fs_request *req, const struct operand *place, int dir,
		     int64_t *since_ns);
