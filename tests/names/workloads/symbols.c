// A library with the awkward kinds of symbol. It is only looked at, never run.
#include <stdio.h>

#define RETURN "nop\nnop\nnop\nret\n"

int __library_greet(void);
int __library_greet(void)
{
	return puts("hello") + 1;
}
int greet(void) __attribute__((weak, alias("__library_greet")));
int greet64(void) __attribute__((weak, alias("__library_greet")));

// Stripped, it lies nameless just behind an exported function.
__attribute__((noinline, used)) static int private_neighbour(void)
{
	return puts("private") + 2;
}

// The shorter name is kept only for old programs.
int release_any(void);
int release_any(void)
{
	return puts("released") + 3;
}
__asm__(".symver release_any, rel@OLD\n"
	".symver release_any, release@@NEW\n");

__asm__(".text\n"
	".globl unsized_with_cfi, unsized, sized\n"
	"unsized_with_cfi:\n.cfi_startproc\n" RETURN ".cfi_endproc\n"
	".type after_cfi, %function\nafter_cfi:\n" RETURN ".size after_cfi, .-after_cfi\n"
	"unsized:\n" RETURN ".type after_unsized, %function\nafter_unsized:\n" RETURN
	".size after_unsized, .-after_unsized\n"
	".type sized, %function\nsized:\nnop\nbranch_target:\n" RETURN ".size sized, .-sized\n"
	"1:\n" RETURN);
