// main calls outer, into which middle and then inner are inlined.
#include "burn.h"

#include <stdlib.h>

#define INLINED static inline __attribute__((always_inline))

static volatile unsigned long total;

INLINED void inner(void)
{
	total = total * 31 + total / 7 + total % 13; // in inner
}

INLINED void middle(void)
{
	inner(); // in middle
}

OWN_FRAME static void outer(void)
{
	for (int round = 0; round < 100000; round++)
		middle(); // in outer
}

#ifdef DEAD_CODE
#define TIMES_16(code) \
	code code code code code code code code code code code code code code code code
// When the linker drops it, its lines run from address 0 to far past the real code.
void dead(void);
void dead(void)
{
	TIMES_16(TIMES_16(TIMES_16(total++;)))
}
#endif

int main(int argc, char **argv)
{
	while (argc > 1 && thread_seconds() < strtod(argv[1], NULL))
		outer(); // in main
	return 0;
}
