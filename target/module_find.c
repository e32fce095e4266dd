// The places where a mapped file may be, and the proof that it is the mapped one.
#include "module_private.h"

#include "base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

enum {
	MAX_DESCRIPTORS_TRIED = 1024,
};

struct finder {
	const struct usp_module_search *search;
	const struct usp_mapping_report *report;
	const char *path;
	struct usp_build_id build_id; // The report's, or one that was read from memory.
	struct usp_module *found;
	const char *cause;
};

// A deleted file's inode number is often the very next one to be given out.
static bool written_after_mapping(const struct stat *status, uint64_t mapped_ns)
{
	uint64_t now_ns = usp_clock_ns(CLOCK_REALTIME);
	uint64_t written_ns = status->st_mtim.tv_sec * USP_SECOND + status->st_mtim.tv_nsec;
	return mapped_ns && written_ns <= now_ns && now_ns - written_ns < usp_now_ns() - mapped_ns;
}

// On these, stat gives another device than the kernel's mappings have, and maybe another inode.
static bool is_layered(int fd)
{
	struct statfs system;
	return fstatfs(fd, &system) == 0 &&
	       (system.f_type == OVERLAYFS_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC);
}

static bool has_mapped_inode(const struct finder *finder, const struct usp_module *module)
{
	const struct usp_mapping_report *report = finder->report;
	const struct usp_module_state *state = usp_module_state(module);
	const struct stat *status = &state->source_status;
	bool live = !finder->search->offline, same_inode = status->st_ino == report->inode;
	// A JIT goes on writing to the file that holds its code.
	if (live && state->is_elf && written_after_mapping(status, report->time_ns))
		return false;
	if (same_inode && status->st_dev == makedev(report->device_major, report->device_minor))
		return true;
	if (!same_inode && !is_layered(state->source_fd))
		return false;
	enum usp_likeness likeness =
		live ? usp_module_compare_with_memory(module, report) : USP_LIKENESS_UNKNOWN;
	if (likeness != USP_LIKENESS_UNKNOWN)
		return likeness == USP_LIKENESS_SAME;
	return same_inode && is_layered(state->source_fd);
}

static bool is_mapped_file(const struct finder *finder, const struct usp_module *module)
{
	const struct usp_build_id *wanted = &finder->build_id, *id = &module->build_id;
	if (!wanted->size)
		return has_mapped_inode(finder, module);
	// Old versions of perf pad every id with zeros to 20 bytes.
	for (size_t i = id->size; i < wanted->size; i++)
		if (wanted->bytes[i])
			return false;
	return id->size && memcmp(id->bytes, wanted->bytes, USP_MIN(id->size, wanted->size)) == 0;
}

static struct usp_module *open_candidate(struct finder *finder, int root_fd, const char *path,
					 enum usp_links links)
{
	struct stat status;
	int fd = usp_file_open(root_fd, path, links, &status);
	if (fd >= 0)
		return usp_module_adopt(fd, finder->path);
	if (errno == EMFILE || errno == ENFILE)
		finder->cause = "too many files are open; raise `ulimit -n`";
	else if (errno == EACCES && !finder->cause && !usp_starts_with(path, "/proc/"))
		finder->cause = "permission to read it is denied";
	return NULL;
}

// Takes over the module.
static bool accept_if_mapped(struct finder *finder, struct usp_module *module)
{
	if (is_mapped_file(finder, module))
		finder->found = module;
	else
		usp_module_unref(module);
	return finder->found;
}

static bool try_file(struct finder *finder, int root_fd, const char *path, enum usp_links links)
{
	struct usp_module *module = open_candidate(finder, root_fd, path, links);
	if (module && !accept_if_mapped(finder, module) && !usp_starts_with(path, "/proc/"))
		finder->cause = "the file of that name is not the one that was mapped";
	return finder->found;
}

USP_PRINTF(2) static bool try_path(struct finder *finder, const char *format, ...)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer path = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&path, format, args);
	va_end(args);
	return try_file(finder, AT_FDCWD, usp_buffer_text(&path), USP_LINKS_FOLLOWED);
}

// Debug files are looked for when the process, and its mounts with it, may be gone.
static void keep_surroundings(struct usp_module *module, int root_fd)
{
	struct usp_module_file *file = &usp_module_state(module)->file;
	USP_CLEANUP(usp_freep)
	char *folder = usp_strndup(module->path, usp_basename(module->path) - module->path);
	file->root_fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
	file->folder_fd = usp_path_locate(root_fd, folder, USP_LINKS_REFUSED);
}

// A library that was loaded from a memfd, or deleted at once, is often still open.
static bool try_descriptors(struct finder *finder, pid_t tid)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/fd", tid);
	DIR *folder = opendir(path);
	if (!folder)
		return false;
	struct dirent *entry;
	for (size_t i = 0; i < MAX_DESCRIPTORS_TRIED && !finder->found && (entry = readdir(folder));
	     i++) {
		char link[PATH_MAX] = "";
		if (readlinkat(dirfd(folder), entry->d_name, link, sizeof(link) - 1) > 0 &&
		    usp_starts_with(link, finder->path))
			try_path(finder, "%s/%s", path, entry->d_name);
	}
	closedir(folder);
	return finder->found;
}

static bool try_by_name(struct finder *finder, int root_fd)
{
	return (root_fd >= 0 && try_file(finder, root_fd, finder->path, USP_LINKS_REFUSED)) ||
	       try_file(finder, AT_FDCWD, finder->path, USP_LINKS_REFUSED);
}

static void try_memory(struct finder *finder, int root_fd)
{
	struct usp_module *image = usp_module_of_memory(finder->report, finder->path);
	if (image && finder->build_id.size && !is_mapped_file(finder, image)) {
		usp_module_unref(image);
		return;
	}
	// Now that the build id is known, the same build may turn out to be installed again.
	if (image && image->build_id.size && !finder->build_id.size) {
		finder->build_id = image->build_id;
		if (try_by_name(finder, root_fd)) {
			usp_module_unref(image);
			return;
		}
	}
	finder->found = image;
}

static void find_live(struct finder *finder)
{
	const struct usp_mapping_report *report = finder->report;
	pid_t tid = report->tid ? report->tid : report->pid;
	USP_CLEANUP(usp_closep) int root_fd = usp_foreign_root_open(tid);
	if (!try_by_name(finder, root_fd) && !try_path(finder, "/proc/%d/exe", tid) &&
	    !try_path(finder, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, report->start,
		      report->end) &&
	    !try_descriptors(finder, tid))
		try_memory(finder, root_fd);
	if (finder->found && root_fd >= 0)
		keep_surroundings(finder->found, root_fd);
}

// perf's cache and the debug folders of distributions are both laid out by build id.
static bool try_build_id_tree(struct finder *finder, const char *folder, const char *suffix)
{
	struct usp_build_id_text id = usp_build_id_format(&finder->build_id);
	return try_path(finder, "%s/.build-id/%.2s/%s%s", folder, id.hex, id.hex + 2, suffix);
}

static bool try_perf_cache(struct finder *finder, const char *folder)
{
	return try_build_id_tree(finder, folder, "/elf") ||
	       try_build_id_tree(finder, folder, "/vdso") || try_build_id_tree(finder, folder, "");
}

char *usp_perf_cache_folder(void)
{
	const char *home = getenv("HOME"), *chosen = getenv("PERF_BUILDID_DIR");
	return chosen ? usp_strdup(chosen) : usp_format("%s/.debug", home ? home : "");
}

static void find_by_build_id(struct finder *finder)
{
	const struct usp_module_search *search = finder->search;
	USP_CLEANUP(usp_freep) char *cache = usp_perf_cache_folder();
	if (try_perf_cache(finder, cache))
		return;
	for (size_t i = 0; i < search->debug_dir_count; i++) {
		const char *folder = search->debug_dirs[i];
		if (try_perf_cache(finder, folder) ||
		    try_path(finder, "%s/%s", folder, finder->path) ||
		    try_path(finder, "%s/%s", folder, usp_basename(finder->path)))
			return;
	}
	int fd = usp_debuginfod_fetch(&finder->build_id, USP_DEBUGINFOD_PROGRAM);
	if (fd >= 0 && accept_if_mapped(finder, usp_module_adopt(fd, finder->path)))
		return;
	// A debug file alone has no code and no unwind tables, but it names the addresses.
	for (size_t i = 0; i < search->debug_dir_count; i++)
		if (try_build_id_tree(finder, search->debug_dirs[i], ".debug"))
			return;
}

static void find_offline(struct finder *finder)
{
	const char *sysroot = finder->search->sysroot;
	bool is_file = finder->path[0] == '/';
	if (sysroot && is_file) {
		USP_CLEANUP(usp_closep) int root_fd = open(sysroot, O_PATH | O_CLOEXEC);
		// Where a recording gives no build id, the sysroot is the user's word for it.
		if (!finder->build_id.size)
			finder->found =
				open_candidate(finder, root_fd, finder->path, USP_LINKS_FOLLOWED);
		if (finder->found || try_file(finder, root_fd, finder->path, USP_LINKS_FOLLOWED)) {
			keep_surroundings(finder->found, root_fd);
			return;
		}
	}
	if (is_file && try_path(finder, "%s", finder->path))
		return;
	if (finder->build_id.size)
		find_by_build_id(finder);
	else if (finder->cause)
		finder->cause =
			"the recording has no build id to know it by; vouch for it with --sysroot";
}

static void find_vdso(struct finder *finder)
{
	if (finder->report->start <= UINT32_MAX) {
		finder->cause = "it is the vDSO of a 32-bit process";
		return;
	}
	finder->found = usp_module_of_vdso();
	if (!finder->search->offline ||
	    (finder->found && finder->build_id.size && is_mapped_file(finder, finder->found)))
		return;
	usp_module_unref(finder->found);
	finder->found = NULL;
	find_offline(finder);
}

struct usp_module *usp_module_find(const struct usp_module_search *search,
				   const struct usp_mapping_report *report, const char *path,
				   const char **cause_ret)
{
	struct finder finder = { search, report, path, report->build_id, NULL, NULL };
	if (strcmp(path, "[vdso]") == 0)
		find_vdso(&finder);
	else if (search->offline)
		find_offline(&finder);
	else
		find_live(&finder);
	*cause_ret = finder.cause      ? finder.cause
		     : search->offline ? "it is not here; point --sysroot or --debug-dir at it"
				       : "it was gone before it could be opened";
	return finder.found;
}
