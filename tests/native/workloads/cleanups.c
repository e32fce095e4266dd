// Does nothing but unwind its own stack, through a frame that cleans up and one that does not. To
// libgcc that is a throw, and it needs no C++ compiler. Build it with -fexceptions.
#include <setjmp.h>
#include <time.h>
#include <unwind.h>

#define FRAME __attribute__((noipa))

static volatile int sink;
static jmp_buf start;

static _Unwind_Reason_Code stop(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
				struct _Unwind_Exception *exception,
				struct _Unwind_Context *context, void *argument)
{
	(void)version, (void)actions, (void)kind, (void)exception, (void)context, (void)argument;
	if (sink)
		longjmp(start, 1);
	return _URC_NO_REASON;
}

FRAME static void thrower(void)
{
	static struct _Unwind_Exception exception;
	sink = 0;
	_Unwind_ForcedUnwind(&exception, stop, NULL);
	sink = 2;
}

FRAME static void passes(void)
{
	thrower();
	sink = 3;
}

static void clean_up(const int *value)
{
	sink = *value;
}

FRAME static void cleans_up(void)
{
	__attribute__((cleanup(clean_up))) int guard = 1;
	passes();
	sink = guard;
}

FRAME static void catches(void)
{
	if (!setjmp(start))
		cleans_up();
}

int main(void)
{
	while (clock() < CLOCKS_PER_SEC) {
		for (int i = 0; i < 100; i++)
			catches();
	}
	return 0;
}
