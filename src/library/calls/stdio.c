/* The wrappers of streams. */
#include <stdarg.h>

#include "library/calls/opens.h"
#include "library/calls/streams.h"

static int flags_of(const char *how)
{
	size_t length = how ? strcspn(how, ",") : 0;
	int flags = length == 0 || how[0] == 'r'
			    ? O_RDONLY
			    : O_WRONLY | O_CREAT | (how[0] == 'a' ? O_APPEND : O_TRUNC);

	if (length && memchr(how, '+', length))
		flags = (flags & ~O_ACCMODE) | O_RDWR;
	return flags | (length && memchr(how, 'x', length) ? O_EXCL : 0);
}

static FILE *opened(FILE *stream)
{
	struct open_file *file = call_traced_file(stream_descriptor(stream));

	if (file)
		file->position = POSITION_ASKED;
	return stream;
}

static void close_begin(struct call *call, FILE *stream, int *error)
{
	*error = stream_flush(stream) == EOF ? errno : 0;
	closing_begin(call, stream_descriptor(opened(stream)), OP_CLOSE);
}

DEFINE(int, fclose, (FILE * stream))
{
	struct call call = {0};
	int error;

	close_begin(&call, stream, &error);
	int result = NEXT(fclose)(stream);
	result = UNLESS_FAULT(call, EOF, result);
	call_end(&call, result);
	errno = error ?: errno;
	return error ? EOF : result;
}

DEFINE(FILE *, fdopen, (int fd, const char *how))
{
	return opened(NEXT(fdopen)(fd, how));
}

/* Each of these first writes what is buffered, and fails if that does. */
#define WRAP_FLUSHING(function, parameters, arguments, flush)                                      \
	DEFINE(int, function, parameters)                                                          \
	{                                                                                          \
		return (flush) == EOF ? EOF : NEXT(function) arguments;                            \
	}
#define WRAP_FLUSH(function)                                                                       \
	WRAP_FLUSHING(function, (FILE * stream), (stream),                                         \
		      stream           ? stream_flush(stream)                                      \
		      : calls_are_on() ? streams_flush(false)                                      \
				       : 0)

WRAP_FLUSH(fflush)
WRAP_FLUSH(fflush_unlocked)
WRAP_FLUSHING(setvbuf, (FILE * stream, char *buffer, int how, size_t size),
	      (stream, buffer, how, size), stream_flush(stream))
WRAP_FLUSHING(setbuf, (FILE * stream, char *buffer), (stream, buffer), (stream_flush(stream), 0))
WRAP_FLUSHING(setbuffer, (FILE * stream, char *buffer, size_t size), (stream, buffer, size),
	      (stream_flush(stream), 0))
WRAP_FLUSHING(setlinebuf, (FILE * stream), (stream), (stream_flush(stream), 0))
WRAP_FLUSHING(fcloseall, (void), (), (calls_are_on() ? streams_flush(false) : 0, 0))

/* A seek may fill the buffer from the block that it lands in. */
#define WRAP_SEEK(function, parameters, arguments)                                                 \
	DEFINE(int, function, parameters)                                                          \
	{                                                                                          \
		struct stream_call call;                                                           \
		if (stream_flush_appended(stream) == EOF)                                          \
			return -1;                                                                 \
		stream_begin_seek(&call, stream);                                                  \
		int result = UNLESS_FAULT(call.transfer.call, -1, NEXT(function) arguments);       \
		stream_end_seek(&call);                                                            \
		return result;                                                                     \
	}

WRAP_SEEK(fseek, (FILE * stream, long offset, int whence), (stream, offset, whence))

DEFINE(void, rewind, (FILE * stream))
{
	stream_flush(stream);
	NEXT(rewind)(stream);
}

#define WRAP_SIZED(bits)                                                                           \
	WRAP_SEEK(fseeko##bits, (FILE * stream, off_t offset, int whence),                         \
		  (stream, offset, whence))                                                        \
	WRAP_SEEK(fsetpos##bits, (FILE * stream, const void *place), (stream, place))              \
	DEFINE(FILE *, fopen##bits, (const char *name, const char *how))                           \
	{                                                                                          \
		struct opening opening;                                                            \
		opening_begin(&opening, PATH(name), flags_of(how), 0666);                          \
		FILE *stream = UNLESS_FAULT(opening.call, NULL, NEXT(fopen##bits)(name, how));     \
		opening_end(&opening, stream_descriptor(stream));                                  \
		return opened(stream);                                                             \
	}                                                                                          \
	DEFINE(FILE *, freopen##bits, (const char *name, const char *how, FILE *stream))           \
	{                                                                                          \
		struct opening opening;                                                            \
		struct call closing = {0};                                                         \
		int ignored;                                                                       \
		close_begin(&closing, stream, &ignored);                                           \
		call_end(&closing, 0);                                                             \
		opening_begin(&opening, PATH(name), flags_of(how), 0666);                          \
		stream = NEXT(freopen##bits)(name, how, stream);                                   \
		opening_end_unnamed(&opening, stream_descriptor(stream));                          \
		return opened(stream);                                                             \
	}                                                                                          \
	DEFINE(FILE *, tmpfile##bits, (void))                                                      \
	{                                                                                          \
		struct opening opening;                                                            \
		opening_begin(&opening, PATH(P_tmpdir), O_RDWR | O_TMPFILE | O_EXCL, 0600);        \
		FILE *stream = UNLESS_FAULT(opening.call, NULL, NEXT(tmpfile##bits)());            \
		opening_end_unnamed(&opening, stream_descriptor(stream));                          \
		return opened(stream);                                                             \
	}

WRAP_SIZED()
WRAP_SIZED(64)

/* SIZE is only worked out for a traced stream. TAKEN and GIVEN see "result". */
#define IF_TRACED(stream, value) (call_traced_file(stream_descriptor(stream)) ? (size_t)(value) : 0)

#define WRAP_OUTPUT(type, failure, function, parameters, arguments, stream, size, taken)           \
	DEFINE(type, function, parameters)                                                         \
	{                                                                                          \
		struct stream_call call;                                                           \
		size_t offered = IF_TRACED(stream, size);                                          \
		stream_begin_output(&call, stream, offered);                                       \
		type result = UNLESS_FAULT(call.transfer.call, failure, NEXT(function) arguments); \
		stream_end_output(&call, taken);                                                   \
		return result;                                                                     \
	}
#define WRAP_PUT(function, parameters, arguments, stream, size)                                    \
	WRAP_OUTPUT(int, EOF, function, parameters, arguments, stream, size,                       \
		    result == EOF ? 0 : offered)
#define WRAP_PRINT(function, parameters, arguments, stream)                                        \
	WRAP_OUTPUT(int, -1, function, parameters, arguments, stream, UNKNOWN_SIZE,                \
		    (size_t)MAX(result, 0))

#define WRAP_INPUT(type, failure, function, parameters, arguments, stream, size, delimiter, given) \
	DEFINE(type, function, parameters)                                                         \
	{                                                                                          \
		struct stream_call call;                                                           \
		stream_begin_input(&call, stream, size, delimiter);                                \
		type result = UNLESS_FAULT(call.transfer.call, failure, NEXT(function) arguments); \
		stream_end_input(&call, (size_t)(given));                                          \
		return result;                                                                     \
	}
#define WRAP_GET(function, parameters, arguments, stream)                                          \
	WRAP_INPUT(int, EOF, function, parameters, arguments, stream, 1, EOF, result != EOF)
#define WRAP_BLOCKS(function, parameters, arguments)                                               \
	WRAP_INPUT(size_t, 0, function, parameters, arguments, stream, size *count, EOF,           \
		   result<count && size> 1 ? UNKNOWN_SIZE : result *size)
#define WRAP_LINE(function, parameters, arguments)                                                 \
	WRAP_INPUT(char *, NULL, function, parameters, arguments, stream,                          \
		   (size_t)MAX(size, 1) - 1, '\n', result ? strlen(result) : 0)
#define WRAP_DELIMITED(function, parameters, arguments, delimiter)                                 \
	WRAP_INPUT(ssize_t, -1, function, parameters, arguments, stream, UNKNOWN_SIZE, delimiter,  \
		   MAX(result, 0))

#define WRAP_LOCKING(how)                                                                          \
	WRAP_OUTPUT(size_t, 0, fwrite##how,                                                        \
		    (const void *data, size_t size, size_t count, FILE *stream),                   \
		    (data, size, count, stream), stream, size *count, result *size)                \
	WRAP_PUT(fputs##how, (const char *text, FILE *stream), (text, stream), stream,             \
		 strlen(text))                                                                     \
	WRAP_PUT(fputc##how, (int byte, FILE *stream), (byte, stream), stream, 1)                  \
	WRAP_PUT(putc##how, (int byte, FILE *stream), (byte, stream), stream, 1)                   \
	WRAP_PUT(putchar##how, (int byte), (byte), stdout, 1)                                      \
	WRAP_BLOCKS(fread##how, (void *data, size_t size, size_t count, FILE *stream),             \
		    (data, size, count, stream))                                                   \
	WRAP_BLOCKS(__fread##how##_chk,                                                            \
		    (void *data, size_t room, size_t size, size_t count, FILE *stream),            \
		    (data, room, size, count, stream))                                             \
	WRAP_LINE(fgets##how, (char *line, int size, FILE *stream), (line, size, stream))          \
	WRAP_LINE(__fgets##how##_chk, (char *line, size_t room, int size, FILE *stream),           \
		  (line, room, size, stream))                                                      \
	WRAP_GET(fgetc##how, (FILE * stream), (stream), stream)                                    \
	WRAP_GET(getc##how, (FILE * stream), (stream), stream)                                     \
	WRAP_GET(getchar##how, (void), (), stdin)

WRAP_LOCKING()
WRAP_LOCKING(_unlocked)
WRAP_PUT(puts, (const char *text), (text), stdout, strlen(text) + 1)
WRAP_PUT(putw, (int word, FILE *stream), (word, stream), stream, sizeof(word))
WRAP_PUT(_IO_putc, (int byte, FILE *stream), (byte, stream), stream, 1)
WRAP_INPUT(int, EOF, getw, (FILE * stream), (stream), stream, sizeof(int), EOF,
	   result == EOF ? UNKNOWN_SIZE : sizeof(int))
WRAP_GET(_IO_getc, (FILE * stream), (stream), stream)
WRAP_GET(__uflow, (FILE * stream), (stream), stream)
WRAP_INPUT(int, EOF, __underflow, (FILE * stream), (stream), stream, 1, EOF, 0)
WRAP_DELIMITED(getline, (char **line, size_t *room, FILE *stream), (line, room, stream), '\n')
WRAP_DELIMITED(getdelim, (char **line, size_t *room, int end, FILE *stream),
	       (line, room, end, stream), end)
WRAP_DELIMITED(__getdelim, (char **line, size_t *room, int end, FILE *stream),
	       (line, room, end, stream), end)

#define FORMAT const char *format

WRAP_PRINT(vfprintf, (FILE * stream, FORMAT, va_list rest), (stream, format, rest), stream)
WRAP_PRINT(vprintf, (FORMAT, va_list rest), (format, rest), stdout)
WRAP_PRINT(__vfprintf_chk, (FILE * stream, int level, FORMAT, va_list rest),
	   (stream, level, format, rest), stream)
WRAP_PRINT(__vprintf_chk, (int level, FORMAT, va_list rest), (level, format, rest), stdout)
WRAP_VARIADIC(fprintf, (FILE * stream, FORMAT, ...), wrap_vfprintf(stream, format, rest))
WRAP_VARIADIC(printf, (FORMAT, ...), wrap_vprintf(format, rest))
WRAP_VARIADIC(__fprintf_chk, (FILE * stream, int level, FORMAT, ...),
	      wrap___vfprintf_chk(stream, level, format, rest))
WRAP_VARIADIC(__printf_chk, (int level, FORMAT, ...), wrap___vprintf_chk(level, format, rest))

#define WRAP_SCANS(standard)                                                                       \
	WRAP_INPUT(int, EOF, standard##vfscanf, (FILE * stream, FORMAT, va_list rest),             \
		   (stream, format, rest), stream, UNKNOWN_SIZE, EOF, UNKNOWN_SIZE)                \
	WRAP_VARIADIC(standard##fscanf, (FILE * stream, FORMAT, ...),                              \
		      wrap_##standard##vfscanf(stream, format, rest))                              \
	WRAP_VARIADIC(standard##scanf, (FORMAT, ...),                                              \
		      wrap_##standard##vfscanf(stdin, format, rest))                               \
	DEFINE(int, standard##vscanf, (FORMAT, va_list rest))                                      \
	{                                                                                          \
		return wrap_##standard##vfscanf(stdin, format, rest);                              \
	}

WRAP_SCANS()
WRAP_SCANS(__isoc99_)
WRAP_SCANS(__isoc23_)
