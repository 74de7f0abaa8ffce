/* Unwinds this very program from no more than /proc gives, also where no mount can be had. */
#include <alloca.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "daemon/stack/frames.h"
#include "daemon/stack/source.h"

#if defined(__aarch64__)
#define READ_PLACE(into)                                                                           \
	__asm__ volatile("mov %0, sp; adr %1, ." : "=r"((into).sp), "=r"((into).pc))
#elif defined(__x86_64__)
#define READ_PLACE(into)                                                                           \
	__asm__ volatile("mov %%rsp, %0; lea 0(%%rip), %1" : "=r"((into).sp), "=r"((into).pc))
#else
#define READ_PLACE(into) skip()
#endif

#define ALONE __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

static struct capture capture = {.call = -1, .memory_fd = -1};
static struct objects objects;
static struct walk walk;
static struct record_stack stack;
static uint64_t stack_end; /* of the stack */
static volatile size_t some_bytes = 5000;

static void ignore(void *context, const char *name)
{
	(void)context;
	(void)name;
}

/* Copies the stack as it stands, and calls nothing, so its return address may stay in a register.
 */
ALONE static void stand_still(void)
{
	READ_PLACE(capture.registers);
	capture.top.start = capture.registers.sp;
	capture.top.size = MIN(stack_end - capture.top.start, CAPTURE_BYTES);
	for (size_t i = 0; i < capture.top.size; i++)
		capture.top.bytes[i] = ((volatile unsigned char *)capture.top.start)[i];
}

ALONE static void wait_in_library(void)
{
	stand_still();
	some_bytes++;
}

/* Its array needs a frame pointer, and holds what the calls before it have left. */
ALONE static int with_frame_pointer(void)
{
	char text[64];

	snprintf(text, sizeof(text), "%f", (double)some_bytes);
	*(volatile char *)alloca(some_bytes) = 0;
	wait_in_library();
	return __LINE__ - 1;
}

static int index_of(const char *start)
{
	const char *frame = stack.frames;

	for (unsigned i = 0; i < stack.count; i++, frame += strlen(frame) + 1)
		if (strncmp(frame, start, strlen(start)) == 0)
			return (int)i;
	fail_msg("no frame %s (%s)", start, walk.note);
	return -1;
}

static void check_stack(int line)
{
	char expected[100];

	unwind(&walk, &objects, &capture);
	frames_load_sources(&walk);
	frames_describe(&walk, &stack);
	snprintf(expected, sizeof(expected), "with_frame_pointer (test_unwind.c:%d)", line);
	assert_int_equal(index_of("stand_still"), 0);
	assert_int_equal(index_of("wait_in_library"), 1);
	assert_int_equal(index_of(expected), 2);
}

static void callers_are_found_without_a_frame_pointer_or_a_link(void **state)
{
	static int (*volatile by_pointer)(void) = with_frame_pointer;
	struct board *board = board_new(NULL, 0);

	(void)state;
	capture.pid = capture.tid = getpid();
	assert_true(capture_regions(&capture));
	stack_end = capture_region(&capture, (uintptr_t)__builtin_frame_address(0))->end;
	objects_init(&objects, board, board->desks);
	objects.before_reading = ignore;
	check_stack(with_frame_pointer());
	assert_int_equal(index_of(__func__), 3);
	assert_string_equal(walk.note, "");

	/* Here nothing tells the caller from what its earlier calls have left. */
	check_stack(by_pointer());
	assert_true(index_of(__func__) == 3 || strstr(walk.note, "left over"));
	board_free(board);
}

static void names_are_as_the_programmer_wrote_them(void **state)
{
	static const char *const cases[][2] = {
		{"_ZN3sim5State4saveERSo", "sim::State::save"},
		{"_ZN12_GLOBAL__N_14dumpEi", "dump"},
		{"_ZL4dumpi", "dump"},
		{"_ZN3sim5StateIdE4saveEv", "_ZN3sim5StateIdE4saveEv"},
		{"_Z99dump", "_Z99dump"},
		{"__state_MOD_save", "save"},
		{"pwrite@GLIBC_2.2.5", "pwrite"},
	};
	char name[SOURCE_NAME_MAX];

	(void)state;
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		source_name(cases[i][0], name);
		assert_string_equal(name, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(callers_are_found_without_a_frame_pointer_or_a_link),
		cmocka_unit_test(names_are_as_the_programmer_wrote_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
