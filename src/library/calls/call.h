/*
 * A call of the program's, from before it is passed on until its record is queued. A wrapper begins
 * it, makes it unless a rehearsed fault says otherwise, and ends it. None of this changes errno.
 */
#pragma once

#include "library/calls/files.h"
#include "library/channel/thread.h"
#include "library/system.h"

struct call {
	struct call_frame *frame; /* null unless it is being recorded */
	struct open_file *file;
	struct span_memory *memory;
	uint64_t number;
	int fault; /* the errno with which it must fail */
};

/* NAME in the directory FD, or with a null NAME the descriptor itself. */
struct operand {
	int fd;
	const char *name;
};

#define FD(fd) ((struct operand){fd, NULL})
#define AT(fd, name) ((struct operand){fd, (name) ?: (const char *)-1})
#define PATH(name) AT(AT_FDCWD, name)

/* For a call that takes AT_EMPTY_PATH, with which the name may be null. */
#define AT_WITH(fd, name, flags) ((flags)&AT_EMPTY_PATH && !(name) ? FD(fd) : AT(fd, name))

#define DOES(operation, ...) (&(struct call_values){.op = OP_##operation, __VA_ARGS__})

enum calls_state {
	CALLS_UNSTARTED,
	CALLS_OFF,
	CALLS_ON,
};

extern __attribute__((visibility("hidden"))) _Atomic enum calls_state calls_state;

/* Other libraries' constructors may make calls before ours has run. */
void calls_start(void);

static inline bool calls_are_on(void)
{
	if (__builtin_expect(calls_state == CALLS_UNSTARTED, false))
		calls_start();
	return calls_state == CALLS_ON;
}

static inline struct open_file *call_traced_file(int fd)
{
	struct open_file *file = calls_are_on() ? files_find(fd) : NULL;

	return file && file->traced && !files_are_borrowed() ? file : NULL;
}

/* These return whether the call is being recorded. CALL starts as zeros. */
bool call_begin(struct call *call, struct operand operand, const struct call_values *values);
bool call_begin_with_text(struct call *call, struct operand operand, const char *text,
			  const struct call_values *values);
bool call_begin_with_two(struct call *call, struct operand from, struct operand to,
			 const struct call_values *values);

/* In steps, for a wrapper that has more to fill in. No rule hits a call before the last. */
bool call_prepare(struct call *call, struct path path, const struct call_values *values);
bool call_prepare_on_file(struct call *call, struct open_file *file,
			  const struct call_values *values);
void call_add_text(struct call *call, struct path text);
void call_publish(struct call *call);
void call_heed_rules(struct call *call);

/* The operand's absolute path, in CALL_PATH_MAX bytes. Returns its length, or 0. May hang. */
size_t call_resolve(struct operand operand, char *path);

/* The same for a name, or 0 if it is not traced. If this hangs, it has the deadline of an open. */
size_t call_find_traced(const char *name, char *path);

static inline struct path call_path(const struct call *call)
{
	return (struct path){call->frame->text, call->frame->values.path_length};
}

/* Of a call that has no other text. */
void call_set_path(struct call *call, struct path path);

/* Notes the call's duration, so that what the wrapper does afterwards is not in it. */
void call_stop_clock(struct call *call);

/* RESULT is a number of bytes, 0, or a negative errno. */
void call_record(struct call *call, long result);
void call_discard(struct call *call);

/* For a call that returns -1 and sets errno. */
static inline void call_end(struct call *call, long result)
{
	if (call->frame)
		call_record(call, result < 0 ? -errno : 0);
}

/* The same, for one that returns a number of bytes. */
static inline void call_end_counted(struct call *call, long result)
{
	if (call->frame)
		call_record(call, result < 0 ? -errno : result);
}

/* Says, the first time for each reason and file, that the trace lacks something. FILE may be null.
 */
void calls_tell_unseen(enum unseen_reason reason, const struct open_file *file);

void calls_note_mapping(int fd, int flags, const void *result);

long calls_missing(void);

/*
 * The definition that follows ours. The wrappers have names of their own in C, so that the headers'
 * promises, such as that a path is never null, do not hold in them.
 */
#define NEXT(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic kept;                                                         \
		void *next = atomic_load_explicit(&kept, memory_order_relaxed);                    \
		if (__builtin_expect(!next, false))                                                \
			kept = next = system_find(#name, false);                                   \
		(__typeof__(wrap_##name) *)(next ?: (void *)calls_missing);                        \
	})

#define DEFINE(type, name, parameters)                                                             \
	__attribute__((visibility("default"))) type wrap_##name parameters __asm__(#name);         \
	type wrap_##name parameters

/* PASS, unless a rule has the call fail. */
#define UNLESS_FAULT(call, failure, pass) ((call).fault ? (errno = (call).fault, failure) : (pass))

/* BEGIN and END see "call", and END sees "result". */
#define WRAP_AROUND(type, failure, name, parameters, arguments, begin, end)                        \
	DEFINE(type, name, parameters)                                                             \
	{                                                                                          \
		struct call call = {0};                                                            \
		begin;                                                                             \
		type result = UNLESS_FAULT(call, failure, NEXT(name) arguments);                   \
		end;                                                                               \
		return result;                                                                     \
	}

#define WRAP(type, name, parameters, arguments, operand, values)                                   \
	WRAP_AROUND(type, -1, name, parameters, arguments, call_begin(&call, operand, values),     \
		    call_end(&call, result))

#define WRAP_COUNTED(name, parameters, arguments, operand, values)                                 \
	WRAP_AROUND(ssize_t, -1, name, parameters, arguments, call_begin(&call, operand, values),  \
		    call_end_counted(&call, result))

/* For one whose last named parameter is "format". PASS sees "rest". */
#define WRAP_VARIADIC(name, parameters, pass)                                                      \
	DEFINE(int, name, parameters)                                                              \
	{                                                                                          \
		va_list rest;                                                                      \
		va_start(rest, format);                                                            \
		int result = (int)(pass);                                                          \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}
