#include "library/calls/libc.h"

#include "library/calls/call.h"

/* The version script keeps these to ourselves. Without libpthread there are no threads to follow.
 */
#define FORWARD(name, parameters, arguments)                                                       \
	DEFINE(int, name, parameters)                                                              \
	{                                                                                          \
		int error = errno, result = NEXT(name) arguments;                                  \
		errno = error;                                                                     \
		return result;                                                                     \
	}

FORWARD(pthread_key_create, (pthread_key_t * key, void (*end)(void *)), (key, end))
FORWARD(pthread_setspecific, (pthread_key_t key, const void *value), (key, value))
FORWARD(pthread_mutexattr_init, (pthread_mutexattr_t * attributes), (attributes))
FORWARD(pthread_mutexattr_setpshared, (pthread_mutexattr_t * attributes, int how),
	(attributes, how))
FORWARD(pthread_mutexattr_setrobust, (pthread_mutexattr_t * attributes, int how), (attributes, how))
FORWARD(_pthread_cleanup_push, (void *buffer, void (*clean)(void *), void *argument),
	(buffer, clean, argument))
FORWARD(_pthread_cleanup_pop, (void *buffer, int runs), (buffer, runs))

void libc_push_cleanup(struct _pthread_cleanup_buffer *buffer, void (*clean)(void *),
		       void *argument)
{
	wrap__pthread_cleanup_push(buffer, clean, argument);
}

void libc_pop_cleanup(struct _pthread_cleanup_buffer *buffer)
{
	wrap__pthread_cleanup_pop(buffer, 0);
}
