#include "control/unmounted.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/text.h"
#include "control/channel.h"
#include "control/meeting.h"
#include "library/protocol.h"

#define PREFIX "flowfs/dir"

/* What follows the prefix, each in hexadecimal behind a slash. */
enum name_part {
	PART_OWNER,
	PART_TREE,
	PART_JOB,
	PART_RUN,
	PART_PATH,
	PART_TOKEN, /* random, so that nobody can take the name beforehand */
	PART_COUNT,
};

static uint64_t hash_of(const char *text)
{
	return hash_bytes(0, text, strlen(text));
}

static void fill_parts(uint64_t parts[PART_COUNT], const char *path, const char *span_socket)
{
	parts[PART_OWNER] = getuid();
	parts[PART_TREE] = (uint32_t)meeting_namespace();
	parts[PART_JOB] = hash_of(meeting_job());
	parts[PART_RUN] = hash_of(span_socket);
	parts[PART_PATH] = hash_of(path);
	parts[PART_TOKEN] = identity_random();
}

static struct mount_identity identity_of_hash(uint64_t hash)
{
	return (struct mount_identity){.serial = (uint32_t)hash};
}

struct mount_identity unmounted_identity(const char *path)
{
	return identity_of_hash(hash_of(path));
}

int unmounted_listen(const char *path, const char *span_socket)
{
	char name[SOCKET_NAME_MAX] = PREFIX;
	uint64_t parts[PART_COUNT];

	fill_parts(parts, path, span_socket);
	for (int i = 0; i < PART_COUNT; i++)
		text_append(name, sizeof(name), "/%" PRIx64, parts[i]);
	return channel_listen(name);
}

struct unmounted_search {
	const char *path;
	uint64_t ours[PART_COUNT];
	void (*visit)(const struct mount_entry *entry, enum nearness nearness, void *context);
	void *context;
};

static void consider(const char *name, void *context)
{
	const struct unmounted_search *search = context;
	const uint64_t *ours = search->ours;
	char *at = (char *)name + strlen(PREFIX);
	uint64_t parts[PART_COUNT];

	for (int i = 0; i < PART_COUNT; i++) {
		if (*at != '/')
			return;
		parts[i] = strtoull(at + 1, &at, 16);
	}

	enum nearness nearness = parts[PART_RUN] == ours[PART_RUN]   ? NEAR_BY_RUN
				 : parts[PART_JOB] == ours[PART_JOB] ? NEAR_BY_JOB
								     : NEAR_NOT;
	if ((search->path && parts[PART_PATH] != ours[PART_PATH]) ||
	    (ours[PART_OWNER] != 0 && parts[PART_OWNER] != ours[PART_OWNER]) ||
	    (nearness != NEAR_BY_RUN && parts[PART_TREE] != ours[PART_TREE]))
		return;

	struct mount_entry entry = {.identity = identity_of_hash(parts[PART_PATH]),
				    .owner = (uid_t)parts[PART_OWNER],
				    .flowfs = true};
	AUTO_CLOSE int fd = channel_dial(name, entry.owner);
	if (fd < 0)
		return;
	entry.viewer = channel_peer(fd);
	snprintf(entry.socket, sizeof(entry.socket), "%s", name);
	if (search->path)
		snprintf(entry.point, sizeof(entry.point), "%s", search->path);
	else
		snprintf(entry.point, sizeof(entry.point), "a run with --shortcut (pid %d)",
			 entry.viewer);
	search->visit(&entry, nearness, search->context);
}

void unmounted_each(const char *path,
		    void (*visit)(const struct mount_entry *entry, enum nearness nearness,
				  void *context),
		    void *context)
{
	struct unmounted_search search = {.path = path, .visit = visit, .context = context};

	fill_parts(search.ours, path ?: "", getenv(SPAN_SOCKET_VARIABLE) ?: "");
	channel_each_name(PREFIX "/", consider, &search);
}
