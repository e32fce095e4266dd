// Functions without CFI that mislead an analysis of their instructions. Two slip an argument in
// under their return address, as V8's do, and adaptor is sampled before callee. One has a trap of
// clang's, whose last bytes would decode as a way to the return that follows.
#include <time.h>

void adaptor(long own_rounds, long callees_rounds);
void shuffler(long rounds);
void trapper(long rounds);
__asm__(".text\n"
	".type adaptor, @function\n"
	"adaptor:\n"
	"1:	dec %rdi\n"
	"	jg 1b\n"
	"	pop %rcx\n"
	"	push $0\n"
	"	push %rcx\n"
	"	jmp callee\n"
	".size adaptor, . - adaptor\n"
	".type callee, @function\n"
	"callee:\n"
	"	push %rbp\n"
	"	mov %rsp, %rbp\n"
	"2:	dec %rsi\n"
	"	jg 2b\n"
	"	leave\n"
	"	pop %rcx\n"
	"	add $8, %rsp\n"
	"	push %rcx\n"
	"	ret\n"
	".size callee, . - callee\n"
	".type shuffler, @function\n"
	"shuffler:\n"
	"	pop %rcx\n"
	"	push $0\n"
	"	push %rcx\n"
	"	push %rbp\n"
	"	mov %rsp, %rbp\n"
	"3:	dec %rdi\n"
	"	jg 3b\n"
	"	leave\n"
	"	ret $8\n"
	".size shuffler, . - shuffler\n"
	".type trapper, @function\n"
	"trapper:\n"
	"	sub $24, %rsp\n"
	"4:	dec %rdi\n"
	"	jg 4b\n"
	"	jz 5f\n"
	"	.byte 0x67, 0x0f, 0xb9, 0x40, 0x01\n" // ud1
	"	.byte 0xc0, 0xc3\n"
	"5:	add $24, %rsp\n"
	"	ret\n"
	".size trapper, . - trapper\n");

int main(void)
{
	while (clock() < CLOCKS_PER_SEC / 10)
		adaptor(1000000, 1);
	while (clock() < CLOCKS_PER_SEC * 7 / 10) {
		adaptor(1, 1000000);
		shuffler(1000000);
		trapper(1000000);
	}
	return 0;
}
