/* Names and paths against an array that has a place for each name in each directory. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/util.h"
#include "daemon/fs/names.h"
#include "flowfs/record.h"
#include "unit.h"

#define DIRECTORIES 5 /* the first nodes, from the root on */
#define NODES 11
#define NAMES 3
#define PLACES (DIRECTORIES * NAMES)
#define NOBODY 0 /* the root has no place */

struct world {
	struct nodes table;
	struct node *nodes[NODES];
	int holder[PLACES];
	int last_place[NODES];
};

static struct node *parent_of(const struct world *world, int place)
{
	return world->nodes[place / NAMES];
}

static const char *name_of(int place)
{
	return (const char *[NAMES]){"a", "bb", "c c"}[place % NAMES];
}

static struct alias *alias_at(const struct world *world, int place)
{
	return names_find(&world->table, parent_of(world, place), name_of(place));
}

static void put(struct world *world, int place, int node)
{
	world->last_place[world->holder[place]] = place;
	world->holder[place] = node;
	world->last_place[node] = place;
}

static bool lies_in(const struct world *world, int place, int directory)
{
	for (int at = place / NAMES; at != 0; at = world->last_place[at] / NAMES)
		if (at == directory)
			return true;
	return false;
}

static void add(struct world *world, int place, int node, bool only)
{
	bool loops = lies_in(world, place, node);

	assert_int_equal(names_add(&world->table, world->nodes[node], parent_of(world, place),
				   name_of(place), only),
			 loops ? -ELOOP : 0);
	if (loops)
		return;
	for (int other = 0; only && other < PLACES; other++)
		if (world->holder[other] == node)
			put(world, other, NOBODY);
	put(world, place, node);
}

static void move(struct world *world, int from, int to, bool exchange)
{
	int source = world->holder[from];
	int target = world->holder[to];

	/* The kernel refuses these. */
	if (lies_in(world, to, source) || lies_in(world, from, target))
		return;
	names_rename(&world->table, parent_of(world, from), name_of(from), parent_of(world, to),
		     name_of(to), exchange);
	if (source == target)
		return;
	put(world, from, NOBODY);
	put(world, to, source);
	if (exchange)
		put(world, from, target);
}

static void assert_path(const struct world *world, const char *path, int place)
{
	size_t length = strlen(path);

	for (;; place = world->last_place[place / NAMES]) {
		size_t part = strlen(name_of(place));

		assert_true(length > part);
		length -= part + 1;
		assert_int_equal(path[length], '/');
		assert_memory_equal(path + length + 1, name_of(place), part);
		if (place < NAMES)
			break;
	}
	assert_int_equal(length, 0);
}

static void compare(const struct world *world)
{
	char buffer[RECORD_PATH_MAX];
	int links[NODES] = {0};

	for (int place = 0; place < PLACES; place++) {
		const struct alias *alias = alias_at(world, place);
		int holder = world->holder[place];

		links[holder]++;
		assert_ptr_equal(alias ? alias->node : NULL, holder ? world->nodes[holder] : NULL);
		if (alias)
			assert_path(world,
				    names_path(&world->table, alias->node, alias, NULL, buffer),
				    place);
	}
	for (int i = 1; i < NODES; i++) {
		assert_int_equal(node_has_name(world->nodes[i]), links[i] > 0);
		if (links[i] == 0)
			assert_path(world,
				    names_path(&world->table, world->nodes[i], NULL, NULL, buffer),
				    world->last_place[i]);
	}
}

static void start(struct world *world)
{
	*world = (struct world){0};
	assert_int_equal(nodes_init(&world->table, open("/", O_PATH),
				    &(struct identity){.type = S_IFDIR}, 8),
			 0);
	world->nodes[0] = world->table.root;
	for (int i = 1; i < NODES; i++) {
		struct identity identity = {.inode = i,
					    .type = i < DIRECTORIES ? S_IFDIR : S_IFREG};

		world->nodes[i] = nodes_obtain(&world->table, &identity);
		world->nodes[i]->lookups++;
		add(world, i - 1, i, true);
	}
}

static void play(uint64_t seed)
{
	struct world world;

	start(&world);
	for (int step = 0; step < 200; step++) {
		int place = random_next(&seed) % PLACES;
		int node = 1 + random_next(&seed) % (NODES - 1);
		unsigned choice = random_next(&seed) % 8;

		if (choice < 4) {
			add(&world, place, node, node < DIRECTORIES || choice == 0);
		} else if (choice < 7) {
			move(&world, place, random_next(&seed) % PLACES, choice == 4);
		} else {
			names_remove(&world.table, alias_at(&world, place));
			put(&world, place, NOBODY);
		}
		compare(&world);
	}

	/* A reference too many on a parent would keep it. */
	for (int i = 1; i < NODES; i++)
		node_forget(&world.table, world.nodes[i], 1);
	assert_int_equal(world.table.count, 1);
	assert_int_equal(world.table.root->references, 1);
	nodes_destroy(&world.table);
}

static void test_names_agree_with_an_array(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 200; seed++)
		play(seed);
}

static void test_a_long_path_keeps_its_end(void **state)
{
	static char name[RECORD_PATH_MAX + 16];
	char buffer[RECORD_PATH_MAX];
	struct world world;

	(void)state;
	start(&world);
	assert_string_equal(names_path(&world.table, world.nodes[0], NULL, NULL, buffer), "/");
	world.table.prefix = "/scratch";
	assert_string_equal(names_path(&world.table, world.nodes[1], NULL, "f", buffer),
			    "/scratch/a/f");
	for (size_t length = RECORD_PATH_MAX - 32; length < sizeof(name); length++) {
		AUTO_FREE char *whole = NULL;

		memset(name, 'n', length);
		int size = asprintf(&whole, "/scratch/a/%s", name);
		const char *path = names_path(&world.table, world.nodes[1], NULL, name, buffer);
		bool cut = strncmp(path, "/...", 4) == 0;

		assert_true(path >= buffer);
		assert_true(!cut || size >= RECORD_PATH_MAX - 4);
		assert_string_equal(cut ? path + 4 : path,
				    cut ? whole + size - strlen(path + 4) : whole);
	}
	nodes_destroy(&world.table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names_agree_with_an_array),
		cmocka_unit_test(test_a_long_path_keeps_its_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
