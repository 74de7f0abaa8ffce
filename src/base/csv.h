/* Text as a cell of CSV, which no spreadsheet takes for a formula. */
#pragma once

#include <stdio.h>

#include "base/text.h"

static inline bool csv_starts_formula(const char *text)
{
	text += strspn(text, " \"");
	return *text && strchr("=+-@", *text);
}

/* PRINTABLE is room for a copy, four times as long. Returns whether the cell holds TEXT exactly. */
static inline bool csv_write_text(FILE *out, const char *text, char *printable, size_t size)
{
	const char *shown = text_printable(printable, size, text);
	bool exact = strcmp(shown, text) == 0;
	bool quoted = strpbrk(shown, ",;\" ");

	if (quoted)
		fputc('"', out);
	for (const char *at = shown; *at; at++) {
		/* In many locales a spreadsheet starts a cell at each semicolon. */
		if ((at == shown || at[-1] == ';') && csv_starts_formula(at)) {
			fputc('\'', out);
			exact = false;
		}
		if (*at == '"')
			fputc('"', out);
		fputc(*at, out);
	}
	if (quoted)
		fputc('"', out);
	return exact;
}
