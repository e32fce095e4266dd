// The module Native: C leaves, and a C function that calls back into Ruby.
#include "ruby_api.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define SPIN(rounds, step) \
	for (long i = 0, sum = 0; i < (rounds); i++) \
	__asm__ volatile("" : "=r"(sum) : "0"(sum * (step) + i))

KEEP VALUE leaf_a(VALUE self, VALUE rounds)
{
	SPIN(fixnum_value(rounds), 3);
	return self;
}

KEEP VALUE leaf_b(VALUE self, VALUE rounds)
{
	SPIN(fixnum_value(rounds), 5);
	return self;
}

KEEP VALUE burn(VALUE self, VALUE rounds)
{
	SPIN(fixnum_value(rounds), 7);
	return self;
}

KEEP static void *burn_freely(void *rounds)
{
	SPIN(*(long *)rounds, 9);
	return NULL;
}

KEEP VALUE burn_unlocked(VALUE self, VALUE rounds)
{
	rb_thread_call_without_gvl(burn_freely, &(long){ fixnum_value(rounds) }, NULL, NULL);
	return self;
}

KEEP VALUE call_back(VALUE self)
{
	rb_yield(self);
	return self;
}

KEEP static void enter_generated(void (*count_down)(long), long rounds)
{
	count_down(rounds);
	__asm__ volatile("");
}

// Runs generated code that is not Ruby's, as a library of regular expressions would.
KEEP VALUE burn_generated(VALUE self, VALUE rounds)
{
#ifdef __x86_64__
	static const uint8_t code[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 }; // dec rdi; jnz; ret
#else
	static const uint32_t code[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 }; // subs x0; b.ne; ret
#endif
	static char *page;
	if (!page) {
		page = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		memcpy(page, code, sizeof(code));
		__builtin___clear_cache(page, page + sizeof(code));
	}
	enter_generated((void (*)(long))page, fixnum_value(rounds));
	return self;
}

// These fail on a bad address, where a plain access would crash.
static _Bool peek(uintptr_t addr, uintptr_t *value)
{
	struct iovec ours = { value, 8 }, theirs = { (void *)addr, 8 };
	return process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) == 8;
}

static _Bool poke(uintptr_t addr, uintptr_t value)
{
	struct iovec ours = { &value, 8 }, theirs = { (void *)addr, 8 };
	return process_vm_writev(getpid(), &ours, 1, &theirs, 1, 0) == 8;
}

// The control frames lie at the far end of the stack that the arguments are on. The innermost
// points to its environment, which ends three words after the one argument.
static const VALUE *find_control_frames(const VALUE *argv)
{
	static const VALUE *found;
	for (const VALUE *word = argv + 4; !found; word++)
		if (*word == (VALUE)(argv + 3))
			found = word;
	return found;
}

// Overwrites a word of the frames, or of what they lead to, works for a while, and puts it back.
KEEP VALUE scribble(__attribute__((unused)) int argc, const VALUE *argv, VALUE self)
{
	long rounds = fixnum_value(argv[0]);
	uintptr_t addr = (uintptr_t)(rand() % 2 ? argv - rand() % 32 + 3
						: find_control_frames(argv) + rand() % 40 - 4);
	uintptr_t saved, unused;
	for (int hops = rand() % 4; hops && peek(addr, &saved) && peek(saved, &unused); hops--)
		addr = (saved & ~7UL) + rand() % 5 * 8;
	const uintptr_t values[] = { 0, -1UL, addr, addr + 8, addr - 16, rand(), self };
	if (peek(addr, &saved) && poke(addr, values[rand() % 7])) {
		SPIN(rounds, 11);
		poke(addr, saved);
	}
	return self;
}

void Init_native(void)
{
	rb_ext_ractor_safe(1);
	VALUE module = rb_define_module("Native");
	rb_define_module_function(module, "leaf_a", leaf_a, 1);
	rb_define_module_function(module, "leaf_b", leaf_b, 1);
	rb_define_module_function(module, "burn", burn, 1);
	rb_define_module_function(module, "burn_unlocked", burn_unlocked, 1);
	rb_define_module_function(module, "burn_generated", burn_generated, 1);
	rb_define_module_function(module, "call_back", call_back, 0);
	rb_define_module_function(module, "scribble", scribble, -1);
}
