/*
 * The system's fusermount3. A libfuse in a prefix would run its own copy first, and that one is not
 * setuid root.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct fuse_session;

/*
 * Returns whether there is one that is setuid root. If not, PATH gets any other, or "". Allocates
 * nothing.
 */
bool fusermount_find(char path[PATH_MAX]);

/* Whether this thread may mount by itself. */
bool fusermount_is_needless(void);

/* As fuse_session_mount(), given the OPTIONS that the session was made with. */
int fusermount_attach(struct fuse_session *session, const char *point, const char *options);
