#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

int cli_fail(int status, const char *format, ...)
{
	char text[8 * KIB];
	char line[sizeof(text)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "flowfs: %s\n", text_printable(line, sizeof(line), text));
	return status;
}
