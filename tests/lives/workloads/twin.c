// Built several times, with -DWORK=NAME, as a program or a library. The builds have the same code
// at the same addresses, so using the wrong file gives a wrong name and not just a missing one. As
// a program it works for the seconds given; with a second argument, once its input has ended.
#include "../../names/workloads/burn.h"

#include <stdio.h>
#include <stdlib.h>

#ifndef WORK
#define WORK work
#endif

void WORK(double seconds);
OWN_FRAME void WORK(double seconds)
{
	burn(seconds);
}

int main(int argc, char **argv)
{
	if (argc > 2) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	WORK(strtod(argv[1], NULL));
	return 0;
}
