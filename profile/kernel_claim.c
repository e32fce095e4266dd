#include "kernel_claim.h"

#include "frame.h"

static bool starts_with_any(const char *text, const char *const *starts)
{
	while (*starts && !usp_starts_with(text, *starts))
		starts++;
	return *starts;
}

static bool is_library_name(const char *name)
{
	static const char *const starts[] = {
		"libc.so",  "libc-",	"libpthread", "librt.so", "libdl.so", "libstdc++", "libc++",
		"libgcc_s", "ld-linux", "ld-musl",    "ld-2.",	  "[vdso]",   NULL,
	};
	return starts_with_any(name, starts);
}

bool usp_is_system_library(const struct usp_profile *profile, const struct usp_location *location)
{
	if (location->mapping == USP_NO_ID)
		return false;
	uint32_t file = usp_profile_mapping(profile, location->mapping)->file;
	return is_library_name(usp_basename(usp_profile_string(profile, file)));
}

// The C library's functions in which programs most often enter the kernel, by a call or a fault.
static bool is_libc_name(const char *name)
{
	static const char names[] =
		" _exit _start accept accept4 access brk calloc clock_gettime clock_nanosleep clone"
		" clone3 close closedir connect epoll_ctl epoll_pwait epoll_wait execve exit fclose"
		" fcntl fdatasync fflush fgets fopen fork fprintf fputs fread free fstat fstatat fsync"
		" ftruncate futex_wait futex_wake fwrite getdents getrandom getrusage ioctl kill lseek"
		" lstat madvise malloc memcpy memmove memset mkdir mmap mprotect mremap munmap"
		" nanosleep new_do_write open openat opendir poll ppoll pread printf pselect puts pwrite"
		" read readdir readlink readv realloc recv recvfrom recvmsg rename sbrk sched_yield"
		" select send sendfile sendmsg sendto socket start_thread stat statx syscall sysmalloc"
		" unlink usleep vfork wait4 waitpid write writev ";
	char word[24];
	int size = (int)strnlen(name, sizeof(word)) - (usp_ends_with(name, "64") ? 2 : 0);
	return !strchr(name, ' ') &&
	       snprintf(word, sizeof(word), " %.*s ", size, name) < (int)sizeof(word) &&
	       strstr(names, word);
}

// For folded stacks, static programs and inlined wrappers, where no mapping tells.
static bool is_system_name(const char *name)
{
	// glibc's inner functions, and then the standard libraries of C++, Rust and Go.
	static const char *const starts[] = {
		"_IO_",	    "_int_",  "_dl_",	"pthread_", "operator new", "operator delete",
		"std::",    "<std::", "core::", "alloc::",  "syscall.",	    "runtime.",
		"runtime/", "os.",    "net.",	"bufio.",   "internal/",    NULL,
	};
	// Names with two underscores are the system's, except that gfortran's are
	// __MODULE_MOD_NAME.
	return (usp_starts_with(name, "__") && !strstr(name, "_MOD_")) ||
	       starts_with_any(name, starts) || is_library_name(name) ||
	       usp_ends_with(name, "@plt") || is_libc_name(name);
}

enum usp_kernel_claim usp_kernel_claim_of(const struct usp_profile *profile,
					  const struct usp_location *location, struct usp_line line)
{
	const struct usp_function *function = usp_profile_function(profile, line.function);
	const char *name = usp_profile_string(profile, function->name);
	if (usp_language_is_interpreted(function->language))
		return function->file ? USP_CLAIM_INTERPRETED : USP_CLAIM_BUILT_IN;
	if (usp_function_is_marker(profile, function, USP_KERNEL))
		return USP_CLAIM_KERNEL_MARKER;
	if (function->language == USP_LANGUAGE_MARKER)
		return usp_is_marker_name(name) ? USP_CLAIM_ROOT_MARKER : USP_CLAIM_NONE;
	if (function->language == USP_LANGUAGE_KERNEL || strcmp(name, USP_UNKNOWN) == 0)
		return USP_CLAIM_NONE;
	bool is_system = function->in_system_library || usp_is_system_library(profile, location) ||
			 is_system_name(name);
	return is_system ? USP_CLAIM_SYSTEM : USP_CLAIM_NATIVE;
}
