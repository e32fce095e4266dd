// A thread's name is sys.modules["threading"]._active[its pthread_t]._name.
#include "cpython.h"
#include "objects.h"

#include "base/hash.h"

enum {
	NAME_SLOTS = 1024,
	INTERPRETER_MAX = 1024,
	WITNESS_MAX = 256,
	// A name is checked on each use, but the dictionary that holds it can move.
	USES_PER_LOOKUP = 64,
};

struct name {
	uint64_t uses;
	uint64_t slot, string; // Where the pointer to the name is, and what it was.
	struct usp_py_witness witness;
	const char *text; // NULL if the thread had none.
};

union name_words {
	struct name name;
	uint64_t words[sizeof(struct name) / sizeof(uint64_t)];
};

void usp_py_names_init(struct usp_py_process *process)
{
	usp_memo_init(&process->thread_names, NAME_SLOTS, sizeof(struct name) / sizeof(uint64_t));
}

// The main interpreter is the last.
static uint64_t main_interpreter(const struct usp_py_process *process, struct usp_memory *memory)
{
	const struct usp_py_layout *layout = &process->facts->layout;
	uint64_t link = process->symbols[USP_PY_RUNTIME] + layout->runtime_interpreters;
	uint64_t interp = 0, next;
	for (size_t i = 0; i < INTERPRETER_MAX && (next = usp_py_pointer(memory, link)); i++) {
		interp = next;
		link = interp + layout->interp_next;
	}
	return interp;
}

void usp_py_find_threading(struct usp_py_process *process, struct usp_memory *memory)
{
	const struct usp_py_layout *layout = &process->facts->layout;
	uint64_t interp = process->active_threads ? 0 : main_interpreter(process, memory);
	if (!interp)
		return;
	uint64_t modules = usp_py_pointer(memory, interp + layout->interp_modules);
	uint64_t stamp = usp_py_dict_stamp(layout, memory, modules);
	if (stamp == process->searched_modules)
		return;
	uint64_t module =
		usp_py_pointer(memory, usp_py_dict_find(layout, memory, modules, "threading"));
	uint64_t active =
		usp_py_pointer(memory, usp_py_attribute_find(layout, memory, module, "_active"));
	if (active)
		process->active_threads = active;
	else if (!module)
		process->searched_modules = stamp;
}

static bool is_current(const struct name *name, struct usp_memory *memory)
{
	uint64_t string;
	uint8_t bytes[WITNESS_MAX];
	const struct usp_piece pieces[] = {
		{ name->slot, &string, sizeof(string) },
		{ name->witness.addr, bytes, name->witness.size },
	};
	return name->witness.size <= sizeof(bytes) &&
	       usp_memory_read_pieces(memory, pieces, USP_COUNT(pieces)) &&
	       string == name->string &&
	       usp_py_witness_hash(bytes, name->witness.size) == name->witness.hash;
}

static const char *look_up(struct usp_py_process *process, struct usp_hold *hold, uint64_t pthread,
			   struct name *name)
{
	const struct usp_py_layout *layout = &process->facts->layout;
	struct usp_memory *memory = hold->memory;
	uint64_t thread = usp_py_pointer(
		memory, usp_py_dict_find_int(layout, memory, process->active_threads, pthread));
	name->slot = usp_py_attribute_find(layout, memory, thread, "_name");
	name->string = usp_py_pointer(memory, name->slot);
	hold->scratch->size = 0;
	if (!name->string ||
	    usp_py_pointer(memory, name->string + layout->object_type) !=
		    process->symbols[USP_PY_STRING_TYPE] ||
	    !usp_py_read_string(layout, memory, name->string, hold->scratch, &name->witness))
		return NULL;
	return usp_code_intern_text(process->attachment.codes, (const char *)hold->scratch->data);
}

const char *usp_py_thread_name(struct usp_py_process *process, struct usp_hold *hold,
			       uint64_t pthread)
{
	union name_words cached;
	struct name *name = &cached.name;
	uint64_t key = usp_hash_mix(pthread, hold->tid);
	if (!usp_memo_get(&process->thread_names, key, cached.words))
		*name = (struct name){ 0 };
	uint64_t uses = name->uses++;
	// A young thread may be about to get its name: look again after 1, 2, 4... samples.
	bool doubled = (uses & (uses - 1)) == 0;
	bool due = uses % USES_PER_LOOKUP == 0 || (!name->text && doubled);
	if (!process->active_threads) {
		// Searching sys.modules is too slow to repeat in a hold, but a thread's first
		// sample may be its only one, and on a slow machine `prepare` is long in coming.
		if (uses ? doubled && uses >= USES_PER_LOOKUP
			 : hold->tid != process->attachment.pid)
			usp_py_find_threading(process, hold->memory);
		else if (due)
			hold->wants_prepare = true;
	}
	if (process->active_threads && (due || (name->text && !is_current(name, hold->memory))))
		name->text = look_up(process, hold, pthread, name);
	usp_memo_put(&process->thread_names, key, cached.words);
	return name->text;
}
