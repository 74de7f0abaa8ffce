#include "base/resident.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/proc.h"
#include "base/util.h"

struct mapping {
	char *start;
	char *end;
	int protection;
	dev_t device;
	bool library;
};

/* START-END rwxp OFFSET MAJOR:MINOR INODE PATH. Returns whether it is a file's, and private. */
static bool parse(char *line, struct mapping *mapping)
{
	mapping->start = (char *)strtoul(line, &line, 16);
	mapping->end = (char *)strtoul(line + 1, &line, 16);

	const char *mode = line + 1;
	mapping->protection =
		PROT_READ | (mode[1] == 'w' ? PROT_WRITE : 0) | (mode[2] == 'x' ? PROT_EXEC : 0);

	unsigned long major = strtoul(strchr(mode + 5, ' '), &line, 16);
	unsigned long minor = strtoul(line + 1, &line, 16);
	mapping->device = makedev(major, minor);
	mapping->library = strstr(line, ".so") != NULL;
	return strtoull(line, NULL, 10) != 0 && mode[0] == 'r' && mode[3] == 'p';
}

/* Other files that are mapped, such as a locale archive, may be huge or end before the mapping. */
static int is_part_of(struct dl_phdr_info *object, size_t size, void *context)
{
	const struct mapping *mapping = context;

	(void)size;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uintptr_t start = object->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD && start < (uintptr_t)mapping->end &&
		    start + segment->p_filesz > (uintptr_t)mapping->start)
			return true;
	}
	return false;
}

/* Writing to a page of a private mapping copies it. The mapping keeps its name, for profilers. */
__attribute__((no_sanitize("address", "thread"))) static void copy(const struct mapping *mapping)
{
	size_t size = mapping->end - mapping->start;
	size_t page_size = getpagesize();

	/* A security policy may forbid it, and that is no reason not to run. */
	if (mprotect(mapping->start, size, mapping->protection | PROT_WRITE) < 0)
		return;
	for (volatile char *byte = mapping->start; byte < mapping->end; byte += page_size)
		*byte = *byte;
	mprotect(mapping->start, size, mapping->protection);
}

void resident_make(enum resident_scope scope)
{
	AUTO_FREE char *maps = NULL;
	struct stat root;
	struct mapping mapping;
	bool spares_system = scope == RESIDENT_BUT_SYSTEM && stat("/", &root) == 0;

	if (proc_read_path("/proc/self/maps", &maps) < 0)
		return;
	for (char *rest = maps; rest && *rest;)
		if (parse(strsep(&rest, "\n"), &mapping) && dl_iterate_phdr(is_part_of, &mapping) &&
		    !(spares_system && mapping.library && mapping.device == root.st_dev))
			copy(&mapping);
}
