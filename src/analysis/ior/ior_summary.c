#include "analysis/ior/ior_summary.h"

#include <fcntl.h>

#include "analysis/ior/ior_json.h"
#include "base/json.h"
#include "base/text.h"

#define SUMMARY_MAX (16 * MIB)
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

	/* With summaryAlways, the test's sums follow its results. */
	if (strcmp(access, "remove") == 0 || json_object_get(result, "operation"))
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

static int line_of(const char *text, const char *place)
{
	int line = 1;

	for (; text < place; text++)
		line += *text == '\n';
	return line;
}

static const char *object_around(const char *text, const char *place)
{
	for (int depth = 1; place > text;) {
		place--;
		depth += (*place == '}') - (*place == '{');
		if (depth == 0)
			return place;
	}
	return NULL;
}

static int parse(const char *text, const char *name, json_t **summary, bool *cut,
		 struct error *error)
{
	/* What precedes it is a byte order mark, or the rest of a job's output. */
	const char *version = strstr(text, "\"Version\"");
	const char *start = version ? object_around(text, version) : NULL;

	if (!start)
		return error_set(error, -EINVAL, "'%s' is not a JSON summary of IOR; " HOW, name);

	struct ior_json read = ior_json_read(start);
	AUTO_JSON json_t *json = read.root;
	*cut = read.cut;
	if (strstr(version + 1, "\"Version\""))
		return error_set(error, -EINVAL, "'%s' holds several summaries; give one", name);
	if (!json)
		return error_set(error, -EINVAL, "IOR's summary '%s' is damaged at line %d: %s",
				 name, line_of(text, read.end), read.problem);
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
	AUTO_FREE char *text = calloc(1, SUMMARY_MAX + 2);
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
		return error_set(
			error, -EINVAL,
			"'%s' has a NUL byte in line %d, so it is damaged, binary or UTF-16; IOR's summary is plain UTF-8",
			name, line_of(text, text + strlen(text)));
	replace_stray_bytes(text, (size_t)length);
	return parse(text, name, summary, cut, error);
}
