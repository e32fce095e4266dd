// What each runtime's folder implements. docs/adding-a-runtime.md walks through it.
#pragma once

#include "interp/code.h"
#include "unwind/unwind.h"

// The process in which a runtime's module was mapped. It may not have been relocated yet.
struct usp_attachment {
	const struct usp_arch *arch;
	pid_t pid;
	struct usp_module *module; // Outlives the state.
	uint64_t bias;
	struct usp_code_table *codes; // Outlives the state.
};

// A thread that stands still, for some tens of microseconds.
struct usp_hold {
	const struct usp_arch *arch;
	const struct usp_space *space;
	// Of the sampled instant. A thread that waits in the kernel may have only pc and sp.
	const struct usp_regs *regs;
	const struct usp_walk *walk; // With saved registers. It may have stopped short.
	// The thread is in the kernel, and its walk is the likeliest that a search of a stack
	// found. That may be a fiber's that is not running. The runtime's own data must bear the
	// walk out.
	bool was_searched;
	struct usp_memory *memory; // The slice, and behind it the live process.
	pid_t tid; // In our pid namespace, which may not be the target's.
	size_t max_depth; // Capture no more frames than this, keeping the innermost.
	struct usp_buffer *capture; // Empty. Whatever is put here comes back to `decode`, aligned.
	struct usp_buffer *scratch; // Empty, and never shrunk: room without an allocation.
	// Set it if the thread runs on a stack of the runtime's own, which ends here: what follows
	// may be another thread's, and is then not compared with the sample's slice.
	uint64_t stack_end;
	bool wants_prepare; // Set it to have `prepare` called soon.
};

enum usp_capture {
	// The thread runs none of this runtime's code, or the layout was refused with a notice.
	USP_CAPTURE_NONE,
	USP_CAPTURE_FRAMES,
	// It may have frames, but they are half built, unreadable, or at odds with the native ones.
	// The sample keeps its native frames and is marked [unverified].
	USP_CAPTURE_DOUBT,
};

struct usp_interp_frame {
	const struct usp_code *code;
	uint32_t line; // 0 if unknown.
	// The frame stands on the leaf side of this native frame. The walk's count means that it
	// lies beyond the last native frame found.
	uint32_t native_index;
};

// Where the runtimes of a process put one sample's frames.
struct usp_merge {
	const struct usp_walk *walk; // Final, and without saved registers.
	// Each runtime adds its frames innermost first, so its native indexes never fall.
	USP_VECTOR(struct usp_interp_frame) frames;
	bool *hidden; // For each native frame: a dispatch loop that interpreted frames replace.
	bool truncated; // Set it if interpreted frames were cut off.
	// Set it if the interpreted frames reach the start of their fiber or Erlang process: the
	// stack is then whole, however the native walk ended.
	bool rooted;
	const char *thread_name; // The runtime's name for the thread. From the code table, or NULL.
	const char *label_key, *label_value; // One more label: a literal, and from the code table.
};

// The index of the native frame whose part of the stack holds `anchor`, looking from `first`
// outwards. The walk's count if none does.
size_t usp_walk_owner(const struct usp_walk *walk, size_t first, uint64_t anchor);

// `facts` are per file and `state` is per process image. The tracker's thread calls `detect` to
// `prepare`, while readers and workers call the others, all at once and on the same state.
struct usp_runtime {
	// NULL if the file is not this runtime. Asked of every file, so the "no" must be cheap.
	// A version that cannot be read gives a notice that names it, and NULL.
	void *(*detect)(struct usp_module *module);
	void (*destroy_facts)(void *facts);
	// The `interpreter` label, such as "CPython 3.11.2". It lasts as long as the facts.
	const char *(*describe)(const void *facts);

	// `parent` is NULL, or the state of the process that this one was forked from, or the same
	// process's with a code table that is full. Take from it nothing that points into a table.
	void *(*attach)(void *facts, const struct usp_attachment *attachment, void *parent);
	void (*detach)(void *state); // On any thread, after all other calls.
	// Optional. Work too slow for a hold, such as a scan, on a process that keeps running.
	// Called after a capture asks for it, and once before the first sample of a process that
	// was already running. It publishes its results with atomics.
	void (*prepare)(void *state, const struct usp_space *space, struct usp_memory *memory);

	// Its frames are in memory only while it calls C, so a thread that may be anywhere needs
	// them.
	bool needs_registers;
	// Optional; see struct usp_step_hook. Called during the hold with live memory, and maybe
	// again by a worker with only the copied stack, or with no hold behind the sample at all.
	enum usp_step (*step)(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			      struct usp_regs *regs);
	// Copies what `decode` needs. It must be quick, bounded, and wait for nothing. The thread
	// may in fact have run on, which is found out later: cache only what each use checks again.
	enum usp_capture (*capture)(void *state, struct usp_hold *hold);
	// In a worker, for verified samples only, without the process. False is USP_CAPTURE_DOUBT.
	bool (*decode)(void *state, const void *capture, size_t size, struct usp_merge *merge);
};
