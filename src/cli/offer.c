#include "cli/offer.h"

#include "base/text.h"
#include "library/protocol.h"

#define EARLY_FDS 128

/* The daemon opens a store before it mounts over it, and keeps it open. */
static bool find_store(pid_t daemon, const char *point, char store[PATH_MAX])
{
	char target[PATH_MAX];

	for (int fd = 0; fd < EARLY_FDS; fd++) {
		snprintf(store, PATH_MAX, "/proc/%d/fd/%d", daemon, fd);
		ssize_t length = readlink(store, target, sizeof(target));
		if (length > 0 && text_equals(target, (size_t)length, point))
			return true;
	}
	return false;
}

static void offer_stores(const struct launcher *launcher, const struct daemon_plan *plan)
{
	AUTO_FREE char *stores = NULL;
	const json_t *mount;
	char point[PATH_MAX];
	char store[PATH_MAX];
	size_t size;
	size_t i;

	FILE *out = open_memstream(&stores, &size);
	if (!out)
		return;
	json_array_foreach(json_object_get(launcher->welcome, "mounts"), i, mount) {
		message_unpack_bytes(mount, "mount", point, sizeof(point));
		bool found =
			find_store(launcher->daemon, point, store) ||
			(plan->config->mountpoint && path_tidy(plan->directories[0], store) == 0);
		if (found && !strchr(point, '\n') && !strchr(store, '\n'))
			fprintf(out, "%s\n%s\n", point, store);
	}
	if (fclose(out) == 0)
		setenv(STORES_VARIABLE, stores, true);
}

void offer_library(const struct launcher *launcher, const struct daemon_plan *plan)
{
	char program[PATH_MAX] = "";

	if (plan->config->functions)
		setenv(FUNCTIONS_VARIABLE, plan->config->functions, true);
	if (readlink("/proc/self/exe", program, sizeof(program) - 1) > 0)
		setenv(PROGRAM_VARIABLE, program, true);
	if (!plan->config->shortcut)
		offer_stores(launcher, plan);
}
