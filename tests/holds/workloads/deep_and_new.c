// Runs one new function after another, on top of half a megabyte of stack. Built without unwind
// tables, each needs a rule that is too slow to find during a hold.
#define SEPARATE __attribute__((noinline))

#define LEAF(n) \
	static SEPARATE void leaf_##n(void) \
	{ \
		for (volatile int i = (n); i < 3000000; i++) \
			continue; \
	}
#define CALL(n) leaf_##n();
#define TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define ALL(X) TEN(X, 1) TEN(X, 2) TEN(X, 3) TEN(X, 4) TEN(X, 5) TEN(X, 6) TEN(X, 7) TEN(X, 8)

enum { FRAME = 4000, DEPTH = 128 };

ALL(LEAF)

static SEPARATE void settle(void)
{
	for (volatile int i = 0; i < 100000000; i++)
		continue;
}

static SEPARATE int descend(int depth)
{
	volatile char frame[FRAME];
	frame[0] = 0;
	if (depth)
		return descend(depth - 1) + frame[0];
	settle();
	ALL(CALL)
	return frame[0];
}

int main(void)
{
	settle();
	return descend(DEPTH);
}
