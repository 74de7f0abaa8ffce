#include "daemon/trace/encode_span.h"

#include "daemon/trace/put.h"

static char *put_place(char *out, const struct encoder *encoder, const struct record_span *span)
{
	if (span->span)
		out = put_unsigned(LABEL(out, "span"), span->span);
	out = put_host(put_time(out, encoder, span->start_ns), encoder);
	out = put_signed(LABEL(out, "pid"), span->pid);
	out = put_signed(LABEL(out, "tid"), span->tid);
	return span->rank == NO_RANK ? out : put_signed(LABEL(out, "rank"), span->rank);
}

/* What JSON would escape or cannot hold becomes %XX, as does %, so different keys stay apart. */
static char *put_key(char *out, const char *key, size_t length)
{
	for (const char *end = key + length; key < end;) {
		unsigned char byte = (unsigned char)*key;
		size_t size = byte < 0x80 ? 1 : text_utf8_length(key, (size_t)(end - key));

		if (size == 0 || byte < ' ' || byte == '"' || byte == '\\' || byte == '%' ||
		    byte == 0x7f) {
			out = put_hex_byte(PUT(out, "%"), byte);
			key++;
		} else {
			out = mempcpy(out, key, size);
			key += size;
		}
	}
	return PUT(out, "\":");
}

static char *put_value(char *out, const struct record_value *value)
{
	out = value->text ? PUT(out, ",\"text_") : PUT(out, ",\"int_");

	/* "text_hex" is a mark's, and the schema wants hexadecimal digits in it. */
	if (value->text && text_equals(value->key, value->key_length, "hex"))
		out = PUT(out, "%68ex\":");
	else
		out = put_key(out, value->key, value->key_length);
	return value->text ? put_string(out, value->text, value->text_length)
			   : put_signed(out, value->number);
}

char *put_values(char *out, const struct record_value *values, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		out = put_value(out, &values[i]);
	return out;
}

size_t encode_span(char *out, const struct encoder *encoder, const struct record_span *span)
{
	char *at = put_string(PUT(out, "{\"type\":\"span\",\"name\":"), span->name, SPAN_NAME_MAX);

	at = put_string(LABEL(at, "comp"), span->comp, SPAN_COMP_MAX);
	at = put_unsigned(LABEL(at, "flow"), span->flow);
	at = put_signed(LABEL(put_place(at, encoder, span), "dur_ns"), span->dur_ns);
	if (span->cpu_ns >= 0)
		at = put_signed(LABEL(at, "cpu_ns"), span->cpu_ns);
	if (span->open)
		at = PUT(at, ",\"open\":true");
	at = put_inner(at, &span->inner);
	return end_line(out, put_values(at, span->values, span->value_count));
}

size_t encode_link(char *out, const struct encoder *encoder, const struct record_span *link)
{
	static const char *const phases[LINK_PHASE_COUNT] = {"begin", "step", "end"};
	char *at = put_string(PUT(out, "{\"type\":\"link\",\"name\":"), link->name, SPAN_NAME_MAX);

	at = put_signed(LABEL(at, "id"), link->id);
	at = put_word(LABEL(at, "phase"), phases[link->phase]);
	return end_line(out, put_place(at, encoder, link));
}

size_t encode_functions(char *out, const struct encoder *encoder, int32_t pid, const char *list,
			size_t length, int64_t now_ns)
{
	const char *first = list + strlen(list) + 1;
	char *at = put_time(PUT(out, "{\"type\":\"functions\""), encoder, now_ns);

	at = put_signed(LABEL(put_host(at, encoder), "pid"), pid);
	at = PUT(put_string(LABEL(at, "object"), list, length), ",\"names\":[");
	for (const char *name = first; name < list + length; name += strlen(name) + 1)
		at = put_string(name == first ? at : PUT(at, ","), name, length);
	return end_line(out, PUT(at, "]"));
}
