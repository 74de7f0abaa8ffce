/*
 * Work on a thread that may be left behind. Some files of /proc wait for their process's address
 * space or its execve(), which may be the very thing that hangs.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It is static, since its work may outlive whoever started it. */
struct aside_kind {
	const char *thread;
	unsigned most; /* at a time */
	void (*run)(void *task);
	void (*release)(void *task); /* if not null, frees what RUN has found */
	unsigned running;
};

/*
 * Runs a copy of TASK, and returns that. Null if there is no thread for it, or if too many are
 * still running at UNTIL_NS.
 */
void *aside_start(struct aside_kind *kind, const void *task, size_t size, int64_t until_ns);

/* Whether it has ended by UNTIL_NS. Until it has, only its atomic members may be read. */
bool aside_wait(void *task, int64_t until_ns);

/* Lets go of it, ended or not. Takes null. */
void aside_drop(void *task);
