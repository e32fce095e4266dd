// Machine code in anonymous memory, as JITs make it. Each case enters a function that keeps a frame
// pointer, so a step by that pointer from any frame below it would skip a caller.
//   jit: a function with a frame pointer, a leaf without one behind a stub, and a call back into C.
//   frameless: callers that keep no frame pointer, and are far from their returns.
//   stale: functions that keep one, with an old return address in the frame and no plain return.
//   opaque: a caller that keeps none, and whose instructions do not tell its frame.
#include "work.h"

#include <sys/mman.h>

#ifdef __aarch64__
__asm__(".section .rodata\n"
	".macro entry name\n"
	"\\name: stp x29, x30, [sp, -48]!; mov x29, sp\n"
	".endm\n"
	".macro exit\n"
	"	ldp x29, x30, [sp], 48; ret\n"
	".endm\n"
	".balign 8\n"
	"code_start:\n"
	"entry jit_code; bl framed; bl stub; blr x0; exit\n"
	"entry frameless_code; adr x1, far_from_return; blr x1; exit\n"
	"entry stale_code; str x0, [sp, 16]; adr x1, stale_frame; blr x1\n"
	"	ldr x0, [sp, 16]; adr x1, stale_by_sp; blr x1; exit\n"
	"entry opaque_code; adr x1, jumps_back; blr x1; exit\n"
	"entry framed; exit\n"
	"stub: adr x16, leaf; br x16\n"
	"leaf: mov x1, 8; 1: subs x1, x1, 1; b.ne 1b; ret\n"
	"far_from_return: str x30, [sp, -32]!; adr x1, saves_frame_pointer; blr x1\n"
	"	.rept 60; add x1, x1, 1; .endr; ldr x30, [sp], 32; ret\n"
	"saves_frame_pointer: stp x29, x30, [sp, -32]!; bl framed; blr x0\n"
	"	ldp x29, x30, [sp], 32; ret\n"
	"stale_frame: stp x29, x30, [sp, -16]!; mov x29, sp; sub sp, sp, 32; bl leaf\n"
	"	str x30, [sp, 8]; str x30, [sp, 16]; blr x0; ldur x1, [x29, -8]\n"
	"	mov sp, x29; ldp x29, x1, [sp], 16; br x1\n"
	"stale_by_sp: stp x29, x30, [sp, -16]!; mov x29, sp; sub sp, sp, 32; bl leaf\n"
	"	str x30, [sp, 8]; blr x0; add sp, sp, 32; ldp x29, x30, [sp], 16; br x30\n"
	"jumps_back: str x30, [sp, -16]!; blr x0; ldr x30, [sp], 16; br x30\n"
	"code_end:\n"
	".text");
#else
__asm__(".section .rodata\n"
	".macro entry name\n"
	"\\name: push %rbp; mov %rsp, %rbp; sub $32, %rsp\n"
	".endm\n"
	"code_start:\n"
	"entry jit_code; call framed; call stub; call *%rdi; leave; ret\n"
	"entry frameless_code; lea far_from_return(%rip), %rax; call *%rax; leave; ret\n"
	"entry stale_code; mov %rdi, (%rsp); lea stale_frame(%rip), %rax; call *%rax\n"
	"	mov (%rsp), %rdi; lea stale_by_sp(%rip), %rax; call *%rax; leave; ret\n"
	"entry opaque_code; lea jumps_back(%rip), %rax; call *%rax; leave; ret\n"
	"entry framed; leave; ret\n"
	"stub: lea leaf(%rip), %r11; jmp *%r11\n"
	"leaf: push %rbx; mov $8, %ebx; 1: dec %ebx; jnz 1b; pop %rbx; ret\n"
	"far_from_return: sub $24, %rsp; lea saves_frame_pointer(%rip), %rax; call *%rax\n"
	"	.rept 60; inc %rax; .endr; add $24, %rsp; ret\n"
	"saves_frame_pointer: push %rbp; sub $16, %rsp; call framed; call *%rdi\n"
	"	add $16, %rsp; pop %rbp; ret\n"
	"stale_frame: push %rbp; mov %rsp, %rbp; call leaf; sub $32, %rsp; call *%rdi\n"
	"	mov -16(%rbp), %rax; leave; pop %rcx; jmp *%rcx\n"
	"stale_by_sp: push %rbp; mov %rsp, %rbp; call leaf; sub $32, %rsp; call *%rdi\n"
	"	add $32, %rsp; pop %rbp; pop %rcx; jmp *%rcx\n"
	"jumps_back: push %rax; call *%rdi; pop %rax; pop %rcx; jmp *%rcx\n"
	"code_end:\n"
	".text");
#endif

// Hidden, since on arm64 a local label cannot be reached through the GOT.
__attribute__((visibility("hidden"))) extern const char code_start[], jit_code[], frameless_code[],
	stale_code[], opaque_code[], code_end[];
static char *room;

// Only a sample here shows whether a frame is missing, since generated frames have no names.
FRAME void called_back(void)
{
	for (int i = 0; i < 30; i++)
		KEEP_FRAME();
}

#define CASE(name) \
	FRAME void name(void) \
	{ \
		for (int i = 0; i < 10; i++) \
			((void (*)(void (*)(void)))(room + (name##_code - code_start)))( \
				called_back); \
		KEEP_FRAME(); \
	}
CASE(jit)
CASE(frameless)
CASE(stale)
CASE(opaque)

int main(int argc, char **argv)
{
	static const struct work cases[] = {
		{ "jit", jit }, { "frameless", frameless }, { "stale", stale }, { "opaque", opaque }
	};
	size_t size = code_end - code_start;
	room = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	if (room == MAP_FAILED)
		return 1;
	memcpy(room, code_start, size);
	__builtin___clear_cache(room, room + size);
	int status = run_cases(argc, argv, cases, sizeof(cases) / sizeof(*cases));
	KEEP_FRAME();
	return status;
}
