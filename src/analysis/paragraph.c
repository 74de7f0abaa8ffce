#include "analysis/paragraph.h"

#include <stdarg.h>

#include "base/text.h"

#define COLUMNS 80
#define TEXT_MAX 10000

/* The bytes of TEXT that go on one line. Characters from U+1000 on may take two columns. */
static size_t line_length(const char *text, size_t columns)
{
	size_t length = strlen(text);
	size_t space = 0;
	size_t at = 0;

	while (at < length) {
		size_t bytes = MAX(text_utf8_length(text + at, length - at), 1);
		size_t width = bytes > 2 ? 2 : 1;

		if (text[at] == ' ')
			space = at;
		if (width > columns)
			return space ? space : at;
		columns -= width;
		at += bytes;
	}
	return at;
}

void paragraph_print(FILE *out, const char *label, const char *format, ...)
{
	char raw[TEXT_MAX];
	char shown[TEXT_MAX];
	int indent = (int)MIN(strlen(label), COLUMNS / 2);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);

	for (const char *text = text_printable(shown, sizeof(shown), raw); *text; label = "") {
		size_t length = line_length(text, (size_t)(COLUMNS - indent));

		fprintf(out, "%-*s%.*s\n", indent, label, (int)length, text);
		text += length + (text[length] == ' ');
	}
}
