#include "daemon/stack/source.h"

#include <ctype.h>
#include <dwarf.h>
#include <stdio.h>

#include "base/text.h"

#define MOST_NESTING 64

/* The functions around an address, from the outermost. */
struct scopes {
	Dwarf_Die list[MOST_NESTING];
	unsigned count;
};

/* C++: namespaces, classes and the function, up to the first template's arguments. */
static bool demangle(const char *at, char name[SOURCE_NAME_MAX])
{
	bool is_nested = *at == 'N';

	at += is_nested;
	at += strspn(at, "rVKROL");
	snprintf(name, SOURCE_NAME_MAX, "%s", strncmp(at, "St", 2) == 0 ? "std" : "");
	at += *name ? 2 : 0;
	while (isdigit((unsigned char)*at)) {
		char *part;
		size_t length = strtoul(at, &part, 10);

		if (length > strlen(part))
			return false;
		if (strncmp(part, "_GLOBAL__N", 10) != 0)
			text_append(name, SOURCE_NAME_MAX, "%s%.*s", *name ? "::" : "", (int)length,
				    part);
		at = part + length;
		if (!is_nested)
			return true;
		at += *at == 'L';
	}
	return is_nested && *at == 'E' && *name;
}

void source_name(const char *symbol, char name[SOURCE_NAME_MAX])
{
	const char *in_module = strstr(symbol, "_MOD_");

	if (strncmp(symbol, "__", 2) == 0 && in_module)
		symbol = in_module + strlen("_MOD_");
	if (strncmp(symbol, "_Z", 2) != 0 || !demangle(symbol + 2, name))
		snprintf(name, SOURCE_NAME_MAX, "%.*s", (int)strcspn(symbol, "@"), symbol);
}

/* Not every compiler writes the index of addresses. */
static bool find_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *unit)
{
	if (dwarf_addrdie(dwarf, address, unit) && dwarf_haspc(unit, address) > 0)
		return true;
	for (Dwarf_CU *at = NULL; dwarf_get_units(dwarf, at, &at, NULL, NULL, unit, NULL) == 0;)
		if (dwarf_haspc(unit, address) > 0)
			return true;
	return false;
}

/* Such as a Fortran procedure that another contains, or the function of a lambda. */
static bool may_hold_others(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_subprogram ||
	       tag == DW_TAG_lexical_block || tag == DW_TAG_structure_type ||
	       tag == DW_TAG_class_type;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than MOST_NESTING */
static bool find_scopes(Dwarf_Die *parent, uint64_t address, unsigned depth, struct scopes *scopes)
{
	Dwarf_Die die;

	if (depth == MOST_NESTING || dwarf_child(parent, &die) != 0)
		return false;
	do {
		int tag = dwarf_tag(&die);
		bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;

		if (is_function && dwarf_haspc(&die, address) > 0) {
			scopes->list[scopes->count++] = die;
			find_scopes(&die, address, depth + 1, scopes);
			return true;
		}
		if (may_hold_others(tag) && find_scopes(&die, address, depth + 1, scopes))
			return true;
	} while (dwarf_siblingof(&die, &die) == 0);
	return false;
}

static void name_function(Dwarf_Die *die, char name[SOURCE_NAME_MAX])
{
	Dwarf_Attribute room;
	const char *linked = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &room));

	if (!linked || strncmp(linked, "_Z", 2) != 0 || !demangle(linked + 2, name))
		snprintf(name, SOURCE_NAME_MAX, "%s", dwarf_diename(die) ?: "");
}

/* Where a function was inlined. */
static void find_call(Dwarf_Die *unit, Dwarf_Die *inlined, struct source_line *line)
{
	Dwarf_Attribute room;
	Dwarf_Word file, number;
	Dwarf_Files *files;

	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &room), &file) != 0 ||
	    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &room), &number) != 0 ||
	    dwarf_getsrcfiles(unit, &files, NULL) != 0)
		return;
	line->file = dwarf_filesrc(files, file, NULL, NULL);
	line->line = (int)number;
}

static void look_up(Dwarf *dwarf, uint64_t address, struct source_place *place)
{
	struct scopes scopes = {.count = 0};
	Dwarf_Die unit;

	if (!find_unit(dwarf, address, &unit))
		return;

	Dwarf_Line *line = dwarf_getsrc_die(&unit, address);
	if (line && dwarf_lineno(line, &place->lines[0].line) == 0)
		place->lines[0].file = dwarf_linesrc(line, NULL, NULL);
	find_scopes(&unit, address, 0, &scopes);
	place->count = MIN(scopes.count, SOURCE_DEPTH);

	/* Of too many, those are left out that lie between the innermost and the outer ones. */
	for (unsigned i = 0; i < place->count; i++) {
		Dwarf_Die *function = &scopes.list[i ? place->count - 1 - i : scopes.count - 1];

		name_function(function, place->lines[i].function);
		if (i > 0)
			find_call(&unit, function + 1, &place->lines[i]);
	}
}

const struct source_place *source_find(struct object *object, uint64_t address)
{
	const uint64_t key[] = {address, object->has_sought_source};

	object->places.item_size = sizeof(struct source_place);

	struct source_place *place = intern_get(&object->places, key, sizeof(key));
	if (!place || place->count)
		return place;
	if (object->dwarf)
		look_up(object->dwarf, address, place);
	place->count = MAX(place->count, 1);

	const struct symbol *symbol = object_symbol(object, address);
	char *outermost = place->lines[place->count - 1].function;
	if (symbol && !*outermost)
		source_name(symbol->name, outermost);
	return place;
}
