#include "daemon/fs/names.h"

#include <string.h>
#include <sys/stat.h>

#include "daemon/fs/handle.h"

#define CUT_MARK "/..."

static uint64_t name_hash(const struct node *parent, const char *name)
{
	return hash_bytes(parent->id, name, strlen(name));
}

struct alias *names_find(const struct nodes *nodes, const struct node *parent, const char *name)
{
	for (struct hash_link *at = hash_first(&nodes->by_name, name_hash(parent, name)); at;
	     at = hash_next(at)) {
		struct alias *alias = CONTAINER_OF(at, struct alias, link);

		if (alias->parent == parent && strcmp(alias->name, name) == 0)
			return alias;
	}
	return NULL;
}

static void unlist(struct alias *alias)
{
	struct alias **at = &alias->node->aliases;

	while (*at != alias)
		at = &(*at)->next;
	*at = alias->next;
}

static void list_first(struct alias *alias)
{
	alias->next = alias->node->aliases;
	alias->node->aliases = alias;
}

static void unhash(struct nodes *nodes, struct alias *alias)
{
	if (!alias->gone)
		hash_remove(&nodes->by_name, &alias->link);
	alias->gone = true;
}

static void rehash(struct nodes *nodes, struct alias *alias)
{
	hash_insert(&nodes->by_name, &alias->link, name_hash(alias->parent, alias->name));
	alias->gone = false;
}

struct node *alias_free(struct nodes *nodes, struct alias *alias)
{
	struct node *parent = alias->parent;
	struct handle *handle;

	LIST_FOREACH(handle, &alias->node->handles, link)
		if (handle->alias == alias)
			handle->alias = NULL;
	unhash(nodes, alias);
	unlist(alias);
	free(alias->name);
	free(alias);
	return parent;
}

void names_remove(struct nodes *nodes, struct alias *alias)
{
	if (!alias)
		return;

	struct node *node = alias->node;
	if (node->aliases == alias && !alias->next) {
		unhash(nodes, alias);
		node_recache(nodes, node);
	} else {
		node_put(nodes, alias_free(nodes, alias));
	}
}

int names_add_gone(struct node *node, struct node *parent, const char *name)
{
	struct alias *alias = malloc(sizeof(*alias));
	char *copy = strdup(name);
	if (!alias || !copy) {
		free(alias);
		free(copy);
		return -ENOMEM;
	}

	*alias = (struct alias){.node = node, .parent = parent, .name = copy, .gone = true};
	parent->references++;
	list_first(alias);
	return 0;
}

/* A directory has one alias, so its ancestors form one line. */
static bool is_within(const struct node *node, const struct node *ancestor)
{
	while (node != ancestor && node->aliases)
		node = node->aliases->parent;
	return node == ancestor;
}

int names_add(struct nodes *nodes, struct node *node, struct node *parent, const char *name,
	      bool only)
{
	struct alias *alias = names_find(nodes, parent, name);

	if (alias && alias->node == node) {
		unlist(alias);
		list_first(alias);
	} else {
		if (S_ISDIR(node->identity.type) && is_within(parent, node))
			return -ELOOP;
		names_remove(nodes, alias);

		int r = names_add_gone(node, parent, name);
		if (r < 0)
			return r;
		alias = node->aliases;
		rehash(nodes, alias);
	}

	while (alias->next && (only || alias->next->gone))
		node_put(nodes, alias_free(nodes, alias->next));
	node_recache(nodes, node);
	return 0;
}

/* If the new name cannot be noted, the node is left without one until its next lookup. */
static void move(struct nodes *nodes, struct alias *alias, struct node *parent, const char *name)
{
	if (!alias)
		return;

	char *copy = is_within(parent, alias->node) ? NULL : strdup(name);
	if (!copy) {
		names_remove(nodes, alias);
		return;
	}

	struct node *old_parent = alias->parent;
	unhash(nodes, alias);
	free(alias->name);
	alias->name = copy;
	alias->parent = parent;
	parent->references++;
	rehash(nodes, alias);
	node_put(nodes, old_parent);
}

void names_rename(struct nodes *nodes, struct node *parent, const char *name,
		  struct node *new_parent, const char *new_name, bool exchange)
{
	struct alias *source = names_find(nodes, parent, name);
	struct alias *target = names_find(nodes, new_parent, new_name);

	/* Renaming one link of a file to another does nothing. */
	if (source && target && source->node == target->node)
		return;

	if (exchange)
		move(nodes, target, parent, name);
	else
		names_remove(nodes, target);
	move(nodes, source, new_parent, new_name);
}

/* Puts "/NAME" before *START, or else the mark of a cut. */
static bool prepend(char **start, const char *buffer, const char *name)
{
	size_t length = strlen(name);
	bool fits = (size_t)(*start - buffer) >= length + 1 + strlen(CUT_MARK);

	if (!fits) {
		name = &CUT_MARK[1];
		length = strlen(name);
	}
	*start -= length + 1;
	**start = '/';
	memmove(*start + 1, name, length);
	return fits;
}

const char *names_path(const struct nodes *nodes, const struct node *node,
		       const struct alias *preferred, const char *name, char *buffer)
{
	char *start = buffer + RECORD_PATH_MAX - 1;
	const struct alias *alias = preferred ? preferred : node->aliases;

	*start = '\0';
	bool fits = !name || prepend(&start, buffer, name);
	for (; alias && fits; alias = alias->parent->aliases)
		fits = prepend(&start, buffer, alias->name);
	if (fits && nodes->prefix)
		prepend(&start, buffer, nodes->prefix + 1);
	return *start ? start : "/";
}
