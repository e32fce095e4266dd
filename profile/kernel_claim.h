// Which function of a stack that ends in [kernel] the kernel worked for. It is the innermost frame
// with the strongest claim, so the time of a read goes to the program's function and not to libc's.
#pragma once

#include "profile/profile.h"

// From the weakest to the strongest. page/data.js knows the first four by their numbers.
enum usp_kernel_claim {
	USP_CLAIM_ROOT_MARKER, // It ends the search: in folded stacks, the process lies beyond.
	USP_CLAIM_NONE,
	USP_CLAIM_KERNEL_MARKER, // [kernel] keeps the time that no function claims.
	USP_CLAIM_SYSTEM,
	USP_CLAIM_NATIVE,
	USP_CLAIM_BUILT_IN, // Such as Ruby's IO#read, which has no file.
	USP_CLAIM_INTERPRETED,
};

enum usp_kernel_claim usp_kernel_claim_of(const struct usp_profile *profile,
					  const struct usp_location *location,
					  struct usp_line line);
// Whether the location is in the C library, the loader or the like. Most formats do not say.
bool usp_is_system_library(const struct usp_profile *profile, const struct usp_location *location);
