// Does nothing but throw, through a frame that cleans up and one that does not.
#include <cstdlib>

#define FRAME extern "C" __attribute__((noipa))

static volatile int sink;

struct guard {
	~guard()
	{
		sink = 0;
	}
};

FRAME void thrower(int value)
{
	if (value >= 0)
		throw value;
}

FRAME void passes(int value)
{
	thrower(value);
	sink = 1;
}

FRAME void cleans_up(int value)
{
	guard held;
	passes(value);
	sink = 2;
}

FRAME void catches(int value)
{
	try {
		cleans_up(value);
	} catch (int) {
		sink = 3;
	}
}

int main(int, char **argv)
{
	for (int i = 0, count = atoi(argv[1]); i < count; i++)
		catches(i);
}
