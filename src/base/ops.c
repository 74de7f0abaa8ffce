#include "flowfs/ops.h"

#include "base/error.h"
#include "base/text.h"

const struct op_info op_table[OP_COUNT] = {
#define OP(id, name, category, changes, moves) {name, category, changes, moves},
#include "flowfs/ops.def"
#undef OP
};

const char *const category_names[CATEGORY_COUNT] = {
	[CATEGORY_DATA] = "data",   [CATEGORY_SYNC] = "sync", [CATEGORY_FILE] = "file",
	[CATEGORY_META] = "meta",   [CATEGORY_DIR] = "dir",   [CATEGORY_XATTR] = "xattr",
	[CATEGORY_LOCK] = "lock",   [CATEGORY_CPU] = "cpu",   [CATEGORY_APP] = "app",
	[CATEGORY_SCHED] = "sched", [CATEGORY_VM] = "vm",     [CATEGORY_STORE] = "store",
};

int op_from_name(const char *name, size_t length)
{
	for (int op = 0; op < OP_COUNT; op++)
		if (text_equals(name, length, op_table[op].name))
			return op;
	return -1;
}

int category_from_name(const char *name, size_t length)
{
	for (int category = 0; category < CATEGORY_COUNT; category++)
		if (text_equals(name, length, category_names[category]))
			return category;
	return -1;
}

_Static_assert(OP_COUNT < 64, "a set of operations is one word");

int ops_add_named(uint64_t *ops, const char *name, size_t length, struct error *why)
{
	uint64_t named = 0;

	for (int op = 0; op < OP_COUNT; op++)
		if (text_equals(name, length, op_table[op].name) ||
		    text_equals(name, length, category_names[op_table[op].category]))
			named |= UINT64_C(1) << op;
	if (!named) {
		error_set(why, 0, "'%.*s' is no operation or category; use one of ",
			  (int)MIN(length, 40), name);
		ops_list_names(why->text, sizeof(why->text));
		return -EINVAL;
	}
	*ops |= named;
	return 0;
}

void ops_list_names(char *buffer, size_t size)
{
	for (int category = 0; category < CATEGORY_CPU; category++)
		text_append(buffer, size, "%s%s", category ? ", " : "", category_names[category]);
	for (int op = 0; op < OP_COUNT; op++)
		text_append(buffer, size, ", %s", op_table[op].name);
}
