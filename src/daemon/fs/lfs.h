/* What Lustre's tools cannot do through a mount. Their own errors do not say that it is the cause.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* Both tell the user, once for each kind. For an ioctl that is not carried: */
void lfs_explain_ioctl(struct fs_request *req);

/* For any request: a lookup or a stat is all that flowfs sees of some commands before they fail. */
void lfs_explain_command(struct fs_request *req);
