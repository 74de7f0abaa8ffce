#include "control/listener.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/config.h"

#define MAX_CLIENTS 1024
#define MAX_VISITORS 32
#define MAX_OTHERS 4
#define DOOR_MEETING 0 /* each other door is a mount's */
#define DOOR_COUNT (1 + MAX_DIRECTORIES)
#define COMMAND_LIMIT (64 * KIB)
#define BACKLOG_LIMIT (64 * MIB)
#define VISIT_NS (5 * NS_PER_S)
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)

struct client {
	uint64_t id;
	enum role role;
	struct channel channel; /* its input belongs to the thread that polls */
	int64_t heard_ns;
	char *output;
	size_t output_used;
	bool for_mount; /* came by a mount's door */
	bool concluded; /* has been sent the conclusion */
	bool finished;  /* to be dropped */
};

struct listener {
	struct listener_hooks hooks;
	int wake_fd;
	int64_t accept_after_ns;

	/* Only the thread that polls adds and removes clients. */
	pthread_mutex_t lock;
	int doors[DOOR_COUNT]; /* listening sockets */
	char *conclusion;
	uint64_t last_id;
	size_t count;
	struct client clients[MAX_CLIENTS];
};

json_t *event_error(const char *text)
{
	return json_pack("{s:s,s:o}", "event", "error", "text", printable_json(text));
}

struct listener *listener_new(const struct listener_hooks *hooks)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	if (!listener)
		return NULL;

	listener->hooks = *hooks;
	for (int door = 0; door < DOOR_COUNT; door++)
		listener->doors[door] = -1;
	listener->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_mutex_init(&listener->lock, NULL);
	if (listener->wake_fd >= 0)
		return listener;
	free(listener);
	return NULL;
}

static void client_close(struct client *client)
{
	channel_close(&client->channel);
	free(client->output);
}

int listener_open(struct listener *listener, struct mount_identity identity)
{
	int door = DOOR_MEETING + 1;
	char name[80];

	while (listener->doors[door] >= 0)
		door++;
	channel_prefix(name, sizeof(name), identity);
	text_append(name, sizeof(name), "%016" PRIx64, identity_random());
	listener->doors[door] = channel_listen(name);
	return MIN(listener->doors[door], 0);
}

int listener_open_meeting(struct listener *listener, int fd)
{
	listener->doors[DOOR_MEETING] = fd;

	/* Clients look at who called listen() last, and the run that did so may soon be gone. */
	return (int)or_errno(listen(fd, SOMAXCONN));
}

int listener_adopt(struct listener *listener, int fd, enum role role)
{
	if (listener->count == MAX_CLIENTS) {
		close(fd);
		return -EMFILE;
	}

	pthread_mutex_lock(&listener->lock);
	listener->clients[listener->count++] = (struct client){
		.id = ++listener->last_id,
		.role = role,
		.channel.fd = fd,
		.heard_ns = clock_now_ns(),
	};
	pthread_mutex_unlock(&listener->lock);
	return 0;
}

void listener_set_role(struct listener *listener, uint64_t client, enum role role)
{
	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count; i++)
		if (listener->clients[i].id == client) {
			listener->clients[i].role = role;
			listener->clients[i].heard_ns = clock_now_ns();
		}
	pthread_mutex_unlock(&listener->lock);
}

unsigned listener_count(struct listener *listener, enum role role)
{
	unsigned count = 0;

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count; i++)
		count += listener->clients[i].role == role && !listener->clients[i].finished;
	pthread_mutex_unlock(&listener->lock);
	return count;
}

size_t listener_owner_pids(struct listener *listener, pid_t *pids, size_t most)
{
	size_t count = 0;

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count && count < most; i++)
		if (listener->clients[i].role == ROLE_OWNER && !listener->clients[i].finished)
			pids[count++] = channel_peer(listener->clients[i].channel.fd);
	pthread_mutex_unlock(&listener->lock);
	return count;
}

size_t listener_backlog(struct listener *listener)
{
	size_t most = 0;

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count; i++)
		if (listener->clients[i].role != ROLE_VISITOR)
			most = MAX(most, listener->clients[i].output_used);
	pthread_mutex_unlock(&listener->lock);
	return most;
}

/* Needs the lock, as does the next. */
static void push_output(struct client *client)
{
	if (client->output_used == 0)
		return;

	ssize_t sent = send(client->channel.fd, client->output, client->output_used,
			    MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent > 0) {
		client->output_used -= sent;
		memmove(client->output, client->output + sent, client->output_used);
	} else if (errno != EAGAIN && errno != EINTR) {
		client->output_used = 0;
	}
}

static void queue_line(struct client *client, const char *line)
{
	size_t length = strlen(line);
	size_t size = client->output_used + length + 1;
	char *output = size > BACKLOG_LIMIT ? NULL : realloc(client->output, size);

	if (!output) {
		client->finished = true;
		return;
	}
	memcpy(output + client->output_used, line, length + 1);
	output[size - 1] = '\n';
	client->output = output;
	client->output_used = size;
	push_output(client);
}

/* To CLIENT, or if that is 0 to all watchers and the first OWNERS owners. */
static void deliver(struct listener *listener, uint64_t client, size_t owners, json_t *message)
{
	AUTO_JSON json_t *owned = message;
	AUTO_FREE char *line = json_dumps(owned, JSON_COMPACT);

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; line && i < listener->count; i++) {
		struct client *each = &listener->clients[i];
		bool hears = each->role == ROLE_OWNER && !each->finished && owners > 0;

		owners -= hears;
		if (client ? each->id == client : hears || each->role == ROLE_WATCHER)
			queue_line(each, line);
	}
	pthread_mutex_unlock(&listener->lock);
	eventfd_write(listener->wake_fd, 1);
}

void listener_send(struct listener *listener, uint64_t client, json_t *message)
{
	deliver(listener, client, 0, message);
}

void listener_broadcast(struct listener *listener, json_t *message)
{
	deliver(listener, 0, MAX_CLIENTS, message);
}

void listener_relay(struct listener *listener, json_t *message)
{
	deliver(listener, 0, 1, message);
}

void listener_conclude(struct listener *listener, json_t *message)
{
	AUTO_JSON json_t *owned = message;

	pthread_mutex_lock(&listener->lock);
	listener->conclusion = json_dumps(owned, JSON_COMPACT);
	for (size_t i = 0; listener->conclusion && i < listener->count; i++) {
		struct client *each = &listener->clients[i];

		each->concluded = each->role != ROLE_VISITOR;
		if (each->concluded)
			queue_line(each, listener->conclusion);
	}
	pthread_mutex_unlock(&listener->lock);
	eventfd_write(listener->wake_fd, 1);
}

static void finish(struct listener *listener, struct client *client, const char *reason)
{
	if (reason)
		listener_send(listener, client->id, event_error(reason));
	pthread_mutex_lock(&listener->lock);
	client->finished = true;
	pthread_mutex_unlock(&listener->lock);
}

/* A visitor that asks on without reading would cost time and memory for nothing. */
static bool is_behind(struct listener *listener, const struct client *client)
{
	pthread_mutex_lock(&listener->lock);
	bool behind = client->role == ROLE_VISITOR && client->output_used > 0;
	pthread_mutex_unlock(&listener->lock);
	return behind;
}

static void hear(struct listener *listener, struct client *client)
{
	int filled = channel_fill(&client->channel, COMMAND_LIMIT);
	json_t *message;
	int r;

	while ((r = channel_next(&client->channel, &message)) > 0) {
		AUTO_JSON json_t *owned = message;

		if (is_behind(listener, client)) {
			finish(listener, client, "too many replies are unread");
			return;
		}
		client->heard_ns = clock_now_ns();
		listener->hooks.command(listener->hooks.context, client->id, owned);
	}
	if (r < 0)
		finish(listener, client, "a control message must be a JSON object on one line");
	else if (filled < 0)
		finish(listener, client,
		       filled == -EMSGSIZE ? "a control message may have 64 KiB at most" : NULL);
}

/* So that idle connections can never keep a new one out. */
static void make_room(struct listener *listener)
{
	struct client *quietest = NULL;

	if (listener_count(listener, ROLE_VISITOR) < MAX_VISITORS)
		return;
	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count; i++) {
		struct client *each = &listener->clients[i];

		if (each->role == ROLE_VISITOR && !each->finished &&
		    (!quietest || each->heard_ns < quietest->heard_ns))
			quietest = each;
	}
	pthread_mutex_unlock(&listener->lock);
	if (quietest)
		finish(listener, quietest, "too many connections");
}

/* If we are nobody in a user namespace, every stranger has our uid, but we cannot signal one. */
static bool is_allowed(const struct ucred *peer)
{
	if (peer->uid != getuid())
		return peer->uid == 0;
	return peer->uid != OVERFLOW_UID || (peer->pid > 0 && kill(peer->pid, 0) == 0);
}

/* Returns whether anybody was at the door. */
static bool admit(struct listener *listener, int door)
{
	int fd = accept4(listener->doors[door], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0) {
		listener->accept_after_ns = errno == EAGAIN ? 0 : clock_now_ns() + ACCEPT_PAUSE_NS;
		return false;
	}

	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || !is_allowed(&peer)) {
		struct channel stranger = {.fd = fd};

		channel_send(
			&stranger,
			event_error(
				"permission denied: only the mount's owner and root may control it"));
		channel_close(&stranger);
		return true;
	}
	make_room(listener);
	if (listener_adopt(listener, fd, ROLE_VISITOR) == 0)
		listener->clients[listener->count - 1].for_mount = door != DOOR_MEETING;
	return true;
}

void listener_shut(struct listener *listener)
{
	/* Whoever has connected already would take a reset for the daemon's death. */
	for (int door = 0; door < DOOR_COUNT; door++) {
		if (door != DOOR_MEETING && shutdown(listener->doors[door], SHUT_RD) == 0)
			while (admit(listener, door))
				;
		cleanup_close(&listener->doors[door]);
		listener->doors[door] = -1;
	}
}

void listener_close(struct listener *listener)
{
	listener_shut(listener);
	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; listener->conclusion && i < listener->count; i++)
		if (listener->clients[i].for_mount && !listener->clients[i].concluded)
			queue_line(&listener->clients[i], listener->conclusion);
	pthread_mutex_unlock(&listener->lock);
}

/* Returns whether an owner was among those dropped. */
static bool sweep(struct listener *listener)
{
	int64_t now_ns = clock_now_ns();
	bool owner_left = false;
	size_t kept = 0;

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < listener->count; i++) {
		struct client *client = &listener->clients[i];

		push_output(client);
		if (client->finished ||
		    (client->role == ROLE_VISITOR && now_ns - client->heard_ns > VISIT_NS)) {
			owner_left |= client->role == ROLE_OWNER;
			client_close(client);
		} else {
			listener->clients[kept++] = *client;
		}
	}
	listener->count = kept;
	pthread_mutex_unlock(&listener->lock);
	return owner_left;
}

void listener_poll(struct listener *listener, struct pollfd *others, size_t count, int timeout_ms)
{
	struct pollfd fds[MAX_CLIENTS + DOOR_COUNT + 1 + MAX_OTHERS];
	size_t clients = listener->count;
	size_t first_other = clients + DOOR_COUNT + 1;
	bool accepting = clock_now_ns() >= listener->accept_after_ns;

	pthread_mutex_lock(&listener->lock);
	for (size_t i = 0; i < clients; i++) {
		const struct client *client = &listener->clients[i];

		fds[i] = (struct pollfd){client->channel.fd,
					 (short)(POLLIN | (client->output_used ? POLLOUT : 0)), 0};
	}
	pthread_mutex_unlock(&listener->lock);
	for (int door = 0; door < DOOR_COUNT; door++)
		fds[clients + door] =
			(struct pollfd){accepting ? listener->doors[door] : -1, POLLIN, 0};
	fds[clients + DOOR_COUNT] = (struct pollfd){listener->wake_fd, POLLIN, 0};
	for (size_t i = 0; i < count; i++)
		fds[first_other + i] = (struct pollfd){others[i].fd, others[i].events, 0};

	if (timeout_ms < 0 && (!accepting || listener_count(listener, ROLE_VISITOR) > 0))
		timeout_ms = (int)(ACCEPT_PAUSE_NS / NS_PER_MS);
	poll(fds, first_other + count, timeout_ms);

	eventfd_t ignored;
	eventfd_read(listener->wake_fd, &ignored);
	for (size_t i = 0; i < count; i++)
		others[i].revents = fds[first_other + i].revents;
	for (size_t i = 0; i < clients; i++)
		if (fds[i].revents & ~POLLOUT)
			hear(listener, &listener->clients[i]);
	for (int door = 0; door < DOOR_COUNT; door++)
		if (fds[clients + door].revents && listener->doors[door] >= 0)
			admit(listener, door);
	if (sweep(listener))
		listener->hooks.owner_left(listener->hooks.context);
}
