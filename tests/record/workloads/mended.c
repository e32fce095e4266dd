// One function's call frame information is wrong in the file, and is mended in memory at the start.
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// The CFA is register 47 plus 0x5a, then DW_CFA_nop. It should be the stack pointer's.
static const volatile unsigned char wrong[] = { 0x0c, 47, 0x5a, 0x00 };
// It moves the stack pointer by `zero`, so that its instructions do not tell its frame either.
void mended(long rounds, long zero);

#if defined(__x86_64__)
static const unsigned char right[] = { 0x0c, 7, 8, 0x00 };
#define LOOP "sub %rsi, %rsp\n 1: dec %rdi\n jnz 1b\n add %rsi, %rsp\n ret\n"
#else
static const unsigned char right[] = { 0x0c, 31, 0, 0x00 };
#define LOOP "sub sp, sp, x1\n 1: subs x0, x0, 1\n b.ne 1b\n add sp, sp, x1\n ret\n"
#endif

__asm__(".text\n .globl mended\n .type mended, %function\n mended:\n .cfi_startproc\n"
	".cfi_escape 0x0c, 47, 0x5a, 0x00\n" LOOP ".cfi_endproc\n .size mended, .-mended\n");

extern unsigned char __GNU_EH_FRAME_HDR[] __attribute__((visibility("hidden")));

int main(void)
{
	unsigned char *rule = __GNU_EH_FRAME_HDR;
	while (rule[0] != wrong[0] || rule[1] != wrong[1] || rule[2] != wrong[2])
		rule++;
	size_t in_page = (uintptr_t)rule % getpagesize();
	if (mprotect(rule - in_page, in_page + sizeof(right), PROT_READ | PROT_WRITE | PROT_EXEC))
		return 1;
	memcpy(rule, right, sizeof(right));
	while (clock() < CLOCKS_PER_SEC / 4)
		mended(1000000, 0);
	return 0;
}
