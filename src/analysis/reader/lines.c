#include "analysis/reader/lines.h"

#include <string.h>

/* A crash can leave any number of zeros where data was not yet on disk. One shows the damage. */
static void squeeze_zeros(struct lines *lines)
{
	const char *buffer = lines->buffer;

	while (lines->end > 1 && !buffer[lines->end - 1] && !buffer[lines->end - 2])
		lines->end--;
}

static ssize_t read_more(struct lines *lines)
{
	lines->end -= lines->start;
	memmove(lines->buffer, lines->buffer + lines->start, lines->end);
	lines->start = 0;
	if (lines->number)
		squeeze_zeros(lines);
	if (lines->end > LINE_LENGTH_MAX + strlen("\r"))
		return -EMSGSIZE;
	if (lines->ahead)
		return ahead_read(lines->ahead, lines->buffer + lines->end);
	return input_read(lines->input, lines->buffer + lines->end, INPUT_READ_SIZE);
}

static int take_line(struct lines *lines, struct line *line, size_t length, bool is_ended)
{
	char *text = lines->buffer + lines->start;

	lines->start += length + is_ended;
	if (!is_ended)
		text[length] = '\n';
	if (length && text[length - 1] == '\r')
		length--;
	if (length > LINE_LENGTH_MAX)
		return -EMSGSIZE;
	*line = (struct line){text, length, is_ended};
	lines->number++;
	return 1;
}

int lines_next(struct lines *lines, struct line *line)
{
	size_t from = lines->start;

	for (;;) {
		const char *newline = memchr(lines->buffer + from, '\n', lines->end - from);
		if (newline)
			return take_line(lines, line, newline - lines->buffer - lines->start, true);

		ssize_t length = read_more(lines);
		if (length < 0)
			return length;
		if (length == 0)
			return lines->end ? take_line(lines, line, lines->end, false) : 0;
		from = lines->end;
		lines->end += length;
	}
}
