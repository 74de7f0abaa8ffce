/*
 * Keeps the kernel's size of an open file from falling behind, when another client extends it.
 *
 * The kernel asks for the size before it seeks to the end, but ignores the answer if another has
 * overtaken it or pages were dropped meanwhile. It then seeks by an older size, and a mapping ends
 * there too. So where that matters, a larger size is forced on it.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* Asks the store for the size of HANDLE's file. Returns whether the kernel's may have grown. */
bool size_raise(struct fs_request *req, struct handle *handle);

/* Before the kernel is told the attributes in REQ. */
void size_note(struct fs_request *req);
