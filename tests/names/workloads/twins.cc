// Functions with the same code, for a linker to fold into one.
volatile int sum;

__attribute__((noinline)) void middling(int step)
{
	sum = sum * 3 + step; // in middling
}

__attribute__((noinline)) void first(int step)
{
	sum = sum * 3 + step; // in first
}

__attribute__((noinline)) void last_of_all(int step)
{
	sum = sum * 3 + step; // in last_of_all
}

int main(int argc, char **)
{
	middling(argc);
	first(argc);
	last_of_all(argc);
}
