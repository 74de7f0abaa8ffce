#include "analysis/export/export.h"

#include <signal.h>
#include <string.h>

#include "analysis/export/output.h"
#include "cli/cli.h"
#include "cli/reading.h"

#define ROW(name) {#name, export_##name},

static const struct format {
	const char *name;
	int (*write)(struct export_job *job);
} formats[] = {EXPORT_FORMATS(ROW, ROW, ROW)};

static const struct format *find_format(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(formats); i++)
		if (strcmp(name, formats[i].name) == 0)
			return &formats[i];
	return NULL;
}

static int export_to(const char *path, const struct format *format, struct reading *reading,
		     struct error *error)
{
	AUTO_OUTPUT struct output output = {0};

	int r = reading_open(reading, 0, reading->operands.count, error);
	if (r < 0)
		return r;
	r = output_open(&output, path, reading->operands.words, reading->operands.count, error);
	if (r < 0)
		return r;

	struct export_job job = {reading->traces, reading->filter, output.file, .error = error};
	r = format->write(&job);
	reading_warn(reading);
	/* If it is the output that failed, finishing it tells why. */
	if (r >= 0 || ferror(output.file))
		r = output_finish(&output, error);
	if (r >= 0 && job.caveat.text[0])
		cli_fail(0, "warning: %s", job.caveat.text);
	return r;
}

int cli_export(int argc, char **argv)
{
	const char *name = NULL, *path = NULL;
	const struct flag flags[] = {
		{"format", "NAME", EXPORT_NAMES, .value = &name},
		{"output", "FILE", "- is standard output; a .gz name compresses", .value = &path},
		{0},
	};
	AUTO_READING struct reading reading = {0};
	struct error error = {0};

	int status = reading_parse(&reading, argc, argv, flags, 1, INT_MAX);
	if (status != ARGUMENTS_OK)
		return status;
	if (!name)
		return cli_fail(EXIT_USAGE, "export needs --format: use " EXPORT_NAMES);

	const struct format *format = find_format(name);
	if (!format)
		return cli_fail(EXIT_USAGE, "unknown format '%s': use " EXPORT_NAMES, name);
	if (!path || !*path)
		return cli_fail(EXIT_USAGE,
				"export needs --output: a file, or - for standard output");

	/* A limit on file sizes is then reported like a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	int r = export_to(path, format, &reading, &error);
	if (r < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text[0] ? error.text : strerror(-r));
	return EXIT_SUCCESS;
}
