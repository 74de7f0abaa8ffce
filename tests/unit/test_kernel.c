#include <ftw.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/kernel/counters.h"
#include "daemon/kernel/devices.h"
#include "daemon/kernel/mappings.h"
#include "unit.h"

#define TEXT_SIZE 2048

static void describe(void *context, const char *name, double value, const char *unit)
{
	text_append(context, TEXT_SIZE, "%s %g %s, ", name, value, unit);
}

/* Over two seconds. */
static void assert_counters(const struct counter_kind *kind, struct counter_key key,
			    const char *before, const char *after, const char *expected)
{
	struct counter_totals totals[2] = {0};
	char text[TEXT_SIZE] = "";

	assert_true(kind->parse(before, &key, &totals[0]));
	assert_true(kind->parse(after, &key, &totals[1]));
	counters_compare(kind, &totals[0], &totals[1], 2 * NS_PER_S, describe, text);
	assert_string_equal(text, expected);
}

static void disks_give_rates_and_means(void **state)
{
	const char *before = "   8       0 sda 9 9 9 9 9 9 9 9 9 9 9\n"
			     " 259       1 nvme0n1p1 100 7 800 50 10 3 80 20 0 1000 2000\n";
	const char *after = " 259       1 nvme0n1p1 300 9 2800 450 10 3 80 20 4 1500 5000 1 0 8 1\n"
			    " 259      10 nvme0n1p10 1 1 1 1 1 1 1 1 1 1 1\n";
	struct counter_key key = {.device = makedev(259, 1)};

	(void)state;
	assert_counters(
		&disk_counters, key, before, after,
		"read_bytes 512000 B/s, write_bytes 0 B/s, reads 100 1/s, writes 0 1/s, read_latency 2 ms, busy 25 %, queue_depth 1.5 requests, in_flight 4 requests, ");
	assert_counters(&disk_counters, key, after, before,
			"write_bytes 0 B/s, writes 0 1/s, in_flight 0 requests, ");
	assert_false(disk_counters.parse("8 0 sda 1 2 3\n", &key, &(struct counter_totals){0}));
	assert_false(disk_counters.parse("259 1 cut 1 2 3\n4 5 6 7 8 9 1 2 3 4", &key,
					 &(struct counter_totals){0}));
}

#define MOUNTSTATS(bytes, getattr, read, write)                                                    \
	"device s:/a mounted on /my\\040data2 with fstype nfs statvers=1.1\n"                      \
	"\tbytes:\t9 9 9 9 9 9 9 9\n"                                                              \
	"device s:/b mounted on /my\\040data with fstype nfs4 statvers=1.1\n"                      \
	"\topts:\trw,vers=4.2\n"                                                                   \
	"\tevents:\t" read "\n"                                                                    \
	"\tbytes:\t" bytes "\n"                                                                    \
	"\txprt:\ttcp 0 1 1 0 0 9 9 0 9 0 2 0 0\n"                                                 \
	"\tper-op statistics\n"                                                                    \
	"\t        READ: " read "\n"                                                               \
	"\t       WRITE: " write "\n"                                                              \
	"\t     GETATTR: " getattr "\n"                                                            \
	"\n"                                                                                       \
	"device flowfs mounted on /my\\040data with fstype fuse.flowfs\n"

static void nfs_mounts_give_rates_and_means(void **state)
{
	const char *before = MOUNTSTATS("1 1 1 1 1000 2000 1 1", "5 5 0 9 9 0 5 9",
					"1 1 0 9 9 1 1 9", "0 0 0 0 0 0 0 0");
	const char *after = MOUNTSTATS("7 7 7 7 9000 2400 7 7", "11 11 0 9 9 0 11 9 0",
				       "11 13 1 9 9 11 31 9 0", "4 4 0 9 9 0 44 9 0");

	(void)state;
	assert_counters(
		&nfs_counters, (struct counter_key){.point = "/my data"}, before, after,
		"read_bytes 4000 B/s, write_bytes 200 B/s, reads 5 1/s, writes 2 1/s, read_latency 3 ms, write_latency 11 ms, calls 10 1/s, round_trip 4 ms, queue_time 0.5 ms, retransmissions 1 1/s, timeouts 0.5 1/s, ");
	assert_false(nfs_counters.parse(before, &(struct counter_key){.point = "/my"},
					&(struct counter_totals){0}));

	for (size_t length = 0; length < strlen(before); length++) {
		AUTO_FREE char *cut = strndup(before, length);

		assert_false(nfs_counters.parse(cut, &(struct counter_key){.point = "/my data3"},
						&(struct counter_totals){0}));
	}
}

static void pressure_is_a_share_of_the_interval(void **state)
{
	(void)state;
	assert_counters(&pressure_counters, (struct counter_key){0},
			"some avg10=1.00 total=1000\nfull avg10=0.00 total=500\n",
			"some avg10=9.00 total=2101000\nfull avg10=2.00 total=100500\n",
			"io_pressure_some 100 %, io_pressure_full 5 %, ");
}

static int remove_entry(const char *path, const struct stat *found, int type, struct FTW *walk)
{
	(void)found, (void)type, (void)walk;
	return remove(path);
}

static void devices_are_followed_downwards(void **state)
{
	static const char *const directories[] = {
		"dev", "dev/block", "dm-0",        "dm-0/slaves",        "sda", "sdb", "sdc",
		"fs",  "fs/btrfs",  "fs/btrfs/id", "fs/btrfs/id/devices"};
	static const char *const links[][2] = {{"../../dm-0", "dev/block/253:0"},
					       {"../../sda", "dm-0/slaves/sda"},
					       {"../../sdb", "dm-0/slaves/sdb"},
					       {"../../../../dm-0", "fs/btrfs/id/devices/dm-0"},
					       {"../../../../sdc", "fs/btrfs/id/devices/sdc"}};
	static const char *const numbers[][2] = {{"dm-0/dev", "253:0"},
						 {"sda/dev", "8:0"},
						 {"sdb/dev", "8:16"},
						 {"sdc/dev", "8:32"}};
	struct mount_entry store = {.type = "btrfs", .identity.device = makedev(253, 0)};
	char sys[] = "/tmp/flowfs-sys-XXXXXX";
	struct devices devices;
	char text[TEXT_SIZE] = "";

	(void)state;
	assert_int_equal(chdir(mkdtemp(sys)), 0);
	for (size_t i = 0; i < COUNT_OF(directories); i++)
		assert_int_equal(mkdir(directories[i], 0700), 0);
	for (size_t i = 0; i < COUNT_OF(links); i++)
		assert_int_equal(symlink(links[i][0], links[i][1]), 0);
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		FILE *file = fopen(numbers[i][0], "w");

		fprintf(file, "%s\n", numbers[i][1]);
		fclose(file);
	}
	devices_find(&devices, &store, sys);
	nftw(sys, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	for (size_t i = 0; i < devices.count; i++)
		text_append(text, sizeof(text), "%s %u, ", devices.list[i].name,
			    minor(devices.list[i].number));
	assert_string_equal(text, "dm-0 0, sdc 32, sda 0, sdb 16, ");
}

static void maps_name_traced_files_only(void **state)
{
	struct kernel_directory directory = {.point = "/m", .device = makedev(0, 0x2a)};
	struct file_names names = {&(struct kernel_setup){.directories = &directory, .count = 1},
				   INTERN_OF(char)};
	struct mappings mappings = {0};
	char text[] = "1000-3000 r--p 00005000 00:2a 7    /m/a b\\012c (deleted)\n"
		      "3000-4000 r--p 00000000 08:01 7    /m/covered\n"
		      "4000-5000 rw-p 00000000 00:00 0 \n"
		      "5000-6000 r--p 00000000 00:2a 8    /mm/bound\n";

	(void)state;
	mappings_parse(&mappings, &names, text);
	assert_int_equal(mappings.count, 1);
	assert_string_equal(mappings_find(&mappings, 0x2fff)->path, "/a b\nc");
	assert_int_equal(mappings.list[0].offset, 0x5000);
	free(mappings.list);
	intern_free(&names.kept);
}

static void mappings_agree_with_a_table_of_addresses(void **state)
{
	static const char *const paths[] = {NULL, "/a", "/b"};
	struct {
		const char *path;
		int64_t offset;
	} table[64] = {0};
	struct mappings mappings = {0};
	uint64_t seed = 14;

	(void)state;
	for (int round = 0; round < 2000; round++) {
		uint64_t start = random_next(&seed) % 48;
		struct mapping mapping = {start, start + 1 + random_next(&seed) % 16,
					  (int64_t)(random_next(&seed) % 1000),
					  paths[random_next(&seed) % COUNT_OF(paths)]};

		mappings_put(&mappings, &mapping);
		for (uint64_t at = start; at < mapping.end; at++) {
			table[at].path = mapping.path;
			table[at].offset = mapping.offset + (int64_t)(at - start);
		}
		for (uint64_t at = 0; at < COUNT_OF(table); at++) {
			const struct mapping *found = mappings_find(&mappings, at);

			assert_ptr_equal(found ? found->path : NULL, table[at].path);
			if (found)
				assert_int_equal(found->offset + at - found->start,
						 table[at].offset);
		}
	}
	free(mappings.list);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(disks_give_rates_and_means),
		cmocka_unit_test(nfs_mounts_give_rates_and_means),
		cmocka_unit_test(pressure_is_a_share_of_the_interval),
		cmocka_unit_test(devices_are_followed_downwards),
		cmocka_unit_test(maps_name_traced_files_only),
		cmocka_unit_test(mappings_agree_with_a_table_of_addresses),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
