#include "profile_input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	// Empty strings in front are enough to make any bytes count as pprof. They shift the table,
	// so the input is also tried as it is.
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer input = { 0 };
	for (int i = 0; i < 64; i++)
		usp_buffer_append(&input, "\x32\0", 2);
	usp_buffer_append(&input, data, size);
	fuzz_profile_input(input.data, input.size);
	fuzz_profile_input(data, size);
	return 0;
}
