#include "profile_input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_profile_input(data, size);
	return 0;
}
