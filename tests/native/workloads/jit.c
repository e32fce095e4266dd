// Machine code in anonymous memory, as a JIT makes it: `outer` keeps a frame pointer, and calls a
// function that keeps one too, one that has no frame, and then back into C. On x86_64 the
// second call goes through a stub, as one of a libffi closure does.
#include "work.h"

#include <stdint.h>
#include <sys/mman.h>

enum { FRAMED = 64, FRAMELESS = 96, STUB = 112, STUB_TARGET = 120, CODE_SIZE = 128 };

#ifdef __aarch64__
static const uint32_t code[CODE_SIZE / 4] = {
	0xa9bd7bfd, // stp x29, x30, [sp, -48]!
	0x910003fd, // mov x29, sp
	0x9400000e, // bl framed
	0x94000015, // bl frameless
	0xd63f0000, // blr x0
	0xa8c37bfd, // ldp x29, x30, [sp], 48
	0xd65f03c0, // ret
	[FRAMED / 4] = 0xa9be7bfd, // stp x29, x30, [sp, -32]!
	0x910003fd, // mov x29, sp
	0xa8c27bfd, // ldp x29, x30, [sp], 32
	0xd65f03c0, // ret
	[FRAMELESS / 4] = 0xd2800101, // mov x1, 8
	0xf1000421, // subs x1, x1, 1
	0x54ffffe1, // b.ne, back to that
	0xd65f03c0, // ret
};
#else
static const uint8_t code[CODE_SIZE] = {
	0x55, // push rbp
	0x48,
	0x89,
	0xe5, // mov rbp, rsp
	0x48,
	0x83,
	0xec,
	0x20, // sub rsp, 32
	0xe8,
	FRAMED - 13,
	0,
	0,
	0, // call framed
	0xe8,
	STUB - 18,
	0,
	0,
	0, // call stub
	0xff,
	0xd7, // call rdi
	0xc9, // leave
	0xc3, // ret
	[FRAMED] = 0x55, // push rbp
	0x48,
	0x89,
	0xe5, // mov rbp, rsp
	0x5d, // pop rbp
	0xc3, // ret
	[FRAMELESS] = 0x53, // push rbx
	0xbb,
	8,
	0,
	0,
	0, // mov ebx, 8
	0xff,
	0xcb, // dec ebx
	0x75,
	0xfc, // jnz, back to that
	0x5b, // pop rbx
	0xc3, // ret
	[STUB] = 0xff,
	0x25,
	STUB_TARGET - STUB - 6, // jmp [rip + 2]
};
#endif

static void (*outer)(void (*callback)(void));

FRAME void called_back(void)
{
	KEEP_FRAME();
}

FRAME void jit(void)
{
	for (int i = 0; i < 10; i++)
		outer(called_back);
	KEEP_FRAME();
}

int main(int argc, char **argv)
{
	static const struct work cases[] = { { "jit", jit } };
	char *room = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (room == MAP_FAILED)
		return 1;
	memcpy(room, code, CODE_SIZE);
	memcpy(room + STUB_TARGET, &(char *){ room + FRAMELESS }, sizeof(char *));
	__builtin___clear_cache(room, room + CODE_SIZE);
	outer = (void (*)(void (*)(void)))room;
	int status = run_cases(argc, argv, cases, 1);
	KEEP_FRAME();
	return status;
}
