/* What a program built with -finstrument-functions calls at the start and end of each function. */
#include <dlfcn.h>
#include <signal.h>
#include <unwind.h>

#include "base/util.h"
#include "library/functions/objects.h"
#include "library/protocol.h"
#include "library/spans/stack.h"

#define EXPORTED __attribute__((visibility("default")))
#define LEFT_OUT_SLOTS 16384
#define FRAME_WORDS 64 /* how far to look for a return address */

/* A library in other people's programs has nowhere else to keep these. */
static atomic_bool hooks_on;
static const char *patterns;
static _Atomic uintptr_t left_out[LEFT_OUT_SLOTS]; /* some of them, by address */
static _Thread_local __attribute__((tls_model("initial-exec"))) bool reading;

static _Atomic uintptr_t *left_out_slot(uintptr_t function)
{
	return &left_out[(function >> 4 ^ function >> 18) % LEFT_OUT_SLOTS];
}

/* Reading calls the allocator, which may be instrumented, and nothing may leave it half done. */
struct undisturbed {
	sigset_t signals;
	int cancel_state;
	int error;
};

static struct undisturbed begin_reading(void)
{
	struct undisturbed before = {.error = errno};
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before.signals);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before.cancel_state);
	reading = true;
	return before;
}

static void end_reading(const struct undisturbed *before)
{
	reading = false;
	pthread_setcancelstate(before->cancel_state, NULL);
	pthread_sigmask(SIG_SETMASK, &before->signals, NULL);
	errno = before->error;
}

#define READING CLEANUP(end_reading) struct undisturbed undisturbed = begin_reading()

static _Unwind_Reason_Code note_signal_frame(struct _Unwind_Context *context, void *found)
{
	_Unwind_GetIPInfo(context, found);
	return *(int *)found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* A signal handler may have interrupted the allocator, so a new object waits for a later call. */
static __attribute__((noinline)) const struct object *meet_object(uintptr_t function)
{
	READING;
	int in_handler = 0;

	_Unwind_Backtrace(note_signal_frame, &in_handler);
	if (in_handler)
		return NULL;

	const struct object *object = objects_read(function, patterns);
	if (!object)
		*left_out_slot(function) = function;
	return object;
}

struct name {
	const char *text;
	size_t length;
	char made_up[sizeof(((struct object *)0)->prefix) + 2 * sizeof(uintptr_t)];
};

/* Returns false if the function is left out. */
static bool find_name(const struct object *object, uintptr_t function, struct name *name)
{
	uintptr_t offset = function - object->base;
	const struct symbol *symbol = symbols_find(&object->symbols, offset);

	if (symbol ? !symbol->name : !object->prefix[0]) {
		atomic_store_explicit(left_out_slot(function), function, memory_order_relaxed);
		return false;
	}
	if (symbol) {
		name->text = symbol->name;
		name->length = symbol->length;
		return true;
	}

	char *end = stpcpy(name->made_up, object->prefix);
	for (int shift = (63 - __builtin_clzll(offset | 1)) & ~3; shift >= 0; shift -= 4)
		*end++ = "0123456789abcdef"[offset >> shift & 15];
	name->text = name->made_up;
	name->length = (size_t)(end - name->made_up);
	return true;
}

/*
 * A function's span is known by its return address, which inlined functions share with the one
 * around them, and by a place in its stack frame. The nearer that is to the frame's top, the more
 * surely a later call tells a frame that has gone from its own caller's. FRAME is a hook's.
 */
static struct span_key key_of(const void *return_address, const void *const *frame)
{
#ifdef __x86_64__
	for (int i = 0; i < FRAME_WORDS && *frame != return_address; i++)
		frame++;
#endif
	return (struct span_key){return_address, frame};
}

static bool is_on_alternate_stack(void)
{
	stack_t stack;

	return sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_ONSTACK;
}

/* Ends the spans of functions that were left by a longjmp or an exception, with no last hook. */
static void end_skipped(struct span_key entered)
{
	struct span_key open;

	for (bool jumped = false;
	     span_innermost_key(&open) && open.function && open.frame <= entered.frame &&
	     (jumped || (open.function != entered.function && !is_on_alternate_stack()));
	     jumped = true)
		span_pop(open);
}

static __attribute__((noinline)) void enter(uintptr_t function, void *return_address, void *frame)
{
	struct name name;

	if (reading)
		return;

	const struct object *object = objects_find(function);
	if (!object)
		object = meet_object(function);
	if (!object || !find_name(object, function, &name))
		return;

	struct span_key key = key_of(return_address, frame);
	end_skipped(key);
	span_push("function", name.text, name.length, key);
}

static __attribute__((noinline)) void leave(uintptr_t function, void *return_address, void *frame)
{
	const struct object *object = reading ? NULL : objects_find(function);
	struct span_key open;
	struct name name;

	if (!object || !find_name(object, function, &name))
		return;
	while (span_innermost_key(&open) && open.function) {
		if (open.function == return_address) {
			span_pop(open);
			return;
		}
		if (open.frame > key_of(return_address, frame).frame)
			return;
		span_pop(open);
	}

	/* It may lie under a span of the program's own, or be so deep that it is only counted. */
	span_pop(key_of(return_address, frame));
}

static inline bool may_be_selected(uintptr_t function)
{
	return atomic_load_explicit(&hooks_on, memory_order_acquire) &&
	       atomic_load_explicit(left_out_slot(function), memory_order_relaxed) != function;
}

/* The word just below the frame of a hook's caller. On x86 it holds the hook's return address. */
#define HOOK_FRAME() ((void **)__builtin_dwarf_cfa() - 1)

static void on_entry(void *function, void *return_address)
{
	if (may_be_selected((uintptr_t)function))
		enter((uintptr_t)function, return_address, HOOK_FRAME());
}

static void on_return(void *function, void *return_address)
{
	if (may_be_selected((uintptr_t)function))
		leave((uintptr_t)function, return_address, HOOK_FRAME());
}

/* See versions.map. */
#define HOOK(name, body, number, version)                                                          \
	EXPORTED __attribute__((alias(#body))) typeof(body) hook_##name##number;                   \
	__asm__(".symver hook_" #name #number ", __cyg_profile_func_" #name version)
#define HOOKS(number, version)                                                                     \
	HOOK(enter, on_entry, number, version);                                                    \
	HOOK(exit, on_return, number, version)
HOOKS(1, "@@FLOWFS_1");
HOOKS(2, "@GLIBC_2.2.5");
HOOKS(3, "@GLIBC_2.17");

/* The next library may be loaded at the same addresses. */
EXPORTED int dlclose(void *handle)
{
	int (*next)(void *handle) = dlsym(RTLD_NEXT, "dlclose");
	int r = next ? next(handle) : -1;

	if (hooks_on && !reading) {
		READING;

		if (objects_forget_unloaded())
			for (size_t i = 0; i < LEFT_OUT_SLOTS; i++)
				atomic_store_explicit(&left_out[i], 0, memory_order_relaxed);
	}
	return r;
}

/* Before the program runs, no lock of its allocator is held. */
__attribute__((constructor(102))) static void start_hooks(void)
{
	if (!span_is_on())
		return;

	READING;
	const char *given = getenv(FUNCTIONS_VARIABLE);
	patterns = given && *given ? strdup(given) : NULL;
	objects_read_instrumented(patterns);
	hooks_on = true;
}
