/* Reading directories. The C library makes these calls itself, so it is their API that is wrapped.
 */
#include <dirent.h>
#include <ftw.h>
#include <glob.h>

#include "library/calls/opens.h"

DEFINE(DIR *, opendir, (const char *name))
{
	struct opening opening;

	opening_begin(&opening, PATH(name), O_RDONLY | O_NONBLOCK | O_DIRECTORY, 0);
	DIR *directory = UNLESS_FAULT(opening.call, NULL, NEXT(opendir)(name));
	opening_end(&opening, directory ? dirfd(directory) : -1);
	return directory;
}

DEFINE(DIR *, fdopendir, (int fd))
{
	DIR *directory = NEXT(fdopendir)(fd);
	struct open_file *file = directory ? call_traced_file(fd) : NULL;

	if (file) {
		file->is_directory = true;
		file->offset = 0;
	}
	return directory;
}

DEFINE(int, closedir, (DIR * directory))
{
	struct call call = {0};

	if (directory)
		closing_begin(&call, dirfd(directory), OP_RELEASEDIR);
	int result = NEXT(closedir)(directory);
	call_end(&call, result);
	return result;
}

static void listing_begin(struct call *call, DIR *directory)
{
	struct open_file *file = directory ? call_traced_file(dirfd(directory)) : NULL;

	if (!file || !call_prepare_on_file(call, file, DOES(READDIR)))
		return;
	call_publish(call);
	if (file->offset == 0)
		call_heed_rules(call);
}

/* An entry that lies after the one before came from the buffer, and the store was not asked. */
static void listing_end(struct call *call, const void *entry, int error)
{
	if (!call->frame)
		return;

	int64_t before = atomic_exchange(&call->file->offset, (int64_t)(intptr_t)entry);
	if (before && (intptr_t)entry > before)
		call_discard(call);
	else
		call_record(call, entry ? 0 : -error);
}

#define WRAP_READDIR(function)                                                                     \
	DEFINE(void *, function, (DIR * directory))                                                \
	{                                                                                          \
		struct call call = {0};                                                            \
		int before = errno;                                                                \
		listing_begin(&call, directory);                                                   \
		errno = 0;                                                                         \
		void *entry = UNLESS_FAULT(call, NULL, NEXT(function)(directory));                 \
		listing_end(&call, entry, errno);                                                  \
		errno = errno ?: before;                                                           \
		return entry;                                                                      \
	}

#define WRAP_LISTING(type, function, parameters, arguments, operand, failed)                       \
	DEFINE(type, function, parameters)                                                         \
	{                                                                                          \
		struct call call = {0};                                                            \
		call_begin(&call, operand, DOES(READDIR));                                         \
		type result = NEXT(function) arguments;                                            \
		call_end(&call, (failed) ? -1 : 0);                                                \
		return result;                                                                     \
	}

typedef int walk_visitor(const char *name, const void *status, int kind, void *place);

/* The time between two visits is the store's, and goes to the name that it was spent to find. */
struct walk {
	struct call call;
	const char *root;
	walk_visitor *visit;
	struct walk *outer;
};

static _Thread_local struct walk *innermost_walk;

static int visit_in_walk(const char *name, const void *status, int kind, void *place)
{
	struct walk *walk = innermost_walk;
	char text[CALL_PATH_MAX];

	/* With FTW_CHDIR the C library has moved us, past the wrappers. */
	paths_follow_chdir();
	if (walk->call.frame) {
		struct path path = {
			text, name[0] == '/' || walk->root ? call_resolve(PATH(name), text) : 0};

		if (paths_is_traced(path))
			call_set_path(&walk->call, path);
		call_record(&walk->call, 0);
	}

	int result = walk->visit(name, status, kind, place);
	innermost_walk = walk;
	walk->call = (struct call){0};
	if (walk->root)
		call_begin(&walk->call, PATH(name), DOES(STAT));
	return result;
}

#define WRAP_WALK(function, flags, parameters, ...)                                                \
	DEFINE(int, function, parameters)                                                          \
	{                                                                                          \
		struct walk walk = {.visit = visit, .outer = innermost_walk};                      \
		walk.root = (flags)&FTW_CHDIR ? NULL : name;                                       \
		if (!call_begin(&walk.call, PATH(name), DOES(STAT)) && walk.root)                  \
			return NEXT(function)(name, visit, __VA_ARGS__);                           \
		innermost_walk = &walk;                                                            \
		int result = NEXT(function)(name, visit_in_walk, __VA_ARGS__);                     \
		innermost_walk = walk.outer;                                                       \
		call_discard(&walk.call);                                                          \
		paths_follow_chdir();                                                              \
		return result;                                                                     \
	}

#define SELECTION void *list, void *select, void *compare
#define WRAP_SIZED(bits)                                                                           \
	WRAP_READDIR(readdir##bits)                                                                \
	WRAP_LISTING(int, scandir##bits, (const char *name, SELECTION),                            \
		     (name, list, select, compare), PATH(name), result < 0)                        \
	WRAP_LISTING(int, scandirat##bits, (int at, const char *name, SELECTION),                  \
		     (at, name, list, select, compare), AT(at, name), result < 0)                  \
	WRAP_LISTING(int, glob##bits,                                                              \
		     (const char *pattern, int flags, void *on_error, void *found),                \
		     (pattern, flags, on_error, found), PATH(pattern), result == GLOB_ABORTED)     \
	WRAP_WALK(ftw##bits, 0, (const char *name, walk_visitor *visit, int most), most)           \
	WRAP_WALK(nftw##bits, flags, (const char *name, walk_visitor *visit, int most, int flags), \
		  most, flags)

WRAP_SIZED()
WRAP_SIZED(64)
WRAP_COUNTED(getdents64, (int fd, void *out, size_t size), (fd, out, size), FD(fd), DOES(READDIR))
