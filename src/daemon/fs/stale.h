/*
 * After ESTALE the kernel walks a path once more, and has a network filesystem distrust its cache
 * meanwhile. Our lookups carry no such mark, so the store is made to look again beforehand.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* For a request that is about to fail with ESTALE. */
void stale_refresh(struct fs_request *req);

/* Whether a caller may be on that second walk in DIR. Needs the table's lock. */
bool stale_is_retrying(const struct node *dir);
