// Any bytes as perf.data, and what comes of them in each flame graph and timeline.
#include "collector/perf_data.h"
#include "fuzz.h"
#include "profile/output.h"

#include <sys/mman.h>

enum { MAGIC_SIZE = 8 };

static void write_views(const struct usp_profile *profile)
{
	USP_CLEANUP(usp_fclosep) FILE *sink = fopen("/dev/null", "we");
	for (enum usp_format format = USP_FORMAT_SVG; format <= USP_FORMAT_FIREFOX; format++)
		usp_error_destroy(usp_format_write(format, sink, profile));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	USP_CLEANUP(usp_closep) int fd = memfd_create("perf.data", 0);
	if (!usp_perf_data_recognise(data, size) || write(fd, data, size) != (ssize_t)size)
		return 0;
	lseek(fd, MAGIC_SIZE, SEEK_SET);
	static const char *const folders[] = { "tests/views/fixtures/arm64" };
	const struct usp_input input = { "input", data, MAGIC_SIZE, fd, false };
	const struct usp_perf_data_settings settings = {
		.max_depth = 64,
		.search = { .debug_dirs = folders, .debug_dir_count = USP_COUNT(folders) },
		.no_inline = true,
		.timeline = true,
		.worker_count = 1,
	};
	struct usp_profile *profile = NULL;
	usp_error_destroy(usp_perf_data_read(&input, &settings, &profile));
	if (profile)
		write_views(profile);
	usp_profile_destroy(profile);
	return 0;
}
