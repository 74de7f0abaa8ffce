/* The scanner against jansson, on generated records and on damaged copies of them. */
#include "agreement.h"
#include "unit.h"

#define ROUNDS 20000
#define MEMBERS_MAX 48
#define PICK(seed, list) (list)[random_next(seed) % COUNT_OF(list)]

struct record {
	char members[MEMBERS_MAX][128];
	size_t count;
	char line[MEMBERS_MAX * 130];
};

static const char *const odd_values[] = {
	"null",
	"1.5",
	"1e3",
	"4096.0",
	"-0",
	"007",
	"-",
	"",
	"{}",
	"[]",
	"[1,]",
	"[[1]]",
	"-1",
	"2147483648",
	"9223372036854775807",
	"18446744073709551617",
	"true",
	"tru",
	"\"\"",
	"\"a\\n\"",
	"\"\\u00e9\"",
	"\"\\u0000\"",
	"\"\xff\"",
	"\"\xc0\xaf\"",
	"\"\xed\xa0\x80\"",
	"\"\xf4\x90\x80\x80\"",
	"\"\t\"",
	"\"2f61\"",
	"\"late\"",
	" 1",
};

static void append_string(uint64_t *seed, char *member, size_t size)
{
	static const char *const pieces[] = {"a", "/", " ", "}", ",", ":", "\x7f", "é", "語", "😀"};

	text_append(member, size, "\"");
	for (uint64_t n = random_next(seed) % 20; n > 0; n--)
		text_append(member, size, "%s", PICK(seed, pieces));
	text_append(member, size, "\"");
}

static void add_member(uint64_t *seed, const struct field *field, struct record *record)
{
	static const char *const types[] = {"op", "op", "span", "thread"};
	static const char *const vias[] = {"uring", "syscall"};
	char *member = record->members[record->count++];
	size_t size = sizeof(record->members[0]);
	int64_t number = random_number(seed) % MAX(MIN(field->most, 999999999999999999), 1);

	text_append(member, size, "%s", field->prefix);
	if (field->kind == FIELD_TYPE)
		text_append(member, size, "\"%s\"", PICK(seed, types));
	else if (strcmp(field->key, "op") == 0 && random_next(seed) % 4)
		text_append(member, size, "\"%s\"", PICK(seed, op_table).name);
	else if (field->kind == FIELD_INT32 || field->kind == FIELD_INT64)
		text_append(member, size, "%lld",
			    (long long)(number % 3 || -number < field->least ? number : -number));
	else if (field->kind == FIELD_BOOL)
		text_append(member, size, "%s", random_next(seed) % 2 ? "true" : "false");
	else if (field->kind == FIELD_VIA)
		text_append(member, size, "\"%s\"", PICK(seed, vias));
	else
		append_string(seed, member, size);
}

static void make_record(uint64_t *seed, struct record *record)
{
	static const char *const unknown[] = {"\"set\":[\"size\",\"mtime\"]", "\"new_uid\":1000",
					      "\"flows\":false", "\"\":\"\"", "\"pat\":\"é\""};

	*record = (struct record){0};
	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		bool is_needed = i == 0 || strcmp(fields[i].key, "ts_us") == 0 ||
				 (i == 1 && strstr(record->members[0], "op"));

		if (fields[i].kind != FIELD_HEX && (is_needed || random_next(seed) % 2))
			add_member(seed, &fields[i], record);
	}
	for (uint64_t n = random_next(seed) % 3; n > 0; n--)
		text_append(record->members[record->count++], sizeof(record->members[0]), "%s",
			    PICK(seed, unknown));
}

/* Half of the lines have their members in a random order. */
static size_t join(uint64_t *seed, struct record *record)
{
	bool is_shuffled = random_next(seed) % 2;
	size_t order[MEMBERS_MAX] = {0};

	for (size_t i = 0; i < record->count; i++) {
		size_t other = is_shuffled ? random_next(seed) % (i + 1) : i;

		order[i] = order[other];
		order[other] = i;
	}
	for (size_t i = 0; i < record->count; i++)
		text_append(record->line, sizeof(record->line), "%c%s", i ? ',' : '{',
			    record->members[order[i]]);
	text_append(record->line, sizeof(record->line), "}");
	return strlen(record->line);
}

static void well_formed_records_are_all_scanned(void **state)
{
	struct scanner scanner = {0};
	struct record record;
	uint64_t seed = 1;

	(void)state;
	for (int round = 0; round < ROUNDS; round++) {
		make_record(&seed, &record);
		if (judge_line(&scanner, record.line, join(&seed, &record)) != VERDICT_AGREED)
			fail_msg("round %d: %s", round, record.line);
	}
}

static size_t add_odd_member(uint64_t *seed, struct record *record)
{
	const char *prefix = random_next(seed) % 8 ? PICK(seed, fields).prefix : "\"other\":";

	text_append(record->members[record->count++], sizeof(record->members[0]), "%s%s", prefix,
		    PICK(seed, odd_values));
	return join(seed, record);
}

static size_t change_a_byte(uint64_t *seed, struct record *record)
{
	size_t length = join(seed, record);
	size_t at = random_next(seed) % MAX(length, 1);

	if (random_next(seed) % 2) {
		record->line[at] = (char)random_next(seed);
		return length;
	}
	memmove(record->line + at, record->line + at + 1, length - at);
	return length - 1;
}

static void check_spoiled(size_t (*spoil)(uint64_t *, struct record *), uint64_t seed)
{
	struct scanner scanner = {0};
	struct record record;
	int agreed = 0;

	for (int round = 0; round < ROUNDS; round++) {
		make_record(&seed, &record);

		enum verdict verdict = judge_line(&scanner, record.line, spoil(&seed, &record));
		if (verdict == VERDICT_DIFFERENT)
			fail_msg("round %d: %s", round, record.line);
		agreed += verdict == VERDICT_AGREED;
	}
	/* Both outcomes must be common, or the rounds prove little. */
	assert_in_range(agreed, ROUNDS / 50, ROUNDS - ROUNDS / 50);
}

static void odd_values_are_never_misread(void **state)
{
	(void)state;
	check_spoiled(add_odd_member, 2);
}

static void damaged_bytes_are_never_misread(void **state)
{
	(void)state;
	check_spoiled(change_a_byte, 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(well_formed_records_are_all_scanned),
		cmocka_unit_test(odd_values_are_never_misread),
		cmocka_unit_test(damaged_bytes_are_never_misread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
