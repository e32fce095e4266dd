// What the CRuby reader knows of a file and of a process.
#pragma once

#include "base/memo.h"
#include "binary.h"
#include "handlers.h"
#include "interp/runtime.h"
#include "objects.h"

#include <stdatomic.h>

// Immutable, but for the atomics and the memos.
struct usp_ruby_facts {
	const struct usp_ruby_layout *layout;
	char description[32];
	struct usp_ruby_binary binary;
	struct usp_ruby_handlers handlers;
	_Atomic uint64_t symbols_elf_vaddr; // Of ruby_global_symbols, once a process has shown it.
	struct usp_memo call_sites; // Whether an ELF address follows an indirect call.
	struct usp_memo method_callers; // The functions that were seen to call a C method.
};

enum usp_ruby_perf_map {
	USP_RUBY_PERF_MAP_UNASKED,
	USP_RUBY_PERF_MAP_ABSENT,
	USP_RUBY_PERF_MAP_PRESENT,
};

enum { USP_RUBY_MAX_ROOTS = 8 };

// Shared by the tracker, the readers and the workers.
struct usp_ruby {
	struct usp_ruby_facts *facts;
	struct usp_attachment attachment;
	const struct usp_code *collector; // "[gc]", or NULL if the code table is full.
	struct usp_ruby_naming naming; // Written once, before `prepared` is set.
	atomic_bool prepared;
	_Atomic uint64_t refused_ns; // When the layout last failed its check, or 0.
	atomic_bool proven; // A capture has read Ruby frames.
	atomic_uint failures; // Captures that failed before that.
	_Atomic enum usp_ruby_perf_map perf_map;
	// The lowest and the highest address that YJIT's code is known to have, or 0.
	_Atomic uint64_t yjit_low, yjit_high;
	// Return addresses into the first function of a native stack, or 0.
	_Atomic uint64_t roots[USP_RUBY_MAX_ROOTS];
	struct usp_memo threads, functions, witnesses;
};

// NULL if there is none for a version such as "3.4.8".
const struct usp_ruby_layout *usp_ruby_layout_for(uint16_t machine, const char *version);
// The runtime's `destroy_facts` frees them.
struct usp_ruby_facts *usp_ruby_facts_create(const struct usp_ruby_layout *layout,
					     const struct usp_ruby_binary *binary,
					     const char *version);

static inline struct usp_ruby_reader usp_ruby_reader_of(const struct usp_ruby *ruby,
							struct usp_memory *memory)
{
	return (struct usp_ruby_reader){ .layout = ruby->facts->layout, .memory = memory };
}

static inline bool usp_ruby_frame_in(const struct usp_ruby *ruby, const struct usp_frame *frame,
				     const struct usp_routine *routine)
{
	return usp_routine_has(routine, usp_frame_address(frame) - ruby->attachment.bias);
}

static inline bool usp_ruby_is_anonymous(const struct usp_frame *frame)
{
	return !frame->mapping || !frame->mapping->module;
}

static inline bool usp_ruby_in_interpreter(const struct usp_ruby *ruby,
					   const struct usp_frame *frame)
{
	return frame->mapping && frame->mapping->module == ruby->attachment.module;
}

// Gives up on the process for now, and tells the user which check failed.
void usp_ruby_refuse(struct usp_ruby *ruby, const char *reason);

// Hooks of struct usp_runtime.
void usp_ruby_prepare(void *state, const struct usp_space *space, struct usp_memory *memory);
enum usp_capture usp_ruby_capture(void *state, struct usp_hold *hold);
bool usp_ruby_decode(void *state, const void *capture, size_t size, struct usp_merge *merge);

extern const struct usp_runtime usp_runtime_ruby;
