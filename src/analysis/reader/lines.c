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
	lines->fresh = lines->end;
	if (lines->ahead)
		return ahead_read(lines->ahead, lines->buffer + lines->end, &lines->origin);

	ssize_t length = input_read(lines->input, lines->buffer + lines->end, INPUT_READ_SIZE);
	lines->origin = input_origin(lines->input);
	return length;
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

off_t lines_offset(const struct lines *lines, const struct line *line)
{
	const char *fresh = lines->buffer + lines->fresh;

	return line->text < fresh ? -1 : origin_after(lines->origin, line->text - fresh).offset;
}

off_t lines_position(const struct lines *lines)
{
	return lines->ahead ? ahead_position(lines->ahead) : input_position(lines->input);
}
