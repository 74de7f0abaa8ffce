/*
 * The kernel reads a program's pages from its file when they are first used, and again whenever it
 * has dropped them. If that file lies on the store that hangs, the code that should report the hang
 * waits for it too.
 */
#pragma once

enum resident_scope {
	RESIDENT_BUT_SYSTEM, /* not the libraries that lie on the root filesystem */
	RESIDENT_ALL,
};

/*
 * Gives the process copies of its own of the pages of its program and libraries. Children share
 * them. Unlike mlock(), this knows no limit, and outlasts a fork and an NFS client's invalidation.
 * Call it before the process has threads.
 */
void resident_make(enum resident_scope scope);
