// What a hold hands to a worker: a header, its C frames, its frames, and then their text.
#pragma once

#include "layout.h"

struct usp_luajit_captured {
	uint32_t cframe_count, frame_count;
	uint32_t marker; // The name of what stands on top of the first frame, or 0.
	uint32_t truncated;
};

// The frames that one entry into the interpreter runs, innermost first. There may be none.
struct usp_luajit_captured_cframe {
	uint64_t addr;
	uint32_t first_frame, frame_count;
};

// Names are offsets into the text, which starts with an empty one.
struct usp_luajit_captured_frame {
	uint32_t name, chunk_name;
	uint32_t first_line, line;
};

enum {
	USP_LUAJIT_CFRAMES_MAX = 2048,
};

// The `capture` and `decode` of struct usp_runtime.
enum usp_capture usp_luajit_capture(struct usp_luajit *vm, struct usp_hold *hold);
bool usp_luajit_decode(struct usp_luajit *vm, const void *capture, size_t size,
		       struct usp_merge *merge);

// Whether a native frame is one of the interpreter's that has been built, or extends one.
static inline bool usp_luajit_may_hold_cframe(const struct usp_luajit *vm,
					      const struct usp_frame *frame)
{
	return frame->cfa >= frame->sp + vm->layout->abi->cframe_size &&
	       (usp_luajit_in_interpreter(vm, frame) || usp_luajit_in_anonymous_code(frame));
}
