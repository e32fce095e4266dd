#include "source.h"

#include <errno.h>
#include <sys/resource.h>

// Each mapped file takes one, and /proc must still be readable.
enum { MIN_DESCRIPTORS = 32 };

struct usp_error *usp_source_inspector_init(const struct usp_source_context *context,
					    struct usp_inspector *inspector)
{
	const struct usp_session_options *options = context->options;
	struct usp_error *error = usp_inspector_init(
		inspector, &options->profile.stacks, context->tracker, context->wake_fd,
		options->target == USP_TARGET_COMMAND ? options->pid : 0);
	inspector->may_stop = usp_hold_may_stop(options->hold);
	return error;
}

struct usp_error *usp_source_raise_file_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return NULL;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	if (limit.rlim_max >= MIN_DESCRIPTORS)
		return NULL;
	return usp_error_os(EMFILE, "a recording needs 'ulimit -Hn' to be %d or more",
			    MIN_DESCRIPTORS);
}
