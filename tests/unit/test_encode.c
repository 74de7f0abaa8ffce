/* The encoder, with jansson as the judge of what is JSON and what is UTF-8. */
#include <fcntl.h>
#include <jansson.h>

#include "base/text.h"
#include "daemon/trace/encode.h"
#include "daemon/trace/flags.h"
#include "unit.h"

static const char *random_name(uint64_t *seed, char *name, size_t size)
{
	static const char *const pieces[] = {"/plain_name",
					     "\"",
					     "\\",
					     "\n",
					     "\x7f",
					     " ",
					     "é",
					     "€",
					     "\xf0\x9f\x98\x80",
					     "\xf4\x8f\xbf\xbf",
					     /* The rest are not UTF-8. */ "\xc0\xaf",
					     "\xed\xa0\x80",
					     "\xf4\x90\x80\x80",
					     "\xe2\x82",
					     "\xe0\x9f\xbf"};
	uint64_t kind = random_next(seed) % 4;

	*name = '\0';
	for (uint64_t count = random_next(seed) % 20; count > 0; count--) {
		uint64_t pick = random_next(seed);

		if (kind == 1)
			text_append(name, size, "%c", (int)(1 + pick % 255));
		else
			text_append(name, size, "%s",
				    pieces[pick % (kind == 2 ? 10 : COUNT_OF(pieces))]);
	}
	return kind ? name : NULL;
}

static json_t *parse_line(const char *line, size_t length)
{
	json_error_t error;
	json_t *record = json_loadb(line, length, JSON_REJECT_DUPLICATES, &error);

	if (!record)
		fail_msg("%s in %.*s", error.text, (int)length, line);
	assert_ptr_equal(memchr(line, '\n', length), line + length - 1);
	return record;
}

static void check_name(json_t *record, const char *key, const char *name)
{
	const char *shown = json_string_value(json_object_get(record, key));
	json_auto_t *valid = json_string(name);
	char hex_key[32];
	char expected[512] = "";

	snprintf(hex_key, sizeof(hex_key), "%s_hex", key);
	const char *hex = json_string_value(json_object_get(record, hex_key));
	if (!name) {
		assert_true(!shown && !hex);
	} else if (valid) {
		assert_string_equal(shown, name);
		assert_null(hex);
	} else {
		for (const char *c = name; *c; c++)
			text_append(expected, sizeof(expected), "%02x", (unsigned char)*c);
		assert_contains(shown, "\xef\xbf\xbd");
		assert_string_equal(hex, expected);
	}
}

static void check_number(json_t *record, const char *key, bool present, int64_t number)
{
	json_t *value = json_object_get(record, key);

	assert_int_equal(json_is_integer(value), present);
	if (present)
		assert_int_equal(json_integer_value(value), number);
}

static void check_request(json_t *record, const struct record_request *request)
{
	assert_string_equal(json_string_value(json_object_get(record, "op")),
			    op_table[request->op].name);
	check_name(record, "path", request->path);
	check_name(record, "new_path", request->new_path);
	check_name(record, "target", request->target);
	check_name(record, "xattr", request->xattr);
	check_number(record, "flow", request->flow, (int64_t)request->flow);
	check_number(record, "ts_us", true, (request->start_ns + 5000) / 1000);
	check_number(record, "pid", request->pid, request->pid);
	check_number(record, "rank", request->rank != NO_RANK, request->rank);
	check_number(record, "offset", request->has & HAS_OFFSET, request->offset);
	check_number(record, "size", request->has & HAS_SIZE, (int64_t)request->size);
	check_number(record, "new_uid", request->has & HAS_OWNER, request->owner);
	assert_int_equal(json_array_size(json_object_get(record, "set")),
			 __builtin_popcount(request->set));
	assert_int_equal(json_is_true(json_object_get(record, "deleted")), request->deleted);
	if (request->has & HAS_MODE)
		assert_int_equal(
			strtoul(json_string_value(json_object_get(record, "mode")), NULL, 8),
			request->mode);
}

static struct record_request random_request(uint64_t *seed, char names[4][255])
{
	return (struct record_request){
		.op = random_next(seed) % OP_COUNT,
		.has = random_next(seed) % 256,
		.flow = (uint64_t)random_number(seed),
		.start_ns = random_number(seed) / 2,
		.pid = (int32_t)random_number(seed),
		.rank = (int32_t)(random_next(seed) % 4) - 1,
		.path = random_name(seed, names[0], sizeof(names[0])),
		.new_path = random_name(seed, names[1], sizeof(names[1])),
		.target = random_name(seed, names[2], sizeof(names[2])),
		.xattr = random_name(seed, names[3], sizeof(names[3])),
		.offset = (int64_t)random_next(seed),
		.size = (uint64_t)random_number(seed),
		.flags = (uint32_t)random_number(seed),
		.mode = (uint32_t)random_number(seed),
		.owner = (uint32_t)random_number(seed),
		.set = random_next(seed) % 64,
		.deleted = random_next(seed) % 2,
	};
}

static void random_records_read_back(void **state)
{
	struct encoder encoder;
	uint64_t seed = 2;

	(void)state;
	encoder_init(&encoder, "n\"01", 5000);
	for (int i = 0; i < 10000; i++) {
		char names[4][255];
		struct record_request request = random_request(&seed, names);
		struct record_result result = {.ret = random_number(&seed) - 600,
					       .cpu_ns = i % 2 - 1};
		struct record_wait wait = {.age_ns = random_number(&seed), .wchan = request.path};
		AUTO_FREE char *line = malloc(encode_bound(&request));

		json_auto_t *op = parse_line(
			line, encode_result(line, &encoder, RECORD_OP, &request, &result));
		check_request(op, &request);
		check_number(op, "ret", true, result.ret);
		check_number(op, "cpu_ns", i % 2, 0);
		assert_int_equal(json_is_string(json_object_get(op, "error")), result.ret < 0);

		json_auto_t *slow =
			parse_line(line, encode_wait(line, &encoder, RECORD_SLOW, &request, &wait));
		check_request(slow, &request);
		check_number(slow, "age_ns", true, wait.age_ns);
	}
}

static void the_worst_record_is_within_its_bound(void **state)
{
	char name[2 * RECORD_PATH_MAX] = "\xff";
	struct encoder encoder;

	(void)state;
	memset(name + 1, 1, sizeof(name) - 2);
	encoder_init(&encoder, name, 0);

	struct record_stack stack = {.count = 1, .own = 0};
	struct record_value values[SPAN_VALUES_MAX];
	memset(stack.note, 1, sizeof(stack.note) - 1);
	memset(stack.frames, 1, sizeof(stack.frames) - 1);
	for (uint16_t i = 0; i < SPAN_VALUES_MAX; i++)
		values[i] = (struct record_value){name, name, i + 1,
						  SPAN_VALUES_BYTES / SPAN_VALUES_MAX - i - 1, 0};
	for (int named = 0; named < 2; named++) {
		const char *text = named ? name : NULL;
		struct record_request request = {OP_OPEN,   ~0U,
						 INT64_MAX, INT64_MAX,
						 INT64_MAX, INT64_MAX,
						 INT32_MIN, INT32_MIN,
						 INT32_MIN, named ? SPAN_VALUES_MAX : 0,
						 text,      text,
						 values,    named ? &stack : NULL,
						 text,      text,
						 text,      text,
						 name,      INT64_MIN,
						 INT64_MIN, UINT64_MAX,
						 ~0U,       ~0U,
						 ~0U,       ~0U,
						 ~0U,       ~0U,
						 true,      true,
						 true,      true,
						 true,      true,
						 true,      name};
		struct record_wait wait = {INT64_MIN, INT64_MIN, name, name, VIA_SYSCALL};
		AUTO_FREE char *line = malloc(ENCODE_LINE_MAX);
		size_t length = encode_wait(line, &encoder, RECORD_TIMEOUT, &request, &wait);

		json_decref(parse_line(line, length));
		assert_in_range(encode_bound(&request), length, ENCODE_LINE_MAX);
	}
}

static void check_flags(enum op op, uint32_t flags, const char *expected)
{
	char text[FLAGS_TEXT_MAX];

	*flags_put(text, op, flags) = '\0';
	assert_string_equal(text, expected);
}

static void flags_have_names(void **state)
{
	(void)state;
	check_flags(OP_CREATE, O_RDWR | O_CREAT, "O_RDWR|O_CREAT");
	check_flags(OP_OPEN, O_SYNC, "O_RDONLY|O_SYNC");
	check_flags(OP_OPEN, O_WRONLY | O_DSYNC | 1U << 30, "O_WRONLY|O_DSYNC|0x40000000");
	check_flags(OP_LSEEK, SEEK_HOLE, "SEEK_HOLE");
	check_flags(OP_ACCESS, F_OK, "F_OK");
	check_flags(OP_ACCESS, R_OK | X_OK, "R_OK|X_OK");
	check_flags(OP_RENAME, 0, "0");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_records_read_back),
		cmocka_unit_test(the_worst_record_is_within_its_bound),
		cmocka_unit_test(flags_have_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
