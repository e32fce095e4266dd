// A static program can load a library only beside the very C library that it was linked with, and
// may crash with any other. So the static build loads none, and goes without debuginfod.
#include "base/util.h"

void *__wrap_dlopen(const char *path, int flags);

void *__wrap_dlopen(USP_UNUSED const char *path, USP_UNUSED int flags)
{
	return NULL;
}
