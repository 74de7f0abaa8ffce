#include "daemon/fs/shortcut.h"

#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/shortcut/collector.h"

#define LOWEST_TAG (UINT32_C(1) << 30) /* every filesystem allows offsets of twice that */

static const char *path_of(void *file, char *buffer, bool *deleted)
{
	const struct handle *handle = file;
	struct nodes *nodes = &handle->fs->nodes;

	nodes_lock(nodes);
	const char *path = names_path(nodes, handle->node, handle->alias, NULL, buffer);
	*deleted = handle->node->aliases && handle->node->aliases->gone;
	nodes_unlock(nodes);
	return path;
}

void shortcut_withdraw(struct handle *handle, bool wait)
{
	uint32_t grant = handle->grant ? atomic_exchange(&handle->grant, 0) : 0;

	if (grant)
		collector_withdraw(handle->fs->collector, grant);
	if (grant && wait)
		collector_await(handle->fs->collector, grant, NULL);
}

void shortcut_catch_up(const struct handle *handle)
{
	if (handle->grant)
		collector_catch_up(handle->fs->collector);
}

/* Needs the table's lock. */
static struct handle *find_granted(const struct node *node)
{
	struct handle *handle;

	LIST_FOREACH(handle, &node->handles, link)
		if (handle->grant)
			break;
	return handle;
}

/* A grant stays on its handle until its transfers are over, so that a second recall waits too. */
void shortcut_recall(struct fs *fs, struct node *node, const atomic_bool *give_up)
{
	while (fs->collector && !(give_up && *give_up)) {
		nodes_lock(&fs->nodes);
		struct handle *handle = find_granted(node);
		uint32_t grant = handle ? handle->grant : 0;
		if (handle)
			handle->references++;
		nodes_unlock(&fs->nodes);
		if (!handle)
			return;

		collector_withdraw(fs->collector, grant);
		collector_await(fs->collector, grant, give_up);
		atomic_compare_exchange_strong(&handle->grant, &grant, 0);
		handle_put_promptly(fs, handle);
	}
}

static int send_descriptors(const struct grant_request *request, const int *fds, size_t count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(SENT_COUNT * sizeof(int))] = {0};
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = sizeof(sa_family_t) + request->name_length,
		.msg_iov = &(struct iovec){(void *)&request->cookie, sizeof(request->cookie)},
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = CMSG_SPACE(count * sizeof(int)),
	};
	struct cmsghdr *rights = (struct cmsghdr *)control;

	*rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
				   .cmsg_level = SOL_SOCKET,
				   .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(rights), fds, count * sizeof(int));
	memcpy(address.sun_path, request->name, request->name_length);

	AUTO_CLOSE int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return sender < 0 || sendmsg(sender, &message, MSG_DONTWAIT) < 0 ? -errno : 0;
}

/* The descriptor has the caller's flags, and keeps them until the grant is withdrawn. */
static int grant_entered(struct handle *handle, struct grant_request *request)
{
	struct granted_file file = {handle, handle->flow, path_of};
	uint32_t random = 0;

	pthread_mutex_lock(&handle->gate);
	if (!handle->tag && getrandom(&random, sizeof(random), GRND_NONBLOCK) > 0)
		handle->tag = LOWEST_TAG + random % LOWEST_TAG;
	request->tag = handle->tag;
	bool tagged = handle->tag && lseek(handle->fd, handle->tag, SEEK_SET) >= 0;
	if (tagged && !handle->grant)
		handle->grant = collector_grant(handle->fs->collector, &file);
	request->grant = handle->grant;
	pthread_mutex_unlock(&handle->gate);

	/* Only now: a recall marks the file first, and then looks for grants. */
	if (handle->contents->paged)
		shortcut_recall(handle->fs, handle->node, NULL);
	return tagged && handle->grant ? 0 : -EBUSY;
}

static int grant(struct handle *handle, pid_t tid, struct grant_request *request)
{
	struct collector *collector = handle->fs->collector;

	if (tid <= 0 || request->name_length > sizeof(request->name) || request->name[0] != '\0')
		return -EINVAL;
	if (handle->contents->paged)
		return -EBUSY;

	int r = handle_try_enter(handle, request->flags);
	if (r < 0)
		return r;
	r = grant_entered(handle, request);
	handle_leave(handle);
	if (r < 0)
		return r;

	AUTO_CLOSE int queue = request->wants_queue ? collector_add_thread(collector, tid) : -1;
	const int fds[] = {handle->fd, collector_board_fd(collector), queue};
	if (request->wants_queue && queue < 0)
		return queue;
	return send_descriptors(request, fds, request->wants_queue ? SENT_COUNT : SENT_QUEUE);
}

bool shortcut_answer(fuse_req_t fuse, struct handle *handle, unsigned command, const void *input,
		     size_t input_size)
{
	pid_t tid = fuse_req_ctx(fuse)->pid;
	union {
		struct grant_request grant;
		struct fault_request fault;
	} argument;
	int r = 0;

	if (!handle->fs->collector || !handle->contents || input_size != _IOC_SIZE(command) ||
	    (command != SHORTCUT_GRANT && command != SHORTCUT_FAULT && command != SHORTCUT_RECALL))
		return false;

	if (input_size > 0)
		memcpy(&argument, input, input_size);
	if (command == SHORTCUT_GRANT) {
		r = grant(handle, tid, &argument.grant);
	} else if (command == SHORTCUT_FAULT) {
		collector_choose_fault(handle->fs->collector, handle->grant, tid, &argument.fault);
	} else {
		handle->contents->paged = true;
		shortcut_recall(handle->fs, handle->node, NULL);
	}
	if (r < 0)
		fuse_reply_err(fuse, -r);
	else
		fuse_reply_ioctl(fuse, 0, &argument, input_size);
	return true;
}
