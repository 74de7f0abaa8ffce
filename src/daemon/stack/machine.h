/* What unwinding must know of the processor. On others than these two it finds one frame. */
#pragma once

#include "daemon/stack/capture.h"

/* DWARF's numbers for the registers, and the bits of those that perf is to sample. */
#if defined(__aarch64__)
enum {
	MACHINE_FP = 29,
	MACHINE_LR = 30,
	MACHINE_SP = 31,
	MACHINE_SAMPLED = 4
};
#define MACHINE_SAMPLE_MASK (UINT64_C(15) << 29)
#elif defined(__x86_64__)
enum {
	MACHINE_FP = 6,
	MACHINE_SP = 7,
	MACHINE_LR = -1,
	MACHINE_SAMPLED = 3
};
#define MACHINE_SAMPLE_MASK (UINT64_C(7) << 6)
#else
enum {
	MACHINE_FP = -3,
	MACHINE_SP = -2,
	MACHINE_LR = -1,
	MACHINE_SAMPLED = 1
};
#define MACHINE_SAMPLE_MASK 0
#endif

/* The bytes that machine_call_before() and the other two look at. */
#define MACHINE_CALL_BYTES 8
#define MACHINE_CODE_BYTES 96

enum call_form {
	NO_CALL,
	CALL_DIRECT,
	CALL_INDIRECT,
};

struct registers machine_from_sample(const uint64_t *sampled);

/* A return address without its signature. */
uint64_t machine_plain_address(uint64_t word);

/* The instruction that ends at END. A direct call leads *DISTANCE away from END. */
enum call_form machine_call_before(const unsigned char *end, int64_t *distance);

/* Whether CODE only jumps on, to a function of another object. */
bool machine_is_stub(const unsigned char *code);

/* How far a function that begins with CODE has its frame pointer above its stack's, at least. */
uint64_t machine_frame_size(const unsigned char *code);
