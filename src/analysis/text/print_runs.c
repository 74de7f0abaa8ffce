/* What ran, and how it ended. */
#include "analysis/text/sheet.h"
#include "base/text.h"

#define SHOWN_RUNS 3
#define SHOWN_BYTES 120 /* of a command */

bool has_failed_run(const struct sheet *sheet)
{
	const json_t *run;
	size_t i;

	json_array_foreach(part(sheet, "runs"), i, run)
		if (member_is_true(run, "failed"))
			return true;
	return false;
}

static void print_run(const struct sheet *sheet, const json_t *run)
{
	const char *command = member_text(run, "command_text");
	const char *label = member_text(run, "label");
	size_t length = MIN(strlen(command), sheet->all ? 8 * KIB : SHOWN_BYTES);

	while ((command[length] & 0xc0) == 0x80)
		length--;
	words_wrap(sheet->out,
		   member_is_true(run, "failed") ? "Failed: " : "Run: ", "%s%s%.*s%s%s%s", label,
		   *label && *command ? ": " : "", (int)length, command,
		   command[length] ? "..." : "",
		   *command ? ", which "
		   : *label ? " "
			    : "",
		   member_text(run, "ending"));
}

static bool reads_the_same(const json_t *a, const json_t *b)
{
	static const char *const keys[] = {"label", "command_text", "ending"};

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (strcmp(member_text(a, keys[i]), member_text(b, keys[i])) != 0)
			return false;
	return true;
}

void print_runs(const struct sheet *sheet, bool failed)
{
	size_t all = json_array_size(part(sheet, "runs")), count = 0, shown = 0;
	const json_t *run, *latest = NULL;
	size_t i;

	if (!failed && all > 1)
		fprintf(sheet->out, "The figures are those of %zu runs together.\n", all);
	json_array_foreach(part(sheet, "runs"), i, run) {
		if (member_is_true(run, "failed") != failed ||
		    (!*member_text(run, "ending") && !*member_text(run, "label")))
			continue;
		count++;
		if (!sheet->all && (shown == SHOWN_RUNS || reads_the_same(run, latest)))
			continue;
		print_run(sheet, run);
		latest = run;
		shown++;
	}
	if (count > shown)
		fprintf(sheet->out, "  and %zu more\n", count - shown);
}
