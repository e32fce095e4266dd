#include "second_opinion.h"

#include "base/hash.h"
#include "target/module_file.h"

#include <libunwind-ptrace.h>

#if defined(__x86_64__)
#define PC_REGISTER UNW_X86_64_RIP
#elif defined(__aarch64__)
#define PC_REGISTER UNW_AARCH64_PC
#endif

enum { MAX_HOPELESS = 1 << 16 };

// libunwind-ptrace keeps the accessors' one argument for itself.
static _Thread_local const struct usp_regs *frame_regs;
static _Thread_local struct usp_memory *frame_memory;

// The thread has been let go, so ptrace would refuse.
static int access_mem(USP_UNUSED unw_addr_space_t space, unw_word_t addr, unw_word_t *value,
		      int write, USP_UNUSED void *argument)
{
	return !write && usp_memory_u64(frame_memory, addr, value) ? 0 : -UNW_EINVAL;
}

// It starts at the frame in question, not at the thread's registers. Its numbers are DWARF's.
static int access_reg(USP_UNUSED unw_addr_space_t space, unw_regnum_t reg, unw_word_t *value,
		      int write, USP_UNUSED void *argument)
{
	if (write)
		return -UNW_EREADONLYREG;
	*value = frame_regs->pc;
	return reg == PC_REGISTER || usp_regs_get(frame_regs, reg, value) ? 0 : -UNW_EBADREG;
}

static bool step_by_tables(unw_addr_space_t space, void *thread, struct usp_regs *regs)
{
	const struct usp_arch *arch = usp_arch_host();
	unw_cursor_t cursor;
	unw_proc_info_t found;
	unw_word_t value;
	// Without call frame information it would guess by the frame pointer.
	if (unw_get_proc_info_by_ip(space, regs->pc, &found, thread) != 0 ||
	    unw_init_remote(&cursor, space, thread) != 0 || unw_step(&cursor) <= 0)
		return false;
	struct usp_regs caller = { 0 };
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++)
		if ((arch->callee_saved >> reg & 1 || reg == arch->sp_reg) &&
		    unw_get_reg(&cursor, (unw_regnum_t)reg, &value) == 0)
			usp_regs_set(&caller, reg, value);
	if (unw_get_reg(&cursor, UNW_REG_IP, &value) != 0 || !(caller.known >> arch->sp_reg & 1))
		return false;
	caller.pc = usp_arch_strip_pc(arch, value);
	*regs = caller;
	return true;
}

static bool ask_about(pid_t tid, uint64_t pc, struct usp_memory *memory, struct usp_regs *regs)
{
	regs->pc = pc;
	frame_regs = regs;
	frame_memory = memory;
	unw_accessors_t accessors = _UPT_accessors;
	accessors.access_reg = access_reg;
	accessors.access_mem = access_mem;
	unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
	void *thread = _UPT_create(tid);
	bool stepped = space && thread && step_by_tables(space, thread, regs);
	if (thread)
		_UPT_destroy(thread);
	if (space)
		unw_destroy_addr_space(space);
	return stepped;
}

// libunwind opens the file by its name, which must therefore lead to the build that is mapped. Root
// leaves alone a name that another user could point elsewhere meanwhile.
static bool is_in_place(const struct usp_module *module)
{
	USP_CLEANUP(usp_module_unrefp) struct usp_module *named = NULL;
	if (!module->readable || !module->build_id.size ||
	    (geteuid() == 0 && usp_module_file(module)->owner != 0))
		return false;
	usp_error_destroy(usp_module_open(module->path, &named));
	return named && usp_build_id_equal(&named->build_id, &module->build_id);
}

static enum usp_step step(void *context, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs)
{
	struct usp_second_opinion *opinion = context;
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	const struct usp_module *module = frame->mapping ? frame->mapping->module : NULL;
	if (!module)
		return USP_STEP_UNKNOWN;
	uint64_t key = usp_hash_mix(usp_hash_u64(module->id), frame->pc - frame->mapping->bias);
	if (usp_map_find(&opinion->hopeless, key))
		return USP_STEP_UNKNOWN;
	if (is_in_place(module) && ask_about(opinion->tid, usp_frame_address(frame), memory, regs))
		return USP_STEP_CALLER;
	if (opinion->hopeless.count == MAX_HOPELESS)
		usp_map_clear(&opinion->hopeless);
	usp_map_put(&opinion->hopeless, key);
	return USP_STEP_UNKNOWN;
}

void usp_second_opinion_deinit(struct usp_second_opinion *opinion)
{
	usp_map_deinit(&opinion->hopeless);
}

struct usp_step_hook usp_second_opinion_hook(struct usp_second_opinion *opinion, pid_t tid)
{
	opinion->tid = tid;
	return (struct usp_step_hook){ .step = step, .context = opinion };
}
