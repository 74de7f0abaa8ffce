/* This is libdw without libdwfl, which would open files its own way and ask servers for them. */
#include "daemon/stack/objects.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/text.h"

#define COMPARED_BYTES 1024 /* the headers, and as a rule the build ID */
#define LARGEST_IMAGE (256 * MIB)
#define DEBUG_ROOT "/usr/lib/debug"

void objects_init(struct objects *objects, struct board *board, struct desk *desk)
{
	*objects = (struct objects){board, desk, INTERN_OF(struct object), NULL, NULL};
	elf_version(EV_CURRENT);
}

const char *region_name(const struct region *region)
{
	const char *slash = strrchr(region->path, '/');

	return slash ? slash + 1 : region->path;
}

static bool is_on_own_mount(const struct board *board, const struct region *region)
{
	for (unsigned i = 0; i < board->mount_count; i++)
		if (board->mounts[i].device == region->device)
			return true;
	return false;
}

/* Opens a path of the process's. One that is known to be ON_OWN_MOUNT is never opened there. */
static int open_path(const struct board *board, pid_t tid, const char *path, bool on_own_mount)
{
	const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	char rooted[PATH_MAX + 32];

	for (unsigned i = 0; i < board->mount_count; i++) {
		const struct board_mount *mount = &board->mounts[i];
		size_t length = strlen(mount->point);

		if (strncmp(path, mount->point, length) == 0 && path[length] == '/')
			return openat(mount->source_fd, path + length + 1, flags);
	}
	if (on_own_mount)
		return -1;
	snprintf(rooted, sizeof(rooted), "/proc/%d/root%s", tid, path);

	int fd = open(rooted, flags);
	return fd >= 0 ? fd : open(path, flags);
}

/* Takes FD. */
static Elf *read_elf(int fd, uint64_t *inode)
{
	AUTO_CLOSE int owned = fd;
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode))
		return NULL;
	*inode = file.st_ino;

	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
	if (elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDREAD) == 0)
		return elf;
	elf_end(elf);
	return NULL;
}

static const struct region *first_region(const struct capture *capture, const struct region *region)
{
	while (region > capture->regions && region->offset != 0 &&
	       (region[-1].inode == region->inode && region[-1].device == region->device))
		region--;
	return region;
}

/* For a filesystem that shows other inode numbers in a mapping than to stat(). */
static bool begins_alike(Elf *elf, const struct capture *capture, const struct region *region)
{
	char mapped[COMPARED_BYTES];
	size_t size = 0;
	const char *file = elf_rawfile(elf, &size);

	return file && size >= sizeof(mapped) &&
	       pread(capture->memory_fd, mapped, sizeof(mapped),
		     (off_t)first_region(capture, region)->start) == sizeof(mapped) &&
	       memcmp(file, mapped, sizeof(mapped)) == 0;
}

static Elf *read_file(const struct board *board, const struct capture *capture,
		      const struct region *region)
{
	bool is_ours = is_on_own_mount(board, region);
	uint64_t inode = 0;
	char link[64], program[PATH_MAX] = "";
	int fd = -1;

	/* A program that has been built anew meanwhile is still to be had by its link. */
	snprintf(link, sizeof(link), "/proc/%d/exe", capture->tid);
	if (!region->is_deleted)
		fd = open_path(board, capture->tid, region->path, is_ours);
	else if (!is_ours && readlink(link, program, sizeof(program) - 1) > 0 &&
		 strncmp(program, region->path, strlen(region->path)) == 0)
		fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	Elf *elf = read_elf(fd, &inode);
	if (!elf || is_ours || inode == region->inode || begins_alike(elf, capture, region))
		return elf;
	elf_end(elf);
	return NULL;
}

/* What is mapped of a file has its code and the tables for unwinding, though no names. */
static Elf *read_memory(const struct capture *capture, const struct region *region)
{
	const struct region *first = first_region(capture, region), *end = first;
	size_t size = 0;

	for (; end < capture->regions + capture->region_count && end->inode == region->inode &&
	       (end == first || end->offset != 0);
	     end++)
		if (end->is_constant)
			size = MAX(size, end->offset + end->end - end->start);

	char *image = size >= sizeof(Elf64_Ehdr) && size <= LARGEST_IMAGE ? calloc(1, size) : NULL;
	bool is_whole = image;
	for (const struct region *part = end; is_whole && part-- > first;)
		is_whole = !part->is_constant ||
			   pread(capture->memory_fd, image + part->offset, part->end - part->start,
				 (off_t)part->start) > 0;
	if (is_whole && region->inode) {
		Elf64_Ehdr *header = (Elf64_Ehdr *)image;

		header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
	}

	Elf *elf = is_whole ? elf_memory(image, size) : NULL;
	if (elf_kind(elf) == ELF_K_ELF)
		return elf;
	elf_end(elf);
	free(image);
	return NULL;
}

/* Of the names of one function the plainest comes last, where object_symbol() finds it. */
static int by_address(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	return COMPARE(a->start, b->start)
		       ?: COMPARE(strspn(b->name, "_"), strspn(a->name, "_"))
		       ?: COMPARE(strlen(b->name), strlen(a->name))
		       ?: strcmp(b->name, a->name);
}

static void add_symbols(struct object *object, Elf *elf)
{
	size_t room = object->symbol_count;
	GElf_Shdr header;
	GElf_Sym entry;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) ||
		    (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
			continue;

		Elf_Data *data = elf_getdata(section, NULL);
		for (int i = 0; gelf_getsym(data, i, &entry); i++) {
			const char *name = elf_strptr(elf, header.sh_link, entry.st_name);

			if (GELF_ST_TYPE(entry.st_info) == STT_FUNC && entry.st_size && name &&
			    RESERVE(object->symbols, room, object->symbol_count + 1))
				object->symbols[object->symbol_count++] =
					(struct symbol){entry.st_value, entry.st_size, name};
		}
	}
	if (object->symbols)
		qsort(object->symbols, object->symbol_count, sizeof(struct symbol), by_address);
}

static bool begin_reading(struct objects *objects, struct object *object,
			  const struct region *region, bool from_memory)
{
	object->matter = (struct matter){region->device, region->inode, from_memory};
	if (board_is_fatal(objects->board, object->matter))
		return false;
	objects->before_reading(objects->context, region_name(region));
	board_turn_to(objects->desk, object->matter);
	return true;
}

static void adopt(struct object *object, Elf *elf)
{
	object->cfi = elf ? dwarf_getcfi_elf(elf) : NULL;
	if (object->cfi)
		object->elf = elf;
	else
		elf_end(elf);
}

struct object *objects_get(struct objects *objects, const struct capture *capture,
			   const struct region *region, const char **why)
{
	const uint64_t key[] = {region->device, region->inode, region->offset,
				region->end - region->start};

	*why = "has no tables for unwinding";
	if (!region->inode && strcmp(region->path, "[vdso]") != 0)
		return NULL;

	struct object *object = intern_get(&objects->known, key, sizeof(key));
	if (!object)
		return NULL;
	if (object->elf) {
		board_turn_to(objects->desk, object->matter);
		return object;
	}
	if (board_is_hung(objects->board, objects->desk, region->device)) {
		*why = "could not be read in time";
		return NULL;
	}
	if (region->inode && begin_reading(objects, object, region, false))
		adopt(object, read_file(objects->board, capture, region));
	if (!object->elf && !is_on_own_mount(objects->board, region) &&
	    begin_reading(objects, object, region, true))
		adopt(object, read_memory(capture, region));
	if (!object->elf) {
		*why = "cannot be read, or has no tables for unwinding";
		return NULL;
	}
	add_symbols(object, object->elf);
	return object;
}

static bool belongs_to(Elf *debug, Elf *elf, GElf_Word checksum)
{
	const void *ours, *theirs;
	ssize_t length = dwelf_elf_gnu_build_id(elf, &ours);
	size_t size = 0;

	if (length > 0)
		return dwelf_elf_gnu_build_id(debug, &theirs) == length &&
		       memcmp(ours, theirs, length) == 0;

	const char *bytes = elf_rawfile(debug, &size);
	return bytes && crc32_z(0, (const Bytef *)bytes, size) == checksum;
}

static void try_debug_file(const struct board *board, pid_t tid, struct object *object,
			   const char *path, bool on_own_mount, GElf_Word checksum)
{
	uint64_t inode;
	Elf *debug =
		object->dwarf ? NULL : read_elf(open_path(board, tid, path, on_own_mount), &inode);

	if (!debug || !belongs_to(debug, object->elf, checksum)) {
		elf_end(debug);
		return;
	}
	object->dwarf = dwarf_begin_elf(debug, DWARF_C_READ, NULL);
	add_symbols(object, debug);
}

/* Where gdb looks. */
static void find_debug_file(const struct board *board, pid_t tid, const struct region *region,
			    struct object *object)
{
	int length = (int)(region_name(region) - region->path);
	bool is_ours = is_on_own_mount(board, region);
	GElf_Word checksum = 0;
	const char *name = dwelf_elf_gnu_debuglink(object->elf, &checksum);
	const void *id;
	ssize_t id_length = dwelf_elf_gnu_build_id(object->elf, &id);
	char path[PATH_MAX] = DEBUG_ROOT "/.build-id/";

	for (ssize_t i = 0; i < MIN(id_length, 64); i++)
		text_append(path, sizeof(path), "%02x%s", ((const unsigned char *)id)[i],
			    i == 0               ? "/"
			    : i == id_length - 1 ? ".debug"
						 : "");
	if (id_length > 1)
		try_debug_file(board, tid, object, path, false, checksum);
	if (!name || strchr(name, '/'))
		return;
	snprintf(path, sizeof(path), "%.*s%s", length, region->path, name);
	try_debug_file(board, tid, object, path, is_ours, checksum);
	snprintf(path, sizeof(path), "%.*s.debug/%s", length, region->path, name);
	try_debug_file(board, tid, object, path, is_ours, checksum);
	snprintf(path, sizeof(path), DEBUG_ROOT "%.*s%s", length, region->path, name);
	try_debug_file(board, tid, object, path, false, checksum);
}

void objects_load_source(struct objects *objects, const struct capture *capture,
			 const struct region *region, struct object *object)
{
	char name[STACK_NOTE_MAX];

	if (object->has_sought_source || object->matter.from_memory ||
	    board_is_hung(objects->board, objects->desk, region->device))
		return;
	snprintf(name, sizeof(name), "the lines of %s", region_name(region));
	objects->before_reading(objects->context, name);
	board_turn_to(objects->desk, object->matter);
	object->has_sought_source = true;
	object->dwarf = dwarf_begin_elf(object->elf, DWARF_C_READ, NULL);
	if (!object->dwarf)
		find_debug_file(objects->board, capture->tid, region, object);
}

static bool next_segment(const struct object *object, int *index, GElf_Phdr *segment)
{
	while (gelf_getphdr(object->elf, (*index)++, segment))
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
			return true;
	return false;
}

uint64_t object_address(const struct object *object, const struct region *region, uint64_t address)
{
	uint64_t offset = address - region->start + region->offset;
	GElf_Phdr segment;

	for (int i = 0; next_segment(object, &i, &segment);)
		if (offset - segment.p_offset < segment.p_filesz)
			return offset - segment.p_offset + segment.p_vaddr;
	return 0;
}

const unsigned char *object_code(const struct object *object, uint64_t address, size_t size)
{
	size_t file_size = 0;
	const char *file = elf_rawfile(object->elf, &file_size);
	GElf_Phdr segment;

	for (int i = 0; file && next_segment(object, &i, &segment);) {
		uint64_t offset = address - segment.p_vaddr + segment.p_offset;

		if (address - segment.p_vaddr < segment.p_filesz && offset < file_size &&
		    size <= file_size - offset)
			return (const unsigned char *)file + offset;
	}
	return NULL;
}

const struct symbol *object_symbol(const struct object *object, uint64_t address)
{
	size_t low = 0, high = object->symbol_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (object->symbols[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}

	const struct symbol *symbol = low ? &object->symbols[low - 1] : NULL;
	return symbol && address - symbol->start < symbol->size ? symbol : NULL;
}
