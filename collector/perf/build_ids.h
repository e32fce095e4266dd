// Some kernels leave the flag of a build id set in the header that all listeners share. The next
// tool then takes a device number for a build id, and perf can crash on that.
#pragma once

#include <stdbool.h>

// Whether this kernel gives build ids in mmap records, and to nobody else.
bool usp_build_ids_are_harmless(void);
