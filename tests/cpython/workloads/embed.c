// Runs a Python file inside a C program: embed FILE
#include <Python.h>

__attribute__((noinline)) static int host_runs(const char *path)
{
	FILE *file = fopen(path, "r");
	return file && PyRun_SimpleFileEx(file, path, 1) == 0 ? 0 : 1;
}

int main(int argc, char **argv)
{
	Py_Initialize();
	// Outside position-independent code, these uses move the variables into this program.
	extern char _PyRuntime[];
	printf("%p %p %p\n", (void *)&PyCode_Type, (void *)&PyUnicode_Type, (void *)_PyRuntime);
	int status = argc == 2 ? host_runs(argv[1]) : 2;
	return Py_FinalizeEx() || status;
}
