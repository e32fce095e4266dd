#include "../../symbolize/jit_names.h"
#include "fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	USP_CLEANUP(usp_jit_names_deinit) struct usp_jit_names names = { 0 };
	size_t half = size / 2;
	usp_jit_names_feed(&names, (const char *)data, half);
	usp_jit_names_find(&names, size);
	usp_jit_names_feed(&names, (const char *)data + half, size - half);
	usp_jit_names_find(&names, size);
	uint64_t covered = 0;
	usp_vector_each (range, &names.settled) {
		assert(covered <= range->start && range->start < range->end);
		assert(usp_jit_names_find(&names, range->end - 1) == range->name);
		covered = range->end;
	}
	return 0;
}
