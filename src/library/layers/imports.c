/*
 * Leads the program's calls of the layers' functions through the wrapper.
 *
 * The library defines none of their names. If it did, a program that probes for MPI or HDF5, by
 * dlsym() or a weak symbol, would find them where there are none, and a process with two copies of
 * HDF5 could not be told which one it meant. Instead, once the loader has bound an object's
 * imports, each is replaced by a stub that leads to the same definition. So symbol versions,
 * private scopes and the order of other tracers all stay as the loader had them.
 */
#include <sys/auxv.h>
#include <sys/mman.h>

#include "library/calls/call.h"
#include "library/layers/layer.h"

#define MOST_PROVIDERS 32
#define VERSION_INDEX 0x7fff

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#define IS_IMPORT(type) false
#endif

struct tables {
	const ElfW(Sym) * symbols;
	const char *names;
	const ElfW(Half) * versions;
	const char *defined_versions;
	const char *needed_versions;
	const ElfW(Rela) * relocations[2]; /* of data, and of calls */
	size_t sizes[2];
	size_t relative_count; /* the first of data, which have no symbol */
};

struct importer {
	const struct dl_phdr_info *info;
	const struct link_map *map;
	struct tables tables;
	uintptr_t sealed_start; /* the pages that the loader has made read-only */
	uintptr_t sealed_end;
	bool is_unsealed;
};

static const struct layer *const layers[LAYER_COUNT] = {&layer_mpiio, &layer_hdf5, &layer_pnetcdf,
							&layer_waits};

/* A library in other people's programs has nowhere else to keep these. The loader's lock has them.
 */
static unsigned chosen;      /* a bit for each layer */
static size_t initial_count; /* of the objects that the program started with */
static size_t provider_count;
static struct provider providers[MOST_PROVIDERS];

static struct tables read_tables(const struct link_map *map)
{
	struct tables tables = {0};

	for (const ElfW(Dyn) *item = map->l_ld; item && item->d_tag != DT_NULL; item++) {
		const void *table = system_table(map, item);

		if (item->d_tag == DT_SYMTAB)
			tables.symbols = table;
		else if (item->d_tag == DT_STRTAB)
			tables.names = table;
		else if (item->d_tag == DT_VERSYM)
			tables.versions = table;
		else if (item->d_tag == DT_VERDEF)
			tables.defined_versions = table;
		else if (item->d_tag == DT_VERNEED)
			tables.needed_versions = table;
		else if (item->d_tag == DT_RELA || item->d_tag == DT_JMPREL)
			tables.relocations[item->d_tag == DT_JMPREL] = table;
		else if (item->d_tag == DT_RELASZ || item->d_tag == DT_PLTRELSZ)
			tables.sizes[item->d_tag == DT_PLTRELSZ] = item->d_un.d_val;
		else if (item->d_tag == DT_RELACOUNT)
			tables.relative_count = item->d_un.d_val;
	}
	return tables;
}

/* Null if it has none. */
static const char *version_of(const struct tables *tables, const ElfW(Sym) * symbol)
{
	unsigned index =
		tables->versions ? tables->versions[symbol - tables->symbols] & VERSION_INDEX : 0;

	if (index <= VER_NDX_GLOBAL)
		return NULL;
	for (const char *at = tables->defined_versions; at;) {
		const ElfW(Verdef) *defined = (const void *)at;

		if (defined->vd_ndx == index)
			return tables->names +
			       ((const ElfW(Verdaux) *)(at + defined->vd_aux))->vda_name;
		at = defined->vd_next ? at + defined->vd_next : NULL;
	}
	for (const char *at = tables->needed_versions; at;) {
		const ElfW(Verneed) *file = (const void *)at;
		const char *each = at + file->vn_aux;

		for (unsigned i = 0; i < file->vn_cnt; i++) {
			const ElfW(Vernaux) *needed = (const void *)each;

			if ((needed->vna_other & VERSION_INDEX) == index)
				return tables->names + needed->vna_name;
			each += needed->vna_next;
		}
		at = file->vn_next ? at + file->vn_next : NULL;
	}
	return NULL;
}

static bool defines(const struct link_map *map, const char *name, const char *wanted)
{
	const ElfW(Sym) *symbol = system_symbol(map, name);

	if (!symbol || !wanted)
		return symbol;

	struct tables tables = read_tables(map);
	const char *version = version_of(&tables, symbol);
	return !version || strcmp(version, wanted) == 0;
}

/*
 * What the loader would bind at the first call. It searches the initial objects in their order. The
 * scopes of later ones are its secret, so where there is a choice among those, this finds nothing.
 */
static void *foresee(const struct importer *importer, const ElfW(Sym) * symbol)
{
	const char *name = importer->tables.names + symbol->st_name;
	const char *version = version_of(&importer->tables, symbol);
	void *found = NULL;
	size_t place = 0;
	bool is_initial = false;

	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next, place++) {
		is_initial |= map == importer->map && place < initial_count;
		if (!defines(map, name, version))
			continue;
		if (found && place >= initial_count && !is_initial)
			return NULL;
		found = found ?: system_find_in(map, name);
	}
	return found;
}

static void note_provider(const struct link_map *map, const struct layer *layer)
{
	struct provider found = {layer, map, {0}};
	size_t at = 0;

	for (size_t i = 0; i < MOST_HELPERS && layer->helpers[i]; i++)
		if (!(found.helpers[i] = system_find_in(map, layer->helpers[i])) &&
		    i < layer->required)
			return;

	/* It may be in the place of one that was unloaded. */
	while (at < provider_count && (providers[at].map != map || providers[at].layer != layer))
		at++;
	if (at < MOST_PROVIDERS) {
		providers[at] = found;
		provider_count = MAX(provider_count, at + 1);
	}
}

/* The copy that has TARGET, or if that is another tracer's, the first, to which that will pass it.
 */
static const struct provider *find_provider(const struct layer *layer, const char *name,
					    const void *target)
{
	const struct provider *first = NULL;

	for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
		for (const struct provider *each = providers; each < providers + provider_count;
		     each++) {
			if (each->map != map || each->layer != layer ||
			    each->helpers[0] != system_find_in(map, layer->helpers[0]))
				continue;
			if (system_find_in(map, name) == target)
				return each;
			first = first ?: each;
		}
	}

	/* A copy that is too old to be a provider must not be asked about through another. */
	for (const struct link_map *map = _r_debug.r_map; first && map; map = map->l_next)
		if (system_find_in(map, name) == target && system_symbol(map, layer->helpers[0]))
			return NULL;
	return first;
}

static const ElfW(Phdr) * segment_of(const struct dl_phdr_info *info, const void *address)
{
	for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++)
		if (part->p_type == PT_LOAD &&
		    (uintptr_t)address - info->dlpi_addr - part->p_vaddr < part->p_memsz)
			return part;
	return NULL;
}

static long protect(const struct importer *importer, int how)
{
	return SYSTEM(mprotect, importer->sealed_start,
		      importer->sealed_end - importer->sealed_start, how);
}

static bool make_writable(struct importer *importer, void *const *slot)
{
	const ElfW(Phdr) *part = segment_of(importer->info, slot);

	if ((uintptr_t)slot < importer->sealed_start || (uintptr_t)slot >= importer->sealed_end)
		return part && part->p_flags & PF_W;
	if (!importer->is_unsealed)
		importer->is_unsealed = protect(importer, PROT_READ | PROT_WRITE) == 0;
	return importer->is_unsealed;
}

static bool recognise(const char *symbol, struct binding *binding)
{
	for (size_t i = 0; i < LAYER_COUNT; i++) {
		const char *name =
			chosen >> i & 1 ? layers[i]->recognise(symbol, &binding->row) : NULL;

		if (name && strlen(name) < sizeof(binding->name)) {
			binding->layer = layers[i];
			binding->name_length =
				(size_t)(stpcpy(binding->name, name) - binding->name);
			return true;
		}
	}
	return false;
}

static void redirect(struct importer *importer, const ElfW(Rela) * relocation)
{
	const ElfW(Sym) *symbol = &importer->tables.symbols[ELF64_R_SYM(relocation->r_info)];
	const char *name = importer->tables.names + symbol->st_name;
	void **slot = (void **)(importer->map->l_addr + relocation->r_offset);
	struct binding binding;

	if (!IS_IMPORT(ELF64_R_TYPE(relocation->r_info)) || !recognise(name, &binding) || !*slot ||
	    layer_is_wrapper(*slot))
		return;

	/* One that is not yet bound leads into its own object, though not to a definition. */
	bool is_lazy =
		segment_of(importer->info, *slot) && *slot != system_find_in(importer->map, name);
	binding.target = is_lazy ? foresee(importer, symbol) : *slot;
	binding.provider =
		binding.target ? find_provider(binding.layer, name, binding.target) : NULL;

	void *wrapper = binding.provider ? layer_wrap(&binding) : NULL;
	if (wrapper && make_writable(importer, slot))
		__atomic_store_n(slot, wrapper, __ATOMIC_RELEASE);
}

static void redirect_all(const struct dl_phdr_info *info, const struct link_map *map)
{
	struct importer importer = {.info = info, .map = map, .tables = read_tables(map)};
	const struct tables *tables = &importer.tables;
	uintptr_t pages = -getauxval(AT_PAGESZ);

	for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++) {
		if (part->p_type == PT_GNU_RELRO) {
			importer.sealed_start = (info->dlpi_addr + part->p_vaddr) & pages;
			importer.sealed_end =
				(info->dlpi_addr + part->p_vaddr + part->p_memsz) & pages;
		}
	}
	for (size_t calls = 0; calls < 2 && tables->symbols && tables->names; calls++)
		for (size_t i = calls ? 0 : tables->relative_count;
		     tables->relocations[calls] && i < tables->sizes[calls] / sizeof(ElfW(Rela));
		     i++)
			redirect(&importer, &tables->relocations[calls][i]);
	if (importer.is_unsealed)
		protect(&importer, PROT_READ);
}

static void note_providers(const struct link_map *map)
{
	for (size_t i = 0; i < LAYER_COUNT; i++)
		if (chosen >> i & 1)
			note_provider(map, layers[i]);
}

/* Null for an object of another namespace of dlmopen(). */
static const struct link_map *map_of(const struct dl_phdr_info *info)
{
	const struct link_map *map = _r_debug.r_map;

	while (map && (map->l_addr != info->dlpi_addr || !segment_of(info, map->l_ld)))
		map = map->l_next;
	return map;
}

static int visit_initial(struct dl_phdr_info *info, size_t size, void *is_first)
{
	(void)size;
	for (const struct link_map *map = _r_debug.r_map; *(bool *)is_first && map;
	     map = map->l_next)
		note_providers(map);
	*(bool *)is_first = false;

	const struct link_map *map = provider_count ? map_of(info) : NULL;
	if (map)
		redirect_all(info, map);
	return provider_count == 0;
}

/* What it needs has been started before it, so its providers are known. */
static int visit_new(struct dl_phdr_info *info, size_t size, void *address)
{
	const struct link_map *map = segment_of(info, address) ? map_of(info) : NULL;

	(void)size;
	if (map)
		note_providers(map);
	if (map && provider_count)
		redirect_all(info, map);
	return map != NULL;
}

static void count_initial(void)
{
	for (const struct link_map *map = initial_count ? NULL : _r_debug.r_map; map;
	     map = map->l_next)
		initial_count++;
}

/*
 * The start-up code of every object calls this hook of gprof's, if anything defines it, once the
 * object is bound and before its constructors. A wrapper of dlopen() would not do: that searches by
 * the run path of whoever calls it.
 */
__attribute__((visibility("default"))) void start_object(void) __asm__("__gmon_start__");
void start_object(void)
{
	count_initial();
	if (chosen)
		dl_iterate_phdr(visit_new, __builtin_return_address(0));
}

__attribute__((constructor(103))) static void start_layers(void)
{
	int error = errno;
	const char *text = secure_getenv(LAYERS_VARIABLE);
	unsigned bits = text ? (unsigned)span_parse_number(text, &text) % (1 << LAYER_WAITS) : 0;

	if (bits &&
	    (calls_are_on() || (library_socket && paths_init(MOUNTS_VARIABLE, library_socket)))) {
		count_initial();
		handles_init();
		chosen = bits | (bits >> LAYER_MPIIO & 1) << LAYER_WAITS;
		dl_iterate_phdr(visit_initial, &(bool){true});
	}
	errno = error;
}
