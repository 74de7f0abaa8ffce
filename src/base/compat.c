#include "base/compat.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"

#if !__GLIBC_PREREQ(2, 30)
/* The wait is by the wall clock, so a step backwards lengthens it. One forwards only wakes it. */
int compat_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
			  const struct timespec *until)
{
	int64_t until_ns = until->tv_sec * NS_PER_S + until->tv_nsec;
	int64_t left_ns = MIN(until_ns - clock_read_ns(clock), 3600 * NS_PER_S);
	struct timespec wall = clock_timespec(clock_read_ns(CLOCK_REALTIME) + MAX(left_ns, 0));

	int r = pthread_cond_timedwait(condition, mutex, &wall);
	return r == ETIMEDOUT && clock_read_ns(clock) < until_ns ? 0 : r;
}
#endif

#if !__GLIBC_PREREQ(2, 32)
const char *compat_errno_name(int number)
{
#define N(name) [name] = #name
	/* clang-format off */
	static const char *const names[] = {
		N(EPERM), N(ENOENT), N(ESRCH), N(EINTR), N(EIO), N(ENXIO), N(E2BIG), N(ENOEXEC),
		N(EBADF), N(ECHILD), N(EAGAIN), N(ENOMEM), N(EACCES), N(EFAULT), N(ENOTBLK),
		N(EBUSY), N(EEXIST), N(EXDEV), N(ENODEV), N(ENOTDIR), N(EISDIR), N(EINVAL),
		N(ENFILE), N(EMFILE), N(ENOTTY), N(ETXTBSY), N(EFBIG), N(ENOSPC), N(ESPIPE),
		N(EROFS), N(EMLINK), N(EPIPE), N(EDOM), N(ERANGE), N(EDEADLK), N(ENAMETOOLONG),
		N(ENOLCK), N(ENOSYS), N(ENOTEMPTY), N(ELOOP), N(ENOMSG), N(EIDRM), N(ECHRNG),
		N(EL2NSYNC), N(EL3HLT), N(EL3RST), N(ELNRNG), N(EUNATCH), N(ENOCSI), N(EL2HLT),
		N(EBADE), N(EBADR), N(EXFULL), N(ENOANO), N(EBADRQC), N(EBADSLT), N(EBFONT),
		N(ENOSTR), N(ENODATA), N(ETIME), N(ENOSR), N(ENONET), N(ENOPKG), N(EREMOTE),
		N(ENOLINK), N(EADV), N(ESRMNT), N(ECOMM), N(EPROTO), N(EMULTIHOP), N(EDOTDOT),
		N(EBADMSG), N(EOVERFLOW), N(ENOTUNIQ), N(EBADFD), N(EREMCHG), N(ELIBACC),
		N(ELIBBAD), N(ELIBSCN), N(ELIBMAX), N(ELIBEXEC), N(EILSEQ), N(ERESTART),
		N(ESTRPIPE), N(EUSERS), N(ENOTSOCK), N(EDESTADDRREQ), N(EMSGSIZE), N(EPROTOTYPE),
		N(ENOPROTOOPT), N(EPROTONOSUPPORT), N(ESOCKTNOSUPPORT), N(EOPNOTSUPP),
		N(EPFNOSUPPORT), N(EAFNOSUPPORT), N(EADDRINUSE), N(EADDRNOTAVAIL), N(ENETDOWN),
		N(ENETUNREACH), N(ENETRESET), N(ECONNABORTED), N(ECONNRESET), N(ENOBUFS),
		N(EISCONN), N(ENOTCONN), N(ESHUTDOWN), N(ETOOMANYREFS), N(ETIMEDOUT),
		N(ECONNREFUSED), N(EHOSTDOWN), N(EHOSTUNREACH), N(EALREADY), N(EINPROGRESS),
		N(ESTALE), N(EUCLEAN), N(ENOTNAM), N(ENAVAIL), N(EISNAM), N(EREMOTEIO), N(EDQUOT),
		N(ENOMEDIUM), N(EMEDIUMTYPE), N(ECANCELED), N(ENOKEY), N(EKEYEXPIRED),
		N(EKEYREVOKED), N(EKEYREJECTED), N(EOWNERDEAD), N(ENOTRECOVERABLE), N(ERFKILL),
		N(EHWPOISON),
	};
	/* clang-format on */

	return (unsigned)number < COUNT_OF(names) ? names[number] : NULL;
}
#endif

#if !__GLIBC_PREREQ(2, 34)
/* It allocates nothing, since it runs in the children of threaded processes. */
void compat_closefrom(int first)
{
	if (close_range(first, ~0U, 0) == 0)
		return;
	close(first); /* makes room for the next */

	AUTO_CLOSE int list = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[4 * KIB];

	for (long length; (length = getdents64(list, entries, sizeof(entries))) > 0;) {
		for (long at = 0; at < length;) {
			const struct dirent64 *entry = (void *)(entries + at);
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (*entry->d_name != '.' && fd >= first && fd != list)
				close(fd);
			at += entry->d_reclen;
		}
	}
	for (long fd = first; list < 0 && fd < sysconf(_SC_OPEN_MAX); fd++)
		close((int)fd);
}
#endif

int compat_mount_id(int fd)
{
	struct file_handle no_room = {0};
	char text[256];
	int id = -1;

	/* The quick way, on filesystems that have file handles. */
	if (name_to_handle_at(fd, "", &no_room, &id, AT_EMPTY_PATH) < 0 && errno == EOVERFLOW &&
	    id >= 0)
		return id;

	snprintf(text, sizeof(text), "/proc/self/fdinfo/%d", fd);
	AUTO_CLOSE int info = open(text, O_RDONLY | O_CLOEXEC);
	ssize_t length = info < 0 ? 0 : read(info, text, sizeof(text) - 1);
	text[MAX(length, 0)] = '\0';

	const char *field = strstr(text, "mnt_id:");
	return field ? (int)strtol(field + strlen("mnt_id:"), NULL, 10) : -1;
}

int compat_statx(int fd, const char *path, int flags, unsigned mask, struct statx *found)
{
	int r = (statx)(fd, path, flags, mask, found);

	if (r == 0 && (mask & ~found->stx_mask & STATX_MNT_ID) && !*path) {
		int id = compat_mount_id(fd);

		if (id >= 0) {
			found->stx_mnt_id = (unsigned)id;
			found->stx_mask |= STATX_MNT_ID;
		}
	}
	return r;
}
