#include "library/functions/objects.h"

#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/util.h"
#include "library/protocol.h"
#include "library/spans/stack.h"

#define MAX_OBJECTS 1024

static struct object objects[MAX_OBJECTS];
static atomic_size_t used; /* no slot from here on has ever been taken */

/* What the loader says of an object. */
struct place {
	uintptr_t start, end, base;
	uint64_t path_hash;
};

static struct place place_of(const struct dl_phdr_info *info)
{
	struct place place = {
		.start = UINTPTR_MAX,
		.base = info->dlpi_addr,
		.path_hash = hash_bytes(0, info->dlpi_name, strlen(info->dlpi_name)),
	};

	for (int i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
		uintptr_t start = place.base + segment->p_vaddr;

		if (segment->p_type == PT_LOAD) {
			place.start = MIN(place.start, start);
			place.end = MAX(place.end, start + segment->p_memsz);
		}
	}
	return place;
}

static int match_place(struct dl_phdr_info *info, size_t size, void *context)
{
	struct place *wanted = context;
	struct place place = place_of(info);

	(void)size;
	if (wanted->start < place.start || wanted->start >= place.end)
		return 0;
	*wanted = place;
	return 1;
}

static bool locate(uintptr_t address, struct place *place)
{
	place->start = address;
	return dl_iterate_phdr(match_place, place) != 0;
}

const struct object *objects_find(uintptr_t address)
{
	for (size_t i = 0, count = used; i < count; i++) {
		const struct object *object = &objects[i];
		uintptr_t end = object->end;

		/* The slot may have gone to another object between the two looks. */
		if (address < end && address >= object->start && object->end == end)
			return object;
	}
	return NULL;
}

/* The loader's own name for it may be empty, relative, or by now that of a newer file. */
static char *mapped_path(uintptr_t address)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	AUTO_FREE char *line = NULL;
	char *path = NULL;
	size_t size = 0;

	while (maps && !path && getline(&line, &size, maps) > 0) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);
		const char *slash = strchr(line, '/');

		if (slash && address >= start && address < strtoul(rest + 1, NULL, 16))
			path = strndup(slash, strcspn(slash, "\n"));
	}
	if (maps)
		fclose(maps);
	return path;
}

/* The way to PATH that passes its mount by, or null if it is not traced. */
static char *path_in_store(const char *path)
{
	for (const char *point = getenv(STORES_VARIABLE); point && *point;) {
		size_t length = strcspn(point, "\n");
		const char *store = point + length + !!point[length];
		size_t store_length = strcspn(store, "\n");
		char *whole;

		if (strncmp(path, point, length) == 0 && path[length] == '/' &&
		    asprintf(&whole, "%.*s%s", (int)store_length, store, path + length) > 0)
			return whole;
		point = store + store_length + !!store[store_length];
	}
	return NULL;
}

/* Our reads are not the program's: they pass the mount by, or else have a span of their own. */
static struct symbols read_file(const char *path, const char *patterns)
{
	static const char name[] = "read function names";
	AUTO_FREE char *in_store = path_in_store(path);

	int fd = open(in_store ? in_store : path, O_RDONLY | O_CLOEXEC);
	bool traced = fd < 0 && in_store;
	if (traced) {
		span_push("flowfs", name, strlen(name), (struct span_key){name, NULL});
		fd = open(path, O_RDONLY | O_CLOEXEC);
	}

	struct symbols symbols = symbols_read(fd, patterns);
	cleanup_close(&fd);
	if (traced)
		span_pop((struct span_key){name, NULL});
	return symbols;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void announce(const char *path, const struct symbols *symbols)
{
	AUTO_FREE const char **names = calloc(symbols->count + 1, sizeof(*names));
	size_t count = 0;

	for (size_t i = 0; names && i < symbols->count; i++)
		if (symbols->all[i].own && symbols->all[i].name)
			names[count++] = symbols->all[i].name;
	if (count == 0)
		return;

	size_t kept = 1;
	qsort(names, count, sizeof(*names), compare_names);
	for (size_t i = 1; i < count; i++)
		if (strcmp(names[i], names[kept - 1]) != 0)
			names[kept++] = names[i];
	span_send_functions(path, names, kept);
}

static struct object *take_slot(void)
{
	for (size_t i = 0; i < MAX_OBJECTS; i++) {
		if (atomic_exchange(&objects[i].taken, true))
			continue;
		for (size_t count = used;
		     count <= i && !atomic_compare_exchange_weak(&used, &count, i + 1);)
			;
		return &objects[i];
	}
	return NULL;
}

static const struct object *add(const struct place *place, const char *patterns)
{
	struct object *object = take_slot();
	if (!object)
		return NULL;

	AUTO_FREE char *path = mapped_path(place->start);
	const char *file = path ? basename(path) : "unknown";

	snprintf(object->prefix, sizeof(object->prefix), "%.*s+0x",
		 (int)MIN(strcspn(file, " "), sizeof(object->prefix) - 4), file);
	if (!symbols_select(patterns, object->prefix))
		object->prefix[0] = '\0';
	if (path)
		object->symbols = read_file(path, patterns);
	if (object->symbols.instrumented)
		announce(path, &object->symbols);
	object->base = place->base;
	object->path_hash = place->path_hash;
	object->start = place->start;
	object->end = place->end;
	return object;
}

const struct object *objects_read(uintptr_t address, const char *patterns)
{
	struct place place;

	return locate(address, &place) ? add(&place, patterns) : NULL;
}

/* From memory, so that no other file is opened. The C library and this one name it too. */
static bool names_hook(const struct dl_phdr_info *info)
{
	const ElfW(Dyn) *entry = NULL;
	uintptr_t strings = 0;
	size_t size = 0;

	for (int i = 0; i < info->dlpi_phnum; i++)
		if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
			entry = (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
	for (; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_STRTAB)
			strings = entry->d_un.d_ptr;
		if (entry->d_tag == DT_STRSZ)
			size = entry->d_un.d_val;
	}

	/* The loader adds the base only where it can write. */
	if (strings < info->dlpi_addr)
		strings += info->dlpi_addr;
	return strings && memmem((const void *)strings, size, ENTRY_HOOK, sizeof(ENTRY_HOOK));
}

static int add_if_instrumented(struct dl_phdr_info *info, size_t size, void *patterns)
{
	const char *file = basename(info->dlpi_name);
	struct place place = place_of(info);
	uintptr_t ours = (uintptr_t)objects;

	(void)size;
	if ((ours < place.start || ours >= place.end) && strcmp(file, "libc.so.6") != 0 &&
	    names_hook(info))
		add(&place, patterns);
	return 0;
}

void objects_read_instrumented(const char *patterns)
{
	dl_iterate_phdr(add_if_instrumented, (void *)patterns);
}

bool objects_forget_unloaded(void)
{
	bool any = false;

	for (size_t i = 0; i < used; i++) {
		struct object *object = &objects[i];
		uintptr_t end = object->end;
		struct place now;

		if (!end || (locate(object->start, &now) && now.base == object->base &&
			     now.end == end && now.path_hash == object->path_hash))
			continue;
		if (atomic_compare_exchange_strong(&object->end, &end, 0)) {
			symbols_free(&object->symbols);
			object->taken = false;
			any = true;
		}
	}
	return any;
}
