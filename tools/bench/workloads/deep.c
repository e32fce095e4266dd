// deep DEPTH: for each number on stdin, does that many units of work DEPTH calls down, and answers.
// The other files named deep do the same in their languages.
#include <stdio.h>
#include <stdlib.h>

static volatile unsigned long sink;

__attribute__((noinline)) static void leaf(void)
{
	unsigned long x = sink;
	for (int i = 0; i < 200000; i++)
		x = (x ^ x >> 7) * 31 + 1;
	sink = x;
}

__attribute__((noinline)) static void descend(long depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		leaf();
	sink++;
}

int main(int argc, char **argv)
{
	char line[32];
	while (argc == 2 && fgets(line, sizeof(line), stdin)) {
		for (long units = strtol(line, NULL, 10); units > 0; units--)
			descend(strtol(argv[1], NULL, 10));
		puts("done");
		fflush(stdout);
	}
	return 0;
}
