/* The C library makes the transfers of a stream itself, when its buffer says so. */
#include "traps.h"

#include <err.h>
#include <error.h>
#include <pthread.h>
#include <stdio_ext.h>

enum {
	LINES = 3000,
	WRITERS = 4
};

static FILE *opened(const char *name, const char *how)
{
	FILE *stream = fopen(name, how);

	MUST(stream != NULL);
	return stream;
}

static FILE *numbers(const char *name)
{
	FILE *stream = opened(name, "w");

	for (int i = 0; i < LINES; i++)
		MUST(fprintf(stream, "%d\n", i) > 0);
	MUST(fclose(stream) == 0);
	return opened(name, "r+");
}

static void *put_in_every_way(void *stream)
{
	for (int i = 0; i < LINES; i++) {
		MUST(fputc('a', stream) != EOF && putc('b', stream) != EOF);
		MUST(fputs("some text", stream) != EOF && putw(i, stream) == 0);
		MUST(fprintf(stream, "%*d\n", i % 999 ? 1 : 9000, i) > 0);
		MUST(fwrite(buffer, 3, i % 500 ? 2 : 5000, stream) > 0);
		flockfile(stream);
		MUST(putc_unlocked('c', stream) != EOF && fputs_unlocked("de", stream) != EOF);
		MUST(fwrite_unlocked("fg", 1, 2, stream) == 2);
		funlockfile(stream);
	}
	return NULL;
}

SCENARIO(stream_output)
{
	static char own[100];
	FILE *streams[] = {opened("full", "w"), opened("lines", "a"), opened("small", "w+")};

	MUST(setvbuf(streams[1], NULL, _IOLBF, 0) == 0);
	MUST(setvbuf(streams[2], own, _IOFBF, sizeof(own)) == 0);
	for (int i = 0; i < 3; i++) {
		put_in_every_way(streams[i]);
		SHOW(ftell(streams[i]));
		SHOW(fclose(streams[i]));
	}
}

SCENARIO(stream_without_a_buffer)
{
	FILE *stream = opened("f", "w+");

	MUST(fputs("buffered", stream) != EOF);
	SHOW(setvbuf(stream, NULL, _IONBF, 0));
	SHOW(fprintf(stream, "%9000d\n", 1));
	SHOW(fputc('x', stream));
	SHOW(fwrite("abc", 1, 3, stream));
	rewind(stream);
	SHOW(fgetc(stream));
	SHOW(fread(buffer, 1, 100, stream));
	SHOW(fgets(buffer, 10, stream) != NULL);
}

SCENARIO(stream_shared_by_threads)
{
	FILE *stream = opened("f", "w");
	pthread_t threads[WRITERS];

	for (int i = 0; i < WRITERS; i++)
		MUST(pthread_create(&threads[i], NULL, put_in_every_way, stream) == 0);
	for (int i = 0; i < WRITERS; i++)
		pthread_join(threads[i], NULL);
	SHOW(fflush(stream));
	SHOW(size_of(fileno(stream)));
	SHOW(ftruncate(fileno(stream), 0));
}

#define COUNT(name, condition)                                                                     \
	do {                                                                                       \
		FILE *in = numbers(name);                                                          \
		long times = 0;                                                                    \
		while (condition)                                                                  \
			times++;                                                                   \
		SHOW(times);                                                                       \
		SHOW(fclose(in));                                                                  \
	} while (0)

SCENARIO(stream_input)
{
	char *line = NULL;
	size_t room = 0;

	COUNT("fgetc", fgetc(in) != EOF);
	COUNT("getc_unlocked", getc_unlocked(in) != EOF);
	COUNT("getw", getw(in) != EOF);
	COUNT("fgets", fgets(buffer, 3, in));
	COUNT("getline", getline(&line, &room, in) > 0);
	COUNT("getdelim", getdelim(&line, &room, 'x', in) > 0);
	COUNT("fread", fread(buffer, 7, 3, in) == 3);
	COUNT("fread_large", fread(buffer, 1000, 9, in) == 9);
	COUNT("fscanf", fscanf(in, "%9s", buffer) == 1);
	COUNT("fscanf_large", fscanf(in, "%9000c", buffer) == 1);
	COUNT("ungetc", ungetc('x', in) != EOF && fread(buffer, 1, 5, in) == 5);
	free(line);
}

SCENARIO(stream_seeks)
{
	FILE *stream = numbers("f");
	fpos_t kept;

	for (long i = 1; i < 9; i++) {
		SHOW(fseek(stream, i * 1531, SEEK_SET));
		SHOW(fgetc(stream));
		SHOW(fgetpos(stream, &kept));
		SHOW(fseek(stream, 0, SEEK_CUR));
		SHOW(fputs("changed", stream));
		SHOW(fseeko(stream, -i, SEEK_END));
		SHOW(fputs("grown and grown", stream));
		SHOW(fsetpos(stream, &kept));
		SHOW(fread(buffer, 1, 9, stream));
		rewind(stream);
	}
}

SCENARIO(streams_flushed_together_or_never)
{
	FILE *purged = opened("purged", "w");

	MUST(fputs("lost", purged) != EOF);
	__fpurge(purged);
	MUST(fputs("all", opened("all", "w")) != EOF && fflush(NULL) == 0);
	IN_CHILD(MUST(fputs("lost", opened("_exit", "w")) != EOF));
	IN_CHILD(MUST(fputs("kept", opened("exit", "w")) != EOF), exit(0));
	MUST(fputs("at the end", opened("return", "w")) != EOF);
}

static void use_the_standard_streams(void)
{
	MUST(fclose(numbers("in")) == 0 && freopen("in", "r", stdin));
	MUST(freopen("out", "w", stdout) && dup2(creat("errors", 0644), 2) == 2);
	while (scanf("%9s", buffer) == 1)
		MUST(printf("%s,", buffer) > 0 && putchar(getchar()) != EOF && puts("") != EOF);
	errno = EDOM;
	perror("perror");
	warn("warn %d", 1);
	warnx("warnx");
	error(0, EDOM, "error %d", 2);
	MUST(fprintf(stderr, "fprintf %d\n", 3) > 0);
	errx(0, "errx");
}

SCENARIO(standard_streams)
{
	IN_CHILD(use_the_standard_streams());
}

SCENARIO(streams_that_are_no_files)
{
	FILE *memory = fmemopen(buffer, PAGE, "w+");
	FILE *child = popen("cat >f", "w"); // NOLINT(cert-env33-c)

	MUST(memory && child);
	SHOW(fprintf(memory, "memory"));
	SHOW(fclose(memory));
	SHOW(fputs("piped", child));
	SHOW(pclose(child));
}

SCENARIO(stream_that_fails)
{
	FILE *stream = numbers("f");

	SHOW(fputs("never", stream));
	SHOW(dup2(open("f", O_RDONLY), fileno(stream)));
	SHOW(fflush(stream));
	SHOW(ferror(stream));
	SHOW(fwrite(buffer, 1, 3 * PAGE, stream));
	SHOW(fclose(stream));
	SHOW(fputc('x', opened("f", "r")));
	SHOW(fgetc(opened("g", "w")));
	SHOW(fgetc(opened(".", "r")));
}
