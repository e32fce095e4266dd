// An arm64 program with no C library, small enough to keep beside the samples saved from it.
#ifdef __aarch64__
#define FRAME __attribute__((noipa))

static volatile long sink;

FRAME static long system_call(long a, long b, long c, long d, long number)
{
	register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x8 __asm__("x8") = number;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
	return x0;
}

FRAME static long leaf(long value)
{
	return sink += value;
}

FRAME static long saves_registers(long a, long b, long c)
{
	return (leaf(a) ^ b) * leaf(c) + a;
}

FRAME static long tail_calls(long value)
{
	return saves_registers(leaf(value), 2, 3);
}

FRAME static long allocates(long size)
{
	volatile char *room = __builtin_alloca(size);
	room[0] = 1;
	return tail_calls(size) + room[0];
}

FRAME static void handler(int signal)
{
	sink += allocates(signal);
}

FRAME static long large_frame(void)
{
	volatile char room[5000];
	room[0] = 1;
	return leaf(1) + room[0];
}

void restorer(void);

// The signal comes in a leaf, whose return address is still in its link register.
FRAME void run(void)
{
	enum {
		SIGACTION = 134,
		GETPID = 172,
		KILL = 129,
		EXIT = 93,
		SIGNAL = 10,
		HAS_RESTORER = 0x04000000,
	};
	const long action[] = { (long)handler, HAS_RESTORER, (long)restorer, 0 };
	system_call(SIGNAL, (long)action, 0, sizeof(long), SIGACTION);
	sink += saves_registers(1, 2, 3) + large_frame();
	system_call(system_call(0, 0, 0, 0, GETPID), SIGNAL, 0, 0, KILL);
	system_call(0, 0, 0, 0, EXIT);
	sink++;
}

__asm__(".globl _start\n"
	"_start: mov x29, 0; mov x30, 0; bl run; brk 0\n"
	"nop\n"
	"restorer: mov x8, 139; svc 0\n");
#endif
