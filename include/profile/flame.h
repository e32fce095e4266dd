// The differential flame graph. A failed write shows in the stream's error flag.
#pragma once

#include "profile/diff.h"

struct usp_error *usp_svg_write_diff(FILE *file, const struct usp_diff *diff);
struct usp_error *usp_html_write_diff(FILE *file, const struct usp_diff *diff);
