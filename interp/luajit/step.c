// A trace has no frame of its own: it extends the interpreter's downwards, and returns through it.
#include "step.h"

#include "thread.h"
#include "trace.h"

enum {
	TRACE_FRAME_MAX = 1024 + 64, // 256 spill slots, two registers, and an exit's number.
	EXIT_FRAME_MAX = 512,
	ARM64_FRAME_RECORD = 192,
	FFI_ARGUMENT_BYTES_MAX = 256,
	CALL_SIZE = 5,
	CALL_OPCODE = 0xe8,
};

// Returns from the frame whose top is `cfa`, below which lie `saved_count` saved words.
static enum usp_step leave(const struct usp_luajit *vm, struct usp_memory *memory, uint64_t cfa,
			   size_t saved_count, struct usp_regs *regs)
{
	const struct usp_luajit_abi *abi = vm->layout->abi;
	uint64_t words[USP_COUNT(abi->saved_regs) + 1], pc;
	if (saved_count ? !usp_memory_read(memory, cfa - 8 * saved_count, words, 8 * saved_count)
			: !usp_regs_get(regs, abi->arch->link_reg, &pc))
		return USP_STEP_FAILED;
	regs->pc = saved_count ? words[saved_count - 1] : pc;
	regs->known &= abi->arch->callee_saved;
	for (size_t i = 1; i < saved_count; i++)
		usp_regs_set(regs, abi->saved_regs[i - 1], words[saved_count - 1 - i]);
	usp_regs_set(regs, abi->arch->sp_reg, cfa);

	return USP_STEP_CALLER;
}

static enum usp_step leave_trace(struct usp_luajit *vm, struct usp_memory *memory,
				 uint64_t cframe_addr, struct usp_regs *regs)
{
	const struct usp_luajit_abi *abi = vm->layout->abi;
	// Only traces use r12 and r13, so these are saved on the way into one.
	uint64_t saved[2];
	bool saves_more = abi == &usp_luajit_x86_64;
	if ((saves_more && !usp_memory_read(memory, cframe_addr - 8, saved, sizeof(saved))) ||
	    leave(vm, memory, cframe_addr + abi->cframe_size, abi->saved_count, regs) !=
		    USP_STEP_CALLER)
		return USP_STEP_FAILED;
	if (saves_more) {
		usp_regs_set(regs, USP_X86_R13, saved[0]);
		usp_regs_set(regs, USP_X86_R12, saved[1]);
	}
	return USP_STEP_CALLER;
}

// Needs only the stack, so it serves samples that were not held. It looks no further than one
// frame's size: beyond that it could pass a frame whose return address it has yet to see.
static uint64_t recognise_cframe(struct usp_luajit *vm, struct usp_memory *memory, uint64_t start)
{
	const struct usp_luajit_abi *abi = vm->layout->abi;
	struct usp_luajit_cframe cframe;
	uint64_t seen;
	for (uint64_t offset = -start % 16; offset < abi->cframe_size; offset += 16) {
		if (usp_luajit_cframe_read(abi, memory, start + offset, &cframe) &&
		    usp_memo_get(&vm->entry_sites, cframe.return_addr, &seen))
			return cframe.addr;
	}
	return 0;
}

// No less than where the interpreter's frame starts. On arm64, traces leave x29 pointing into it.
static uint64_t least_cframe_addr(const struct usp_luajit *vm, const struct usp_regs *regs,
				  uint64_t trace_sp)
{
	uint64_t fp;
	if (vm->layout->abi == &usp_luajit_arm64 && usp_regs_get(regs, USP_ARM64_FP, &fp) &&
	    fp - ARM64_FRAME_RECORD - trace_sp < TRACE_FRAME_MAX + EXIT_FRAME_MAX)
		return fp - ARM64_FRAME_RECORD;
	return trace_sp;
}

static enum usp_step step_exit_handler(struct usp_luajit *vm, const struct usp_frame *frame,
				       const struct usp_luajit_span *span,
				       struct usp_memory *memory, struct usp_regs *regs)
{
	uint64_t start =
		least_cframe_addr(vm, regs, frame->sp + (frame->interrupted ? 0 : span->depth));
	// While the registers are being saved, the room for them holds the remains of old frames.
	struct usp_luajit_cframe cframe = {
		.addr = frame->interrupted ? 0 : recognise_cframe(vm, memory, start),
	};
	struct usp_luajit_thread thread;
	if (!cframe.addr &&
	    !usp_luajit_cframe_search(vm->layout->abi, memory, start,
				      start + TRACE_FRAME_MAX + EXIT_FRAME_MAX, &cframe, &thread))
		return USP_STEP_FAILED;
	return leave_trace(vm, memory, cframe.addr, regs);
}

// The code may as well be another compiler's, such as that of a regular expression.
static enum usp_step step_anonymous(struct usp_luajit *vm, const struct usp_frame *frame,
				    struct usp_memory *memory, struct usp_regs *regs)
{
	const struct usp_luajit_layout *layout = vm->layout;
	uint64_t start = least_cframe_addr(vm, regs, frame->sp);
	uint64_t near_end = frame->sp + layout->abi->cframe_size;
	uint64_t recognised = recognise_cframe(vm, memory, start);
	if (recognised && recognised < near_end)
		return leave_trace(vm, memory, recognised, regs);

	struct usp_luajit_cframe cframe;
	struct usp_luajit_thread thread;
	struct usp_luajit_activity activity;
	struct usp_luajit_trace trace;
	if (!usp_luajit_cframe_search(layout->abi, memory, start, start + TRACE_FRAME_MAX, &cframe,
				      &thread) ||
	    !usp_luajit_activity_read(layout, memory, &thread, &activity) || !activity.jit_base)
		return USP_STEP_UNKNOWN;
	// The stubs by which traces exit belong to none of them.
	if (cframe.addr >= near_end &&
	    !usp_luajit_trace_find(vm, memory, thread.global_addr, activity.vmstate, frame, &trace))
		return USP_STEP_UNKNOWN;
	return leave_trace(vm, memory, cframe.addr, regs);
}

// vm_ffi_call finds its frame through rbp, which is not known of a thread that waits in the kernel.
// Above the arguments lie rbx, rbp and an address that follows a call to it.
static enum usp_step step_ffi_call(const struct usp_frame *frame, struct usp_memory *memory,
				   struct usp_regs *regs)
{
	uint64_t words[3];
	uint8_t call[CALL_SIZE];
	for (uint64_t offset = 8; offset <= 8 + FFI_ARGUMENT_BYTES_MAX; offset += 16) {
		if (!usp_memory_read(memory, frame->sp + offset, words, sizeof(words)))
			break;
		uint64_t pc = words[2];
		if (pc < frame->mapping->start || pc >= frame->mapping->end ||
		    !usp_memory_read(memory, pc - CALL_SIZE, call, CALL_SIZE) ||
		    call[0] != CALL_OPCODE ||
		    pc + (int32_t)usp_luajit_field(call, 1, 4) != frame->function)
			continue;
		regs->pc = pc;
		usp_regs_set(regs, USP_X86_RBX, words[0]);
		usp_regs_set(regs, USP_X86_RBP, words[1]);
		usp_regs_set(regs, USP_X86_RSP, frame->sp + offset + sizeof(words));
		return USP_STEP_CALLER;
	}
	return USP_STEP_UNKNOWN;
}

static enum usp_step step_frame(struct usp_luajit *vm, const struct usp_frame *frame,
				struct usp_memory *memory, struct usp_regs *regs)
{
	const struct usp_luajit_abi *abi = vm->layout->abi;
	const struct usp_luajit_span *span = usp_luajit_span_of(vm, frame);
	if (span && span->leaves_trace)
		return step_exit_handler(vm, frame, span, memory, regs);
	if (span)
		return leave(vm, memory, frame->sp + span->depth, span->saved_count, regs);
	if (usp_luajit_in_interpreter(vm, frame))
		return leave(vm, memory, frame->sp + abi->cframe_size, abi->saved_count, regs);
	if (usp_luajit_in_anonymous_code(frame))
		return vm->layout->traces ? step_anonymous(vm, frame, memory, regs)
					  : USP_STEP_UNKNOWN;
	uint64_t rbp;
	if (abi == &usp_luajit_x86_64 && !usp_regs_get(regs, USP_X86_RBP, &rbp) &&
	    frame->function == vm->interpreter_addr + vm->layout->interpreter_size)
		return step_ffi_call(frame, memory, regs);
	return USP_STEP_UNKNOWN;
}

// A false one would pass for a frame's end in every later trace that has that word on its stack. A
// search, whose first frame has no pc, steps through the remains of frames too.
static void note_entry_site(struct usp_luajit *vm, const struct usp_walk *walk, uint64_t pc)
{
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	const struct usp_luajit_span *span = usp_luajit_span_of(vm, frame);
	const bool had_whole_frame =
		span ? span->leaves_trace || span->saved_count == vm->layout->abi->saved_count
		     : usp_luajit_in_interpreter(vm, frame) || usp_luajit_in_anonymous_code(frame);
	uint64_t seen = 1;
	if (had_whole_frame && pc && walk->frames[0].pc &&
	    !usp_memo_get(&vm->entry_sites, pc, &seen) && walk->space &&
	    usp_space_find(walk->space, usp_arch_strip_pc(vm->layout->abi->arch, pc) - 1))
		usp_memo_put(&vm->entry_sites, pc, &seen);
}

enum usp_step usp_luajit_step(struct usp_luajit *vm, const struct usp_walk *walk,
			      struct usp_memory *memory, struct usp_regs *regs)
{
	const enum usp_step step = step_frame(vm, &walk->frames[walk->count - 1], memory, regs);
	if (step == USP_STEP_CALLER)
		note_entry_site(vm, walk, regs->pc);
	return step;
}
