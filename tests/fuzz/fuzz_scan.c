/* libFuzzer's target: whatever the scanner accepts, jansson must read in the same way. */
#include "../unit/agreement.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct scanner scanner;

	if (judge_line(&scanner, (const char *)data, size) == VERDICT_DIFFERENT)
		abort();
	return 0;
}
