/* The table of nodes against plain arrays: IDs, lifetimes and the cache of descriptors. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/util.h"
#include "daemon/fs/names.h"
#include "unit.h"

#define INODES 40
#define STEPS 3000 /* enough for more nodes than one chunk holds */
#define CACHE_LIMIT 5

/* Every node that there has ever been. */
struct model {
	uint64_t id;
	struct identity identity;
	uint64_t lookups;
	unsigned references;
};

static void start(struct nodes *nodes)
{
	const struct identity root = {.inode = UINT64_MAX, .type = S_IFDIR};

	assert_int_equal(nodes_init(nodes, open("/", O_PATH), &root, CACHE_LIMIT), 0);
	assert_ptr_equal(nodes_find(nodes, ROOT_NODE_ID), nodes->root);
}

static bool lives(const struct model *model)
{
	return model->lookups > 0 || model->references > 0;
}

/* Only the latest node with an inode number can be found by it. */
static struct model *latest(struct model *all, size_t count, const struct identity *identity)
{
	while (count-- > 0)
		if (all[count].identity.inode == identity->inode &&
		    all[count].identity.volume == identity->volume)
			return &all[count];
	return NULL;
}

static size_t look_up(struct nodes *nodes, struct model *all, size_t count, uint64_t *seed)
{
	struct identity identity = {.type = S_IFREG};

	identity.inode = random_next(seed) % INODES;
	identity.volume = random_next(seed) % 2;
	identity.generation = random_next(seed) % 4;

	struct node *node = nodes_obtain(nodes, &identity);
	struct model *model = latest(all, count, &identity);
	if (!model || !lives(model) || model->identity.generation != identity.generation) {
		for (size_t i = 0; i < count; i++)
			assert_int_not_equal(all[i].id, node->id);
		model = &all[count++];
		*model = (struct model){.id = node->id, .identity = identity};
	}
	assert_int_equal(node->id, model->id);
	node->lookups++;
	model->lookups++;
	if (random_next(seed) % 4 == 0) {
		node->references++;
		model->references++;
	}
	return count;
}

static void let_go(struct nodes *nodes, struct model *model, uint64_t lookups)
{
	struct node *node = nodes_find(nodes, model->id);

	if (lookups == 0 && model->references > 0) {
		node_put(nodes, node);
		model->references--;
	} else {
		node_forget(nodes, node, lookups);
		model->lookups -= MIN(lookups, model->lookups);
	}
}

static void test_a_node_lives_while_it_is_used_and_its_id_never_returns(void **state)
{
	static struct model all[STEPS];
	struct nodes nodes;
	uint64_t seed = 1;
	size_t count = 0;

	(void)state;
	start(&nodes);
	for (int step = 0; step < STEPS; step++) {
		size_t living = 1;

		count = look_up(&nodes, all, count, &seed);
		struct model *chosen = &all[random_next(&seed) % count];
		let_go(&nodes, chosen, random_next(&seed) % 3);
		for (size_t i = 0; i < count; i++) {
			const struct node *node = nodes_find(&nodes, all[i].id);

			assert_int_equal(node != NULL, lives(&all[i]));
			assert_true(!node || identity_equal(&node->identity, &all[i].identity));
			living += lives(&all[i]);
		}
		assert_int_equal(nodes.count, living);
	}
	assert_true(nodes.count > 1024);
	assert_null(nodes_find(&nodes, 0));
	nodes_destroy(&nodes);
}

static void test_the_cache_closes_the_least_recently_used(void **state)
{
	struct node *files[2 * CACHE_LIMIT];
	int used[2 * CACHE_LIMIT] = {0};
	struct nodes nodes;
	uint64_t seed = 2;

	(void)state;
	start(&nodes);
	for (int i = 0; i < 2 * CACHE_LIMIT; i++) {
		files[i] = nodes_obtain(&nodes, &(struct identity){.inode = i, .type = S_IFREG});
		files[i]->lookups++;
		assert_int_equal(
			names_add(&nodes, files[i], nodes.root, (char[]){'a' + i, 0}, true), 0);
	}
	for (int step = 1; step <= STEPS; step++) {
		size_t chosen = random_next(&seed) % (2 * CACHE_LIMIT);
		int before[2 * CACHE_LIMIT];

		for (int i = 0; i < 2 * CACHE_LIMIT; i++)
			before[i] = files[i]->fd;
		nodes_lock(&nodes);
		if (files[chosen]->fd < 0)
			node_set_fd(&nodes, files[chosen], open("/", O_PATH));
		else
			node_recache(&nodes, files[chosen]);
		nodes_unlock(&nodes);
		used[chosen] = step;

		for (int i = 0; i < 2 * CACHE_LIMIT; i++) {
			int newer = 0;

			for (int j = 0; j < 2 * CACHE_LIMIT; j++)
				newer += used[j] > used[i];
			bool cached = used[i] && newer < CACHE_LIMIT;
			assert_int_equal(files[i]->fd >= 0, cached);
			assert_int_equal(fcntl(MAX(before[i], files[i]->fd), F_GETFD) >= 0, cached);
		}
	}
	nodes_destroy(&nodes);
}

static void test_without_generations_a_number_after_an_unlink_is_a_new_file(void **state)
{
	const struct identity identity = {.inode = 7, .type = S_IFREG};
	struct nodes nodes;

	(void)state;
	start(&nodes);
	struct node *node = nodes_obtain(&nodes, &identity);
	node->lookups++;
	assert_int_equal(names_add(&nodes, node, nodes.root, "f", true), 0);
	assert_ptr_equal(nodes_obtain(&nodes, &identity), node);
	names_remove(&nodes, names_find(&nodes, nodes.root, "f"));
	assert_ptr_not_equal(nodes_obtain(&nodes, &identity), node);
	nodes_destroy(&nodes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_node_lives_while_it_is_used_and_its_id_never_returns),
		cmocka_unit_test(test_the_cache_closes_the_least_recently_used),
		cmocka_unit_test(test_without_generations_a_number_after_an_unlink_is_a_new_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
