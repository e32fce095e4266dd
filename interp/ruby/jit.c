// Unwinds through YJIT's code, which has no call frame information. Each rule must
// lead to a return address that follows one of the interpreter's own indirect calls.
#include "jit.h"

enum {
	// YJIT's entry on x86_64 pushes r13, r12 and rbx. Around a call it may push more.
	X86_ENTRY_WORDS = 3,
	X86_SEARCH_WORDS = 32,
	// On arm64 it pushes three registers, 16 bytes each, below a frame record.
	ARM64_ENTRY_BYTES = 48,
	// The frame pointer of a caller is further away than this, past its jump buffer.
	SMALL_FRAME_BYTES = 128,
	MAX_FRAME_BYTES = 65536,
	MAX_VM_STACK_BYTES = 1 << 30,
	CODE_REGION_BYTES = 256 << 20,
	CALL_SETUP_BYTES = 96,
	ARM64_FRAME_REG = 19,
};

enum site {
	SITE_NONE,
	SITE_DISPATCH, // In rb_vm_exec or its loop.
	SITE_OTHER, // Elsewhere in the interpreter, which also calls other people's code.
};

struct step {
	struct usp_ruby *ruby;
	const struct usp_frame *frame;
	struct usp_memory *memory;
	struct usp_regs *regs;
};

static bool is_interpreter_code(const struct usp_ruby *ruby, uint64_t target_addr)
{
	const struct usp_module *module = ruby->attachment.module;
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_X &&
		    target_addr - ruby->attachment.bias - segment->elf_vaddr < segment->file_size)
			return true;
	}
	return false;
}

static bool ends_in_indirect_call(uint16_t machine, const uint8_t code[8])
{
	if (machine == EM_AARCH64) {
		uint32_t instruction;
		memcpy(&instruction, code + 4, sizeof(instruction));
		return (instruction & 0xfffffc1f) == 0xd63f0000; // blr
	}
	// FF /2, of a register or of memory at a displacement from one.
	return (code[6] == 0xff && (code[7] & 0xf8) == 0xd0) ||
	       (code[5] == 0xff && (code[6] & 0xf8) == 0x50) ||
	       (code[2] == 0xff && (code[3] & 0xf8) == 0x90);
}

static enum site classify_site(struct usp_ruby *ruby, uint64_t target_addr)
{
	if (!is_interpreter_code(ruby, target_addr))
		return SITE_NONE;
	struct usp_ruby_facts *facts = ruby->facts;
	uint64_t elf_vaddr = target_addr - ruby->attachment.bias, after_call;
	if (!usp_memo_get(&facts->call_sites, elf_vaddr, &after_call)) {
		uint8_t code[8];
		after_call = usp_module_read(ruby->attachment.module, elf_vaddr - sizeof(code),
					     code, sizeof(code)) == sizeof(code) &&
			     ends_in_indirect_call(facts->layout->machine, code);
		usp_memo_put(&facts->call_sites, elf_vaddr | !elf_vaddr, &after_call);
	}
	if (!after_call)
		return SITE_NONE;
	bool dispatch = usp_routine_has(&facts->binary.exec, elf_vaddr) ||
			usp_routine_has(&facts->binary.loop, elf_vaddr);
	return dispatch ? SITE_DISPATCH : SITE_OTHER;
}

// Compiled code uses other callee-saved registers too, but no caller's unwinding needs them.
static enum usp_step return_to(const struct step *step, uint64_t pc, uint64_t sp,
			       const uint64_t *fp)
{
	const struct usp_arch *arch = step->ruby->attachment.arch;
	struct usp_regs *regs = step->regs;
	uint32_t used = arch->machine == EM_X86_64
				? 1 << USP_X86_RBX | 1 << USP_X86_R12 | 1 << USP_X86_R13
				: 1 << 19 | 1 << 20 | 1 << 21;
	regs->known &= arch->callee_saved & ~used;
	regs->pc = pc;
	usp_regs_set(regs, arch->sp_reg, sp);
	if (fp)
		usp_regs_set(regs, arch->fp_reg, *fp);
	return USP_STEP_CALLER;
}

struct record {
	uint64_t addr, fp, pc;
};

static bool read_record(const struct step *step, uint64_t addr, struct record *ret)
{
	uint64_t words[2];
	if (addr - step->frame->sp >= MAX_FRAME_BYTES ||
	    !usp_memory_read(step->memory, addr, words, sizeof(words)))
		return false;
	*ret = (struct record){ addr, words[0],
				usp_arch_strip_pc(step->ruby->attachment.arch, words[1]) };
	return true;
}

static enum usp_step return_by(const struct step *step, const struct record *record)
{
	return return_to(step, record->pc, record->addr + 16, &record->fp);
}

// YJIT keeps the top of the value stack in rbx, and above it the control frame in r13.
static bool has_yjit_registers(const struct usp_regs *regs)
{
	uint64_t values, control;
	return usp_regs_get(regs, USP_X86_RBX, &values) &&
	       usp_regs_get(regs, USP_X86_R13, &control) && usp_ruby_is_pointer(values) &&
	       control - values - 1 < MAX_VM_STACK_BYTES;
}

static enum usp_step step_x86_64(const struct step *step)
{
	uint64_t sp = step->frame->sp, fp, word;
	struct record record;
	bool has_record = usp_regs_get(step->regs, USP_X86_RBP, &fp) &&
			  read_record(step, fp, &record) &&
			  classify_site(step->ruby, record.pc) == SITE_DISPATCH;
	if (has_record && fp - sp < SMALL_FRAME_BYTES)
		return return_by(step, &record);

	// Only in its entry and exit has it pushed fewer words.
	for (size_t i = step->frame->interrupted ? 0 : X86_ENTRY_WORDS; i < X86_SEARCH_WORDS; i++) {
		if ((has_record && sp + i * 8 >= fp) ||
		    !usp_memory_u64(step->memory, sp + i * 8, &word))
			break;
		enum site site = classify_site(step->ruby, word);
		if (site == SITE_DISPATCH ||
		    (site == SITE_OTHER &&
		     (i <= X86_ENTRY_WORDS || has_yjit_registers(step->regs))))
			return return_to(step, word, sp + (i + 1) * 8, NULL);
	}
	return has_record ? return_by(step, &record) : USP_STEP_UNKNOWN;
}

static enum usp_step step_arm64(const struct step *step)
{
	uint64_t sp = step->frame->sp, fp, lr;
	struct record record, pushed;
	if (!usp_regs_get(step->regs, USP_ARM64_FP, &fp))
		return USP_STEP_UNKNOWN;
	bool has_record = read_record(step, fp, &record);
	enum site site = has_record ? classify_site(step->ruby, record.pc) : SITE_NONE;

	// In the entry and the exit, x29 is still or again the caller's.
	if (step->frame->interrupted && usp_regs_get(step->regs, USP_ARM64_LR, &lr) &&
	    site != SITE_DISPATCH) {
		lr = usp_arch_strip_pc(step->ruby->attachment.arch, lr);
		if (classify_site(step->ruby, lr) == SITE_DISPATCH)
			return read_record(step, sp, &pushed) && pushed.fp == fp && pushed.pc == lr
				       ? return_by(step, &pushed)
				       : return_to(step, lr, sp, NULL);
	}
	if (has_record &&
	    (site == SITE_DISPATCH || (site == SITE_OTHER && fp - sp >= ARM64_ENTRY_BYTES)))
		return return_by(step, &record);
	return USP_STEP_UNKNOWN;
}

// YJIT reserves one region for all its code, so whatever lies between two of its addresses is its.
static bool is_yjits(const struct usp_ruby *ruby, const struct usp_mapping *mapping)
{
	const uint64_t low = ruby->yjit_low;
	return mapping && low && mapping->start <= ruby->yjit_high && mapping->end > low;
}

static void claim_for_yjit(struct usp_ruby *ruby, uint64_t addr)
{
	const uint64_t low = ruby->yjit_low, high = ruby->yjit_high;
	// A frame that is half built may hold anything.
	if (low && addr - low + CODE_REGION_BYTES > 2 * CODE_REGION_BYTES)
		return;
	if (addr > high)
		ruby->yjit_high = addr;
	if (!low || addr < low)
		ruby->yjit_low = addr;
}

// The last word of a control frame is `jit_return`, which only YJIT sets.
static size_t jit_return_offset(const struct usp_ruby *ruby)
{
	return ruby->facts->layout->frame_size - sizeof(uint64_t);
}

void usp_ruby_note_yjit(struct usp_ruby *ruby, const struct usp_space *space,
			struct usp_cursor frames)
{
	struct usp_cursor frame;
	uint64_t addr;
	while (usp_cursor_split(&frames, ruby->facts->layout->frame_size, &frame)) {
		if (!usp_cursor_u64_at(frame, jit_return_offset(ruby), &addr) || !addr ||
		    (addr >= ruby->yjit_low && addr <= ruby->yjit_high))
			continue;
		const struct usp_mapping *mapping = usp_space_find(space, addr);
		if (mapping && !mapping->module)
			claim_for_yjit(ruby, addr);
	}
}

static bool is_of_ruby_code(uint32_t flags)
{
	const uint32_t kind = flags & USP_RUBY_KIND_MASK;
	return kind == USP_RUBY_KIND_METHOD || kind == USP_RUBY_KIND_BLOCK;
}

// For the first samples. YJIT's code keeps the control frame in a register.
static bool prove_yjits(const struct step *step)
{
	const struct usp_mapping *mapping = step->frame->mapping;
	const unsigned reg =
		step->ruby->attachment.arch->machine == EM_X86_64 ? USP_X86_R13 : ARM64_FRAME_REG;
	uint64_t control, addr, iseq, env;
	uint32_t flags;
	if (!mapping || !usp_regs_get(step->regs, reg, &control) || !usp_ruby_is_pointer(control) ||
	    !usp_memory_u64(step->memory, control + jit_return_offset(step->ruby), &addr) ||
	    addr < mapping->start || addr >= mapping->end ||
	    !usp_memory_u64(step->memory, control + USP_RUBY_FRAME_ISEQ, &iseq) ||
	    !usp_ruby_is_pointer(iseq) ||
	    !usp_memory_u64(step->memory, control + USP_RUBY_FRAME_ENV, &env) ||
	    !usp_memory_u32(step->memory, env, &flags) || !is_of_ruby_code(flags))
		return false;
	claim_for_yjit(step->ruby, addr);
	return true;
}

bool usp_ruby_is_compiled(struct usp_ruby *ruby, const struct usp_walk *walk, size_t index)
{
	if (!usp_ruby_is_anonymous(&walk->frames[index]))
		return false;
	if (is_yjits(ruby, walk->frames[index].mapping))
		return true;
	// Such as ZJIT's. The interpreter calls other people's code only through functions of its
	// own.
	while (index < walk->count && usp_ruby_is_anonymous(&walk->frames[index]))
		index++;
	return index < walk->count && classify_site(ruby, walk->frames[index].pc) == SITE_DISPATCH;
}

enum usp_step usp_ruby_step_compiled(struct usp_ruby *ruby, const struct usp_frame *frame,
				     struct usp_memory *memory, struct usp_regs *regs)
{
	const struct step step = { ruby, frame, memory, regs };
	// In other code, such as a regular expression's, these rules would skip the native callers.
	if (!is_yjits(ruby, frame->mapping) && !prove_yjits(&step))
		return USP_STEP_UNKNOWN;
	return ruby->attachment.arch->machine == EM_X86_64 ? step_x86_64(&step) : step_arm64(&step);
}

// Looks back from a call for a store to [r13], as far as any byte that may be another call or a
// jump. Instructions cannot be told apart backwards, so some stores are missed.
static bool stores_pc_x86_64(const uint8_t code[CALL_SETUP_BYTES])
{
	const size_t near_call = 5, far_call = 12; // movabs rax, and call rax.
	bool near = code[CALL_SETUP_BYTES - near_call] == 0xe8;
	for (size_t i = CALL_SETUP_BYTES - (near ? near_call : far_call); i-- > 3;) {
		if ((code[i - 3] & 0xfb) == 0x49 && (code[i - 2] == 0x89 || code[i - 2] == 0xc7) &&
		    (code[i - 1] & 0xc7) == 0x45 && code[i] == 0)
			return true;
		bool indirect = code[i - 1] == 0xff && code[i] >= 0xd0 && code[i] < 0xe8;
		if (code[i] == 0xe8 || code[i] == 0xe9 || indirect)
			break;
	}
	return false;
}

static bool stores_pc_arm64(const uint8_t code[CALL_SETUP_BYTES])
{
	for (size_t end = CALL_SETUP_BYTES - 4; end; end -= 4) {
		uint32_t instruction;
		memcpy(&instruction, code + end - 4, sizeof(instruction));
		if ((instruction & 0xfeffffe0) == 0xf8000260) // str or stur to [x19].
			return true;
		// b and bl; br, blr and ret.
		if ((instruction & 0x7c000000) == 0x14000000 || instruction >> 24 == 0xd6)
			break;
	}
	return false;
}

bool usp_ruby_call_stores_pc(const struct usp_arch *arch, const struct usp_frame *frame,
			     struct usp_memory *memory)
{
	uint8_t code[CALL_SETUP_BYTES];
	return !frame->interrupted &&
	       usp_memory_read(memory, frame->pc - sizeof(code), code, sizeof(code)) &&
	       (arch->machine == EM_X86_64 ? stores_pc_x86_64(code) : stores_pc_arm64(code));
}
