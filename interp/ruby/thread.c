// A thread's context is the one whose innermost tag, a jump buffer, lies on its native stack. That
// holds for fibers, ractors and M:N threads alike, and whoever has the global lock.
#include "thread.h"

enum {
	THREAD_SLOTS = 2048,
	CONTEXT_WORDS = USP_RUBY_EC_THREAD / 8 + 1,
	MAX_STACK_WORDS = 1 << 28,
	// How far a tag may lie above the last frame of a walk. No other stack is so near.
	WHOLE_WALK_REACH = 4096,
	SHORT_WALK_REACH = 65536,
	MAX_CANDIDATES = 96,
	SEARCH_FRAMES = 24,
	SEARCH_BYTES = 16384,
	SAMPLES_BETWEEN_SEARCHES = 16,
	MAX_STRUCT_WORDS = 128,
};

// What a native thread was last seen to run. Each use checks it again.
struct hint {
	uint64_t context, thread, vm, objspace;
	uint64_t name_value, name_epoch;
	const char *name;
	uint64_t searches_to_skip;
};

union hint_words {
	struct hint hint;
	uint64_t words[sizeof(struct hint) / 8];
};

// What one batch of reads gives.
struct snapshot {
	uint8_t objspace[USP_RUBY_MAX_FIELD_OFFSET + 8];
	uint64_t context[CONTEXT_WORDS], thread[MAX_STRUCT_WORDS];
};

void usp_ruby_threads_init(struct usp_ruby *ruby)
{
	usp_memo_init(&ruby->threads, THREAD_SLOTS, sizeof(struct hint) / 8);
}

static bool is_on_stack(const struct usp_walk *walk, uint64_t addr)
{
	uint64_t reach = walk->stop == USP_STOP_ROOT ? WHOLE_WALK_REACH : SHORT_WALK_REACH;
	return usp_walk_owner(walk, 0, addr) < walk->count ||
	       addr - walk->frames[walk->count - 1].sp < reach;
}

static uint64_t frames_end(const uint64_t *context)
{
	return context[USP_RUBY_EC_STACK / 8] + context[USP_RUBY_EC_STACK_WORDS / 8] * 8;
}

static bool is_own_context(const struct usp_ruby *ruby, const struct usp_hold *hold,
			   const uint64_t *context)
{
	uint64_t stack = context[USP_RUBY_EC_STACK / 8], top = context[USP_RUBY_EC_FRAME / 8];
	return usp_ruby_is_pointer(stack) &&
	       context[USP_RUBY_EC_STACK_WORDS / 8] < MAX_STACK_WORDS && stack < top &&
	       top < frames_end(context) &&
	       (frames_end(context) - top) % ruby->facts->layout->frame_size == 0 &&
	       usp_ruby_is_pointer(context[USP_RUBY_EC_THREAD / 8]) &&
	       is_on_stack(hold->walk, context[USP_RUBY_EC_TAG / 8]);
}

struct search {
	const struct usp_ruby *ruby;
	const struct usp_hold *hold;
	struct hint *found;
	size_t tried_count;
	uint64_t tried[MAX_CANDIDATES];
};

static bool try_candidate(struct search *search, uint64_t addr)
{
	const struct usp_hold *hold = search->hold;
	if (!usp_ruby_is_pointer(addr) || search->tried_count == MAX_CANDIDATES ||
	    addr - hold->walk->frames[0].sp < SHORT_WALK_REACH || usp_space_find(hold->space, addr))
		return false;
	for (size_t i = 0; i < search->tried_count; i++)
		if (search->tried[i] == addr)
			return false;
	search->tried[search->tried_count++] = addr;

	uint64_t context[CONTEXT_WORDS];
	if (!usp_memory_read(hold->memory, addr, context, sizeof(context)) ||
	    !is_own_context(search->ruby, hold, context))
		return false;
	struct hint hint = { .context = addr, .thread = context[USP_RUBY_EC_THREAD / 8] };
	uint32_t vm_objspace = search->ruby->facts->binary.vm_objspace;
	if (!usp_memory_u64(hold->memory, hint.thread + USP_RUBY_THREAD_VM, &hint.vm) ||
	    (vm_objspace && !usp_memory_u64(hold->memory, hint.vm + vm_objspace, &hint.objspace)))
		return false;
	*search->found = hint;
	return true;
}

static bool try_stack(struct search *search, uint64_t start, uint64_t end)
{
	uint64_t word;
	for (uint64_t offset = 0; offset < USP_MIN(end - start, SEARCH_BYTES); offset += 8) {
		if (search->tried_count == MAX_CANDIDATES ||
		    !usp_memory_u64(search->hold->memory, start + offset, &word))
			break;
		if (try_candidate(search, word))
			return true;
	}
	return false;
}

// rb_vm_exec must keep the context in its frame, to have it after a longjmp.
static bool try_exec_frame(struct search *search)
{
	const struct usp_walk *walk = search->hold->walk;
	for (size_t i = 1; i < walk->count; i++) {
		const struct usp_frame *frame = &walk->frames[i];
		if (usp_ruby_frame_in(search->ruby, frame, &search->ruby->facts->binary.exec))
			return frame->cfa && try_stack(search, frame->sp, frame->cfa);
	}
	return false;
}

static bool try_registers(struct search *search)
{
	const struct usp_hold *hold = search->hold;
	uint64_t value;
	for (size_t i = 0; i < USP_MIN(hold->walk->count, SEARCH_FRAMES); i++)
		for (unsigned reg = 0; reg < USP_REG_COUNT; reg++)
			if (hold->arch->callee_saved >> reg & 1 &&
			    usp_walk_reg(hold->arch, hold->walk, i, reg, &value) &&
			    try_candidate(search, value))
				return true;
	return false;
}

static bool search_context(const struct usp_ruby *ruby, const struct usp_hold *hold,
			   struct hint *hint)
{
	struct search search = { .ruby = ruby, .hold = hold, .found = hint };
	uint64_t sp = hold->walk->frames[0].sp, current;
	// After a switch of fibers, the Ruby thread names the new context.
	return (hint->thread &&
		usp_memory_u64(hold->memory, hint->thread + ruby->facts->layout->thread_ec,
			       &current) &&
		try_candidate(&search, current)) ||
	       try_exec_frame(&search) || try_registers(&search) ||
	       try_stack(&search, sp, sp + SEARCH_BYTES);
}

static bool take_snapshot(const struct usp_ruby *ruby, const struct usp_hold *hold,
			  const struct hint *hint, struct snapshot *ret)
{
	// The collector's state comes first: frames that are read later were alive in its epoch.
	const struct usp_piece pieces[] = {
		{ hint->objspace, ret->objspace, usp_ruby_objspace_size(&ruby->facts->binary) },
		{ hint->context, ret->context, sizeof(ret->context) },
		{ hint->thread, ret->thread,
		  ruby->facts->layout->thread_name + (USP_RUBY_DRIFT_WORDS + 1) * 8 },
	};
	return hint->context && usp_memory_read_pieces(hold->memory, pieces, USP_COUNT(pieces)) &&
	       is_own_context(ruby, hold, ret->context) &&
	       ret->context[USP_RUBY_EC_THREAD / 8] == hint->thread &&
	       ret->thread[USP_RUBY_THREAD_VM / 8] == hint->vm &&
	       (!hold->was_searched ||
		ret->thread[ruby->facts->layout->thread_ec / 8] == hint->context);
}

// The collector's flag is for the whole process. Its thread is the one that holds the lock of its
// ractor, and that of the VM if there are several.
static bool runs_collector(const struct usp_ruby *ruby, const struct usp_hold *hold,
			   const struct hint *hint, const struct snapshot *snapshot)
{
	const struct usp_ruby_layout *layout = ruby->facts->layout;
	uint64_t ractor = snapshot->thread[USP_RUBY_THREAD_RACTOR / 8], owner;
	uint64_t near[2 * USP_RUBY_DRIFT_WORDS + 1];
	if (!usp_memory_u64(hold->memory, hint->vm + layout->vm_lock_owner, &owner) ||
	    (usp_ruby_is_pointer(owner) && owner != ractor) ||
	    !usp_memory_read(hold->memory,
			     ractor + layout->ractor_running_ec - USP_RUBY_DRIFT_WORDS * 8, near,
			     sizeof(near)))
		return false;
	for (size_t i = 0; i < USP_COUNT(near); i++)
		if (near[i] == hint->context)
			return true;
	return false;
}

// The name follows `scheduler`, which is nil or an object, and `blocking`, a small count.
static uint64_t name_value(const struct usp_ruby *ruby, const uint64_t *thread)
{
	const uint64_t least_nil = 4;
	size_t usual = ruby->facts->layout->thread_name / 8;
	for (size_t step = 0; step <= 2 * USP_RUBY_DRIFT_WORDS; step++) {
		const uint64_t *word =
			step % 2 ? &thread[usual + (step + 1) / 2] : &thread[usual - step / 2];
		if (word[0] >= least_nil && word[-1] < least_nil && word[-2] >= least_nil)
			return word[0];
	}
	return 0;
}

static void update_name(const struct usp_ruby *ruby, const struct usp_hold *hold,
			const struct snapshot *snapshot, uint64_t epoch, struct hint *hint)
{
	uint64_t value = name_value(ruby, snapshot->thread);
	if (value == hint->name_value && epoch && epoch == hint->name_epoch)
		return;
	struct usp_ruby_reader reader = usp_ruby_reader_of(ruby, hold->memory);
	char name[USP_RUBY_NAME_SIZE];
	hint->name = usp_ruby_string(&reader, value, name, sizeof(name)) && name[0]
			     ? usp_code_intern_text(ruby->attachment.codes, name)
			     : NULL;
	hint->name_value = value;
	hint->name_epoch = epoch;
}

static bool locate(const struct usp_ruby *ruby, const struct usp_hold *hold, bool expected,
		   struct hint *hint, struct snapshot *snapshot)
{
	if (take_snapshot(ruby, hold, hint, snapshot))
		return true;
	if (hint->searches_to_skip && !expected) {
		hint->searches_to_skip--;
		return false;
	}
	if (search_context(ruby, hold, hint))
		return take_snapshot(ruby, hold, hint, snapshot);
	hint->searches_to_skip = SAMPLES_BETWEEN_SEARCHES;
	return false;
}

bool usp_ruby_find_thread(struct usp_ruby *ruby, const struct usp_hold *hold, bool expected,
			  struct usp_ruby_thread *ret)
{
	union hint_words known;
	if (!usp_memo_get(&ruby->threads, hold->tid, known.words))
		known.hint = (struct hint){ 0 };
	union hint_words now = known;
	struct snapshot snapshot;
	bool found = locate(ruby, hold, expected, &now.hint, &snapshot);
	if (found) {
		ret->context = now.hint.context;
		ret->top_frame = snapshot.context[USP_RUBY_EC_FRAME / 8];
		ret->frames_end = frames_end(snapshot.context);
		ret->values = snapshot.context[USP_RUBY_EC_STACK / 8];
		struct usp_ruby_gc gc = usp_ruby_gc_state(&ruby->facts->binary, snapshot.objspace);
		ret->epochs = gc.epochs;
		ret->collecting = gc.running && runs_collector(ruby, hold, &now.hint, &snapshot);
		update_name(ruby, hold, &snapshot, gc.epochs.any, &now.hint);
		ret->name = now.hint.name;
	}
	if (memcmp(known.words, now.words, sizeof(now.words)) != 0)
		usp_memo_put(&ruby->threads, hold->tid, now.words);
	return found;
}
