#include "analysis/findings/finding.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"

json_t *finding_add(json_t *findings, const char *kind, const char *advice, const char *format, ...)
{
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	json_t *finding = json_pack("{s:s,s:o,s:s}", "kind", kind, "text", printable_json(text),
				    "advice", advice);
	return json_array_append_new(findings, finding) == 0 ? finding : NULL;
}

void finding_weigh(json_t *finding, double ns)
{
	json_object_set_new(finding, "weight", json_real(ns));
}
