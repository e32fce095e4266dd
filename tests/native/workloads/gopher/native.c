// go:build cgo

#include <alloca.h>

void calledBack(int depth);

static volatile int sink;

__attribute__((noinline)) void c_work(void)
{
	for (int i = 0; i < 20000; i++)
		sink += i;
}

// alloca makes its frame depend on the frame pointer, which Go has to give back.
__attribute__((noinline)) void c_calls_back(int depth)
{
	volatile char *room = alloca(depth * 32 + 1);
	room[0] = 1;
	calledBack(depth);
	sink += room[0];
}
