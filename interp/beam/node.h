// What the files of the BEAM reader share. Offsets are those of 64-bit OTP 25 to 29, and the
// structures are named as in erts/emulator/beam.
#pragma once

#include "base/memo.h"
#include "interp/runtime.h"

enum {
	USP_BEAM_WORD = 8,
	USP_BEAM_NIL = 0x3b,
	// struct process, up to the last field that is read. The others' offsets are probed.
	USP_BEAM_PROCESS_WORDS = 96,
	USP_BEAM_PROCESS_ID = 0,
	USP_BEAM_PROCESS_HTOP = 10,
	USP_BEAM_PROCESS_STOP = 11,
	// struct ranges: one copy of the table of modules for each code index.
	USP_BEAM_CODE_INDEXES = 3,
	USP_BEAM_MAX_MODULES = 1 << 20,
	USP_BEAM_MAX_FUNCTIONS = 1 << 20,
	USP_BEAM_ATOM_SIZE = 255 * 4 + 1,
	USP_BEAM_MFA_WORDS = 3,
	// RegProc.
	USP_BEAM_REGISTERED_PROCESS = 2,
	USP_BEAM_REGISTERED_NAME = 4,
};

struct usp_beam_ranges {
	uint64_t array_addr, count, allocated, middle_addr;
};

// Where one node keeps things. Immutable once published.
struct usp_beam_layout {
	uint64_t ranges_addr;
	uint64_t atom_segments_addr;
	bool atom_text_is_binary;
	size_t header_words; // Of a BeamCodeHeader, before its functions.
	uint64_t exit_addr; // The return address at the bottom of every process's stack.
	// Indexes of words in struct process. The last two are 0 if they were not found.
	size_t registered, hend, dictionary, initial, state, resume;
};

struct usp_beam_scheduler {
	uint64_t thread_addr; // Its pthread_t, which lies just above its stack.
	uint64_t registers_addr;
	uint64_t current_process_addr; // Of the field.
	bool dirty;
};

// Immutable once published.
struct usp_beam_schedulers {
	USP_VECTOR(struct usp_beam_scheduler) all; // By rising thread_addr.
};

// One emulator process. Any thread may use it, except where noted.
struct usp_beam_node {
	const struct usp_beam_facts *facts;
	struct usp_attachment attachment;
	const struct usp_beam_machine *machine;
	_Atomic(const struct usp_beam_layout *) layout;
	_Atomic(struct usp_beam_schedulers *) schedulers;
	atomic_bool started; // A scheduler has been seen, or the node was already running.
	atomic_bool refused, schedulers_refused;
	_Atomic uint64_t initial_call_atom; // '$initial_call', once it has been met.
	struct usp_memo atoms, calls, exports, labels, modules, owners, sites, functions, stubs,
		unset_sizes;
	// The tracker's alone.
	struct usp_beam_layout probed;
	unsigned failures, booted_failures;
	uint64_t first_failure_ns;
};

static inline bool usp_beam_is_atom(uint64_t term)
{
	return (term & 0x3f) == 0x0b;
}

static inline bool usp_beam_is_pid(uint64_t term)
{
	return (term & 0xf) == 0x3;
}

static inline bool usp_beam_is_list(uint64_t term)
{
	return (term & 3) == 1;
}

static inline bool usp_beam_is_boxed(uint64_t term)
{
	return (term & 3) == 2;
}

// Literals have one more tag bit than other terms.
static inline uint64_t usp_beam_untag(uint64_t term)
{
	return term & ~UINT64_C(7);
}

static inline bool usp_beam_is_generated(const struct usp_mapping *mapping)
{
	return mapping && (!mapping->module || !mapping->module->readable);
}

static inline bool usp_beam_read_words(struct usp_memory *memory, uint64_t addr, uint64_t *ret,
				       size_t count)
{
	return usp_memory_read(memory, addr, ret, count * USP_BEAM_WORD);
}

// names.c. Texts and codes come from the node's code table, and NULL means a failed read.
bool usp_beam_atom_copy(const struct usp_beam_layout *layout, struct usp_memory *memory,
			uint64_t atom, char ret[USP_BEAM_ATOM_SIZE]);
const char *usp_beam_atom_text(struct usp_beam_node *node, struct usp_memory *memory,
			       uint64_t atom);
// Elixir writes the atom 'Elixir.Shop.Cart' as Shop.Cart.
const char *usp_beam_without_elixir(const char *atom_text);
// `mfa` is an ErtsCodeMFA. `file` is an Erlang string, or NIL.
const struct usp_code *usp_beam_function_code(struct usp_beam_node *node, struct usp_memory *memory,
					      const uint64_t *mfa, uint64_t file,
					      uint32_t first_line);
// The same for a function that has no source to show, such as a BIF.
const struct usp_code *usp_beam_call_code(struct usp_beam_node *node, struct usp_memory *memory,
					  const uint64_t *mfa);

// label.c: the registered name of a process, or else its initial call.
const char *usp_beam_process_label(struct usp_beam_node *node, struct usp_memory *memory,
				   const uint64_t *process);

// A copy of the emulator's own variables, as they are in the live process.
struct usp_beam_globals {
	uint64_t addr;
	uint64_t *words;
	size_t count;
};

// probe.c. Returns what could not be found, or NULL. `module_count_ret` tells how far the node has
// come in starting.
const char *usp_beam_probe(const struct usp_beam_globals *globals, const struct usp_space *space,
			   struct usp_memory *memory, struct usp_beam_layout *ret,
			   size_t *module_count_ret);

// schedulers.c. NULL until all of them have started.
struct usp_beam_schedulers *usp_beam_schedulers_create(const struct usp_beam_globals *globals,
						       struct usp_memory *memory);
struct usp_beam_schedulers *usp_beam_schedulers_copy(const struct usp_beam_schedulers *schedulers);
void usp_beam_schedulers_destroy(struct usp_beam_schedulers *schedulers);
// The one whose stack begins a little above `sp`, or NULL.
const struct usp_beam_scheduler *
usp_beam_scheduler_find(const struct usp_beam_schedulers *schedulers, uint64_t sp);

// capture.c: the runtime's hooks of the same names.
enum usp_step usp_beam_step(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			    struct usp_regs *regs);
enum usp_capture usp_beam_capture(void *state, struct usp_hold *hold);
bool usp_beam_decode(void *state, const void *capture, size_t size, struct usp_merge *merge);

// Per file.
struct usp_beam_facts {
	char description[64];
	uint64_t globals_elf_vaddr, globals_size;
	bool names_collector; // A symbol tells native frames of the garbage collector.
};
