#include "landmarks.h"

enum {
	PATTERN_SIZE_MAX = 16,
	LOOK_BACK_SIZE = 64,
	CLONE_TAIL_MAX = 6, // Instructions from the child's call to its exit.
};

struct pattern {
	const struct usp_arch *arch;
	const char *bytes;
	size_t size;
};

#define PATTERN(arch, bytes) \
	{ \
		&usp_arch_##arch, bytes, sizeof(bytes) - 1 \
	}

// Each ends with the system call.
static const struct pattern sigreturns[] = {
	PATTERN(x86_64, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"), // mov rax, 15
	PATTERN(x86_64, "\xb8\x0f\0\0\0\x0f\x05"), // mov eax, 15
	PATTERN(arm64, "\x68\x11\x80\xd2\x01\0\0\xd4"), // mov x8, 139
};

// The return address that makecontext plants: glibc's __start_context.
static const struct pattern context_starts[] = {
	PATTERN(x86_64, "\x48\x89\xdc"), // mov rsp, rbx
	PATTERN(x86_64, "\xf3\x0f\x1e\xfa\x48\x89\xdc"),
	PATTERN(arm64, "\xe0\x03\x13\xaa"), // mov x0, x19
	PATTERN(arm64, "\x1f\x20\x03\xd5\xe0\x03\x13\xaa"), // After nop,
	PATTERN(arm64, "\x5f\x24\x03\xd5\xe0\x03\x13\xaa"), // or bti c.
};

// The return address that Boost.Context plants, as does its copy in PHP: make_fcontext's `finish`.
static const struct pattern before_fiber_ends[] = {
	PATTERN(x86_64, "\xff\xe3"), // jmp rbx
	PATTERN(arm64, "\x01\x4c\0\xf9\xc0\x03\x5f\xd6"), // str x1, [x0, 0x98]; ret
};
static const struct pattern fiber_ends[] = {
	PATTERN(x86_64, "\x48\x31\xff\xe8"), // xor rdi, rdi; call _exit
	PATTERN(x86_64, "\xf3\x0f\x1e\xfa\x48\x31\xff\xe8"),
	PATTERN(arm64, "\0\0\x80\xd2"), // mov x0, 0
};

// What branch protection puts at the start of a function.
static const struct pattern entry_marks[] = {
	PATTERN(x86_64, "\xf3\x0f\x1e\xfa"), // endbr64
	PATTERN(arm64, "\x5f\x24\x03\xd5"), // bti c
	PATTERN(arm64, "\x3f\x23\x03\xd5"), // paciasp
};

// Each sets the number of clone or clone3.
static const struct pattern clone_numbers[] = {
	PATTERN(x86_64, "\xb8\x38\0\0\0"),   PATTERN(x86_64, "\xb8\xb3\x01\0\0"),
	PATTERN(x86_64, "\x31\xc0\xb0\x38"), PATTERN(arm64, "\x88\x1b\x80\xd2"),
	PATTERN(arm64, "\x68\x36\x80\xd2"),
};

static const struct pattern system_calls[] = {
	PATTERN(x86_64, "\x0f\x05"),
	PATTERN(arm64, "\x01\0\0\xd4"),
};

static bool matches(struct usp_text *text, const struct pattern *pattern, uint64_t addr)
{
	uint8_t bytes[PATTERN_SIZE_MAX];
	return pattern->arch == text->arch &&
	       usp_memory_read(&text->memory, addr, bytes, pattern->size) &&
	       memcmp(bytes, pattern->bytes, pattern->size) == 0;
}

static bool any_starts_at(struct usp_text *text, const struct pattern *patterns, size_t count,
			  uint64_t addr)
{
	for (size_t i = 0; i < count; i++) {
		if (matches(text, &patterns[i], addr))
			return true;
	}
	return false;
}

static bool any_ends_at(struct usp_text *text, const struct pattern *patterns, size_t count,
			uint64_t addr)
{
	for (size_t i = 0; i < count; i++) {
		if (matches(text, &patterns[i], addr - patterns[i].size))
			return true;
	}
	return false;
}

#define STARTS_AT(text, patterns, addr) any_starts_at(text, patterns, USP_COUNT(patterns), addr)
#define ENDS_AT(text, patterns, addr) any_ends_at(text, patterns, USP_COUNT(patterns), addr)

bool usp_is_prologue(const struct usp_arch *arch, uint64_t addr, const uint8_t *bytes)
{
	uint32_t words[2];
	memcpy(words, bytes, sizeof(words));
	// push rbp, and then mov rbp, rsp or sub rsp, N; each has two encodings.
	if (arch == &usp_arch_x86_64)
		return words[0] == 0xe5894855 || words[0] == 0xec8b4855 || words[0] == 0xec834855 ||
		       words[0] == 0xec814855;
	// stp x29, x30, [sp, -N]!, or sub sp, sp, N and then stp x29, x30, [sp, M].
	return addr % sizeof(*words) == 0 &&
	       ((words[0] & 0xffc07fff) == 0xa9807bfd ||
		((words[0] & 0xff8003ff) == 0xd10003ff && (words[1] & 0xffc07fff) == 0xa9007bfd));
}

bool usp_has_entry_mark(struct usp_text *text, uint64_t addr)
{
	return STARTS_AT(text, entry_marks, addr);
}

bool usp_follows_call(struct usp_text *text, uint64_t addr)
{
	enum { X86_CALL_SIZE_MAX = 7 };
	uint32_t word;
	if (text->arch == &usp_arch_arm64)
		return addr % sizeof(word) == 0 &&
		       usp_memory_u32(&text->memory, addr - sizeof(word), &word) &&
		       usp_arm64_is_call(word);
	uint8_t bytes[X86_CALL_SIZE_MAX];
	for (size_t size = sizeof(bytes); size; size--) {
		if (usp_memory_read(&text->memory, addr - size, bytes, size))
			return usp_x86_ends_with_call(bytes, size);
	}
	return false;
}

bool usp_follows_clone(struct usp_text *text, uint64_t addr)
{
	if (!ENDS_AT(text, system_calls, addr))
		return false;
	for (unsigned back = 1; back < LOOK_BACK_SIZE; back++) {
		if (ENDS_AT(text, clone_numbers, addr - back))
			return true;
	}
	return false;
}

// The child of a clone runs straight through a call of the thread's function to an exit. The parent
// goes straight to a return.
static bool in_clone_child(struct usp_decoder *decoder, struct usp_text *text, uint64_t pc)
{
	unsigned back = 1;
	while (back < LOOK_BACK_SIZE / 2 && !usp_follows_clone(text, pc - back))
		back++;
	for (unsigned i = 0; back < LOOK_BACK_SIZE / 2 && i <= CLONE_TAIL_MAX; i++) {
		struct usp_instruction next = usp_decode(decoder, text->arch, &text->memory, pc);
		if (next.flow != USP_FLOW_NEXT && next.flow != USP_FLOW_CALL)
			return next.flow == USP_FLOW_SYSCALL;
		pc += next.size;
	}
	return false;
}

static bool in_sigreturn(struct usp_text *text, uint64_t pc, bool interrupted)
{
	size_t call_size = text->arch == &usp_arch_x86_64 ? 2 : 4;
	// A sample in the kernel has its pc after the system call.
	return STARTS_AT(text, sigreturns, pc) ||
	       (interrupted &&
		(ENDS_AT(text, sigreturns, pc + call_size) || ENDS_AT(text, sigreturns, pc)));
}

bool usp_starts_context(struct usp_text *text, uint64_t addr)
{
	return STARTS_AT(text, context_starts, addr) && text->starts_function(text, addr);
}

bool usp_landmark_rule(struct usp_decoder *decoder, struct usp_text *text, uint64_t pc,
		       bool interrupted, struct usp_rule *ret)
{
	if (in_sigreturn(text, pc, interrupted)) {
		*ret = (struct usp_rule){ .kind = USP_RULE_SIGRETURN,
					  .flags = USP_RULE_SIGNAL | USP_RULE_TRAMPOLINE };
	} else if (!interrupted && usp_starts_context(text, pc)) {
		*ret = (struct usp_rule){ .function = pc,
					  .kind = USP_RULE_ROOT,
					  .flags = USP_RULE_TRAMPOLINE };
	} else if ((STARTS_AT(text, fiber_ends, pc) && ENDS_AT(text, before_fiber_ends, pc)) ||
		   in_clone_child(decoder, text, pc)) {
		*ret = (struct usp_rule){ .kind = USP_RULE_ROOT };
	} else {
		return false;
	}
	return true;
}
