/* flowfs library */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cli/arguments.h"
#include "cli/cli.h"

extern const unsigned char span_header[], span_library[], span_pkgconfig[], span_module[];
extern const unsigned long span_header_size, span_library_size, span_pkgconfig_size,
	span_module_size;

struct file {
	const char *path;
	const unsigned char *bytes;
	size_t size;
};

/* What goes wrong here is found when the file is made. */
static void make_parents(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0777);
	}
}

static int write_new(const char *path, const struct file *file)
{
	FILE *out = fopen(path, "wxe");
	if (!out)
		return -errno;

	int r = fwrite(file->bytes, 1, file->size, out) == file->size ? 0 : -errno;
	return fclose(out) == 0 ? r : -errno;
}

/* By renaming, since a running program may have the library mapped. */
static int put(char *path, const struct file *file)
{
	char draft[PATH_MAX + 16];

	snprintf(draft, sizeof(draft), "%s.%d", path, getpid());
	make_parents(path);
	int r = file->bytes ? write_new(draft, file)
			    : (int)or_errno(symlink("libflowfs.so.1", draft));
	if (r == 0)
		r = (int)or_errno(rename(draft, path));
	if (r < 0 && r != -EEXIST)
		unlink(draft);
	return r;
}

static int put_all(const char *prefix)
{
	const struct file files[] = {
		{"include/flowfs/span.h", span_header, span_header_size},
		{"lib/libflowfs.so.1", span_library, span_library_size},
		{"lib/libflowfs.so", NULL, 0},
		{"lib/pkgconfig/flowfs.pc", span_pkgconfig, span_pkgconfig_size},
		{"share/flowfs/python/flowfs.py", span_module, span_module_size},
	};
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(files); i++) {
		int length = snprintf(path, sizeof(path), "%s/%s", prefix, files[i].path);
		int r = length < PATH_MAX ? put(path, &files[i]) : -ENAMETOOLONG;
		if (r < 0)
			return cli_fail(EXIT_FAILURE, "cannot write %s: %s", path, strerror(-r));
	}
	return EXIT_SUCCESS;
}

int cli_library(int argc, char **argv)
{
	struct operands operands;

	int status = arguments_parse(argc, argv, (const struct flag *[]){NULL}, 1, 1, &operands);
	if (status != ARGUMENTS_OK)
		return status;

	const char *prefix = operands.words[0];
	if (!*prefix)
		return cli_fail(EXIT_USAGE, "PREFIX is empty: flowfs library PREFIX");
	if (strcmp(prefix, "-") != 0)
		return put_all(prefix);
	if (isatty(STDOUT_FILENO))
		return cli_fail(EXIT_USAGE, "'-' prints the library, which is not for a terminal");
	fwrite(span_library, 1, span_library_size, stdout);
	return EXIT_SUCCESS;
}
