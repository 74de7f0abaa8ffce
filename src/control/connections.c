#include "control/connections.h"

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
#define MEETING_SOCKET 0 /* each other listening socket is a mount's */
#define SOCKET_COUNT (1 + MAX_DIRECTORIES)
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
	bool for_mount; /* came by a mount's socket */
	bool concluded; /* has been sent the conclusion */
	bool finished;  /* to be dropped */
};

struct connections {
	struct connections_hooks hooks;
	int wake_fd;
	int64_t accept_after_ns;

	/* Only the thread that polls adds and removes clients. */
	pthread_mutex_t lock;
	int sockets[SOCKET_COUNT]; /* that listen */
	char *conclusion;
	uint64_t last_id;
	size_t count;
	struct client clients[MAX_CLIENTS];
};

json_t *event_error(const char *text)
{
	return json_pack("{s:s,s:o}", "event", "error", "text", printable_json(text));
}

struct connections *connections_new(const struct connections_hooks *hooks)
{
	struct connections *connections = calloc(1, sizeof(*connections));
	if (!connections)
		return NULL;

	connections->hooks = *hooks;
	for (int slot = 0; slot < SOCKET_COUNT; slot++)
		connections->sockets[slot] = -1;
	connections->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_mutex_init(&connections->lock, NULL);
	if (connections->wake_fd >= 0)
		return connections;
	free(connections);
	return NULL;
}

static void client_close(struct client *client)
{
	channel_close(&client->channel);
	free(client->output);
}

int connections_open_socket(struct connections *connections, int fd)
{
	int slot = MEETING_SOCKET + 1;

	while (connections->sockets[slot] >= 0)
		slot++;
	connections->sockets[slot] = fd;
	return MIN(fd, 0);
}

int connections_open(struct connections *connections, struct mount_identity identity)
{
	char name[80];

	channel_prefix(name, sizeof(name), identity);
	text_append(name, sizeof(name), "%016" PRIx64, identity_random());
	return connections_open_socket(connections, channel_listen(name));
}

int connections_open_meeting(struct connections *connections, int fd)
{
	connections->sockets[MEETING_SOCKET] = fd;

	/* Clients look at who called listen() last, and the run that did so may soon be gone. */
	return (int)or_errno(listen(fd, SOMAXCONN));
}

int connections_adopt(struct connections *connections, int fd, enum role role)
{
	if (connections->count == MAX_CLIENTS) {
		close(fd);
		return -EMFILE;
	}

	pthread_mutex_lock(&connections->lock);
	connections->clients[connections->count++] = (struct client){
		.id = ++connections->last_id,
		.role = role,
		.channel.fd = fd,
		.heard_ns = clock_now_ns(),
	};
	pthread_mutex_unlock(&connections->lock);
	return 0;
}

void connections_set_role(struct connections *connections, uint64_t client, enum role role)
{
	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count; i++)
		if (connections->clients[i].id == client) {
			connections->clients[i].role = role;
			connections->clients[i].heard_ns = clock_now_ns();
		}
	pthread_mutex_unlock(&connections->lock);
}

unsigned connections_count(struct connections *connections, enum role role)
{
	unsigned count = 0;

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count; i++)
		count += connections->clients[i].role == role && !connections->clients[i].finished;
	pthread_mutex_unlock(&connections->lock);
	return count;
}

size_t connections_owner_pids(struct connections *connections, pid_t *pids, size_t most)
{
	size_t count = 0;

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count && count < most; i++)
		if (connections->clients[i].role == ROLE_OWNER && !connections->clients[i].finished)
			pids[count++] = channel_peer(connections->clients[i].channel.fd);
	pthread_mutex_unlock(&connections->lock);
	return count;
}

size_t connections_backlog(struct connections *connections)
{
	size_t most = 0;

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count; i++)
		if (connections->clients[i].role != ROLE_VISITOR)
			most = MAX(most, connections->clients[i].output_used);
	pthread_mutex_unlock(&connections->lock);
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
static void deliver(struct connections *connections, uint64_t client, size_t owners,
		    json_t *message)
{
	AUTO_JSON json_t *owned = message;
	AUTO_FREE char *line = json_dumps(owned, JSON_COMPACT);

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; line && i < connections->count; i++) {
		struct client *each = &connections->clients[i];
		bool hears = each->role == ROLE_OWNER && !each->finished && owners > 0;

		owners -= hears;
		if (client ? each->id == client : hears || each->role == ROLE_WATCHER)
			queue_line(each, line);
	}
	pthread_mutex_unlock(&connections->lock);
	eventfd_write(connections->wake_fd, 1);
}

void connections_send(struct connections *connections, uint64_t client, json_t *message)
{
	deliver(connections, client, 0, message);
}

void connections_broadcast(struct connections *connections, json_t *message)
{
	deliver(connections, 0, MAX_CLIENTS, message);
}

void connections_relay(struct connections *connections, json_t *message)
{
	deliver(connections, 0, 1, message);
}

void connections_conclude(struct connections *connections, json_t *message)
{
	AUTO_JSON json_t *owned = message;

	pthread_mutex_lock(&connections->lock);
	connections->conclusion = json_dumps(owned, JSON_COMPACT);
	for (size_t i = 0; connections->conclusion && i < connections->count; i++) {
		struct client *each = &connections->clients[i];

		each->concluded = each->role != ROLE_VISITOR;
		if (each->concluded)
			queue_line(each, connections->conclusion);
	}
	pthread_mutex_unlock(&connections->lock);
	eventfd_write(connections->wake_fd, 1);
}

static void finish(struct connections *connections, struct client *client, const char *reason)
{
	if (reason)
		connections_send(connections, client->id, event_error(reason));
	pthread_mutex_lock(&connections->lock);
	client->finished = true;
	pthread_mutex_unlock(&connections->lock);
}

/* A visitor that asks on without reading would cost time and memory for nothing. */
static bool is_behind(struct connections *connections, const struct client *client)
{
	pthread_mutex_lock(&connections->lock);
	bool behind = client->role == ROLE_VISITOR && client->output_used > 0;
	pthread_mutex_unlock(&connections->lock);
	return behind;
}

static void hear(struct connections *connections, struct client *client)
{
	int filled = channel_fill(&client->channel, COMMAND_LIMIT);
	json_t *message;
	int r;

	while ((r = channel_next(&client->channel, &message)) > 0) {
		AUTO_JSON json_t *owned = message;

		if (is_behind(connections, client)) {
			finish(connections, client, "too many replies are unread");
			return;
		}
		client->heard_ns = clock_now_ns();
		connections->hooks.command(connections->hooks.context, client->id, owned);
	}
	if (r < 0)
		finish(connections, client, "a control message must be a JSON object on one line");
	else if (filled < 0)
		finish(connections, client,
		       filled == -EMSGSIZE ? "a control message may have 64 KiB at most" : NULL);
}

/* So that idle connections can never keep a new one out. */
static void make_room(struct connections *connections)
{
	struct client *quietest = NULL;

	if (connections_count(connections, ROLE_VISITOR) < MAX_VISITORS)
		return;
	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count; i++) {
		struct client *each = &connections->clients[i];

		if (each->role == ROLE_VISITOR && !each->finished &&
		    (!quietest || each->heard_ns < quietest->heard_ns))
			quietest = each;
	}
	pthread_mutex_unlock(&connections->lock);
	if (quietest)
		finish(connections, quietest, "too many connections");
}

/* Returns whether anybody was waiting to connect. */
static bool admit(struct connections *connections, int slot)
{
	int fd = accept4(connections->sockets[slot], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0) {
		connections->accept_after_ns =
			errno == EAGAIN ? 0 : clock_now_ns() + ACCEPT_PAUSE_NS;
		return false;
	}

	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    !channel_is_allowed(&peer)) {
		struct channel stranger = {.fd = fd};

		channel_send(
			&stranger,
			event_error(
				"permission denied: only the mount's owner and root may control it"));
		channel_close(&stranger);
		return true;
	}
	make_room(connections);
	if (connections_adopt(connections, fd, ROLE_VISITOR) == 0)
		connections->clients[connections->count - 1].for_mount = slot != MEETING_SOCKET;
	return true;
}

void connections_close(struct connections *connections)
{
	/* Whoever has connected already would take a reset for the daemon's death. */
	for (int slot = 0; slot < SOCKET_COUNT; slot++) {
		if (slot != MEETING_SOCKET && shutdown(connections->sockets[slot], SHUT_RD) == 0)
			while (admit(connections, slot))
				;
		cleanup_close(&connections->sockets[slot]);
		connections->sockets[slot] = -1;
	}
	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; connections->conclusion && i < connections->count; i++)
		if (connections->clients[i].for_mount && !connections->clients[i].concluded)
			queue_line(&connections->clients[i], connections->conclusion);
	pthread_mutex_unlock(&connections->lock);
}

void connections_drop_all(struct connections *connections)
{
	pthread_mutex_lock(&connections->lock);
	while (connections->count > 0)
		client_close(&connections->clients[--connections->count]);
	pthread_mutex_unlock(&connections->lock);
}

/* Returns whether an owner was among those dropped. */
static bool sweep(struct connections *connections)
{
	int64_t now_ns = clock_now_ns();
	bool owner_left = false;
	size_t kept = 0;

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < connections->count; i++) {
		struct client *client = &connections->clients[i];

		push_output(client);
		if (client->finished ||
		    (client->role == ROLE_VISITOR && now_ns - client->heard_ns > VISIT_NS)) {
			owner_left |= client->role == ROLE_OWNER;
			client_close(client);
		} else {
			connections->clients[kept++] = *client;
		}
	}
	connections->count = kept;
	pthread_mutex_unlock(&connections->lock);
	return owner_left;
}

void connections_poll(struct connections *connections, struct pollfd *others, size_t count,
		      int timeout_ms)
{
	struct pollfd fds[MAX_CLIENTS + SOCKET_COUNT + 1 + MAX_OTHERS];
	size_t clients = connections->count;
	size_t first_other = clients + SOCKET_COUNT + 1;
	bool accepting = clock_now_ns() >= connections->accept_after_ns;

	pthread_mutex_lock(&connections->lock);
	for (size_t i = 0; i < clients; i++) {
		const struct client *client = &connections->clients[i];

		fds[i] = (struct pollfd){client->channel.fd,
					 (short)(POLLIN | (client->output_used ? POLLOUT : 0)), 0};
	}
	pthread_mutex_unlock(&connections->lock);
	for (int slot = 0; slot < SOCKET_COUNT; slot++)
		fds[clients + slot] =
			(struct pollfd){accepting ? connections->sockets[slot] : -1, POLLIN, 0};
	fds[clients + SOCKET_COUNT] = (struct pollfd){connections->wake_fd, POLLIN, 0};
	for (size_t i = 0; i < count; i++)
		fds[first_other + i] = (struct pollfd){others[i].fd, others[i].events, 0};

	if (timeout_ms < 0 && (!accepting || connections_count(connections, ROLE_VISITOR) > 0))
		timeout_ms = (int)(ACCEPT_PAUSE_NS / NS_PER_MS);
	poll(fds, first_other + count, timeout_ms);

	eventfd_t ignored;
	eventfd_read(connections->wake_fd, &ignored);
	for (size_t i = 0; i < count; i++)
		others[i].revents = fds[first_other + i].revents;
	for (size_t i = 0; i < clients; i++)
		if (fds[i].revents & ~POLLOUT)
			hear(connections, &connections->clients[i]);
	for (int slot = 0; slot < SOCKET_COUNT; slot++)
		if (fds[clients + slot].revents && connections->sockets[slot] >= 0)
			admit(connections, slot);
	if (sweep(connections))
		connections->hooks.owner_left(connections->hooks.context);
}
