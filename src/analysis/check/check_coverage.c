#include "analysis/check/check_coverage.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

static const struct ior_function {
	const char *name;
	size_t op_count;
	enum op ops[2];
} ior_functions[] = {
	{"POSIX_Create", 1, {OP_CREATE}},
	{"POSIX_Open", 1, {OP_OPEN}},
	{"POSIX_Mknod", 1, {OP_MKNOD}},
	{"POSIX_Xfer", 2, {OP_READ, OP_WRITE}},
	{"POSIX_Fsync", 1, {OP_FSYNC}},
	{"POSIX_Close", 2, {OP_CLOSE, OP_RELEASE}},
	{"POSIX_Delete", 1, {OP_UNLINK}},
	{"POSIX_Rename", 1, {OP_RENAME}},
	{"POSIX_GetFileSize", 2, {OP_LOOKUP, OP_STAT}},
	{.name = "POSIX_Sync"},
};

void coverage_add(struct coverage *coverage, const struct entry *entry)
{
	uint64_t count = (uint64_t)entry->count;

	if (entry->op == ENTRY_ABSENT)
		return;
	coverage->ops[entry->op].count += count;
	coverage->ops[entry->op].errors += entry->ret < 0 && !entry->unfinished ? count : 0;
	coverage->ops[entry->op].uring += entry->via == VIA_URING;
	coverage->ops[entry->op].syscall += entry->via == VIA_SYSCALL;
	coverage->ops[entry->op].shortcut += entry->via == VIA_SHORTCUT ? count : 0;
}

json_t *coverage_json(const struct coverage *coverage)
{
	json_t *list = json_array();

	for (int op = 0; op < OP_COUNT; op++)
		json_array_append_new(
			list, json_pack("{s:s,s:s,s:I,s:I,s:I,s:I,s:I}", "op", op_table[op].name,
					"cat", category_names[op_table[op].category], "count",
					(json_int_t)coverage->ops[op].count, "errors",
					(json_int_t)coverage->ops[op].errors, "uring",
					(json_int_t)coverage->ops[op].uring, "syscall",
					(json_int_t)coverage->ops[op].syscall, "shortcut",
					(json_int_t)coverage->ops[op].shortcut));
	return list;
}

static json_t *function_json(const struct coverage *coverage, const struct ior_function *function)
{
	json_t *ops = json_array();
	json_int_t count = 0;

	for (size_t i = 0; i < function->op_count; i++) {
		json_array_append_new(ops, json_string(op_table[function->ops[i]].name));
		count += coverage->ops[function->ops[i]].count;
	}
	return json_pack("{s:s,s:o,s:I,s:b}", "function", function->name, "ops", ops, "count",
			 count, "exercised", count > 0);
}

json_t *coverage_ior_json(const struct coverage *coverage)
{
	json_t *list = json_array();

	for (size_t i = 0; i < COUNT_OF(ior_functions); i++)
		json_array_append_new(list, function_json(coverage, &ior_functions[i]));
	return list;
}

static void print_op(FILE *out, const json_t *row)
{
	int64_t count = member_integer(row, "count");
	int64_t uring = member_integer(row, "uring");
	int64_t syscall = member_integer(row, "syscall");
	int64_t shortcut = member_integer(row, "shortcut");

	fprintf(out,
		"  %-15s %-8s %9" PRId64 " %6" PRId64 " %9" PRId64 " %8" PRId64 " %9" PRId64
		" %7" PRId64 "\n",
		member_text(row, "op"), member_text(row, "cat"), count,
		member_integer(row, "errors"), uring, syscall, shortcut,
		count - uring - syscall - shortcut);
}

static void print_function(FILE *out, const json_t *row, bool has_spans)
{
	const json_t *ops = json_object_get(row, "ops");
	const char *state = member_is_true(row, "exercised") ? "exercised" : "not exercised";
	char names[64] = "";

	for (size_t i = 0; i < json_array_size(ops); i++)
		text_append(names, sizeof(names), "%s%s",
			    i           ? ", "
			    : has_spans ? "guessed from "
					: "",
			    json_string_value(json_array_get(ops, i)));
	if (json_object_get(row, "calls")) {
		fprintf(out, "  %-18s %-14s %s, %s\n", member_text(row, "function"), state,
			words_count(member_integer(row, "calls"), "call").text,
			words_count(member_integer(row, "count"), "request").text);
		return;
	}
	fprintf(out, "  %-18s %-14s %s\n", member_text(row, "function"), *names ? state : "unknown",
		*names ? names : "sync() names no file, and is not traced");
}

void coverage_print(FILE *out, const json_t *verdict)
{
	char unseen[1024] = "";
	const json_t *row;
	size_t i;

	fprintf(out, "\nCoverage\n  %-15s %-8s %9s %6s %9s %8s %9s %7s\n", "operation", "category",
		"count", "errors", "io_uring", "syscall", "shortcut", "no call");
	json_array_foreach(json_object_get(verdict, "coverage"), i, row) {
		if (member_integer(row, "count") > 0)
			print_op(out, row);
		else
			text_append(unseen, sizeof(unseen), "%s%s", *unseen ? ", " : "",
				    member_text(row, "op"));
	}
	words_wrap(out, "  not seen: ", "%s", unseen);

	fputs("\nIOR's POSIX backend\n", out);
	json_array_foreach(json_object_get(verdict, "ior_posix"), i, row)
		print_function(out, row,
			       json_array_size(json_object_get(verdict, "functions")) > 0);
}
