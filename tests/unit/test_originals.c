/* The originals of pages, with room for copies and without, against a plain array. */
#include <string.h>

#include "daemon/fs/originals.h"
#include "unit.h"

#define PAGES 150 /* more than one group, and than a file's allowance */
#define STEPS 400

struct model {
	size_t page;
	char *bytes;
	bool known[PAGES];
	bool may_forget[PAGES];
};

static void fill(char *bytes, size_t size, uint64_t *seed)
{
	bool zeros = random_next(seed) % 4 == 0;

	for (size_t i = 0; i < size; i++)
		bytes[i] = (char)(zeros ? 0 : random_next(seed) % 3);
}

static void step(struct originals *originals, struct model *model, bool bounded, uint64_t *seed)
{
	const size_t page = model->page, first = random_next(seed) % (PAGES - 4);
	const size_t size = random_next(seed) % (3 * page) + 1;
	AUTO_FREE char *bytes = malloc(size);
	size_t start = first * page;

	fill(bytes, size, seed);
	if (random_next(seed) % 3 > 0) {
		assert_int_equal(originals_set(originals, start, start + 3 * page, bytes, size), 0);
		memset(model->bytes + start, 0, 3 * page);
		for (size_t i = first; i < first + 3; i++) {
			model->known[i] = true;
			model->may_forget[i] = false;
		}
	} else {
		start += random_next(seed) % 2 * (random_next(seed) % page);
		for (size_t i = first; i * page < start + size; i++) {
			const char *old = model->bytes + i * page;

			model->may_forget[i] |= bounded || !memchr(old, 1, page);
		}
		originals_update(originals, start, bytes, size);
	}
	memcpy(model->bytes + start, bytes, size);
}

/* An original is never wrong, and is gone only if it has no copy and the store has changed. */
static size_t compare(const struct originals *originals, const struct model *model)
{
	AUTO_FREE char *found = malloc(model->page);
	AUTO_FREE char *other = malloc(model->page);
	size_t gone = 0;

	for (size_t i = 0; i < PAGES; i++) {
		const char *right = model->bytes + i * model->page;
		enum original_state state = originals_get(originals, i * model->page, right, found);

		if (state == ORIGINAL_UNKNOWN) {
			assert_true(!model->known[i] || model->may_forget[i]);
			continue;
		}
		assert_int_equal(state, ORIGINAL_FOUND);
		assert_memory_equal(found, right, model->page);

		memcpy(other, right, model->page);
		other[model->page - 1 - i] ^= 4;
		state = originals_get(originals, i * model->page, other, found);
		gone += state == ORIGINAL_GONE;
		if (state != ORIGINAL_GONE)
			assert_memory_equal(found, right, model->page);
	}
	return gone;
}

static void play(uint64_t seed, size_t others_bytes)
{
	struct model model = {.page = getpagesize(), .bytes = calloc(PAGES, getpagesize())};
	atomic_size_t mount_bytes = others_bytes;
	struct originals originals = {0};

	assert_int_equal(originals_keep(&originals, &mount_bytes), 0);
	for (int i = 0; i < STEPS; i++)
		step(&originals, &model, others_bytes > 0, &seed);
	assert_int_equal(compare(&originals, &model) > 0, others_bytes > 0);
	assert_true(mount_bytes <= ORIGINALS_BOUND + ORIGINALS_ALLOWANCE);

	originals_forget_from(&originals, (off_t)(70 * model.page + 1));
	memset(&model.known[70], 0, PAGES - 70);
	compare(&originals, &model);
	for (size_t i = 70; i < PAGES; i++)
		assert_int_equal(originals_get(&originals, i * model.page, NULL, NULL),
				 ORIGINAL_UNKNOWN);

	originals_free(&originals);
	assert_int_equal(mount_bytes, others_bytes);
	free(model.bytes);
}

static void test_originals_agree_with_an_array(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= 10; seed++) {
		play(seed, 0);
		play(seed, ORIGINALS_BOUND);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_originals_agree_with_an_array),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
