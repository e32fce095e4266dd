// The comment in which a pprof file holds what that format has no field for: a line of KEY=NUMBER
// words, and then a line for each cause. docs/formats.md lists them.
#pragma once

#include "profile/profile.h"

#define USP_PPROF_HEADER "unspool format="

// The caller frees it.
char *usp_pprof_header_format(const struct usp_profile *profile);
// A file that another tool merged from several of ours has several, and they add up.
void usp_pprof_header_parse(struct usp_profile *profile, const char *header, bool is_first);
// Once the samples are read: counts what no header told, or what is no longer true of them.
void usp_pprof_header_complete(struct usp_profile *profile);
