#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <jansson.h>
#include <liburing.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include "analysis/export/export.h"
#include "base/text.h"
#include "cli/cli.h"

static const struct subcommand {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *arguments;
	const char *summary;
} subcommands[] = {
#define SUBCOMMAND(name, arguments, summary) {#name, cli_##name, arguments, summary},
#include "cli/subcommands.def"
#undef SUBCOMMAND
};

static const struct subcommand *find(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(subcommands); i++)
		if (strcmp(name, subcommands[i].name) == 0)
			return &subcommands[i];
	return NULL;
}

const char *cli_synopsis(const char *name)
{
	const struct subcommand *subcommand = find(name);

	return subcommand ? subcommand->arguments : "";
}

void cli_print_usage(const char *name)
{
	const struct subcommand *subcommand = find(name);

	if (subcommand)
		printf("Usage: flowfs %s %s\n%s\n\n", name, subcommand->arguments,
		       subcommand->summary);
}

static void print_overview(FILE *out)
{
	fputs("flowfs traces what programs do in a directory, and puts a deadline on it.\n\nUsage:\n",
	      out);
	for (size_t i = 0; i < COUNT_OF(subcommands); i++)
		fprintf(out, "  flowfs %s %s\n      %s\n", subcommands[i].name,
			subcommands[i].arguments, subcommands[i].summary);
	fputs("\nEach takes --help. flowfs --version prints the version.\n", out);
}

static void print_version(void)
{
	printf("flowfs " FLOWFS_VERSION "\nlibfuse %s\n", fuse_pkgversion());
#ifdef IO_URING_VERSION_MAJOR
	printf("liburing %d.%d\n", io_uring_major_version(), io_uring_minor_version());
#else
	/* Before 2.4 the library cannot be asked. */
	puts("liburing " LIBURING_BUILT_WITH " (at build time)");
#endif
	printf("jansson %s\nzlib %s\nzstd %s\n", jansson_version_str(), zlibVersion(),
	       ZSTD_versionString());
}

/* mount.fuse3 runs "flowfs DIR POINT -o LIST". "flowfs monut DIR -o ro" has that shape too. */
static bool is_from_mount_helper(int argc, char **argv)
{
	struct stat source;

	if (argc != 5 || strcmp(argv[3], "-o") != 0)
		return false;
	return strchr(argv[1], '/') || (stat(argv[1], &source) == 0 && S_ISDIR(source.st_mode));
}

static int refuse(const char *name)
{
	char names[256] = "";

	for (size_t i = 0; i < COUNT_OF(subcommands); i++)
		text_append(names, sizeof(names), "%s%s", i ? ", " : "", subcommands[i].name);
	return cli_fail(EXIT_USAGE, "unknown command '%s': use one of %s", name, names);
}

/* Otherwise a socket or a trace could get one of these numbers, and our messages with it. */
static void fill_standard_fds(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) < 0)
			return;
}

int main(int argc, char **argv)
{
	fill_standard_fds();
	if (argc < 2) {
		print_overview(stderr);
		return EXIT_USAGE;
	}

	const char *name = argv[1];
	if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0) {
		print_version();
		return EXIT_SUCCESS;
	}
	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
		const struct subcommand *topic = argc > 2 ? find(argv[2]) : NULL;

		if (topic)
			return topic->run(2, (char *[]){argv[2], "--help", NULL});
		print_overview(stdout);
		return EXIT_SUCCESS;
	}

	const struct subcommand *subcommand = find(name);
	if (!subcommand && is_from_mount_helper(argc, argv))
		return cli_mount(argc, argv);

	int status = subcommand ? subcommand->run(argc - 1, argv + 1) : refuse(name);
	if (fflush(stdout) != 0 || ferror(stdout))
		return cli_fail(EXIT_FAILURE, "cannot write to standard output: %s",
				strerror(errno));
	return status;
}
