// Functions that slip an argument in under their return address, as V8's built-in ones do: before a
// tail call, or before their own frame. None has CFI, and adaptor is sampled before callee.
#include <time.h>

void adaptor(long own_rounds, long callees_rounds);
void shuffler(long rounds);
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
	".size shuffler, . - shuffler\n");

int main(void)
{
	while (clock() < CLOCKS_PER_SEC / 10)
		adaptor(1000000, 1);
	while (clock() < CLOCKS_PER_SEC / 2) {
		adaptor(1, 1000000);
		shuffler(1000000);
	}
	return 0;
}
