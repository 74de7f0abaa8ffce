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

static uintmax_t own_namespace(void)
{
	struct stat namespace = {0};

	stat("/proc/self/ns/mnt", &namespace);
	return namespace.st_ino;
}

/* By the paths' text, since resolving them could hang. */
int meeting_name(struct place *place, const char *const *mountpoints, int count,
		 const json_t *terms)
{
	uint64_t hash = own_namespace();

	for (int i = 0; i < count; i++) {
		char tidy[PATH_MAX];

		int r = path_tidy(mountpoints[i], tidy);
		if (r < 0)
			return r;
		hash = hash_text(hash, tidy);
	}
	if (!terms) {
		snprintf(place->name, sizeof(place->name), "flowfs/run/%u/%016" PRIx64, getuid(),
			 hash);
		return 0;
	}

	AUTO_FREE char *text = json_dumps(terms, JSON_SORT_KEYS);
	if (!text)
		return -ENOMEM;
	snprintf(place->name, sizeof(place->name), PRIVATE_PREFIX "%u/%016" PRIx64 "/%016" PRIx64,
		 own_namespace(), getuid(), hash_text(0, meeting_job()),
		 hash_text(hash_text(hash, text), meeting_step()));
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

void meeting_each_private(void (*visit)(pid_t daemon, bool our_job, void *context), void *context)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	if (!sockets)
		return;

	/* Each accepted connection is listed under the listener's name too. */
	AUTO_JSON json_t *seen = json_object();
	AUTO_FREE char *line = NULL;
	char prefix[64];
	size_t length = snprintf(prefix, sizeof(prefix), " @" PRIVATE_PREFIX, own_namespace());
	for (size_t size = 0; getline(&line, &size, sockets) > 0;) {
		char *name = strstr(line, prefix);
		if (!name)
			continue;

		char *rest;
		uid_t owner = (uid_t)strtoul(name + length, &rest, 10);
		name[strcspn(name, "\n")] = '\0';
		if (*rest != '/' || (getuid() != 0 && getuid() != owner) ||
		    json_object_get(seen, name))
			continue;

		AUTO_CLOSE int fd = channel_dial(name + 2, owner);
		pid_t daemon = channel_peer(fd);
		json_object_set_new_nocheck(seen, name, json_true());
		if (daemon > 0)
			visit(daemon, strtoull(rest + 1, NULL, 16) == hash_text(0, meeting_job()),
			      context);
	}
	fclose(sockets);
}
