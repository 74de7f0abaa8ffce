#include "analysis/export/export.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "analysis/export/alias.h"
#include "analysis/export/common.h"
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

static bool takes_key(const struct format *format)
{
	return format->write == export_anonymous || format->write == export_aliases;
}

static int take_key(struct alias_key *key, const char *path, const struct format *format,
		    const char *output, struct error *error)
{
	struct stat ours, theirs;

	if (!path)
		return alias_key_random(key, error);

	/* A new key would list aliases that are in no export. */
	int r = format->write == export_anonymous ? alias_key_provide(path, error) : 0;
	if (r < 0)
		return r;
	if (stat(path, &ours) == 0 && stat(output, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
	    ours.st_ino == theirs.st_ino)
		return error_set(error, -EEXIST, "%s is the key: choose another output", output);
	return alias_key_read(key, path, error);
}

static int export_to(const char *path, const struct format *format, const char *key_path,
		     struct reading *reading, struct error *error)
{
	AUTO_OUTPUT struct output output = {0};
	struct alias_key key = {0};

	int r = reading_open(reading, 0, reading->operands.count, error);
	if (r >= 0 && takes_key(format))
		r = take_key(&key, key_path, format, path, error);
	if (r < 0)
		return r;
	r = output_open(&output, path, reading->operands.words, reading->operands.count, error);
	if (r < 0)
		return r;

	struct export_job job = {reading->traces, reading->filter, output.file, error, .key = &key};
	r = format->write(&job);
	export_tell_unread(&job);
	reading_warn(reading);
	/* If it is the output that failed, finishing it tells why. */
	if (r >= 0 || ferror(output.file))
		r = output_finish(&output, error);
	for (char *rest = job.remarks, *line; r >= 0 && (line = strsep(&rest, "\n"));)
		if (*line)
			cli_fail(0, "%s", line);
	return r;
}

int cli_export(int argc, char **argv)
{
	const char *name = NULL, *path = NULL, *key = NULL;
	const struct flag flags[] = {
		{"format", "NAME", EXPORT_NAMES, .value = &name},
		{"output", "FILE", "- is standard output; a .gz name compresses", .value = &path},
		{"key", "FILE", "gives a name the same alias each time; made if missing",
		 .value = &key},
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
	if (key && !takes_key(format))
		return cli_fail(EXIT_USAGE, "--format %s hides no names, so it takes no --key",
				name);
	if (key ? !*key : format->write == export_aliases)
		return cli_fail(EXIT_USAGE, "--format %s needs a file's name for --key", name);

	/* A limit on file sizes is then reported like a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	int r = export_to(path, format, key, &reading, &error);
	if (r < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text[0] ? error.text : strerror(-r));
	return EXIT_SUCCESS;
}
