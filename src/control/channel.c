#include "control/channel.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

#define EVERY_UID " 4294967295" /* the length of a range in uid_map */
#define REPLY_LIMIT (256 * MIB)

void channel_prefix(char *prefix, size_t size, struct mount_identity identity)
{
	snprintf(prefix, size, "flowfs/%s/", identity_text(identity).text);
}

static socklen_t channel_address(struct sockaddr_un *address, const char *name)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "%s", name);
	return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

int channel_listen(const char *name)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	socklen_t length = channel_address(&address, name);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -errno;
	return take_fd(&fd);
}

/* Anybody can listen under a name like the daemon's, so the listener's uid decides. */
int channel_dial(const char *name, uid_t owner)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	socklen_t length = channel_address(&address, name);
	struct ucred peer;
	socklen_t peer_size = sizeof(peer);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, length) < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) < 0)
		return -errno;

	/* The socket of a killed daemon stays open while one of its threads is stuck. */
	if (peer.pid > 0 && proc_has_ended(peer.pid))
		return -ECONNREFUSED;
	return peer.uid == owner ? take_fd(&fd) : -EACCES;
}

/*
 * A daemon in a user namespace can tell only its owner from everybody else, so root calls as the
 * owner. A daemon of nobody also needs to be able to signal the caller: see connections.c.
 */
static int dial_daemon(const char *name, const struct mount_entry *entry)
{
	bool disguised =
		entry->viewer && geteuid() == 0 && entry->owner != 0 && seteuid(entry->owner) == 0;
	int fd = channel_dial(name, entry->owner);

	if (disguised && setresuid(-1, 0, entry->owner == OVERFLOW_UID ? entry->owner : 0) < 0)
		abort();
	return fd;
}

static const char *retired_name(char name[static 64], struct mount_identity identity)
{
	snprintf(name, 64, "flowfs-retired/%s", identity_text(identity).text);
	return name;
}

int channel_retire(struct mount_identity identity)
{
	char name[64];

	return channel_listen(retired_name(name, identity));
}

bool channel_is_retired(const struct mount_entry *entry)
{
	char name[64];
	AUTO_CLOSE int fd = channel_dial(retired_name(name, entry->identity), entry->owner);

	return fd >= 0;
}

int channel_each_name(const char *prefix, void (*visit)(const char *name, void *context),
		      void *context)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	if (!sockets)
		return -errno;

	/* Each accepted connection is listed under the listener's name too. */
	AUTO_JSON json_t *seen = json_object();
	AUTO_FREE char *line = NULL;
	for (size_t size = 0; getline(&line, &size, sockets) > 0;) {
		char *name = strstr(line, " @");
		if (!name || strncmp(name + 2, prefix, strlen(prefix)) != 0)
			continue;

		name += 2;
		name[strcspn(name, "\n")] = '\0';
		if (json_object_get(seen, name))
			continue;
		json_object_set_new_nocheck(seen, name, json_true());
		visit(name, context);
	}
	fclose(sockets);
	return 0;
}

struct dialling {
	const struct mount_entry *entry;
	int fd;
};

static void try_name(const char *name, void *context)
{
	struct dialling *dialling = context;

	if (dialling->fd >= 0)
		return;

	int r = dial_daemon(name, dialling->entry);
	if (r != -EACCES && r != -ECONNREFUSED)
		dialling->fd = r;
}

static int find_daemon(const struct mount_entry *entry)
{
	struct dialling dialling = {entry, -ECONNREFUSED};
	char prefix[64];

	if (*entry->socket)
		return channel_dial(entry->socket, entry->owner);
	channel_prefix(prefix, sizeof(prefix), entry->identity);
	return channel_each_name(prefix, try_name, &dialling) ?: dialling.fd;
}

int channel_connect(struct channel *channel, const struct mount_entry *entry, struct error *error)
{
	int fd = find_daemon(entry);

	*channel = (struct channel){.fd = MAX(fd, -1), .addressee = identity_text(entry->identity)};
	if (fd == -ECONNREFUSED && *entry->socket)
		return error_set(error, -ESRCH, "the run on %s has ended", entry->point);
	if (fd < 0 && !*entry->socket && !mounts_still_has(entry))
		return error_set(error, -ESRCH, "the mount on %s has ended", entry->point);
	if (fd == -ECONNREFUSED && channel_is_retired(entry))
		return error_set(error, -ESHUTDOWN,
				 "the mount on %s has ended, and goes as soon as it can be removed",
				 entry->point);
	if (fd == -ECONNREFUSED)
		return error_set(
			error, fd,
			"the mount on %s has no daemon that answers: flowfs unmount clears a dead one",
			entry->point);
	if (fd < 0)
		return error_set(error, fd, "cannot reach the daemon of %s: %s", entry->point,
				 strerror(-fd));
	return 0;
}

bool channel_is_offered(const struct mount_entry *entry)
{
	AUTO_CLOSE int fd = find_daemon(entry);

	return fd != -ECONNREFUSED;
}

/* If we are nobody in a user namespace, every stranger has our uid, but we cannot signal one. */
bool channel_needs_living_peers(void)
{
	AUTO_FREE char *map = NULL;

	return getuid() == OVERFLOW_UID &&
	       (proc_read_path("/proc/self/uid_map", &map) < 0 || !strstr(map, EVERY_UID));
}

bool channel_is_allowed(const struct ucred *peer)
{
	if (peer->uid != getuid())
		return peer->uid == 0;
	return !channel_needs_living_peers() || (peer->pid > 0 && kill(peer->pid, 0) == 0);
}

pid_t channel_peer(int fd)
{
	struct ucred peer = {0};

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer.pid;
}

pid_t channel_find_daemon(const struct mount_entry *entry)
{
	AUTO_CLOSE int fd = find_daemon(entry);

	return channel_peer(fd);
}

void channel_close(struct channel *channel)
{
	cleanup_close(&channel->fd);
	free(channel->input);
	*channel = CHANNEL_NONE;
}

int channel_send(struct channel *channel, json_t *message)
{
	AUTO_JSON json_t *owned = message;

	if (*channel->addressee.text)
		json_object_set_new(owned, "identity", json_string(channel->addressee.text));

	AUTO_FREE char *line = json_dumps(owned, JSON_COMPACT);
	if (!line)
		return -ENOMEM;

	/* Commands are far smaller than a socket's buffer. */
	size_t length = strlen(line) + 1;
	line[length - 1] = '\n';
	ssize_t sent = or_errno(send(channel->fd, line, length, MSG_NOSIGNAL | MSG_DONTWAIT));
	if (sent < 0)
		return (int)sent;
	return (size_t)sent == length ? 0 : -EMSGSIZE;
}

int channel_fill(struct channel *channel, size_t limit)
{
	if (channel->used == channel->size) {
		size_t size = MAX(channel->size * 2, 4 * KIB);
		char *larger = size > limit ? NULL : realloc(channel->input, size);
		if (!larger)
			return -EMSGSIZE;
		channel->input = larger;
		channel->size = size;
	}

	ssize_t got = recv(channel->fd, channel->input + channel->used,
			   channel->size - channel->used, MSG_DONTWAIT);
	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (got <= 0)
		return -EPIPE;
	channel->used += got;
	return 0;
}

int channel_next(struct channel *channel, json_t **message)
{
	char *end = channel->used ? memchr(channel->input, '\n', channel->used) : NULL;
	if (!end)
		return 0;

	AUTO_JSON json_t *parsed = json_loadb(channel->input, end - channel->input, 0, NULL);
	channel->used -= end + 1 - channel->input;
	memmove(channel->input, end + 1, channel->used);
	if (!json_is_object(parsed))
		return -EBADMSG;
	*message = json_incref(parsed);
	return 1;
}

int channel_receive(struct channel *channel, int64_t until_ns, json_t **message)
{
	for (;;) {
		int r = channel_next(channel, message);
		if (r != 0)
			return MIN(r, 0);

		struct timespec left = clock_timespec(MAX(until_ns - clock_now_ns(), 0));
		if (ppoll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, &left, NULL) == 0)
			return -ETIMEDOUT;
		r = channel_fill(channel, REPLY_LIMIT);
		if (r < 0)
			return r;
	}
}

bool message_is(const json_t *message, const char *event)
{
	return strcmp(member_text(message, "event"), event) == 0;
}

char *message_unpack_bytes(const json_t *message, const char *key, char *buffer, size_t size)
{
	size_t used = 0;

	for (const char *hex = member_text(message, key); hex[0] && hex[1] && used + 1 < size;
	     hex += 2)
		buffer[used++] = (char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16);
	buffer[used] = '\0';
	return buffer;
}
