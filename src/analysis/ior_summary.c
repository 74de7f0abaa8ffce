#include "analysis/ior_summary.h"

#include <fcntl.h>

#include "base/json.h"
#include "base/text.h"

#define SUMMARY_MAX (16 * MIB)
#define DEPTH_MAX 16
#define HOW "have IOR write one with -O summaryFormat=JSON -O summaryFile=FILE"

/* TEXT has room for SUMMARY_MAX + 1 bytes. */
static long read_file(const char *path, char *text)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t length = 0;

	if (fd < 0)
		return -errno;
	while (length <= SUMMARY_MAX) {
		long got = or_errno(read(fd, text + length, SUMMARY_MAX + 1 - length));

		if (got <= 0)
			return got < 0 ? got : (long)length;
		length += (size_t)got;
	}
	return -EFBIG;
}

/* IOR prints a division by zero as printf does. */
static void blank_non_number(char *at)
{
	if (strncmp(at, "nan", 3) == 0 || strncmp(at, "inf", 3) == 0) {
		at[0] = '0';
		at[1] = at[2] = ' ';
	}
}

static char *skip_string(char *at)
{
	for (at++; *at && *at != '"'; at++)
		at += at[0] == '\\' && at[1];
	return at;
}

/*
 * Ends TEXT after its first object. If that is never closed, returns true, and closes it after the
 * last inner object that is whole. TEXT has DEPTH_MAX bytes to spare.
 */
static bool mend(char *text)
{
	char closers[DEPTH_MAX];
	char whole_closers[DEPTH_MAX] = "}";
	size_t depth = 0;
	size_t whole_depth = 1;
	char *whole = text + 1;

	for (char *at = text; *at; at += *at != '\0') {
		blank_non_number(at);
		if (*at == '"') {
			at = skip_string(at);
		} else if (*at == '{' || *at == '[') {
			if (depth == DEPTH_MAX)
				return false;
			closers[depth++] = *at == '{' ? '}' : ']';
		} else if (*at == '}' || *at == ']') {
			whole = at + 1;
			whole_depth = --depth;
			memcpy(whole_closers, closers, depth);
			if (depth == 0)
				break;
		}
	}
	for (size_t i = whole_depth; i > 0; i--)
		*whole++ = whole_closers[i - 1];
	*whole = '\0';
	return whole_depth > 0;
}

/* IOR copies names as they are, in whatever encoding. */
static void replace_stray_bytes(char *text, size_t length)
{
	for (size_t at = 0; at < length;) {
		size_t bytes = text_utf8_length(text + at, length - at);

		if (bytes == 0)
			text[at] = '?';
		at += MAX(bytes, 1);
	}
}

static bool has_tests(const json_t *summary)
{
	return json_object_get(json_array_get(json_object_get(summary, "tests"), 0), "Parameters");
}

static const char *odd_result_key(const json_t *result)
{
	const char *access = member_text(result, "access");

	if (strcmp(access, "remove") == 0)
		return NULL;
	if (strcmp(access, "write") != 0 && strcmp(access, "read") != 0)
		return "access";
	if (!json_is_number(json_object_get(result, "bwMiB")))
		return "bwMiB";
	return json_is_number(json_object_get(result, "totalTime")) ? NULL : "totalTime";
}

/* The first key that the comparison needs and that is not as IOR writes it, or null. */
static const char *odd_key(const json_t *test)
{
	static const char *const integers[] = {
		"repetitions", "blockSize",  "segmentCount", "writeFile",
		"readFile",    "checkWrite", "checkRead",    "deadlineForStonewall"};
	const json_t *given = json_object_get(test, "Parameters");
	const json_t *results = json_object_get(test, "Results");
	const char *key = NULL;

	for (size_t i = 0; i < COUNT_OF(integers); i++)
		if (!json_is_integer(json_object_get(given, integers[i])))
			return integers[i];
	if (!*member_text(given, "testFileName"))
		return "testFileName";
	if (results && member_integer(json_object_get(test, "Options"), "tasks") <= 0)
		return "tasks";
	for (size_t i = 0; i < json_array_size(results) && !key; i++)
		key = odd_result_key(json_array_get(results, i));
	return key;
}

static int validate(const json_t *summary, const char *name, struct error *error)
{
	const json_t *tests = json_object_get(summary, "tests");

	for (size_t i = 0; i < json_array_size(tests); i++) {
		const char *key = odd_key(json_array_get(tests, i));

		if (key)
			return error_set(
				error, -EINVAL,
				"in test %zu of '%s', \"%s\" is missing or not as IOR writes it", i,
				name, key);
	}
	return 0;
}

static int parse(char *text, const char *name, json_t **summary, bool *cut, struct error *error)
{
	/* What precedes it is a byte order mark, or the rest of a job's output. */
	char *start = strchr(text, '{');
	json_error_t problem;
	int lines_before = 0;

	if (!start || !strstr(start, "\"Version\""))
		return error_set(error, -EINVAL, "'%s' is not a JSON summary of IOR; " HOW, name);
	for (const char *at = text; at < start; at++)
		lines_before += *at == '\n';
	*cut = mend(start);
	if (!*cut && strstr(start + strlen(start) + 1, "\"Version\""))
		return error_set(error, -EINVAL, "'%s' holds several summaries; give one", name);

	AUTO_JSON json_t *json = json_loads(start, 0, &problem);
	char reason[200];
	if (!json)
		return error_set(error, -EINVAL, "IOR's summary '%s' is damaged at line %d: %s",
				 name, lines_before + problem.line,
				 text_printable(reason, sizeof(reason), problem.text));
	if (!has_tests(json) && *cut)
		return error_set(error, -EINVAL,
				 "IOR's summary '%s' is cut short before its first test", name);
	if (!has_tests(json))
		return error_set(error, -EINVAL, "'%s' has no test of IOR; " HOW, name);

	int r = validate(json, name, error);
	if (r == 0)
		*summary = json_incref(json);
	return r;
}

int ior_summary_load(const char *path, json_t **summary, bool *cut, struct error *error)
{
	AUTO_FREE char *text = calloc(1, SUMMARY_MAX + DEPTH_MAX + 2);
	long length = text ? read_file(path, text) : -ENOMEM;
	char name[400];

	text_printable(name, sizeof(name), path);
	if (length == -EFBIG)
		return error_set(error, -EFBIG, "'%s' is over 16 MiB, and so no summary of IOR",
				 name);
	if (length < 0)
		return error_set(error, (int)length, "cannot read IOR's summary '%s': %s", name,
				 strerror((int)-length));
	if (length == 0)
		return error_set(
			error, -EINVAL,
			"IOR's summary '%s' is empty; IOR may have ended before writing it", name);
	if (memchr(text, '\0', (size_t)length))
		return error_set(error, -EINVAL,
				 "'%s' is binary or UTF-16; IOR's summary is plain UTF-8", name);
	replace_stray_bytes(text, (size_t)length);
	return parse(text, name, summary, cut, error);
}
