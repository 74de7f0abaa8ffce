#include "control/reach.h"

#include <string.h>

#include "base/text.h"
#include "control/channel.h"
#include "control/meeting.h"
#include "control/unmounted.h"

struct tour {
	void (*visit)(const struct mount_entry *entry, void *context);
	void *context;
	enum nearness nearness; /* of the daemon being visited */
};

/* A private namespace also has copies of the host's mounts, which other daemons serve. */
static void visit_if_its_own(const struct mount_entry *entry, void *context)
{
	const struct tour *tour = context;

	if (entry->flowfs && channel_find_daemon(entry) == entry->viewer)
		tour->visit(entry, tour->context);
}

static void visit_namespace(pid_t daemon, bool our_job, void *context)
{
	struct tour *tour = context;

	tour->nearness = our_job ? NEAR_BY_JOB : NEAR_NOT;
	mounts_each_of(daemon, visit_if_its_own, tour);
}

static void visit_unmounted(const struct mount_entry *entry, enum nearness nearness, void *context)
{
	struct tour *tour = context;

	tour->nearness = nearness;
	tour->visit(entry, tour->context);
}

int reach_each(void (*visit)(const struct mount_entry *entry, void *context), void *context)
{
	struct tour tour = {.visit = visit, .context = context};
	int r = mounts_each(visit, context);

	meeting_each_private(visit_namespace, &tour);
	unmounted_each(NULL, visit_unmounted, &tour);
	return r;
}

struct private_search {
	struct tour tour;
	const char *path;
	pid_t daemon; /* or 0 for any */
	struct mount_entry *best;
	enum nearness nearest;
	unsigned count;
	char pids[256];
};

static void consider(const struct mount_entry *entry, void *context)
{
	struct private_search *search = context;

	if (strcmp(entry->point, search->path) != 0 ||
	    (search->daemon && search->daemon != entry->viewer) ||
	    search->tour.nearness < search->nearest)
		return;
	if (search->tour.nearness > search->nearest)
		search->count = 0;
	if (search->count++ == 0)
		search->pids[0] = '\0';
	search->nearest = search->tour.nearness;
	*search->best = *entry;
	text_append(search->pids, sizeof(search->pids), "%s%d", *search->pids ? ", " : "",
		    entry->viewer);
}

static void search_private(struct private_search *search, const char *path)
{
	search->tour = (struct tour){.visit = consider, .context = search};
	search->path = path;
	meeting_each_private(visit_namespace, &search->tour);
	unmounted_each(path, visit_unmounted, &search->tour);
}

static void search_above(struct private_search *search, char *path)
{
	search->tour = (struct tour){.visit = consider, .context = search};
	search->path = path;
	while (search->count == 0 && path[1]) {
		char *slash = strrchr(path, '/');

		slash[slash == path] = '\0';
		unmounted_each(path, visit_unmounted, &search->tour);
	}
}

/* Returns the rest of /proc/PID/root/PATH, or all of any other path. */
static const char *take_daemon(const char *path, pid_t *daemon)
{
	char *rest;

	if (strncmp(path, "/proc/", strlen("/proc/")) != 0)
		return path;

	long pid = strtol(path + strlen("/proc/"), &rest, 10);
	if (pid <= 0 || !path_is_within(rest, "/root"))
		return path;
	*daemon = (pid_t)pid;
	return rest[strlen("/root")] ? rest + strlen("/root") : "/";
}

int reach_find(const char *typed, struct mount_entry *entry, struct error *error)
{
	struct mount_entry private;
	struct private_search search = {.best = &private};
	char tidy[PATH_MAX];
	char real[PATH_MAX];

	if (path_tidy(typed, tidy) < 0)
		return mounts_find_flowfs(typed, entry, error);

	/* By the text first, since following symlinks asks filesystems, which may hang. */
	const char *path = take_daemon(tidy, &search.daemon);
	search_private(&search, path);
	bool on_host = mounts_holding(path, entry) == 0 && entry->flowfs &&
		       strcmp(entry->point, path) == 0;
	bool chosen = search.daemon || search.nearest == NEAR_BY_RUN ||
		      (search.nearest == NEAR_BY_JOB && *meeting_job());
	if (on_host && search.daemon && channel_find_daemon(entry) == search.daemon)
		return 0;
	if (on_host && !chosen)
		return 0;
	if (search.count == 0) {
		int r = mounts_find_flowfs(typed, entry, error);
		if (r == 0 || !realpath(path, real))
			return r;
		search_private(&search, real);
		if (mounts_holding(real, entry) < 0 || !entry->flowfs)
			search_above(&search, real);
		if (search.count == 0)
			return r;
	}
	if (search.count > 1)
		return error_set(error, -ENOTUNIQ,
				 "%u runs %s %s, with the daemons %s: name one as /proc/PID/root%s",
				 search.count,
				 *private.socket ? "trace" : "have a private mount on",
				 private.point, search.pids, private.point);
	*entry = private;
	return 0;
}
