#include "build_ids.h"

#include "base/feature.h"
#include "events_private.h"

#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

// The first page of the vDSO has a build id. In a memfd it has the device number 0, so a tool that
// profiles unspool, and gets the flag by mistake, reads an empty id.
static void map_code_with_build_id(void)
{
	const void *vdso = (const void *)getauxval(AT_SYSINFO_EHDR);
	const size_t size = getpagesize();
	USP_CLEANUP(usp_closep) const int fd = memfd_create("unspool-trial", MFD_CLOEXEC);
	if (!vdso || fd < 0 || write(fd, vdso, size) != (ssize_t)size)
		return;
	void *code = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
	if (code != MAP_FAILED)
		munmap(code, size);
}

static int listen_to_ourselves(bool wants_build_ids)
{
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.mmap = attr.mmap2 = 1;
	attr.disabled = 0;
	attr.build_id = wants_build_ids;
	return usp_perf_open(&attr, 0, -1, 0);
}

bool usp_build_ids_are_harmless(void)
{
	if (usp_feature_disabled("build_id"))
		return false;
	// One comes after the asking event, whichever way the kernel goes through them.
	USP_CLEANUP(usp_closep) const int before = listen_to_ourselves(false);
	const int asking = listen_to_ourselves(true);
	USP_CLEANUP(usp_closep) const int after = listen_to_ourselves(false);
	USP_CLEANUP(usp_ring_deinit) struct usp_ring ring = { 0 };
	if (asking < 0 || usp_ring_init(&ring, asking, getpagesize()) != 0 ||
	    ioctl(before, PERF_EVENT_IOC_SET_OUTPUT, asking) != 0 ||
	    ioctl(after, PERF_EVENT_IOC_SET_OUTPUT, asking) != 0)
		return false;
	map_code_with_build_id();
	usp_ring_refresh(&ring);
	size_t count = 0, flagged = 0;
	struct perf_event_header header;
	struct usp_cursor record;
	for (uint64_t position = 0; usp_ring_read(&ring, &position, &record) &&
				    usp_cursor_copy(&record, &header, sizeof(header));
	     count++)
		flagged += !!(header.misc & USP_MISC_MMAP_BUILD_ID);
	return count == 3 && flagged == 1;
}
