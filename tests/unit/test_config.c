#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/options.h"
#include "unit.h"

struct fixture {
	char directory[32];
	struct config config;
	struct operands operands;
	struct error error;
	char line[512];
	char *argv[32];
};

static int set_up(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	clearenv();
	snprintf(f->directory, sizeof(f->directory), "/tmp/flowfs-test-XXXXXX");
	return mkdtemp(f->directory) ? chdir(f->directory) : -1;
}

static int tear_down(void **state)
{
	AUTO_FREE struct fixture *f = *state;

	config_free(&f->config);
	unlink("c.json");
	return rmdir(f->directory);
}

static void write_file(const char *text)
{
	FILE *file = fopen("c.json", "w");

	assert_non_null(file);
	fputs(text, file);
	fclose(file);
}

static int load(struct fixture *f, const char *line)
{
	int argc = 0;

	snprintf(f->line, sizeof(f->line), "%s", line);
	char *rest = f->line;
	while ((f->argv[argc] = strsep(&rest, " ")))
		argc++;
	config_free(&f->config);
	return config_load(&f->config, *line == 'r' ? CONFIG_FOR_RUN : CONFIG_FOR_MOUNT, argc,
			   f->argv, &f->operands, &f->error);
}

static void expect_accepted(struct fixture *f, const char *line)
{
	if (load(f, line) < 0)
		fail_msg("%s", f->error.text);
}

static void expect_refused(struct fixture *f, const char *line, const char *named,
			   const char *allowed)
{
	assert_true(load(f, line) < 0);
	assert_contains(f->error.text, named);
	assert_contains(f->error.text, allowed);
	assert_null(strchr(f->error.text, '\n'));
}

static void options_stand_among_operands(void **state)
{
	struct fixture *f = *state;

	expect_accepted(f, "mount a --cache=kernel -foro b --buffer-size 2");
	assert_int_equal(f->operands.count, 2);
	assert_string_equal(f->operands.words[1], "b");
	assert_true(f->config.foreground && f->config.cache == CACHE_KERNEL);
	assert_int_equal(f->config.buffer_size, 2 * MIB);

	expect_accepted(f, "run a --debug -- ior --help");
	assert_string_equal(f->operands.rest[1], "--help");
	assert_false(f->operands.help);
}

static void layers_merge_by_key(void **state)
{
	struct fixture *f = *state;

	write_file("\xef\xbb\xbf{\r\n\"timeout\": {\"default\": 30, \"data\": 0.5},\r\n"
		   "\"no_trace\": true, \"trace\": \"t\", \"debug\": true, \"slow\": 1,\r\n"
		   "\"options\": [\"ro\", \"suid\"]}\r\n");
	setenv("FLOWFS_CONFIG", "c.json", 1);
	setenv("FLOWFS_UNKNOWN", "1", 1);
	setenv("FLOWFS_SLOW", "2", 1);
	expect_accepted(f, "mount a --timeout write=1s");
	assert_int_equal(config_timeout_ns(&f->config, OP_WRITE, false), NS_PER_S);
	assert_int_equal(config_timeout_ns(&f->config, OP_READ, false), NS_PER_S / 2);
	assert_int_equal(config_timeout_ns(&f->config, OP_SETLK, false), 30 * NS_PER_S);
	assert_int_equal(config_timeout_ns(&f->config, OP_SETLK, true), 0);
	assert_int_equal(f->config.slow_ns, 2 * NS_PER_S);
	assert_true(f->config.no_trace && f->config.debug);

	setenv("FLOWFS_OPERATION_TIMEOUT", "7", 1);
	expect_accepted(f, "mount a --trace u --no-debug --slow 3 -o rw --timeout lock=4");
	assert_int_equal(config_timeout_ns(&f->config, OP_STAT, false), 7 * NS_PER_S);
	assert_int_equal(config_timeout_ns(&f->config, OP_FLOCK, true), 4 * NS_PER_S);
	assert_int_equal(f->config.slow_ns, 3 * NS_PER_S);
	assert_false(f->config.no_trace || f->config.debug);
	assert_string_equal(f->config.mount_options, "suid,rw");
}

static void mount_lists_hold_any_option(void **state)
{
	struct fixture *f = *state;

	expect_accepted(
		f, "mount a -o categories=data,sync,noexec,timeout=5,write=1s,allow_other,sync");
	assert_int_equal(f->config.categories,
			 CATEGORY_BIT(CATEGORY_DATA) | CATEGORY_BIT(CATEGORY_SYNC));
	assert_int_equal(config_timeout_ns(&f->config, OP_WRITE, false), NS_PER_S);
	assert_true(f->config.allow_other);
	assert_string_equal(f->config.mount_options, "noexec,sync");
}

static void wrong_options_are_named(void **state)
{
	struct fixture *f = *state;

	expect_refused(f, "mount --trase x", "'--trase'", "--foreground");
	expect_refused(f, "mount --cache a\nb", "--cache", "none, paths, kernel, writeback");
	expect_refused(f, "mount --trace --force", "--trace", "needs a value");
	expect_refused(f, "mount --trace %r", "'%r'", "%h");
	expect_refused(f, "mount --timeout wirte=1", "'wirte'", "flock");
	expect_refused(f, "mount --timeout 1,5", "'1,5'", "1.5s");
	expect_refused(f, "mount --timeout write=1,5", "'write=1,5'", "1.5s");
	expect_refused(f, "mount --max-workers 3", "--max-workers", "4 to 16384");
	expect_refused(f, "mount --fd-cache 7", "--fd-cache", "from 8");
	expect_refused(f, "mount --categories data,x", "'x'", "xattr");
	expect_refused(f, "mount -o ro,big", "'big'", "noatime");
	expect_refused(f, "run a ior", "'ior'", "put --");
	expect_refused(f, "run -f a", "-f", "flowfs mount");
	setenv("FLOWFS_DEBUG", "loud", 1);
	expect_refused(f, "mount", "FLOWFS_DEBUG", "true or false");
}

static void wrong_files_are_named(void **state)
{
	static const char *const cases[][3] = {
		{"{\n\"slow\": 1,\n}", "line 3", "trailing commas"},
		{"{\"slow\": 1, \"slow\": 2}", "line 1", "duplicate"},
		{"{\"sloow\": 1}", "'sloow'", "slow, "},
		{"{\"slow\": -1}", "key 'slow'", "duration"},
		{"{\"log\": false}", "key 'log'", "string"},
		{"{\"config\": \"c.json\"}", "key 'config'", "another"},
		{"[]", "c.json", "object"},
		{"\n[[[[[[[[[[[[", "line 2", "limit of 8"},
	};
	struct fixture *f = *state;

	expect_refused(f, "mount --config c.json", "c.json", "No such file");
	expect_refused(f, "mount --config .", "'.'", "directory");
	expect_refused(f, "mount --config /dev/zero", "/dev/zero", "64 KiB");
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		write_file(cases[i][0]);
		expect_refused(f, "mount --config c.json", cases[i][1], cases[i][2]);
	}
	unlink("c.json");
	assert_int_equal(mkfifo("c.json", 0600), 0);
	expect_refused(f, "mount --config c.json", "c.json", "pipe");
}

static void settings_load_back(void **state)
{
	struct fixture *f = *state;

	expect_accepted(
		f,
		"run a --timeout 1.5,meta=0,read=3ms,library=1m --libraries hdf5 --buffer-size 100k -o ro,dev --fd-cache 9 --categories all --mountpoint m --no-trace");
	json_auto_t *before = config_to_json(&f->config);
	assert_int_equal(json_dump_file(before, "c.json", 0), 0);
	expect_accepted(f, "run a --config c.json");
	json_auto_t *after = config_to_json(&f->config);
	assert_true(json_equal(before, after));
	assert_int_equal(config_timeout_ns(&f->config, OP_READ, false), 3 * NS_PER_MS);
}

static void the_example_shows_every_default(void **state)
{
	struct fixture *f = *state;
	json_auto_t *example = json_load_file(SOURCE_ROOT "/conf/flowfs.json", 0, NULL);

	for (const struct option_row *row = option_table; row->name; row++)
		if (strcmp(row->name, "config") != 0 && !json_object_get(example, row->name))
			fail_msg("conf/flowfs.json lacks '%s'", row->name);
	expect_accepted(f, "mount a");
	json_auto_t *defaults = config_to_json(&f->config);
	setenv("FLOWFS_CONFIG", SOURCE_ROOT "/conf/flowfs.json", 1);
	expect_accepted(f, "mount a");
	json_auto_t *loaded = config_to_json(&f->config);
	assert_true(json_equal(defaults, loaded));
}

static void libraries_follow_the_shortcut_unless_given(void **state)
{
	struct fixture *f = *state;

	expect_accepted(f, "run a");
	assert_int_equal(f->config.libraries, 0);
	assert_int_equal(f->config.timeouts.library_ns, 0);
	expect_accepted(f, "run a --shortcut --timeout 1,library=3s");
	assert_int_equal(f->config.libraries, LIBRARIES_ALL);
	assert_int_equal(f->config.timeouts.library_ns, 3 * NS_PER_S);
	config_drop_shortcut(&f->config);
	assert_int_equal(f->config.libraries, 0);
	expect_accepted(f, "run a --shortcut --libraries none");
	assert_int_equal(f->config.libraries, 0);
	expect_accepted(f, "run a --shortcut -o libraries=mpiio,pnetcdf,debug");
	config_drop_shortcut(&f->config);
	assert_int_equal(f->config.libraries, 5);
	expect_refused(f, "run a --libraries hdf5,netcdf", "netcdf'", "mpiio");
	expect_refused(f, "run a --libraries=,", "--libraries", "none");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(options_stand_among_operands),
		TEST(layers_merge_by_key),
		TEST(mount_lists_hold_any_option),
		TEST(wrong_options_are_named),
		TEST(wrong_files_are_named),
		TEST(settings_load_back),
		TEST(the_example_shows_every_default),
		TEST(libraries_follow_the_shortcut_unless_given),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
