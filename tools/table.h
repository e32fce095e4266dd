// Tables on standard output, as text or as JSON. Every name that passes here is made safe.
#pragma once

#include "profile/profile.h"

// Makes a closed pipe, or a limit on the size of files, an error to report and not a signal.
void usp_ignore_write_signals(void);
// Flushes standard output, and fails if anything could not be written.
struct usp_error *usp_finish_stdout(void);

// Styles are SGR parameters, and are left out unless standard output takes colour.
#define USP_STYLE_BOLD "1"
#define USP_STYLE_FAINT "2"
#define USP_STYLE_RED "31"
#define USP_STYLE_GREEN "32"
USP_PRINTF(2) void usp_print_styled(const char *style, const char *format, ...);
// Ends a row with the function's language and its label.
void usp_print_function(enum usp_language language, const char *label);
// A `top` of 0 shows all.
size_t usp_rows_to_show(size_t count, size_t top);
void usp_print_rows_left_out(size_t count, size_t top);

// Ends the current line with the shares of whole and verified samples, and prints the other lines
// of the profile's summary.
void usp_print_summary(const struct usp_profile *profile);

// Prints `"key": "text"`.
void usp_print_json_text(const char *key, const char *text);
// Prints `"type": ..., "unit": ...` of the weight column.
void usp_print_json_type(const struct usp_profile *profile);
// Prints `"lost": ..., ` and so on: the figures of the summary, as numbers.
void usp_print_json_counts(const struct usp_profile *profile);

const char *usp_weight_name(const struct usp_profile *profile);
const char *usp_weight_unit(const struct usp_profile *profile);
