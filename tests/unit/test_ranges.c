/* Byte ranges against a bit mask for each range that was added. */
#include "base/util.h"
#include "daemon/fs/ranges.h"
#include "unit.h"

#define BYTES 48
#define STEPS 40
#define OWNERS 3

struct model {
	uint64_t bytes;
	const void *owner;
	int64_t until_ns;
};

static uint64_t mask_of(off_t start, off_t end)
{
	return start < end ? (UINT64_C(1) << end) - (UINT64_C(1) << start) : 0;
}

/* Each run of bits is one range, in the order in which they were added. */
static void compare(const struct ranges *ranges, const struct model *model, size_t count)
{
	size_t seen = 0;

	for (size_t i = 0; i < count; i++) {
		for (uint64_t left = model[i].bytes; left; seen++) {
			int start = __builtin_ctzll(left);
			int end = start + __builtin_ctzll(~(left >> start));

			assert_true(seen < ranges->count);
			assert_int_equal(ranges->list[seen].start, start);
			assert_int_equal(ranges->list[seen].end, end);
			assert_ptr_equal(ranges->list[seen].owner, model[i].owner);
			assert_int_equal(ranges->list[seen].until_ns, model[i].until_ns);
			left &= ~mask_of(start, end);
		}
	}
	assert_int_equal(seen, ranges->count);
}

static void play(uint64_t seed)
{
	static const char owners[OWNERS];
	struct model model[STEPS];
	struct ranges ranges = {0};
	size_t count = 0;

	for (int step = 1; step <= STEPS; step++) {
		off_t start = random_next(&seed) % BYTES;
		off_t end = random_next(&seed) % BYTES;
		const void *owner = &owners[random_next(&seed) % OWNERS];
		unsigned choice = random_next(&seed) % 8;

		if (choice < 4) {
			assert_int_equal(ranges_add(&ranges, start, end, owner), 0);
			model[count++] = (struct model){mask_of(start, end), owner, 0};
		} else if (choice < 7) {
			assert_int_equal(ranges_subtract(&ranges, start, end), 0);
			for (size_t i = 0; i < count; i++)
				model[i].bytes &= ~mask_of(start, end);
		} else {
			ranges_release(&ranges, owner, step);
			for (size_t i = 0; i < count; i++)
				if (model[i].owner == owner)
					model[i] = (struct model){model[i].bytes, NULL, step};
		}
		compare(&ranges, model, count);
	}
	ranges_free(&ranges);
}

static void test_ranges_agree_with_masks(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 2000; seed++)
		play(seed);
}

static void test_only_old_released_ranges_are_dropped(void **state)
{
	struct ranges ranges = {0};
	const char kept = 0, released = 0;

	(void)state;
	for (off_t i = 0; i < 1000; i++)
		assert_int_equal(ranges_add(&ranges, i, i + 1, i ? &released : &kept), 0);
	ranges_release(&ranges, &released, 1);
	assert_in_range(ranges.count, 2, 100);
	assert_ptr_equal(ranges.list[0].owner, &kept);
	for (size_t i = 1; i < ranges.count; i++)
		assert_int_equal(ranges.list[i].start, 1000 - ranges.count + i);
	ranges_free(&ranges);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_ranges_agree_with_masks),
		cmocka_unit_test(test_only_old_released_ranges_are_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
