#include "library/system.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/util.h"

#define OLD_VERSION 0x8000 /* of a symbol that only old programs ask for */

#pragma weak _DYNAMIC

struct object {
	const ElfW(Sym) * symbols;
	const char *names;
	const ElfW(Half) * versions;
	const uint32_t *gnu_hash;
	const uint32_t *plain_hash;
	const ElfW(Sym) * found;
};

/* The loader has relocated these in most objects, but not in all. */
const void *system_table(const struct link_map *map, const ElfW(Dyn) * item)
{
	ElfW(Addr) at = item->d_un.d_ptr;

	return (const void *)(at < map->l_addr ? at + map->l_addr : at);
}

static struct object read_object(const struct link_map *map)
{
	struct object object = {0};

	for (const ElfW(Dyn) *item = map->l_ld; item && item->d_tag != DT_NULL; item++) {
		const void *table = system_table(map, item);

		if (item->d_tag == DT_SYMTAB)
			object.symbols = table;
		else if (item->d_tag == DT_STRTAB)
			object.names = table;
		else if (item->d_tag == DT_VERSYM)
			object.versions = table;
		else if (item->d_tag == DT_GNU_HASH)
			object.gnu_hash = table;
		else if (item->d_tag == DT_HASH)
			object.plain_hash = table;
	}
	return object;
}

/* By hand, since a sanitizer's own version may be what is calling. */
static bool is_named(const char *name, const char *wanted)
{
	for (; *name == *wanted; name++, wanted++)
		if (!*name)
			return true;
	return false;
}

static void consider(struct object *object, uint32_t index, const char *name)
{
	const ElfW(Sym) *symbol = &object->symbols[index];

	if (symbol->st_shndx != SHN_UNDEF && is_named(object->names + symbol->st_name, name) &&
	    (!object->found || !object->versions || !(object->versions[index] & OLD_VERSION)))
		object->found = symbol;
}

static void search(struct object *object, const char *name)
{
	const uint32_t *table = object->gnu_hash;
	uint32_t hash = 5381;

	for (uint32_t i = 0; !table && object->plain_hash && i < object->plain_hash[1]; i++)
		consider(object, i, name);
	if (!table || table[0] == 0)
		return;
	for (const char *at = name; *at; at++)
		hash = hash * 33 + (unsigned char)*at;

	const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + table[2]);
	const uint32_t *hashes = buckets + table[0];
	for (uint32_t i = buckets[hash % table[0]]; i > 0 && i >= table[1]; i++) {
		if ((hashes[i - table[1]] | 1) == (hash | 1))
			consider(object, i, name);
		if (hashes[i - table[1]] & 1)
			break;
	}
}

const ElfW(Sym) * system_symbol(const struct link_map *map, const char *name)
{
	struct object object = read_object(map);

	if (object.symbols && object.names)
		search(&object, name);
	return object.found;
}

void *system_find_in(const struct link_map *map, const char *name)
{
	const ElfW(Sym) *symbol = system_symbol(map, name);
	if (!symbol)
		return NULL;

	void *address = (void *)(map->l_addr + symbol->st_value);
	return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC
		       ? ((void *(*)(unsigned long))address)(getauxval(AT_HWCAP))
		       : address;
}

void *system_find(const char *name, bool in_libc)
{
	bool past_us = false;

	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
		bool wanted =
			in_libc ? system_find_in(map, "gnu_get_libc_version") != NULL : past_us;
		void *found = wanted ? system_find_in(map, name) : NULL;

		if (found)
			return found;
		past_us |= map->l_ld == _DYNAMIC;
	}
	return NULL;
}

/* A static program has no other than the one that it was linked with. */
#define OF_LIBC(name)                                                                              \
	({                                                                                         \
		static void *_Atomic kept;                                                         \
		void *function = atomic_load_explicit(&kept, memory_order_relaxed);                \
		if (!function)                                                                     \
			kept = function = system_find(#name, true) ?: (void *)(name);              \
		(__typeof__(name) *)function;                                                      \
	})

long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	int error = errno;
	long result = or_errno(OF_LIBC(syscall)(number, a, b, c, d, e, f));

	errno = error;
	return result;
}

int64_t system_clock_ns(clockid_t clock)
{
	struct timespec now = {0};

	OF_LIBC(clock_gettime)(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

void system_sleep_ns(int64_t ns)
{
	struct timespec time = clock_timespec(ns);

	SYSTEM(nanosleep, &time);
}

void *system_map_private(void *place, size_t size)
{
	long mapped =
		SYSTEM(mmap, place, size, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0), -1);

	return mapped < 0 ? NULL : (void *)mapped;
}
