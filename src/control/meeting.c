#include "control/meeting.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "control/channel.h"

#define PRIVATE_PREFIX "flowfs/private/%ju/"

const char *meeting_job(void)
{
	static const char *const names[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
					    "FLUX_JOB_ID"};

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		const char *job = getenv(names[i]);

		if (job && *job)
			return job;
	}
	return "";
}

const char *meeting_step(void)
{
	const char *step = getenv("SLURM_STEP_ID");

	return step ? step : "";
}

static uint64_t hash_text(uint64_t seed, const char *text)
{
	return hash_bytes(seed, text, strlen(text));
}

uintmax_t meeting_namespace(void)
{
	struct stat namespace = {0};

	stat("/proc/self/ns/mnt", &namespace);
	return namespace.st_ino;
}

/* By the paths' text, since resolving them could hang. */
int meeting_name(struct place *place, const char *const *mountpoints, int count,
		 const json_t *terms, bool private)
{
	uint64_t hash = meeting_namespace();

	for (int i = 0; i < count; i++) {
		char tidy[PATH_MAX];

		int r = path_tidy(mountpoints[i], tidy);
		if (r < 0)
			return r;
		hash = hash_text(hash, tidy);
	}
	if (terms) {
		AUTO_FREE char *text = json_dumps(terms, JSON_SORT_KEYS);

		if (!text)
			return -ENOMEM;
		hash = hash_text(hash_text(hash_text(hash, text), meeting_job()), meeting_step());
	}
	if (private)
		snprintf(place->name, sizeof(place->name),
			 PRIVATE_PREFIX "%u/%016" PRIx64 "/%016" PRIx64, meeting_namespace(),
			 getuid(), hash_text(0, meeting_job()), hash);
	else
		snprintf(place->name, sizeof(place->name), "flowfs/run/%u/%016" PRIx64, getuid(),
			 hash);
	return 0;
}

int meeting_attend(const struct place *place, bool *first)
{
	int r = channel_listen(place->name);

	*first = r >= 0;
	if (r != -EADDRINUSE)
		return r;

	/* It has just gone, or is not listening yet. */
	r = channel_dial(place->name, getuid());
	return r == -ECONNREFUSED ? -EAGAIN : r;
}

bool meeting_is_held(const struct place *place)
{
	AUTO_CLOSE int fd = channel_dial(place->name, getuid());

	return fd >= 0;
}

struct private_tour {
	char prefix[64];
	void (*visit)(pid_t daemon, bool our_job, void *context);
	void *context;
};

static void visit_place(const char *name, void *context)
{
	const struct private_tour *tour = context;
	char *rest;
	uid_t owner = (uid_t)strtoul(name + strlen(tour->prefix), &rest, 10);

	if (*rest != '/' || (getuid() != 0 && getuid() != owner))
		return;

	AUTO_CLOSE int fd = channel_dial(name, owner);
	pid_t daemon = channel_peer(fd);
	if (daemon > 0)
		tour->visit(daemon, strtoull(rest + 1, NULL, 16) == hash_text(0, meeting_job()),
			    tour->context);
}

void meeting_each_private(void (*visit)(pid_t daemon, bool our_job, void *context), void *context)
{
	struct private_tour tour = {.visit = visit, .context = context};

	snprintf(tour.prefix, sizeof(tour.prefix), PRIVATE_PREFIX, meeting_namespace());
	channel_each_name(tour.prefix, visit_place, &tour);
}
