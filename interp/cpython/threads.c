// Finds the states of the held thread: as a rule one, and one more for each subinterpreter.
//
// A state is the thread's if its innermost activation is on the thread's stack. Its ids say which
// to try first, and decide only where the stack cannot be seen.
#include "cpython.h"
#include "objects.h"

#include "base/feature.h"
#include "target/proc.h"

#include <sys/syscall.h>

enum {
	THREAD_SLOTS = 1024,
	HINT_SLOTS = 8192,
	STATES_PER_THREAD = 6,
	SEARCH_MAX = 1 << 14,
	// So many frames that were read in vain count as one more state.
	FRAMES_PER_STATE = 32,
	// A search that is only a precaution may read this many states a sample, on average.
	STATES_PER_SAMPLE = 16,
	PTHREAD_SIZE_MAX = 2048,
};

struct thread {
	uint64_t states[STATES_PER_THREAD];
	uint64_t own_tid; // In the target's pid namespace; 0 until it is needed.
	uint64_t rest; // Samples until the next precautionary search.
};

union thread_words {
	struct thread thread;
	uint64_t words[sizeof(struct thread) / sizeof(uint64_t)];
};

enum owner {
	OWNER_UNKNOWN,
	OWNER_HELD,
	OWNER_OTHER,
};

struct search {
	struct usp_py_process *process;
	const struct usp_py_layout *layout;
	struct usp_hold *hold;
	size_t evals; // Frames of the dispatch loop in the native walk.
	bool asked_kernel;
	uint64_t robust_list;
	struct thread found;
	size_t found_count, visited;
	uint64_t pthread;
	uint64_t unproven; // A state with the thread's id, whose frames are not on its stack.
};

void usp_py_threads_init(struct usp_py_process *process)
{
	process->may_ask_robust_list = !usp_feature_disabled("robust_list");
	usp_memo_init(&process->threads, THREAD_SLOTS, sizeof(struct thread) / sizeof(uint64_t));
	usp_memo_init(&process->states_by_tid, HINT_SLOTS, 1);
}

static bool read_state(const struct search *search, uint64_t addr, struct usp_py_state *ret)
{
	struct usp_piece piece = { addr, ret->bytes, usp_py_thread_size(search->layout) };
	ret->addr = addr;
	return addr && usp_memory_read_pieces(search->hold->memory, &piece, 1);
}

// glibc keeps a thread's list of robust mutexes inside its pthread_t. Unlike the tid that a state
// records, that holds in any pid namespace and after any fork.
static uint64_t robust_list(struct search *search)
{
	size_t size;
	if (!search->asked_kernel && search->process->may_ask_robust_list &&
	    syscall(SYS_get_robust_list, search->hold->tid, &search->robust_list, &size) != 0)
		search->robust_list = 0;
	search->asked_kernel = true;
	return search->robust_list;
}

// For a C library that registers no such list, as musl does not.
static uint64_t own_tid(struct search *search)
{
	if (!search->found.own_tid)
		search->found.own_tid = usp_proc_own_id(search->hold->tid);
	return search->found.own_tid;
}

static enum owner owner_of(struct search *search, const struct usp_py_state *state)
{
	const struct usp_py_layout *layout = search->layout;
	uint64_t pthread = usp_py_u64(state->bytes, layout->thread_pthread);
	if (robust_list(search))
		return search->robust_list - pthread < PTHREAD_SIZE_MAX ? OWNER_HELD : OWNER_OTHER;
	bool same_tid = layout->thread_tid &&
			usp_py_u64(state->bytes, layout->thread_tid) == own_tid(search);
	return same_tid ? OWNER_HELD : OWNER_UNKNOWN;
}

static bool is_found(const struct search *search, uint64_t addr)
{
	for (size_t i = 0; i < search->found_count; i++) {
		if (search->found.states[i] == addr)
			return true;
	}
	return false;
}

static enum usp_py_chain take_state(struct search *search, const struct usp_py_state *state,
				    bool only_on_stack)
{
	struct usp_hold *hold = search->hold;
	struct usp_py_capture before = *usp_py_capture_of(hold);
	size_t size = hold->capture->size;
	enum usp_py_chain chain = usp_py_walk_chain(search->process, hold, state, only_on_stack);
	if (chain == USP_PY_CHAIN_ON_STACK || (chain == USP_PY_CHAIN_UNPROVEN && !only_on_stack)) {
		search->found.states[search->found_count++] = state->addr;
		if (!search->pthread || owner_of(search, state) == OWNER_HELD)
			search->pthread = usp_py_u64(state->bytes, search->layout->thread_pthread);
	} else {
		search->visited += (hold->capture->size - size) / sizeof(struct usp_py_frame) /
				   FRAMES_PER_STATE;
		hold->capture->size = size;
		*usp_py_capture_of(hold) = before;
	}
	return chain;
}

static void try_state(struct search *search, const struct usp_py_state *state)
{
	if (search->found_count == STATES_PER_THREAD || is_found(search, state->addr))
		return;
	// 3.9's proof is weak, and only subinterpreters lend one thread's state to another.
	if (search->process->facts->minor == 9 && !search->process->had_subinterpreters &&
	    owner_of(search, state) == OWNER_OTHER)
		return;
	enum usp_py_chain chain = take_state(search, state, true);
	if (chain == USP_PY_CHAIN_ON_STACK || chain == USP_PY_CHAIN_EMPTY ||
	    owner_of(search, state) != OWNER_HELD)
		return;
	if (!search->unproven || search->unproven == state->addr) {
		search->unproven = state->addr;
		return;
	}
	// Of several, prefer one that has frames.
	size_t size = search->hold->capture->size;
	if (usp_py_walk_chain(search->process, search->hold, state, false) == USP_PY_CHAIN_UNPROVEN)
		search->unproven = state->addr;
	search->hold->capture->size = size;
}

static void try_address(struct search *search, uint64_t addr)
{
	struct usp_py_state state;
	if (read_state(search, addr, &state))
		try_state(search, &state);
}

static uint64_t first_interpreter(const struct search *search)
{
	return usp_py_pointer(search->hold->memory, search->process->symbols[USP_PY_RUNTIME] +
							    search->layout->runtime_interpreters);
}

static uint64_t next_interpreter(const struct search *search, uint64_t interp)
{
	uint64_t next = usp_py_pointer(search->hold->memory, interp + search->layout->interp_next);
	if (next)
		search->process->had_subinterpreters = true;
	return next;
}

// How many native frames of the dispatch loop have no activation yet.
static size_t count_unexplained(const struct search *search)
{
	const struct usp_hold *hold = search->hold;
	const struct usp_py_capture *capture = usp_py_capture_of(hold);
	size_t activations = 0;
	uint64_t innermost = UINT64_MAX;
	for (size_t i = 0; i < usp_py_frame_count(hold->capture->size); i++) {
		activations += capture->frames[i].closes;
		innermost = USP_MIN(innermost, capture->frames[i].anchor);
	}
	size_t inner = 0, missing = search->evals - USP_MIN(search->evals, activations);
	if (innermost)
		inner = usp_py_count_evals(search->process, hold->walk, 0,
					   usp_walk_owner(hold->walk, 0, innermost));
	return capture->cut ? inner : USP_MAX(inner, missing);
}

static bool is_complete(const struct search *search)
{
	size_t unexplained = count_unexplained(search);
	if (!search->found_count || unexplained > 1)
		return false;
	// One may be at its start or its end, unless it is a subinterpreter's.
	return !unexplained || !next_interpreter(search, first_interpreter(search));
}

// Tries the states that have the thread's id, or else the others. True once no more are needed.
static bool search_interpreter(struct search *search, uint64_t interp, bool by_id)
{
	const struct usp_py_layout *layout = search->layout;
	struct usp_py_state state;
	uint64_t addr = usp_py_pointer(search->hold->memory, interp + layout->interp_threads);
	for (; search->visited++ < SEARCH_MAX && read_state(search, addr, &state);
	     addr = usp_py_u64(state.bytes, layout->thread_next)) {
		if (usp_py_u64(state.bytes, layout->thread_interp) != interp)
			break;
		// The other threads will soon want theirs.
		uint64_t tid = layout->thread_tid ? usp_py_u64(state.bytes, layout->thread_tid) : 0;
		if (by_id && tid)
			usp_memo_put(&search->process->states_by_tid, tid, &addr);
		if ((owner_of(search, &state) == OWNER_HELD) != by_id)
			continue;
		size_t found_count = search->found_count;
		try_state(search, &state);
		if (search->found_count > found_count && is_complete(search))
			return true;
	}
	return false;
}

static bool search_all(struct search *search, bool by_id)
{
	for (uint64_t interp = first_interpreter(search), next;
	     interp && search->visited++ < SEARCH_MAX; interp = next) {
		next = next_interpreter(search, interp);
		if (search_interpreter(search, interp, by_id))
			return true;
	}
	return false;
}

static bool may_run_python(const struct search *search)
{
	const struct usp_walk *walk = search->hold->walk;
	for (size_t i = 0; i < walk->count; i++) {
		if (usp_py_in_module(search->process, &walk->frames[i]))
			return true;
	}
	return walk->stop != USP_STOP_ROOT;
}

// Whether the native stack shows that frames are missing. If not, a search is only a precaution.
static bool needs_search(const struct search *search)
{
	if (search->process->had_subinterpreters)
		return count_unexplained(search);
	return search->evals && !search->found_count && !search->unproven;
}

static void find_states(struct search *search, const struct thread *last)
{
	uint64_t hint;
	for (size_t i = 0; i < STATES_PER_THREAD && last->states[i]; i++)
		try_address(search, last->states[i]);
	if (!last->states[0] &&
	    usp_memo_get(&search->process->states_by_tid, search->hold->tid, &hint))
		try_address(search, hint);
	if (is_complete(search))
		return;
	if (last->rest && !needs_search(search)) {
		search->found.rest = last->rest - 1;
		return;
	}
	if (!search_all(search, true) && (!search->robust_list || needs_search(search)))
		search_all(search, false);
	search->found.rest = search->visited / STATES_PER_SAMPLE;
}

// The frames of several states alternate as their anchors do.
static void order_frames(const struct usp_hold *hold)
{
	struct usp_py_frame *frames = usp_py_capture_of(hold)->frames;
	size_t count = usp_py_frame_count(hold->capture->size);
	for (size_t start = 0, end; start < count; start = end) {
		size_t place = start;
		for (end = start + 1; end < count && frames[end].anchor == frames[start].anchor;)
			end++;
		while (place && frames[place - 1].anchor > frames[start].anchor)
			place--;
		size_t size = (end - start) * sizeof(*frames);
		hold->scratch->size = 0;
		usp_buffer_append(hold->scratch, &frames[start], size);
		memmove(&frames[place + end - start], &frames[place],
			(start - place) * sizeof(*frames));
		memcpy(&frames[place], hold->scratch->data, size);
	}
}

static enum usp_capture conclude(struct search *search)
{
	const struct usp_walk *walk = search->hold->walk;
	struct usp_py_state state;
	if (!search->found_count && read_state(search, search->unproven, &state) &&
	    take_state(search, &state, false) == USP_PY_CHAIN_BROKEN)
		return USP_CAPTURE_DOUBT;
	if (search->found_count > 1) {
		if (usp_py_capture_of(search->hold)->cut)
			return USP_CAPTURE_DOUBT;
		order_frames(search->hold);
	}
	if (search->found_count)
		return USP_CAPTURE_FRAMES;
	// Only the innermost native frame can be a dispatch loop without a Python frame.
	if (usp_py_count_evals(search->process, walk, 1, walk->count))
		return USP_CAPTURE_DOUBT;
	return USP_CAPTURE_NONE;
}

enum usp_capture usp_py_capture_thread(struct usp_py_process *process, struct usp_hold *hold,
				       uint64_t *pthread_ret)
{
	struct search search = {
		.process = process,
		.layout = &process->facts->layout,
		.hold = hold,
		.evals = usp_py_count_evals(process, hold->walk, 0, hold->walk->count),
	};
	*pthread_ret = 0;
	if (!may_run_python(&search))
		return USP_CAPTURE_NONE;
	union thread_words last, next;
	if (!usp_memo_get(&process->threads, hold->tid, last.words))
		last.thread = (struct thread){ 0 };
	search.found.own_tid = last.thread.own_tid;
	find_states(&search, &last.thread);
	enum usp_capture result = conclude(&search);
	next.thread = search.found;
	if (memcmp(&next, &last, sizeof(next)) != 0)
		usp_memo_put(&process->threads, hold->tid, next.words);
	*pthread_ret = search.pthread;
	return result;
}
