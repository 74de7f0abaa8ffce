#include "library/calls/opens.h"

#include <alloca.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

#define KEPT_FLAGS (~(O_CLOEXEC | O_NOCTTY))
#define TICK_NS (10 * NS_PER_MS) /* by which a file's times can lag */
#define FIFO_WAIT_NS NS_PER_MS

/* No raw transfer fits into a shorter life, and a look at each file would slow mdtest down. */
#define BRIEF_NS (20 * NS_PER_US)

#define LOOK_INTERVAL_NS (200 * NS_PER_US)
#define FREE_LOOKS 128

static atomic_bool has_met_link; /* at the end of a traced name */

static bool is_tmpfile(int flags)
{
	return (flags & O_TMPFILE) == O_TMPFILE;
}

static bool takes_mode(int flags)
{
	return flags & O_CREAT || is_tmpfile(flags);
}

static struct call_values values_of(int flags, mode_t mode)
{
	return (struct call_values){
		.op = is_tmpfile(flags)     ? OP_TMPFILE
		      : flags & O_PATH      ? OP_LOOKUP
		      : flags & O_CREAT     ? OP_CREATE
		      : flags & O_DIRECTORY ? OP_OPENDIR
					    : OP_OPEN,
		.has = (flags & O_PATH ? 0 : HAS_FLAGS) | (takes_mode(flags) ? HAS_MODE : 0),
		.flags = (uint32_t)(flags & KEPT_FLAGS & ~(flags & O_EXCL ? O_TRUNC : 0)),
		.mode = mode & 07777,
	};
}

void opening_begin(struct opening *opening, struct operand operand, int flags, mode_t mode)
{
	struct call_values values = values_of(flags, mode);

	*opening = (struct opening){.operand = operand, .flags = flags, .mode = mode};
	if (!call_begin(&opening->call, operand, &values) && calls_are_on())
		opening->start_ns = system_now_ns();
}

static int64_t time_ns(struct statx_timestamp time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* O_CREAT does not say. It asks no server, so on some stores an untouched empty file passes too. */
static bool is_new(int fd, const struct span_entry *entry)
{
	struct statx file = {0};
	const unsigned wanted = STATX_SIZE | STATX_ATIME | STATX_CTIME | STATX_BTIME;

	if (SYSTEM(statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &file) < 0)
		return true;
	if (file.stx_size > 0)
		return false;
	if (!(file.stx_mask & STATX_BTIME) || file.stx_btime.tv_nsec == 0)
		return time_ns(file.stx_ctime) - time_ns(file.stx_atime) < TICK_NS;

	/* In this order, so that a thread which loses its processor here finds the start too early.
	 */
	int64_t began_ns = system_clock_ns(CLOCK_REALTIME);
	began_ns -= system_now_ns() - entry->start_ns;
	return time_ns(file.stx_btime) >= began_ns - TICK_NS &&
	       time_ns(file.stx_ctime) - time_ns(file.stx_btime) <= entry->dur_ns;
}

/* Returns whether it has made the file. */
static bool record_open(struct opening *opening, int fd, struct open_file *file)
{
	struct call *call = &opening->call;
	struct call_values *values = &call->frame->values;
	int64_t dur_ns = call->frame->entry.dur_ns;

	if (values->op == OP_CREATE && !(opening->flags & O_EXCL) &&
	    !is_new(fd, &call->frame->entry)) {
		values->op = OP_OPEN;
		values->has &= ~HAS_MODE;
		values->flags &= ~O_CREAT;
	}

	/* The wait for a FIFO's other end is not the store's. */
	if (file && dur_ns > FIFO_WAIT_NS && SYSTEM(lseek, fd, 0, SEEK_CUR) == -ESPIPE) {
		file->traced = false;
		call_discard(call);
		return false;
	}
	if (file && values->op != OP_LOOKUP) {
		values->traits |= CALL_OPENS;
		call->frame->entry.flow = file->token;
	}
	return values->op == OP_CREATE;
}

static struct open_file *add_file(const struct opening *opening, int fd, struct path path)
{
	struct open_file *file = files_add(fd, path);

	if (file) {
		file->appends = opening->flags & O_APPEND;
		file->is_path = opening->flags & O_PATH;
		file->is_directory = opening->flags & O_DIRECTORY && !is_tmpfile(opening->flags);
	} else if (paths_is_traced(path) && !files_are_borrowed()) {
		calls_tell_unseen(UNSEEN_RAW_CALLS, NULL);
	}
	return file;
}

/*
 * The look at a link costs as much as a cached open. So a process that opens faster than any remote
 * store answers is spared most of them, until one has found a link.
 */
static bool may_look(const struct call *call)
{
	static _Atomic int64_t paid_until_ns;
	int64_t now_ns = call->frame->entry.start_ns, paid_ns = paid_until_ns;

	if (paid_ns > now_ns && !has_met_link && call->frame->entry.dur_ns < LOOK_INTERVAL_NS / 2)
		return false;
	paid_until_ns = MIN(MAX(paid_ns, now_ns - LOOK_INTERVAL_NS * FREE_LOOKS), now_ns) +
			LOOK_INTERVAL_NS;
	return true;
}

/* Only the kernel knows where a link at the end of the name has led. */
__attribute__((noinline)) static void settle(struct opening *opening, int fd, struct path typed)
{
	struct call *call = &opening->call;
	char text[CALL_PATH_MAX];
	bool deleted = false;
	struct path path = {text, paths_of_descriptor(fd, text, &deleted)};

	/* A name may end like the kernel's mark of a deleted file. */
	if (deleted && typed.text && typed.length == path.length + strlen(DELETED_MARK) &&
	    memcmp(text, typed.text, typed.length) == 0) {
		path.length = typed.length;
		deleted = false;
	}
	if (path.length && path.length == typed.length &&
	    memcmp(text, typed.text, path.length) == 0)
		paths_note_no_link(typed);
	else if (call->frame && typed.length && !deleted)
		has_met_link = true;

	struct open_file *file = add_file(opening, fd, path);
	if (file)
		file->deleted = deleted;
	if (!paths_is_traced(path)) {
		call_discard(call);
		return;
	}

	struct call_values values = values_of(opening->flags, opening->mode);
	if (!call->frame && opening->start_ns && call_prepare(call, path, &values)) {
		call_publish(call);
		call->frame->entry.start_ns = opening->start_ns;
		call_stop_clock(call);
	}
	if (!call->frame)
		return;
	if (call->frame->values.op != OP_TMPFILE)
		call_set_path(call, path);
	record_open(opening, fd, file);
	call_record(call, 0);
}

__attribute__((noinline)) static void end_outside(struct opening *opening, int fd)
{
	char text[CALL_PATH_MAX];
	struct path path = {text, call_resolve(opening->operand, text)};
	bool has_followed = !(opening->flags & (O_EXCL | O_NOFOLLOW));

	if (path.length && !paths_is_traced(path) && (!has_followed || paths_is_no_link(path)))
		add_file(opening, fd, path);
	else
		settle(opening, fd, path);
}

void opening_end(struct opening *opening, long fd)
{
	struct call *call = &opening->call;

	if (fd < 0) {
		call_end(call, fd);
	} else if (!call->frame) {
		if (calls_are_on())
			end_outside(opening, (int)fd);
	} else {
		call_stop_clock(call);
		if (is_tmpfile(opening->flags) ||
		    (!(opening->flags & (O_EXCL | O_NOFOLLOW)) && may_look(call))) {
			settle(opening, (int)fd, call_path(call));
			return;
		}
		record_open(opening, (int)fd, add_file(opening, (int)fd, call_path(call)));
		call_record(call, 0);
	}
}

void opening_end_unnamed(struct opening *opening, int fd)
{
	if (opening->call.frame)
		call_stop_clock(&opening->call);
	if (fd >= 0 && calls_are_on())
		settle(opening, fd, (struct path){0});
	else
		call_end(&opening->call, fd);
}

void closing_begin(struct call *call, int fd, enum op op)
{
	struct open_file *file = call_traced_file(fd);

	if (file && !file->is_path) {
		if (!file->is_directory && file_keeps_position(file) &&
		    system_now_ns() - file->opened_ns > BRIEF_NS &&
		    SYSTEM(lseek, fd, 0, SEEK_CUR) > file->offset)
			calls_tell_unseen(UNSEEN_RAW_CALLS, file);
		call_begin(call, FD(fd),
			   &(struct call_values){.op = file->is_directory ? OP_RELEASEDIR : op,
						 .traits = CALL_CLOSES});
	}
	if (calls_state == CALLS_ON)
		files_forget(fd, fd);
}

#define MODE_ARGUMENT(flags)                                                                       \
	({                                                                                         \
		va_list rest;                                                                      \
		va_start(rest, flags);                                                             \
		mode_t given = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                       \
		va_end(rest);                                                                      \
		given;                                                                             \
	})

#define WRAP_OPEN(function, parameters, arguments, operand, how, given_mode, end)                  \
	DEFINE(int, function, parameters)                                                          \
	{                                                                                          \
		mode_t mode = given_mode;                                                          \
		struct opening opening;                                                            \
		opening_begin(&opening, operand, how, mode);                                       \
		int fd = UNLESS_FAULT(opening.call, -1, NEXT(function) arguments);                 \
		end(&opening, fd);                                                                 \
		return fd;                                                                         \
	}

#define WRAP_OPENS(size)                                                                           \
	WRAP_OPEN(open##size, (const char *name, int flags, ...), (name, flags, mode), PATH(name), \
		  flags, MODE_ARGUMENT(flags), opening_end)                                        \
	WRAP_OPEN(openat##size, (int at, const char *name, int flags, ...),                        \
		  (at, name, flags, mode), AT(at, name), flags, MODE_ARGUMENT(flags), opening_end) \
	WRAP_OPEN(__open##size##_2, (const char *name, int flags), (name, flags), PATH(name),      \
		  flags, 0, opening_end)                                                           \
	WRAP_OPEN(__openat##size##_2, (int at, const char *name, int flags), (at, name, flags),    \
		  AT(at, name), flags, 0, opening_end)                                             \
	WRAP_OPEN(creat##size, (const char *name, mode_t given), (name, given), PATH(name),        \
		  O_CREAT | O_WRONLY | O_TRUNC, given, opening_end)                                \
	WRAP_TEMPLATE(mkstemp##size, (char *name), (name), 0)                                      \
	WRAP_TEMPLATE(mkstemps##size, (char *name, int suffix), (name, suffix), 0)                 \
	WRAP_TEMPLATE(mkostemp##size, (char *name, int flags), (name, flags), flags)               \
	WRAP_TEMPLATE(mkostemps##size, (char *name, int suffix, int flags), (name, suffix, flags), \
		      flags)

#define WRAP_TEMPLATE(function, parameters, arguments, flags)                                      \
	WRAP_OPEN(function, parameters, arguments, PATH(name),                                     \
		  (flags) | O_RDWR | O_CREAT | O_EXCL, 0600, opening_end_unnamed)

WRAP_OPENS()
WRAP_OPENS(64)

/* As on a mount, the descriptor is gone even if the call fails. */
DEFINE(int, close, (int fd))
{
	struct call call = {0};

	closing_begin(&call, fd, OP_CLOSE);
	int result = NEXT(close)(fd);
	result = UNLESS_FAULT(call, -1, result);
	call_end(&call, result);
	return result;
}

DEFINE(int, close_range, (unsigned first, unsigned last, int flags))
{
	int result = NEXT(close_range)(first, last, flags);

	if (result == 0 && flags == 0 && calls_are_on())
		files_forget(first, last);
	return result;
}

DEFINE(void, closefrom, (int first))
{
	if (calls_are_on())
		files_forget(MAX(first, 0), UINT_MAX);
	NEXT(closefrom)(first);
}

#define WRAP_DUP(name, parameters, arguments)                                                      \
	WRAP_AROUND(int, -1, name, parameters, arguments, calls_are_on(),                          \
		    files_duplicate(fd, result))

WRAP_DUP(dup, (int fd), (fd))
WRAP_DUP(dup2, (int fd, int to), (fd, to))
WRAP_DUP(dup3, (int fd, int to, int flags), (fd, to, flags))
