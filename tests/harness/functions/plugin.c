/* Built several times, with another NAME for the function at the same place. */
#ifndef NAME
#define NAME f_plugin
#endif

static __attribute__((noinline)) void NAME(void)
{
	__asm__ volatile("");
}

void entry(int unused);
void entry(int unused)
{
	(void)unused;
	NAME();
}
