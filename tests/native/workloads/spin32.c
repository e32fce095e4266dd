// A 32-bit x86 program that needs no 32-bit C library.
static volatile unsigned sink;

__attribute__((noinline)) static void spin(void)
{
	for (unsigned i = 0; i < 100000000; i++)
		sink = sink * 3 + i;
}

void _start(void)
{
	spin();
	__asm__ volatile("int $0x80" : : "a"(1), "b"(0)); // exit(0)
}
