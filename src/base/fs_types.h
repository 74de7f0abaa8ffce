/* What the name of a filesystem's type says of it. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/util.h"

/* Whether its data lies on servers, which other hosts may use too. */
static inline bool fs_type_is_remote(const char *type)
{
	static const char *const types[] = {"nfs",  "nfs4", "lustre", "gpfs",   "beegfs", "ceph",
					    "cifs", "smb3", "panfs",  "wekafs", "afs",    "dvs"};

	for (size_t i = 0; i < COUNT_OF(types); i++)
		if (strcmp(type, types[i]) == 0)
			return true;
	return false;
}
