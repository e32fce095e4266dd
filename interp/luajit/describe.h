// Turns the frames that a walk found into a capture, with copies of their names.
#pragma once

#include "capture.h"
#include "stack.h"

// One thread's Lua frames, of all its coroutines and Lua states.
struct usp_luajit_found {
	struct usp_luajit_captured_cframe cframes[USP_LUAJIT_CFRAMES_MAX];
	size_t cframe_count;
	struct usp_luajit_frame *frames;
	size_t frame_count;
	bool truncated;
	const char *marker; // Shown on top of the first frame, or NULL.
};

// `names` has room for one for each frame.
bool usp_luajit_describe(const struct usp_luajit_layout *layout,
			 struct usp_luajit_prefetch *prefetch, const struct usp_luajit_found *found,
			 struct usp_luajit_name *names, struct usp_buffer *capture);
