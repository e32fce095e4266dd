// One writer for each format. The caller flushes the stream and checks it for errors.
#pragma once

#include "profile/profile.h"

struct usp_error *usp_pprof_write(FILE *file, const struct usp_profile *profile);
struct usp_error *usp_folded_write(FILE *file, const struct usp_profile *profile);
struct usp_error *usp_svg_write(FILE *file, const struct usp_profile *profile);
struct usp_error *usp_html_write(FILE *file, const struct usp_profile *profile);
struct usp_error *usp_speedscope_write(FILE *file, const struct usp_profile *profile);
struct usp_error *usp_firefox_write(FILE *file, const struct usp_profile *profile);
