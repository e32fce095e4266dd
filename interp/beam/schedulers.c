// Finds each scheduler's ErtsSchedulerData, which names the process that it is running. A dirty
// scheduler has no generated code on its stack to tell that.
#include "node.h"

enum {
	DATA_ALIGNMENT = 64,
	MAX_DATA_SIZE = 256 << 10,
	MAX_SCHEDULERS = 1024, // Of each type.
	HEAD_WORDS = 64,
	REGISTERS = 0,
	THREAD = 4,
	// Less than the smallest stack that a thread of the emulator can be given, 20 kilowords.
	NEAR_STACK_BASE = 128 << 10,
};

// ErtsSchedType.
enum {
	NORMAL,
	DIRTY_CPU,
	DIRTY_IO,
	TYPE_COUNT,
};

// The fields from `ssi` on, whose place in the struct varies.
enum {
	SLEEP_INFO,
	CURRENT_PROCESS,
	TYPE,
	NUMBER,
	DIRTY_NUMBER,
	IDENTITY_WORDS,
};

// The schedulers of one type.
struct array {
	uint64_t addr;
	uint32_t type;
	size_t identity; // The index of `ssi`.
};

static bool is_aligned_pointer(uint64_t word)
{
	return word > UINT16_MAX && word >> 56 == 0 && word % DATA_ALIGNMENT == 0;
}

static bool has_identity(const uint64_t *fields, uint32_t type, uint64_t number)
{
	return is_aligned_pointer(fields[SLEEP_INFO]) && (uint32_t)fields[TYPE] == type &&
	       fields[NUMBER] == (type == NORMAL ? number : 0) &&
	       fields[DIRTY_NUMBER] == (type == NORMAL ? 0 : number);
}

static bool recognise(struct usp_memory *memory, uint64_t addr, struct array *ret)
{
	uint64_t head[HEAD_WORDS];
	if (!is_aligned_pointer(addr) || !usp_beam_read_words(memory, addr, head, HEAD_WORDS) ||
	    !is_aligned_pointer(head[REGISTERS]))
		return false;
	for (size_t i = THREAD + 1; i + IDENTITY_WORDS <= HEAD_WORDS; i++) {
		uint32_t type = head[i + TYPE];
		if (type < TYPE_COUNT && has_identity(head + i, type, 1)) {
			*ret = (struct array){ addr, type, i };
			return true;
		}
	}
	return false;
}

// The distance to the second scheduler, or 0 if there is none.
static size_t find_stride(struct usp_memory *memory, const struct array *array)
{
	USP_CLEANUP(usp_freep) uint64_t *words = usp_alloc(MAX_DATA_SIZE);
	size_t count =
		usp_memory_read_some(memory, array->addr, words, MAX_DATA_SIZE) / USP_BEAM_WORD;
	for (size_t i = 0; i + HEAD_WORDS <= count; i += DATA_ALIGNMENT / USP_BEAM_WORD) {
		if (has_identity(words + i + array->identity, array->type, 2))
			return i * USP_BEAM_WORD;
	}
	return 0;
}

// False if one of them has not started yet.
static bool add_array(struct usp_beam_schedulers *schedulers, struct usp_memory *memory,
		      const struct array *array)
{
	size_t stride = find_stride(memory, array);
	for (size_t i = 0; i < MAX_SCHEDULERS; i++) {
		uint64_t addr = array->addr + i * stride, head[HEAD_WORDS];
		if (!usp_beam_read_words(memory, addr, head, HEAD_WORDS) ||
		    !has_identity(head + array->identity, array->type, i + 1))
			break;
		if (!head[THREAD] || !head[REGISTERS])
			return false;
		*usp_vector_add(&schedulers->all) = (struct usp_beam_scheduler){
			.thread_addr = head[THREAD],
			.registers_addr = head[REGISTERS],
			.current_process_addr =
				addr + (array->identity + CURRENT_PROCESS) * USP_BEAM_WORD,
			.dirty = array->type != NORMAL,
		};
	}
	return true;
}

static int compare_threads(const void *left, const void *right)
{
	const struct usp_beam_scheduler *a = left, *b = right;
	return USP_COMPARE(a->thread_addr, b->thread_addr);
}

struct usp_beam_schedulers *usp_beam_schedulers_create(const struct usp_beam_globals *globals,
						       struct usp_memory *memory)
{
	struct usp_beam_schedulers *schedulers = usp_zalloc(1, sizeof(*schedulers));
	const unsigned all_types = (1 << TYPE_COUNT) - 1;
	unsigned types = 0;
	for (size_t i = 0; i < globals->count && types != all_types; i++) {
		struct array array;
		if (!recognise(memory, globals->words[i], &array) || types >> array.type & 1)
			continue;
		if (!add_array(schedulers, memory, &array))
			break;
		types |= 1 << array.type;
	}
	if (types != all_types || !schedulers->all.count) {
		usp_beam_schedulers_destroy(schedulers);
		return NULL;
	}
	qsort(schedulers->all.items, schedulers->all.count, sizeof(*schedulers->all.items),
	      compare_threads);
	return schedulers;
}

struct usp_beam_schedulers *usp_beam_schedulers_copy(const struct usp_beam_schedulers *schedulers)
{
	if (!schedulers)
		return NULL;
	struct usp_beam_schedulers *copy = usp_alloc(sizeof(*copy));
	*copy = *schedulers;
	memset(&copy->all, 0, sizeof(copy->all));
	usp_vector_each (scheduler, &schedulers->all)
		*usp_vector_add(&copy->all) = *scheduler;
	return copy;
}

void usp_beam_schedulers_destroy(struct usp_beam_schedulers *schedulers)
{
	if (schedulers)
		free(schedulers->all.items);
	free(schedulers);
}

static int compare_stack(const void *sp, const void *item)
{
	uint64_t addr = *(const uint64_t *)sp;
	const struct usp_beam_scheduler *scheduler = item;
	if (addr >= scheduler->thread_addr)
		return 1;
	return scheduler->thread_addr - addr < NEAR_STACK_BASE ? 0 : -1;
}

const struct usp_beam_scheduler *
usp_beam_scheduler_find(const struct usp_beam_schedulers *schedulers, uint64_t sp)
{
	if (!schedulers)
		return NULL;
	return bsearch(&sp, schedulers->all.items, schedulers->all.count,
		       sizeof(*schedulers->all.items), compare_stack);
}
