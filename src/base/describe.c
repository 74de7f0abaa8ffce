#include "base/describe.h"

#include <inttypes.h>

#include "base/text.h"

/* A path too long for a message keeps its end, which says most. */
static void append_path(struct request_text *out, const char *lead, const char *path)
{
	const size_t room = 800;
	size_t length = strlen(path);

	text_append(out->text, sizeof(out->text), "%s%s%s", lead, length > room ? "..." : "",
		    path + (length > room ? length - room : 0));
}

/* A library's call has the file and dataset that it works on. */
static void append_subject(struct request_text *out, const struct record_request *record)
{
	for (unsigned i = 0; record->comp && i < record->value_count; i++) {
		const struct record_value *value = &record->values[i];

		if (value->text && (text_equals(value->key, value->key_length, "file") ||
				    text_equals(value->key, value->key_length, "dataset")))
			text_append(out->text, sizeof(out->text), "%s%.*s", *out->text ? ", " : "",
				    MIN(value->text_length, 400), value->text);
	}
	if (!*out->text)
		append_path(out, "", record->name ? "span" : record->path ?: "?");
}

struct request_text request_describe(const struct record_request *record, const char *host)
{
	struct request_text out;
	const size_t size = sizeof(out.text);

	out.text[0] = '\0';
	append_subject(&out, record);
	if (record->new_path)
		append_path(&out, " to ", record->new_path);
	if (record->has & HAS_OFFSET)
		text_append(out.text, size, ", offset %" PRId64, record->offset);
	if (record->has & HAS_SIZE)
		text_append(out.text, size, ", size %" PRIu64, record->size);
	if (record->rank != NO_RANK)
		text_append(out.text, size, ", rank %d", record->rank);
	if (record->pid != 0)
		text_append(out.text, size, ", pid %d", record->pid);
	if (*host)
		text_append(out.text, size, ", host %.64s", host);
	if (record->flow != 0)
		text_append(out.text, size, ", flow %" PRIu64, record->flow);
	if (record->injected)
		text_append(out.text, size, " (injected)");
	return out;
}

struct request_text stack_describe(const struct record_stack *stack)
{
	struct request_text out = {""};

	if (!stack || stack->own < 0)
		return out;

	const char *frame = stack->frames;
	for (int i = 0; i < stack->own; i++)
		frame += strlen(frame) + 1;
	text_append(out.text, sizeof(out.text), "; called from %s", frame);
	return out;
}
