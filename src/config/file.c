/* The JSON file. */
#include <fcntl.h>
#include <poll.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "config/layer.h"

#define FILE_SIZE_MAX (64 * KIB)
#define DEPTH_MAX 8
#define PIPE_PATIENCE_S 2
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Pipes are read too, for --config <(...), but one that nobody feeds must not hang the mount. */
static long read_all(const char *path, char *text, size_t size)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return -errno;

	int64_t until_ns = clock_now_ns() + PIPE_PATIENCE_S * NS_PER_S;
	size_t used = 0;
	while (used < size) {
		struct pollfd input = {.fd = fd, .events = POLLIN};
		int64_t left_ms = MAX((until_ns - clock_now_ns()) / NS_PER_MS, 0);

		if (poll(&input, 1, (int)left_ms) == 0)
			return -ETIME;
		long got = or_errno(read(fd, text + used, size - used));
		if (got == 0)
			break;
		if (got > 0)
			used += (size_t)got;
		else if (got != -EAGAIN && got != -EINTR)
			return got;
	}
	return (long)used;
}

/* Returns the line on which the text nests too deeply, or 0. */
static int find_deep_line(const char *text, size_t length)
{
	bool quoted = false;
	int depth = 0;
	int line = 1;

	for (size_t i = 0; i < length; i++) {
		char c = text[i];

		line += c == '\n';
		if (c == '"')
			quoted = !quoted;
		else if (quoted)
			i += c == '\\';
		else
			depth += (c == '[' || c == '{') - (c == ']' || c == '}');
		if (depth > DEPTH_MAX)
			return line;
	}
	return 0;
}

static int parse_text(const char *path, const char *text, size_t length, json_t **root,
		      struct error *error)
{
	if (length >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0) {
		text += 3;
		length -= 3;
	}
	if (memchr(text, '\0', length))
		return error_set(error, -EINVAL, "%s: this is UTF-16 or binary; save it as UTF-8",
				 path);
	if (strspn(text, " \t\r\n") >= length)
		return error_set(
			error, -EINVAL,
			"%s is empty; write {} for no settings, or such as {\"timeout\": \"30s\"}",
			path);

	int line = find_deep_line(text, length);
	if (line)
		return error_set(error, -EINVAL, "%s, line %d: nested deeper than the limit of %d",
				 path, line, DEPTH_MAX);

	json_error_t syntax;
	*root = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &syntax);
	if (!*root)
		return error_set(
			error, -EINVAL,
			"%s, line %d, column %d: %s; use strict JSON in UTF-8, without comments or trailing commas",
			path, syntax.line, syntax.column, json_objection(&syntax));
	if (!json_is_object(*root))
		return error_set(error, -EINVAL,
				 "%s: expected one JSON object, such as {\"timeout\": \"30s\"}",
				 path);
	return 0;
}

static int load(const char *path, const char *name, json_t **root, struct error *error)
{
	AUTO_FREE char *text = calloc(1, FILE_SIZE_MAX + 1);
	long length = text ? read_all(path, text, FILE_SIZE_MAX + 1) : -ENOMEM;

	if (length == -ETIME)
		return error_set(error, -ETIME,
				 "%s: this pipe or device did not end within %d s; use a JSON file",
				 name, PIPE_PATIENCE_S);
	if (length < 0)
		return error_set(error, (int)length, "cannot read %s: %s", name,
				 strerror((int)-length));
	if ((size_t)length > FILE_SIZE_MAX)
		return error_set(error, -EFBIG, "%s: larger than the limit of %zu KiB", name,
				 FILE_SIZE_MAX / KIB);
	return parse_text(name, text, (size_t)length, root, error);
}

/* Writes a string, number or boolean as it would be typed. False for anything else. */
static bool print_scalar(FILE *out, const json_t *value)
{
	if (json_is_string(value))
		fputs(json_string_value(value), out);
	else if (json_is_number(value))
		fprintf(out, "%.15g", json_number_value(value));
	else if (json_is_boolean(value))
		fputs(json_is_true(value) ? "true" : "false", out);
	else
		return false;
	return true;
}

/* Arrays become "a,b", and objects "key=a,key=b". False if the option takes no such form. */
static bool print_value(FILE *out, const struct option_row *row, json_t *value)
{
	bool fits = true;
	const char *key;
	json_t *member;
	size_t index = 0;

	if (json_is_array(value) && row->type->form == FORM_LIST) {
		json_array_foreach(value, index, member) {
			fputs(index ? "," : "", out);
			fits = fits && print_scalar(out, member);
		}
		return fits;
	}
	if (json_is_object(value) && row->type->form == FORM_REPEATED) {
		json_object_foreach(value, key, member) {
			fprintf(out, "%s%s=", index++ ? "," : "", key);
			fits = fits && print_scalar(out, member);
		}
		return fits;
	}
	/* "log": false must not make a file of that name. */
	if (row->type == &option_path || row->type == &option_trace_path)
		fits = json_is_string(value);
	return fits && print_scalar(out, value);
}

static int add_value(struct layer *layer, const struct option_row *row, json_t *value,
		     const char *source, struct error *error)
{
	AUTO_FREE char *text = NULL;
	size_t length;

	if (json_is_null(value) || (row->type->form == FORM_REPEATED && json_is_object(value) &&
				    json_object_size(value) == 0))
		return 0;

	FILE *out = open_memstream(&text, &length);
	if (!out)
		return error_set(error, -ENOMEM, "out of memory");
	bool fits = print_value(out, row, value);
	if (fclose(out) != 0)
		return error_set(error, -ENOMEM, "out of memory");
	if (fits)
		return layer_add(layer, row, text, source, error);

	AUTO_FREE char *shown = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
	return error_set(error, -EINVAL, "%s: %.80s has the wrong type; use %s%s", source,
			 shown ? shown : "the value", row->argument ? "a string that gives " : "",
			 row->argument ? row->argument : "true or false");
}

static int add_key(struct layer *layer, const char *name, const char *key, json_t *value,
		   struct error *error)
{
	const struct option_row *row = option_find(key, strlen(key));
	char source[384];

	if (!row) {
		error_set(error, 0, "%s: unknown key '%.80s'; the keys are ", name, key);
		option_list_names(error);
		return -EINVAL;
	}
	snprintf(source, sizeof(source), "%s, key '%s'", name, key);
	if (row->type->form != FORM_REPEATED || !json_is_array(value))
		return add_value(layer, row, value, source, error);

	int r = 0;
	for (size_t i = 0; r == 0 && i < json_array_size(value); i++)
		r = add_value(layer, row, json_array_get(value, i), source, error);
	return r;
}

int layer_from_file(struct layer *layer, const char *path, struct error *error)
{
	json_auto_t *root = NULL;
	const char *key;
	json_t *value;
	char name[320];

	snprintf(name, sizeof(name), "config file '%.300s'", path);
	int r = load(path, name, &root, error);
	if (r < 0)
		return r;
	json_object_foreach(root, key, value) {
		struct error later;
		int next = add_key(layer, name, key, value, r ? &later : error);

		r = r ?: next;
	}
	return r;
}
