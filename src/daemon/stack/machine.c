#include "daemon/stack/machine.h"

#include <string.h>

#if defined(__aarch64__)

static uint32_t instruction_at(const unsigned char *code)
{
	uint32_t instruction;

	memcpy(&instruction, code, sizeof(instruction));
	return instruction;
}

struct registers machine_from_sample(const uint64_t *sampled)
{
	return (struct registers){
		.fp = sampled[0], .lr = sampled[1], .sp = sampled[2], .pc = sampled[3]};
}

uint64_t machine_plain_address(uint64_t word)
{
	return word & ((UINT64_C(1) << 48) - 1);
}

enum call_form machine_call_before(const unsigned char *end, int64_t *distance)
{
	uint32_t instruction = instruction_at(end - 4);

	if (instruction >> 26 == 0x25) { /* bl */
		*distance = (int32_t)(instruction << 6) / 16 - 4;
		return CALL_DIRECT;
	}
	return (instruction & 0xfefff000) == 0xd63f0000 ? CALL_INDIRECT : NO_CALL; /* blr */
}

bool machine_is_stub(const unsigned char *code)
{
	if (instruction_at(code) == 0xd503245f) /* bti c */
		code += 4;
	return (instruction_at(code) & 0x9f00001f) == 0x90000010; /* adrp x16 */
}

uint64_t machine_frame_size(const unsigned char *code)
{
	(void)code;
	return 0;
}

#else

#define SKIP(code, bytes)                                                                          \
	(memcmp(code, bytes, sizeof(bytes) - 1) == 0 && ((code) += sizeof(bytes) - 1))
#define ENDBR64 "\xf3\x0f\x1e\xfa"

static int32_t number_at(const unsigned char *code)
{
	int32_t number;

	memcpy(&number, code, sizeof(number));
	return number;
}

struct registers machine_from_sample(const uint64_t *sampled)
{
	return (struct registers){.fp = sampled[0], .sp = sampled[1], .pc = sampled[2]};
}

uint64_t machine_plain_address(uint64_t word)
{
	return word;
}

/* Of an instruction with one opcode and this operand. */
static int length_with(unsigned char operand, unsigned char index)
{
	int mode = operand >> 6, base = operand & 7;
	bool is_indexed = mode != 3 && base == 4;
	bool is_absolute = mode == 0 && (is_indexed ? index & 7 : base) == 5;

	return 2 + is_indexed + (mode == 1) + (mode == 2 || is_absolute ? 4 : 0);
}

enum call_form machine_call_before(const unsigned char *end, int64_t *distance)
{
	if (end[-5] == 0xe8) {
		*distance = number_at(end - 4);
		return CALL_DIRECT;
	}
	for (int length = 2; length <= 7; length++) {
		const unsigned char *code = end - length;

		if (code[0] == 0xff && (code[1] & 0x38) == 0x10 &&
		    length_with(code[1], length > 2 ? code[2] : 0) == length)
			return CALL_INDIRECT;
	}
	return NO_CALL;
}

bool machine_is_stub(const unsigned char *code)
{
	(void)SKIP(code, ENDBR64);
	(void)SKIP(code, "\xf2");
	return code[0] == 0xff && code[1] == 0x25;
}

uint64_t machine_frame_size(const unsigned char *code)
{
	const unsigned char *last = code + MACHINE_CODE_BYTES - 16;
	int64_t size = 0;

	(void)SKIP(code, ENDBR64);
	if (!SKIP(code, "\x55\x48\x89\xe5")) /* push %rbp; mov %rsp,%rbp */
		return 0;
	while (code < last) {
		if (SKIP(code, "\x53") || SKIP(code, "\x41\x54") || SKIP(code, "\x41\x55") ||
		    SKIP(code, "\x41\x56") || SKIP(code, "\x41\x57")) { /* push */
			size += 8;
		} else if (SKIP(code, "\x48\x83\xec")) { /* sub $N,%rsp */
			size += *code++;
		} else if (SKIP(code, "\x48\x81\xec")) {
			size += number_at(code);
			code += 4;
		} else if (SKIP(code, "\x48\x83\xc4\x80")) { /* add $-128,%rsp */
			size += 128;
		} else if (!SKIP(code, "\x48\x83\x0c\x24\x00")) { /* a probe of the new page */
			break;
		}
	}
	return MAX(size, 0);
}

#endif
