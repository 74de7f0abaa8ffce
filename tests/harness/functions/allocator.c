/* An allocator to instrument, which ends the program if it is entered while it works. */
#include <string.h>

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void *realloc(void *old, size_t size);
void free(void *block);

static _Alignas(16) char heap[8 << 20];
static size_t used;
static volatile int locked;

static __attribute__((noinline)) void *f_carve(size_t size)
{
	void *block = heap + used;

	used += (size + 15) & ~(size_t)15;
	return used <= sizeof(heap) ? block : NULL;
}

__attribute__((no_instrument_function)) void *malloc(size_t size)
{
	if (locked++)
		__builtin_trap();
	void *block = f_carve(size);
	locked--;
	return block;
}

void *calloc(size_t count, size_t size)
{
	return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
	void *block = malloc(size);

	return block && old ? memmove(block, old, size) : block;
}

void free(void *block)
{
	(void)block;
}
