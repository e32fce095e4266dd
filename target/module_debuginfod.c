// libdebuginfod brings libcurl and some thirty more libraries, which would slow every start. So it
// is loaded only for a user who has named a server.
#include "target/module_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

static struct {
	__typeof__(debuginfod_begin) *begin;
	__typeof__(debuginfod_end) *end;
	__typeof__(debuginfod_find_debuginfo) *find_debug_file, *find_program;
} library;

static atomic_bool usable;

static void load_library(void)
{
	const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
	if (!urls || !urls[strspn(urls, " ")])
		return;
	void *handle = dlopen("libdebuginfod.so.1", RTLD_LAZY);
	if (handle) {
		library.begin = dlsym(handle, "debuginfod_begin");
		library.end = dlsym(handle, "debuginfod_end");
		library.find_debug_file = dlsym(handle, "debuginfod_find_debuginfo");
		library.find_program = dlsym(handle, "debuginfod_find_executable");
	}
	usable = library.begin && library.end && library.find_debug_file && library.find_program;
	if (!usable)
		usp_notice("DEBUGINFOD_URLS is ignored: cannot load libdebuginfod.so.1");
}

int usp_debuginfod_fetch(const struct usp_build_id *id, enum usp_debuginfod_kind kind)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load_library);
	debuginfod_client *client = usable && id->size ? library.begin() : NULL;
	if (!client)
		return -1;
	int fd = (kind == USP_DEBUGINFOD_PROGRAM ? library.find_program : library.find_debug_file)(
		client, id->bytes, id->size, NULL);
	library.end(client);
	// Every module would wait for the same timeout.
	if (fd < 0 && fd != -ENOENT && fd != -EFBIG) {
		char scratch[128];
		usable = false;
		usp_notice("giving up on DEBUGINFOD_URLS: %s",
			   strerror_r(-fd, scratch, sizeof(scratch)));
	}
	return fd < 0 ? -1 : fd;
}
