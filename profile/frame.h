// What can be told from the text of a frame, where a file says no more about it.
#pragma once

#include "profile/profile.h"

bool usp_is_marker_name(const char *name);
// The language of a source file by its name; native if it is no interpreter's.
enum usp_language usp_language_of_file(const char *file);
// Adds the function and line for which usp_profile_frame_text gives exactly this text.
struct usp_line usp_frame_parse(struct usp_profile *profile, const char *text);
// Takes the line out of "NAME (FILE:LINE)", rbspy's "NAME - FILE:LINE" or austin's
// "FILE:NAME:LINE".
void usp_frame_drop_line(struct usp_buffer *name);
