/* The names of nodes, as last seen, and the paths that they make. All need the table's lock. */
#pragma once

#include "daemon/fs/nodes.h"

static inline bool node_has_name(const struct node *node)
{
	return node->aliases && !node->aliases->gone;
}

struct alias *names_find(const struct nodes *nodes, const struct node *parent, const char *name);

/*
 * Notes that NAME in PARENT is NODE, and if ONLY that it has no other name. Fails with -ELOOP if a
 * directory would become its own ancestor, which moves behind the mount can bring about.
 */
int names_add(struct nodes *nodes, struct node *node, struct node *parent, const char *name,
	      bool only);

/* Gives a node that has no alias a path to be known by, without claiming the name for it. */
int names_add_gone(struct node *node, struct node *parent, const char *name);

/* Notes that the name is no more. ALIAS may be null. */
void names_remove(struct nodes *nodes, struct alias *alias);

void names_rename(struct nodes *nodes, struct node *parent, const char *name,
		  struct node *new_parent, const char *new_name, bool exchange);

/* Returns the parent, whose reference is now the caller's. */
struct node *alias_free(struct nodes *nodes, struct alias *alias);

/*
 * The path of NODE by way of PREFERRED (or null), with NAME (or null) added. It is built at the end
 * of BUFFER, of RECORD_PATH_MAX bytes; if it is longer, it starts with "/...".
 */
const char *names_path(const struct nodes *nodes, const struct node *node,
		       const struct alias *preferred, const char *name, char *buffer);
