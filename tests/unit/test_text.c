#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "unit.h"

static void durations_parse(void **state)
{
	static const struct {
		const char *text;
		int64_t ns;
	} good[] = {{"120", 120 * NS_PER_S},
		    {"1.5s", 1500 * NS_PER_MS},
		    {" 20 MS ", 20 * NS_PER_MS},
		    {"2m", 120 * NS_PER_S},
		    {"0", 0},
		    {"1e-3", NS_PER_MS},
		    {".1", 100 * NS_PER_MS}};
	static const char *const bad[] = {"", "s", "-1", "1,5", "0x10", "nan", "inf", "1s2", "."};
	int64_t ns;

	(void)state;
	for (size_t i = 0; i < COUNT_OF(good); i++) {
		assert_int_equal(units_parse_duration(good[i].text, &ns), 0);
		assert_int_equal(ns, good[i].ns);
	}
	for (size_t i = 0; i < COUNT_OF(bad); i++)
		assert_int_equal(units_parse_duration(bad[i], &ns), -EINVAL);
	assert_int_equal(units_parse_duration("1e30", &ns), -ERANGE);
	assert_int_equal(units_parse_duration("0.1ns", &ns), -ERANGE);
}

static void sizes_parse(void **state)
{
	uint64_t bytes;

	(void)state;
	assert_int_equal(units_parse_size("3", MIB, &bytes), 0);
	assert_int_equal(bytes, 3 * MIB);
	assert_int_equal(units_parse_size("1.5k", MIB, &bytes), 0);
	assert_int_equal(bytes, 1536);
	assert_int_equal(units_parse_size("4Q", 1, &bytes), -EINVAL);
	assert_int_equal(units_parse_size("99999P", 1, &bytes), -ERANGE);
}

static void units_print(void **state)
{
	(void)state;
	assert_string_equal(units_duration(120 * NS_PER_S).text, "120 s");
	assert_string_equal(units_duration(3600 * NS_PER_S).text, "3600 s");
	assert_string_equal(units_duration(1500 * NS_PER_MS).text, "1.5 s");
	assert_string_equal(units_duration(310400).text, "310 us");
	assert_string_equal(units_size(512).text, "512 B");
	assert_string_equal(units_size(1536 * KIB).text, "1.5 MiB");
}

static void exact_forms_parse_back(void **state)
{
	uint64_t seed = 1;

	(void)state;
	for (int i = 0; i < 10000; i++) {
		int64_t value = random_number(&seed) >> 20;
		int64_t ns;
		uint64_t bytes;

		assert_int_equal(units_parse_duration(units_exact_duration(value * 1000).text, &ns),
				 0);
		assert_int_equal(ns, value * 1000);
		assert_int_equal(units_parse_size(units_exact_size(value * KIB).text, MIB, &bytes),
				 0);
		assert_int_equal(bytes, value * KIB);
	}
}

static void text_is_made_printable(void **state)
{
	static const char override[] = {'\xe2', '\x80', '\xae', '\0'};
	char out[64];

	(void)state;
	assert_string_equal(text_printable(out, sizeof(out), "é\n\x1b\xff"), "é\\x0a\\x1b\\xff");
	assert_string_equal(text_printable(out, sizeof(out), override), "\\xe2\\x80\\xae");
	assert_string_equal(text_printable(out, 4, "éé"), "é");
}

static void errors_have_names(void **state)
{
	(void)state;
	assert_string_equal(text_errno_name(ETIMEDOUT), "ETIMEDOUT");
	assert_null(text_errno_name(0));
	assert_null(text_errno_name(524));
	assert_int_equal(text_errno_number("EIO"), EIO);
	assert_int_equal(text_errno_number("ENOTSUP"), ENOTSUP);
	assert_int_equal(text_errno_number("EH"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(durations_parse),
		cmocka_unit_test(sizes_parse),
		cmocka_unit_test(units_print),
		cmocka_unit_test(exact_forms_parse_back),
		cmocka_unit_test(text_is_made_printable),
		cmocka_unit_test(errors_have_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
