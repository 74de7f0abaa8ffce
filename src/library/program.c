#include "library/program.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "library/system.h"

#define MOST_INTERPRETERS 4

const char *program_find(const char *name, char *path, size_t size)
{
	const char *list = getenv("PATH") ?: "/bin:/usr/bin";

	if (strchr(name, '/'))
		return name;
	for (size_t length;; list += length + 1) {
		length = strcspn(list, ":");
		if (length + strlen(name) + 2 <= size) {
			char *end = length ? mempcpy(mempcpy(path, list, length), "/", 1) : path;

			memcpy(end, name, strlen(name) + 1);
			if (SYSTEM(faccessat, AT_FDCWD, path, X_OK) == 0)
				return path;
		}
		if (!list[length])
			return NULL;
	}
}

static bool changes_ids(long fd)
{
	struct statx file = {0};

	SYSTEM(statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
	       STATX_MODE | STATX_UID | STATX_GID, &file);
	return (file.stx_mode & 04000 && file.stx_uid != SYSTEM(getuid)) ||
	       (file.stx_mode & 02000 && file.stx_gid != SYSTEM(getgid));
}

/* What is wanted of an ELF file lies at its start, in all but the rarest. */
static enum program_kind inspect_elf(const char *start, size_t size)
{
	const Elf64_Ehdr *header = (const void *)start;
	enum program_kind kind = PROGRAM_STATIC;
	bool is_go = false;

	if (header->e_ident[EI_CLASS] != ELFCLASS64)
		return PROGRAM_STATIC;
	if (header->e_phoff > size ||
	    header->e_phnum > (size - header->e_phoff) / sizeof(Elf64_Phdr))
		return PROGRAM_ORDINARY;
	for (size_t i = 0; i < header->e_phnum; i++) {
		Elf64_Phdr part;

		memcpy(&part, start + header->e_phoff + i * sizeof(part), sizeof(part));
		size_t length = part.p_offset < size ? MIN(part.p_filesz, size - part.p_offset) : 0;
		const char *text = length ? start + part.p_offset : "";
		if (part.p_type == PT_INTERP && !memmem(text, length, "musl", 4))
			kind = PROGRAM_ORDINARY;
		is_go |= part.p_type == PT_NOTE && memmem(text, length, "\4\0\0\0Go\0\0", 8);
	}
	return is_go && kind == PROGRAM_ORDINARY ? PROGRAM_GO : kind;
}

enum program_kind program_inspect(int directory, const char *name)
{
	_Alignas(Elf64_Ehdr) char start[4096 + 1];

	for (int depth = 0; depth < MOST_INTERPRETERS; depth++) {
		long fd = SYSTEM(openat, directory, name,
				 O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		if (fd < 0)
			break;

		long size = SYSTEM(pread64, fd, start, sizeof(start) - 1, 0);
		bool is_elf =
			size >= (long)sizeof(Elf64_Ehdr) && memcmp(start, ELFMAG, SELFMAG) == 0;
		bool is_setuid = is_elf && changes_ids(fd);
		SYSTEM(close, fd);
		if (is_elf)
			return is_setuid ? PROGRAM_SETUID : inspect_elf(start, (size_t)size);
		if (size < 3 || start[0] != '#' || start[1] != '!')
			break;

		start[size] = '\0';
		char *interpreter = start + 2 + strspn(start + 2, " \t");
		interpreter[strcspn(interpreter, " \t\n")] = '\0';
		name = interpreter;
		directory = AT_FDCWD;
	}
	return PROGRAM_ORDINARY;
}
