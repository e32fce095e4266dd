// Functions without CFI, in the manner of the assembly in video, image and compression libraries.
// Its arguments are the rounds of each function, and the milliseconds for which to repeat them.
#include <stdlib.h>
#include <time.h>

void scratch_across_calls(long rounds);
#ifdef __x86_64__
void slot_on_sp(long rounds), slot_on_fp(long rounds), frameless_caller(long rounds);
void gives_up(long rounds), probes_its_stack(void), calls_without_frame(void (*)(void));
static void (*volatile unnamed)(void) = probes_its_stack;
__asm__(".text\n"
	".intel_syntax noprefix\n"
	".Lsubroutine:\n"
	"	mov eax, 3\n"
	"1:	dec eax\n"
	"	jg 1b\n"
	"	ret\n"
	".Louter_subroutine:\n"
	"	call .Lsubroutine\n"
	"	call .Lsubroutine\n"
	"	ret\n"

	"slot_on_sp:\n"
	"	push rbx\n"
	"	push rbp\n"
	"	mov rax, rsp\n"
	"	and rsp, -64\n"
	"	sub rsp, 128\n"
	"	mov [rsp + 96], rax\n"
	"	xor eax, eax\n"
	"	xor ebp, ebp\n"
	"	mov rbx, rdi\n"
	"2:	call .Lsubroutine\n"
	"	dec rbx\n"
	"	jg 2b\n"
	"	mov rsp, [rsp + 96]\n"
	"	pop rbp\n"
	"	pop rbx\n"
	"	ret\n"

	"slot_on_fp:\n"
	"	push rbp\n"
	"	mov rax, rsp\n"
	"	sub rsp, 4\n"
	"	and rsp, -32\n"
	"	mov [rsp], rax\n"
	"	mov rbp, rsp\n"
	"	lea rsp, [rbp - 256]\n"
	"	push rbx\n"
	"	xor eax, eax\n"
	"3:	push rdi\n"
	"	mov ebx, 1\n"
	"	pop rdi\n"
	"	dec rdi\n"
	"	jg 3b\n"
	"	pop rbx\n"
	"	mov rsp, rbp\n"
	"	pop rsp\n"
	"	pop rbp\n"
	"	ret\n"

	"scratch_across_calls:\n"
	"	mov rcx, rsp\n"
	"	and rsp, -32\n"
	"	sub rsp, 96\n"
	"4:	call .Louter_subroutine\n"
	"	dec rdi\n"
	"	jg 4b\n"
	"	mov rsp, rcx\n"
	"	ret\n"

	// No analysis from its start gets past the jump.
	"frameless_caller:\n"
	"	lea rax, [rip + .Lsubroutine]\n"
	"	add rax, offset .Ldistance\n"
	"	jmp rax\n"
	"	.fill 8, 1, 0xcc\n"
	"5:	call .Louter_subroutine\n"
	"	dec rdi\n"
	"	jg 5b\n"
	"	ret\n"

	// Nothing calls the second by name, and the first ends in a call that does not return.
	"gives_up:\n"
	"	sub rsp, 8\n"
	"	test rdi, rdi\n"
	"	js 6f\n"
	"	add rsp, 8\n"
	"	ret\n"
	"6:	call abort@PLT\n"
	"probes_its_stack:\n"
	"	lea r11, [rsp - 0x2000]\n"
	"7:	sub rsp, 0x1000\n"
	"	or qword ptr [rsp], 0\n"
	"	cmp rsp, r11\n"
	"	jne 7b\n"
	"	add rsp, 0x2000\n"
	"	ret\n"
	"calls_without_frame:\n"
	"	call rdi\n"
	"	ret\n"
	".set .Ldistance, 5b - .Lsubroutine\n"
	".att_syntax\n");
#else
__asm__(".text\n"
	".Lsubroutine:\n"
	"	mov x1, 30\n"
	"1:	subs x1, x1, 1\n"
	"	b.gt 1b\n"
	"	ret\n"
	".Louter_subroutine:\n"
	"	mov x14, x30\n"
	"	bl .Lsubroutine\n"
	"	bl .Lsubroutine\n"
	"	ret x14\n"
	"scratch_across_calls:\n"
	"	mov x15, x30\n"
	"2:	bl .Louter_subroutine\n"
	"	subs x0, x0, 1\n"
	"	b.gt 2b\n"
	"	ret x15\n");
#endif

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? atol(argv[1]) : 1;
	do {
		scratch_across_calls(rounds);
#ifdef __x86_64__
		slot_on_sp(rounds);
		slot_on_fp(rounds);
		frameless_caller(rounds);
		gives_up(rounds);
		calls_without_frame(unnamed);
#endif
	} while (argc > 2 && clock() < atol(argv[2]) * (CLOCKS_PER_SEC / 1000));
	return 0;
}
