#include "library/functions/symbols.h"

#include <fnmatch.h>
#include <gelf.h>
#include <limits.h>
#include <stdio.h>

#include "base/util.h"

/* Programs in C++ have it. */
char *demangle(const char *name, char *buffer, size_t *length,
	       int *status) __asm__("__cxa_demangle") __attribute__((weak, visibility("default")));

bool symbols_select(const char *patterns, const char *name)
{
	if (!patterns)
		return true;

	char pattern[PATH_MAX];
	for (const char *rest = patterns; *rest;) {
		size_t length = strcspn(rest, ",");

		snprintf(pattern, sizeof(pattern), "%.*s", (int)length, rest);
		if (fnmatch(pattern, name, 0) == 0)
			return true;
		rest += length;
		rest += strspn(rest, ", ");
	}
	return false;
}

/* A compiler's copies and parts of f are f.constprop.0, f.cold and so on. */
static char *select_name(const char *patterns, const char *raw)
{
	char *name = strndup(raw, strcspn(raw, ".@"));

	if (name && demangle && strncmp(name, "_Z", 2) == 0) {
		char *plain = demangle(name, NULL, NULL, NULL);

		if (plain) {
			free(name);
			name = plain;
		}
	}
	if (name && *name && symbols_select(patterns, name))
		return name;
	free(name);
	return NULL;
}

/* Start-up code, and the helpers of flowfs/span.h. */
static bool is_never_instrumented(const char *name)
{
	static const char *const names[] = {
		"_start",
		"_init",
		"_fini",
		"__libc_csu_init",
		"__libc_csu_fini",
		"atexit",
		"_dl_relocate_static_pie",
	};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return strstr(name, "flowfs_scope") != NULL;
}

/*
 * An undefined function with an address is a stub, which stands for a library's function once a
 * program that is not position-independent has taken its address.
 */
static void read_table(struct symbols *symbols, Elf *elf, Elf_Scn *section, size_t strings,
		       const char *patterns)
{
	Elf_Data *data = elf_getdata(section, NULL);
	size_t most = data ? data->d_size / gelf_fsize(elf, ELF_T_SYM, 1, EV_CURRENT) : 0;
	GElf_Sym found;

	struct symbol *all = reallocarray(symbols->all, symbols->count + most + 1, sizeof(*all));
	if (!all)
		return;
	symbols->all = all;
	for (size_t i = 0; i < most && gelf_getsym(data, (int)i, &found); i++) {
		const char *name = elf_strptr(elf, strings, found.st_name);
		bool defined = found.st_shndx != SHN_UNDEF;

		if (name && !defined && strcmp(name, ENTRY_HOOK) == 0)
			symbols->instrumented = true;
		if (!name || GELF_ST_TYPE(found.st_info) != STT_FUNC || !found.st_value)
			continue;

		char *selected = select_name(patterns, name);
		all[symbols->count++] = (struct symbol){
			.offset = found.st_value,
			.name = selected,
			.length = selected ? strlen(selected) : 0,
			.own = defined && found.st_size && !is_never_instrumented(name),
		};
	}
}

/* Of several names for one function, the first that is selected comes first. */
static int compare(const void *left, const void *right)
{
	const struct symbol *a = left;
	const struct symbol *b = right;

	if (a->offset != b->offset)
		return COMPARE(a->offset, b->offset);
	return a->name && b->name ? strcmp(a->name, b->name) : COMPARE(!a->name, !b->name);
}

static void keep_one_for_each_offset(struct symbols *symbols)
{
	size_t kept = 0;

	qsort(symbols->all, symbols->count, sizeof(*symbols->all), compare);
	for (size_t i = 0; i < symbols->count; i++) {
		if (kept > 0 && symbols->all[kept - 1].offset == symbols->all[i].offset)
			free(symbols->all[i].name);
		else
			symbols->all[kept++] = symbols->all[i];
	}
	symbols->count = kept;
}

struct symbols symbols_read(int fd, const char *patterns)
{
	struct symbols symbols = {0};
	GElf_Shdr header;

	/* Not mapped, since a file that shrinks would then end the program. */
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
			read_table(&symbols, elf, section, header.sh_link, patterns);
	elf_end(elf);
	if (symbols.all)
		keep_one_for_each_offset(&symbols);
	return symbols;
}

void symbols_free(struct symbols *symbols)
{
	for (size_t i = 0; i < symbols->count; i++)
		free(symbols->all[i].name);
	free(symbols->all);
	*symbols = (struct symbols){0};
}

const struct symbol *symbols_find(const struct symbols *symbols, uintptr_t offset)
{
	size_t low = 0;

	for (size_t high = symbols->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (symbols->all[middle].offset < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < symbols->count && symbols->all[low].offset == offset ? &symbols->all[low]
									  : NULL;
}
