#include "library/shortcut/grants.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/util.h"

#define HELD 256
#define MOST_DEVICES 64
#define REFUSALS 1000
#define HIGHEST_BASE 16384 /* a larger table of descriptors would slow every fork */
#define VACATE_NS NS_PER_S
#define CHANGING (-1)

/* What a process has of one daemon. */
struct mounted {
	uint64_t device;
	const struct board *_Atomic board;
};

/* A library in other people's programs has nowhere else to keep these. */
static struct mounted mounts[MOST_DEVICES];
static size_t mount_count;
static struct held_grant held[HELD];
static atomic_bool holds_any;
static atomic_int tight_limit; /* on open files, if ours had to go below it */
static atomic_bool crowded;    /* the program has come halfway to that, so we take no more */
static atomic_flag raising_limit = ATOMIC_FLAG_INIT;
static pthread_key_t thread_end;
static _Atomic pid_t *process_id; /* in a page that a fork, however it is made, leaves empty */

static _Thread_local struct {
	pid_t pid;
	struct queue *queue;
	const struct board *board; /* of the daemon that reads it */
} thread;

static void drop_queue(void *unused)
{
	struct queue *queue = thread.queue;

	(void)unused;
	thread.queue = NULL;
	if (queue)
		munmap(queue, sizeof(*queue));
}

static void *map(size_t size, int protection, int flags, int fd)
{
	long address = syscall(SYS_mmap, NULL, size, protection, flags, fd, 0);

	return address == -1 ? NULL : (void *)address;
}

void grants_init(void)
{
	char *list = getenv(SHORTCUT_DEVICES);
	size_t count = 0;

	process_id =
		map(sizeof(*process_id), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (!list || !process_id ||
	    madvise((void *)process_id, sizeof(*process_id), MADV_WIPEONFORK) < 0 ||
	    pthread_key_create(&thread_end, drop_queue) != 0)
		return;

	*process_id = getpid();
	do
		mounts[count++].device = strtoull(list, &list, 10);
	while (*list++ == ',' && count < MOST_DEVICES);
	mount_count = count;
}

static struct mounted *find_mount(uint64_t device)
{
	for (size_t i = 0; i < mount_count; i++)
		if (mounts[i].device == device)
			return &mounts[i];
	return NULL;
}

static uint64_t device_of(const struct statx *file)
{
	return makedev(file->stx_dev_major, file->stx_dev_minor);
}

bool grants_is_ours(int fd, struct statx *file)
{
	return mount_count > 0 && fd >= 0 &&
	       syscall(SYS_statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		       STATX_TYPE | STATX_INO | STATX_SIZE, file) == 0 &&
	       S_ISREG(file->stx_mode) && find_mount(device_of(file));
}

/* After a fork the grants hold, but their users were other threads, and the queue is the parent's.
 */
static bool follow_fork(void)
{
	pid_t pid = 0;

	if (*process_id == 0 && atomic_compare_exchange_strong(process_id, &pid, CHANGING)) {
		for (size_t i = 0; i < HELD; i++)
			if (atomic_exchange(&held[i].users, 0) == CHANGING)
				held[i].id = 0;
		atomic_flag_clear(&raising_limit);
		*process_id = getpid();
	}
	pid = *process_id;
	if (pid != CHANGING && thread.pid != pid) {
		drop_queue(NULL);
		thread.pid = pid;
	}
	return pid != CHANGING;
}

/* The child of a vfork() has our memory, but descriptors of its own. */
static bool may_change(void)
{
	return follow_fork() && *process_id == getpid();
}

static bool begin_change(struct held_grant *grant)
{
	return atomic_compare_exchange_strong(&grant->users, &(int){0}, CHANGING);
}

static bool begin_use(struct held_grant *grant)
{
	int users = grant->users;

	while (users != CHANGING)
		if (atomic_compare_exchange_weak(&grant->users, &users, users + 1))
			return true;
	return false;
}

void grants_put(struct held_grant *grant)
{
	grant->users--;
}

/* The program may have closed it behind our back, and opened another file in its place. */
static bool has_store_fd(const struct held_grant *grant)
{
	return syscall(SYS_lseek, grant->store_fd, 0L, SEEK_CUR) == grant->tag;
}

static bool is_listed(const struct held_grant *grant)
{
	return grant->id && grant->board->grants[grant->id % GRANT_SLOTS] == grant->id;
}

static bool is_for(const struct held_grant *grant, int fd, const struct statx *file, int flags)
{
	return grant->fd == fd && grant->inode == file->stx_ino &&
	       grant->device == device_of(file) && grant->flags == flags;
}

static void release(struct held_grant *grant)
{
	if (grant->id && has_store_fd(grant))
		syscall(SYS_close, grant->store_fd);
	grant->id = 0;
	grant->refusals_left = 0;
}

/* Past the program's limit if we may, where it can neither run into ours nor miss them. */
static int move_aside(int fd)
{
	struct rlimit limit = {0};
	struct rlimit found;

	getrlimit(RLIMIT_NOFILE, &limit);
	rlim_t base = MIN(limit.rlim_cur, HIGHEST_BASE);
	bool tight = base == limit.rlim_cur && limit.rlim_max - base < HELD;
	if (tight && crowded)
		return -1;
	if (tight)
		tight_limit = (int)base;
	if (tight || base != limit.rlim_cur)
		return fcntl(fd, F_DUPFD_CLOEXEC, (int)(base - MIN(HELD, base / 4)));

	for (int tries = 0; atomic_flag_test_and_set(&raising_limit); sched_yield())
		if (++tries == 1000)
			return -1;
	getrlimit(RLIMIT_NOFILE, &limit);
	struct rlimit raised = {limit.rlim_cur + HELD, limit.rlim_max};
	int moved = setrlimit(RLIMIT_NOFILE, &raised) < 0
			    ? -1
			    : fcntl(fd, F_DUPFD_CLOEXEC, (int)limit.rlim_cur);

	/* Another thread may have set it meanwhile. */
	if (prlimit(0, RLIMIT_NOFILE, &limit, &found) == 0 && found.rlim_cur != raised.rlim_cur)
		setrlimit(RLIMIT_NOFILE, &found);
	atomic_flag_clear(&raising_limit);
	return moved;
}

/* Returns how many descriptors came. They are the caller's to close, whatever *GENUINE says. */
static size_t receive(int socket, uint64_t cookie, int fds[SENT_COUNT], bool *genuine)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(SENT_COUNT * sizeof(int))];
	uint64_t sent = ~cookie;
	struct msghdr message = {
		.msg_iov = &(struct iovec){&sent, sizeof(sent)},
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = CMSG_LEN(SENT_COUNT * sizeof(int)),
	};

	if (syscall(SYS_recvmsg, socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
		return 0;

	const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	size_t count = rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
	if (count > 0)
		memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
	*genuine = sent == cookie;
	return count;
}

static size_t ask(int fd, struct grant_request *request, int fds[SENT_COUNT], bool *genuine)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	socklen_t length = sizeof(address);
	size_t count = 0;

	int socket_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (socket_fd < 0)
		return 0;
	if (bind(socket_fd, (struct sockaddr *)&address, sizeof(sa_family_t)) == 0 &&
	    getsockname(socket_fd, (struct sockaddr *)&address, &length) == 0 &&
	    syscall(SYS_getrandom, &request->cookie, sizeof(request->cookie), 0) > 0) {
		uint64_t cookie = request->cookie;

		request->name_length = MIN(length - sizeof(sa_family_t), sizeof(request->name));
		memcpy(request->name, address.sun_path, request->name_length);
		if (syscall(SYS_ioctl, fd, SHORTCUT_GRANT, request) == 0)
			count = receive(socket_fd, cookie, fds, genuine);
	}
	syscall(SYS_close, socket_fd);
	return count;
}

static void take_memory(struct mounted *mount, const int fds[SENT_COUNT], size_t count)
{
	if (!mount->board) {
		const struct board *none = NULL;
		void *board = map(sizeof(*none), PROT_READ, MAP_SHARED, fds[SENT_BOARD]);

		if (board && !atomic_compare_exchange_strong(&mount->board, &none, board))
			munmap(board, sizeof(*none));
	}
	if (count > SENT_QUEUE && mount->board) {
		thread.board = mount->board;
		thread.queue = map(sizeof(struct queue), PROT_READ | PROT_WRITE, MAP_SHARED,
				   fds[SENT_QUEUE]);
		pthread_setspecific(thread_end, thread.queue);
	}
}

/* GRANT is being changed by us, or null if only a queue is wanted. */
static void obtain(struct held_grant *grant, int fd, const struct statx *file, int flags)
{
	struct grant_request request = {.flags = flags, .wants_queue = !thread.queue};
	struct mounted *mount = find_mount(device_of(file));
	int fds[SENT_COUNT];
	bool genuine = false;

	size_t count = ask(fd, &request, fds, &genuine);
	if (genuine && count > SENT_BOARD)
		take_memory(mount, fds, count);
	if (grant) {
		release(grant);
		grant->fd = fd;
		grant->device = mount->device;
		grant->inode = file->stx_ino;
		grant->flags = flags;
		grant->tag = request.tag;
		grant->board = mount->board;
		grant->store_fd = genuine && count > SENT_BOARD && mount->board
					  ? move_aside(fds[SENT_FILE])
					  : -1;
		grant->id = grant->store_fd < 0 ? 0 : request.grant;
		grant->refusals_left = grant->id ? 0 : REFUSALS;
		holds_any = true;
	}
	while (count > 0)
		syscall(SYS_close, fds[--count]);
}

/* Those whose files were closed in a way that we did not see. */
static void sweep(void)
{
	for (struct held_grant *grant = held; grant < held + HELD; grant++) {
		if (!grant->id || is_listed(grant) || !begin_change(grant))
			continue;
		if (!is_listed(grant))
			release(grant);
		grant->users = 0;
	}
}

/* The program may come to need every descriptor that its limit allows. */
static void make_room(void)
{
	int limit = atomic_exchange(&tight_limit, 0);

	crowded = true;
	for (struct held_grant *grant = held; grant < held + HELD; grant++) {
		if (!grant->id || grant->store_fd >= limit)
			continue;
		if (begin_change(grant)) {
			release(grant);
			grant->users = 0;
		} else {
			tight_limit = limit;
		}
	}
}

enum fitness {
	FIT,
	UNFIT,
	HOPELESS,
};

static enum fitness judge(struct held_grant *grant, int fd, const struct statx *file, int flags)
{
	if (!is_for(grant, fd, file, flags))
		return grant->fd != fd && is_listed(grant) ? HOPELESS : UNFIT;
	if (is_listed(grant) && has_store_fd(grant))
		return FIT;
	return grant->refusals_left > 0 && grant->refusals_left-- > 1 ? HOPELESS : UNFIT;
}

static void renew(struct held_grant *grant, int fd, const struct statx *file, int flags)
{
	sweep();
	if (!begin_change(grant))
		return;
	obtain(grant, fd, file, flags);
	grant->users = 0;
}

/* A thread has one queue, so of nested runs it uses the first that it meets. */
static bool has_queue_for(const struct held_grant *grant)
{
	return thread.queue && thread.board->daemon == grant->board->daemon;
}

struct held_grant *grants_take(int fd, const struct statx *file, int flags, struct queue **queue)
{
	struct held_grant *grant = &held[fd % HELD];

	if (tight_limit && fd >= tight_limit / 2 && may_change())
		make_room();
	for (bool renewed = false; follow_fork() && begin_use(grant); renewed = true) {
		enum fitness fitness = judge(grant, fd, file, flags);

		if (fitness == FIT && !thread.queue && !renewed && may_change())
			obtain(NULL, fd, file, flags);
		if (fitness == FIT && has_queue_for(grant)) {
			*queue = thread.queue;
			return grant;
		}
		grants_put(grant);
		if (fitness != UNFIT || renewed || !may_change())
			break;
		renew(grant, fd, file, flags);
	}
	return NULL;
}

void grants_closed(int fd)
{
	struct held_grant *grant = &held[(unsigned)fd % HELD];

	if (!holds_any || grant->fd != fd || (!grant->id && !grant->refusals_left) ||
	    !may_change() || !begin_change(grant))
		return;
	if (grant->fd == fd)
		release(grant);
	grant->users = 0;
}

void grants_vacate(int fd)
{
	for (struct held_grant *grant = held; holds_any && grant < held + HELD; grant++) {
		if (!grant->id || grant->store_fd != fd || !may_change())
			continue;

		int64_t until_ns = clock_now_ns() + VACATE_NS;
		while (!begin_change(grant)) {
			if (clock_now_ns() > until_ns)
				return;
			sched_yield();
		}
		release(grant);
		grant->users = 0;
	}
}
