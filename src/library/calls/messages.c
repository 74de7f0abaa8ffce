/*
 * error(), warn() and their like write to standard error by themselves, and do not say how much.
 * The thread's own count in /proc does. Programs use these names for things of their own, so the
 * wrappers have the C library's versions, and only a reference to the C library's function finds
 * them.
 */
#include <stdarg.h>

#include "library/calls/streams.h"

#define DEFINE_VERSIONED(name, parameters)                                                         \
	__asm__(".symver wrap_" #name "," #name "@GLIBC_2.2.5\n"                                   \
		".symver twin_" #name "," #name "@GLIBC_2.17");                                    \
	__attribute__((visibility("default"))) void wrap_##name parameters;                        \
	__attribute__((visibility("default"), alias("wrap_" #name))) void twin_##name parameters;  \
	void wrap_##name parameters

struct message {
	struct transfer transfer;
	uint64_t written;
};

static uint64_t bytes_written(void)
{
	char text[256] = "";
	long fd = SYSTEM(openat, AT_FDCWD, "/proc/thread-self/io", O_RDONLY | O_CLOEXEC);

	SYSTEM(read, fd, text, sizeof(text) - 1);
	SYSTEM(close, fd);

	const char *count = strstr(text, "wchar: ");
	return count ? span_parse_number(count + strlen("wchar: "), &count) : 0;
}

static void message_begin(struct message *message)
{
	struct open_file *file = call_traced_file(stream_descriptor(stderr));

	if (file)
		file->position = POSITION_ASKED;
	message->written = file ? bytes_written() : 0;
	transfer_begin(&message->transfer, OP_WRITE, stream_descriptor(stderr), 0, AT_POSITION, 0);
}

static void message_end(struct message *message)
{
	long written =
		message->transfer.call.frame ? (long)(bytes_written() - message->written) : 0;

	if (written > 0)
		transfer_end(&message->transfer, written);
	call_discard(&message->transfer.call);
}

#define MEASURED(print)                                                                            \
	({                                                                                         \
		struct message message;                                                            \
		message_begin(&message);                                                           \
		print;                                                                             \
		message_end(&message);                                                             \
	})

#define WITH_REST(statement)                                                                       \
	({                                                                                         \
		va_list rest;                                                                      \
		va_start(rest, format);                                                            \
		statement;                                                                         \
		va_end(rest);                                                                      \
	})

DEFINE_VERSIONED(perror, (const char *text))
{
	MEASURED(NEXT(perror)(text));
}

#define WRAP_WARNINGS(suffix)                                                                      \
	DEFINE_VERSIONED(vwarn##suffix, (const char *format, va_list rest))                        \
	{                                                                                          \
		MEASURED(NEXT(vwarn##suffix)(format, rest));                                       \
	}                                                                                          \
	DEFINE_VERSIONED(warn##suffix, (const char *format, ...))                                  \
	{                                                                                          \
		WITH_REST(wrap_vwarn##suffix(format, rest));                                       \
	}                                                                                          \
	DEFINE_VERSIONED(err##suffix, (int status, const char *format, ...))                       \
	{                                                                                          \
		WITH_REST(wrap_vwarn##suffix(format, rest));                                       \
		exit(status);                                                                      \
	}

WRAP_WARNINGS()
WRAP_WARNINGS(x)

/* It has no form that takes a va_list. */
__attribute__((format(printf, 3, 4))) void wrap_error(int status, int number, const char *format,
						      ...);
DEFINE_VERSIONED(error, (int status, int number, const char *format, ...))
{
	char *text = NULL;
	int length;

	WITH_REST(length = vasprintf(&text, format, rest));
	stream_flush(stdout);
	MEASURED(NEXT(error)(0, number, "%s", length < 0 ? format : text));
	if (length >= 0)
		free(text);
	if (status)
		exit(status);
}
