#include "daemon/fs/nodes.h"

#include <string.h>

#include "base/util.h"
#include "daemon/fs/names.h"

#define CHUNK_NODES 1024
#define NEXT_USE (UINT64_C(1) << 32)

void nodes_lock(struct nodes *nodes)
{
	pthread_mutex_lock(&nodes->lock);
}

static struct fd_list unlock_with_closing(struct nodes *nodes)
{
	struct fd_list closing = nodes->closing;

	nodes->closing = (struct fd_list){0};
	pthread_mutex_unlock(&nodes->lock);
	return closing;
}

void nodes_unlock(struct nodes *nodes)
{
	struct fd_list closing = unlock_with_closing(nodes);

	fd_list_close(&closing);
}

void nodes_unlock_promptly(struct nodes *nodes, struct closer *closer)
{
	closer_announce(closer, &nodes->closing);

	struct fd_list closing = unlock_with_closing(nodes);
	closer_take(closer, &closing);
}

static void uncache(struct nodes *nodes, struct node *node)
{
	if (!node->evictable)
		return;
	TAILQ_REMOVE(&nodes->evictable, node, lru);
	nodes->evictable_count--;
	node->evictable = false;
}

static void drop_fd(struct nodes *nodes, struct node *node)
{
	uncache(nodes, node);
	fd_list_add(&nodes->closing, take_fd(&node->fd));
}

void node_recache(struct nodes *nodes, struct node *node)
{
	uncache(nodes, node);

	/* Without a name, the descriptor is the only way to the file. */
	if (node->fd < 0 || node->pins > 0 || !node_has_name(node))
		return;

	TAILQ_INSERT_TAIL(&nodes->evictable, node, lru);
	node->evictable = true;
	if (++nodes->evictable_count > nodes->cache_limit)
		drop_fd(nodes, TAILQ_FIRST(&nodes->evictable));
}

void node_set_fd(struct nodes *nodes, struct node *node, int fd)
{
	if (node->pins > 0) {
		fd_list_add(&nodes->closing, fd);
		return;
	}
	drop_fd(nodes, node);
	node->fd = fd;
	node_recache(nodes, node);
}

static struct node *slot_at(const struct nodes *nodes, uint32_t slot)
{
	return &nodes->chunks[slot / CHUNK_NODES][slot % CHUNK_NODES];
}

struct node *nodes_find(const struct nodes *nodes, uint64_t id)
{
	uint32_t slot = (uint32_t)id - 1;
	if (slot >= nodes->slots_used)
		return NULL;

	struct node *node = slot_at(nodes, slot);
	return node->id == id ? node : NULL;
}

static struct node *take_slot(struct nodes *nodes)
{
	if (nodes->free_nodes) {
		struct node *node = CONTAINER_OF(nodes->free_nodes, struct node, link);

		nodes->free_nodes = node->link.next;
		return node;
	}

	if (nodes->slots_used % CHUNK_NODES == 0) {
		size_t count = nodes->slots_used / CHUNK_NODES;
		struct node **chunks = reallocarray(nodes->chunks, count + 1, sizeof(void *));
		if (!chunks)
			return NULL;
		nodes->chunks = chunks;
		chunks[count] = malloc(CHUNK_NODES * sizeof(struct node));
		if (!chunks[count])
			return NULL;
	}
	struct node *node = slot_at(nodes, nodes->slots_used++);
	node->id = nodes->slots_used;
	return node;
}

bool identity_equal(const struct identity *a, const struct identity *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static bool is_same_file(const struct node *node, const struct identity *identity)
{
	/* Where generations are unknown, a number that turns up after an unlink has been reused. */
	bool unlinked = node->aliases && !node_has_name(node) && LIST_EMPTY(&node->handles);

	return identity_equal(&node->identity, identity) &&
	       (identity->generation != 0 || !unlinked);
}

struct node *nodes_obtain(struct nodes *nodes, const struct identity *identity)
{
	uint64_t hash = hash_mix(identity->volume, identity->inode << 16 | identity->inode >> 48);

	for (struct hash_link *at = hash_first(&nodes->by_identity, hash); at; at = hash_next(at)) {
		struct node *node = CONTAINER_OF(at, struct node, link);

		if (node->identity.inode != identity->inode ||
		    node->identity.volume != identity->volume)
			continue;
		if (is_same_file(node, identity))
			return node;
		hash_remove(&nodes->by_identity, at);
		node->superseded = true;
		break;
	}

	struct node *node = take_slot(nodes);
	if (!node)
		return NULL;
	*node = (struct node){.id = node->id, .identity = *identity, .fd = -1};
	nodes->count++;
	hash_insert(&nodes->by_identity, &node->link, hash);
	return node;
}

/* Links an unused node into DOOMED. */
static void doom_if_unused(struct nodes *nodes, struct node *node, struct hash_link **doomed)
{
	if (node->lookups > 0 || node->references > 0)
		return;
	if (!node->superseded)
		hash_remove(&nodes->by_identity, &node->link);
	node->link.next = *doomed;
	*doomed = &node->link;
}

/* A loop and not recursion, since a node may be the last to hold a very long line of parents. */
static void free_if_unused(struct nodes *nodes, struct node *node)
{
	struct hash_link *doomed = NULL;

	doom_if_unused(nodes, node, &doomed);
	while (doomed) {
		node = CONTAINER_OF(doomed, struct node, link);
		doomed = doomed->next;

		while (node->aliases) {
			struct node *parent = alias_free(nodes, node->aliases);

			parent->references--;
			doom_if_unused(nodes, parent, &doomed);
		}
		drop_fd(nodes, node);
		nodes->count--;
		node->id += NEXT_USE;
		node->link.next = nodes->free_nodes;
		nodes->free_nodes = &node->link;
	}
}

void node_put(struct nodes *nodes, struct node *node)
{
	if (!node)
		return;
	node->references--;
	free_if_unused(nodes, node);
}

void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
	if (!node)
		return;
	node->lookups -= MIN(lookups, node->lookups);
	free_if_unused(nodes, node);
}

int nodes_init(struct nodes *nodes, int root_fd, const struct identity *root, unsigned cache_limit)
{
	*nodes = (struct nodes){
		.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.cache_limit = cache_limit,
	};
	TAILQ_INIT(&nodes->evictable);
	if (hash_init(&nodes->by_identity) == 0 && hash_init(&nodes->by_name) == 0)
		nodes->root = nodes_obtain(nodes, root);
	if (!nodes->root) {
		close(root_fd);
		return -ENOMEM;
	}
	nodes->root->fd = root_fd;
	nodes->root->references = 1;
	nodes->root->pins = 1;
	return 0;
}

void nodes_destroy(struct nodes *nodes)
{
	for (uint32_t slot = 0; slot < nodes->slots_used; slot++) {
		struct node *node = slot_at(nodes, slot);

		while (node->aliases)
			alias_free(nodes, node->aliases);
		cleanup_close(&node->fd);
	}
	for (uint32_t slot = 0; slot < nodes->slots_used; slot += CHUNK_NODES)
		free(nodes->chunks[slot / CHUNK_NODES]);
	free(nodes->chunks);
	fd_list_close(&nodes->closing);
	hash_destroy(&nodes->by_identity);
	hash_destroy(&nodes->by_name);
}
