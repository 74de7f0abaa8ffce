#include "daemon/trace/flags.h"

#include <fcntl.h>
#include <linux/falloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A flag is present when the bits of MASK equal VALUE. Each table ends with an empty row. */
struct flag_name {
	uint32_t mask;
	uint32_t value;
	const char *name;
};

/* clang-format off */
#define BIT(name) {name, name, #name}
#define FIELD(mask, name) {mask, name, #name}
/* clang-format on */

/* The kernel adds O_LARGEFILE to every open, though the C library defines it as 0. */
#if defined(__aarch64__) || defined(__arm__)
#define KERNEL_LARGEFILE 0400000U
#elif defined(__powerpc__)
#define KERNEL_LARGEFILE 0200000U
#else
#define KERNEL_LARGEFILE 0100000U
#endif
#define KERNEL_EXEC 040U

/* O_SYNC and O_TMPFILE include the bits of O_DSYNC and O_DIRECTORY, so they come first. */
static const struct flag_name open_flags[] = {
	FIELD(O_ACCMODE, O_RDONLY),
	FIELD(O_ACCMODE, O_WRONLY),
	FIELD(O_ACCMODE, O_RDWR),
	BIT(O_CREAT),
	BIT(O_EXCL),
	BIT(O_NOCTTY),
	BIT(O_TRUNC),
	BIT(O_APPEND),
	BIT(O_NONBLOCK),
	BIT(O_SYNC),
	BIT(O_DSYNC),
	BIT(O_ASYNC),
	BIT(O_DIRECT),
	BIT(O_TMPFILE),
	BIT(O_DIRECTORY),
	BIT(O_NOFOLLOW),
	BIT(O_NOATIME),
	BIT(O_CLOEXEC),
	BIT(O_PATH),
	{KERNEL_EXEC, KERNEL_EXEC, "FMODE_EXEC"},
	{0},
};

static const struct flag_name fallocate_flags[] = {
	BIT(FALLOC_FL_KEEP_SIZE),
	BIT(FALLOC_FL_PUNCH_HOLE),
	BIT(FALLOC_FL_COLLAPSE_RANGE),
	BIT(FALLOC_FL_ZERO_RANGE),
	BIT(FALLOC_FL_INSERT_RANGE),
	BIT(FALLOC_FL_UNSHARE_RANGE),
	{0},
};

static const struct flag_name rename_flags[] = {
	BIT(RENAME_NOREPLACE),
	BIT(RENAME_EXCHANGE),
	BIT(RENAME_WHITEOUT),
	{0},
};

static const struct flag_name seek_flags[] = {
	FIELD(~0U, SEEK_SET),  FIELD(~0U, SEEK_CUR),  FIELD(~0U, SEEK_END),
	FIELD(~0U, SEEK_DATA), FIELD(~0U, SEEK_HOLE), {0},
};

static const struct flag_name access_flags[] = {
	FIELD(~0U, F_OK), BIT(R_OK), BIT(W_OK), BIT(X_OK), {0}};
static const struct flag_name xattr_flags[] = {BIT(XATTR_CREATE), BIT(XATTR_REPLACE), {0}};

static const struct flag_name *const flags_of_op[OP_COUNT] = {
	[OP_OPEN] = open_flags,    [OP_CREATE] = open_flags,         [OP_OPENDIR] = open_flags,
	[OP_TMPFILE] = open_flags, [OP_FALLOCATE] = fallocate_flags, [OP_RENAME] = rename_flags,
	[OP_LSEEK] = seek_flags,   [OP_ACCESS] = access_flags,       [OP_SETXATTR] = xattr_flags,
};

char *flags_put(char *out, enum op op, uint32_t flags)
{
	const struct flag_name *flag = flags_of_op[op];
	const char *start = out;

	if (flag == open_flags)
		flags &= ~KERNEL_LARGEFILE;

	uint32_t named = 0;
	for (; flag && flag->name; flag++) {
		if ((flags & flag->mask) != flag->value || (named & flag->mask))
			continue;
		if (out != start)
			*out++ = '|';
		out = stpcpy(out, flag->name);
		named |= flag->mask;
	}
	if (flags & ~named)
		return out + snprintf(out, 16, "%s%#x", out == start ? "" : "|", flags & ~named);
	return out == start ? stpcpy(out, "0") : out;
}
