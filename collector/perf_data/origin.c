#include "origin.h"

#include "base/clock.h"
#include "target/module_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#define KERNEL_NAME "[kernel.kallsyms]"
#define VDSO_NAME "[vdso]"
#define NAMELESS_ADDR 1
// `perf inject --jit` gives this to the files that it makes, and `perf record` 0 to those it finds.
#define MADE_UP_GENERATION 1
#define MAX_CLOCK_GAP_S 60

void usp_perf_origin_deinit(struct usp_perf_origin *origin)
{
	free(origin->anchor_name);
	free(origin->kallsyms_path);
}

// For a recording without build ids, as those to a pipe and the compressed ones are.
static bool was_made_here(const struct usp_perf_origin *origin)
{
	const struct usp_perf_header *header = origin->header;
	struct utsname names;
	if (!header->host || !header->release)
		return origin->is_of_this_boot;
	return uname(&names) == 0 && strcmp(header->host, names.nodename) == 0 &&
	       strcmp(header->release, names.release) == 0;
}

static struct usp_build_id own_vdso_id(const struct usp_mapping_report *report)
{
	static const struct usp_module_search live = { .offline = false };
	struct usp_module_cache *cache = usp_module_cache_create(&live);
	const struct usp_module *module = usp_module_cache_resolve(cache, report).module;
	struct usp_build_id id = module ? module->build_id : (struct usp_build_id){};
	usp_module_cache_destroy(cache);
	return id;
}

void usp_perf_origin_note_file(struct usp_perf_origin *origin, int fd)
{
	struct stat status;
	struct statx more;
	if (fstat(fd, &status) == 0)
		origin->written = status.st_mtim;
	if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &more) == 0 && more.stx_mask & STATX_BTIME)
		origin->created =
			(struct timespec){ more.stx_btime.tv_sec, more.stx_btime.tv_nsec };
}

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

// A linker's new output often gets the inode number of the old one that it has just removed.
static bool has_new_generation(const struct usp_record *mmap)
{
	struct stat status;
	USP_CLEANUP(usp_closep)
	int fd = usp_file_open(AT_FDCWD, mmap->mmap.report.path, USP_LINKS_FOLLOWED, &status);
	long generation = 0;
	return mmap->mmap.generation > MADE_UP_GENERATION && fd >= 0 &&
	       ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
	       (uint32_t)generation != (uint32_t)mmap->mmap.generation;
}

static bool has_changed(const struct usp_perf_origin *origin, const struct usp_record *mmap)
{
	struct stat status;
	return stat(mmap->mmap.report.path, &status) == 0 && S_ISREG(status.st_mode) &&
	       status.st_ino == mmap->mmap.report.inode &&
	       ((origin->written.tv_sec && is_later(status.st_mtim, origin->written)) ||
		has_new_generation(mmap));
}

static bool is_during(const struct usp_perf_origin *origin, struct timespec time)
{
	return origin->created.tv_sec && !is_later(origin->created, time) &&
	       !is_later(time, origin->written);
}

// perf reads build ids as it ends, from whatever has the name by then.
static bool was_replaced_meanwhile(const struct usp_perf_origin *origin,
				   const struct usp_record *mmap)
{
	const struct usp_mapping_report *report = &mmap->mmap.report;
	struct stat status;
	return stat(report->path, &status) == 0 && S_ISREG(status.st_mode) &&
	       status.st_dev == makedev(report->device_major, report->device_minor) &&
	       (is_during(origin, status.st_mtim) || is_during(origin, status.st_ctim)) &&
	       (status.st_ino != report->inode || has_new_generation(mmap));
}

// A file that was cut off has lost its host's name. But its times count from the boot, so they fit
// the date of the file only in the boot that made it; and an inode must fit too.
static bool shows_this_boot(const struct usp_perf_origin *origin, const struct usp_record *mmap)
{
	int64_t boot_s = (int64_t)((usp_clock_ns(CLOCK_REALTIME) - usp_now_ns()) / USP_SECOND);
	int64_t mapped_s = boot_s + (int64_t)(mmap->time_ns / USP_SECOND);
	struct stat status;
	return mmap->time_ns && llabs(origin->created.tv_sec - mapped_s) <= MAX_CLOCK_GAP_S &&
	       stat(mmap->mmap.report.path, &status) == 0 &&
	       status.st_ino == mmap->mmap.report.inode;
}

void usp_perf_origin_identify(struct usp_perf_origin *origin, struct usp_record *mmap)
{
	struct usp_mapping_report *report = &mmap->mmap.report;
	if (report->build_id.size)
		return;
	if (!origin->header->host && !origin->is_of_this_boot)
		origin->is_of_this_boot = shows_this_boot(origin, mmap);
	const struct usp_build_id *id = usp_perf_header_build_id(origin->header, report->path);
	if (id && was_replaced_meanwhile(origin, mmap)) {
		usp_notice(
			"%s was replaced during the recording, and perf kept only the last build "
			"id; record with --buildid-mmap",
			report->path);
		report->inode = 0;
	} else if (id) {
		report->build_id = *id;
	} else if (strcmp(report->path, VDSO_NAME) == 0) {
		if (!origin->own_vdso.size && was_made_here(origin))
			origin->own_vdso = own_vdso_id(report);
		report->build_id = origin->own_vdso;
	} else if (has_changed(origin, mmap)) {
		report->inode = 0;
	}
}

void usp_perf_origin_note_kernel(struct usp_perf_origin *origin,
				 const struct usp_mapping_report *report)
{
	if (origin->anchor_name || !usp_starts_with(report->path, KERNEL_NAME))
		return;
	// The name is followed by that of a symbol, whose address stands for the file offset.
	origin->anchor_name = usp_strdup(report->path + strlen(KERNEL_NAME));
	origin->anchor_addr = report->file_off;
	origin->kernel_start = report->start;
	origin->kernel_end = report->end;
	const struct usp_build_id *id = usp_perf_header_build_id(origin->header, KERNEL_NAME);
	origin->kernel_id = id ? *id : report->build_id;
}

static bool is_running_kernel(const struct usp_perf_origin *origin)
{
	const struct usp_build_id *id = &origin->kernel_id;
	if (!id->size)
		return was_made_here(origin);
	char notes[4096];
	USP_CLEANUP(usp_closep) int fd = open("/sys/kernel/notes", O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, notes, sizeof(notes));
	return size > 0 && memmem(notes, size, id->bytes, id->size);
}

static bool try_kallsyms(struct usp_perf_origin *origin, const char *path)
{
	USP_CLEANUP(usp_fclosep) FILE *file = fopen(path, "re");
	USP_CLEANUP(usp_freep) char *ending = usp_format(" %s\n", origin->anchor_name);
	for (char line[1024]; file && fgets(line, sizeof(line), file);) {
		if (!usp_ends_with(line, ending))
			continue;
		uint64_t addr = strtoull(line, NULL, 16);
		if (!addr)
			return false;
		origin->kallsyms_path = usp_strdup(path);
		origin->kernel_shift = addr - origin->anchor_addr;
		return true;
	}
	return false;
}

static bool find_kallsyms(struct usp_perf_origin *origin)
{
	if (!origin->anchor_name || !origin->anchor_addr)
		return false;
	if (is_running_kernel(origin) && try_kallsyms(origin, "/proc/kallsyms"))
		return true;
	USP_CLEANUP(usp_freep) char *cache = usp_perf_cache_folder();
	USP_CLEANUP(usp_freep)
	char *copy = usp_format("%s/" KERNEL_NAME "/%s/kallsyms", cache,
				usp_build_id_format(&origin->kernel_id).hex);
	return origin->kernel_id.size && try_kallsyms(origin, copy);
}

uint64_t usp_perf_origin_kernel_addr(struct usp_perf_origin *origin, uint64_t recorded_addr)
{
	if (!origin->kallsyms_sought && !find_kallsyms(origin))
		usp_notice("kernel frames have no names: neither /proc/kallsyms nor perf's cache "
			   "gives the addresses of the recorded kernel");
	origin->kallsyms_sought = true;
	// Another boot moves the kernel's own code in one piece, but each module by itself.
	bool is_core = recorded_addr >= origin->kernel_start && recorded_addr < origin->kernel_end;
	if (!origin->kallsyms_path || (origin->kernel_shift && !is_core))
		return NAMELESS_ADDR;
	return recorded_addr + origin->kernel_shift;
}
