/*
 * The library must load wherever its variable is inherited, as in a container with glibc 2.17. So
 * what later moved from libpthread into libc, under a new version, is found at run time.
 */
#pragma once

#include <pthread.h>

/* CLEAN runs if the thread is cancelled, or jumps out, before the pop. */
void libc_push_cleanup(struct _pthread_cleanup_buffer *buffer, void (*clean)(void *),
		       void *argument);
void libc_pop_cleanup(struct _pthread_cleanup_buffer *buffer);
