#include "target/proc.h"

#include "base/clock.h"
#include "base/feature.h"
#include "base/map.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

enum {
	READ_SIZE = 4096,
	MAX_FILE_SIZE = 256 << 20, // The maps of a process at the kernel's limit are 10 MB or so.
	MAX_TREE_DEPTH = 1024,
	PF_EXITING = 4,
	PF_FORKNOEXEC = 0x40, // From the kernel's include/linux/sched.h.
};

bool usp_proc_read(struct usp_buffer *text, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list args;
	va_start(args, path_format);
	vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	text->size = 0;
	USP_CLEANUP(usp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 && (errno == EMFILE || errno == ENFILE))
		usp_notice("out of descriptors, so processes or their names may be missing; raise "
			   "'ulimit -Hn'");
	if (fd < 0)
		return false;
	ssize_t got;
	do {
		got = read(fd, usp_buffer_extend(text, READ_SIZE), READ_SIZE);
		text->size -= READ_SIZE - USP_MAX(got, 0);
	} while (got > 0 && text->size < MAX_FILE_SIZE);
	usp_buffer_text(text);
	return got == 0;
}

uint64_t usp_proc_lowest_used(pid_t pid, pid_t tid, uint64_t low, uint64_t high)
{
	const uint64_t page_size = getpagesize(), present_or_swapped = UINT64_C(3) << 62;
	uint64_t entries[2048];
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/task/%d/pagemap", pid, tid);
	USP_CLEANUP(usp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	for (uint64_t page = low / page_size, end = high / page_size; page < end;) {
		ssize_t got = pread(fd, entries,
				    USP_MIN(end - page, USP_COUNT(entries)) * sizeof(*entries),
				    (off_t)(page * sizeof(*entries)));
		if (got < (ssize_t)sizeof(*entries))
			return 0;
		for (size_t i = 0; i < (size_t)got / sizeof(*entries); i++, page++)
			if (entries[i] & present_or_swapped)
				return page * page_size;
	}
	return high;
}

uint64_t usp_proc_guarded_start(pid_t pid, pid_t tid, uint64_t addr)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	uint64_t guard_end = 0;
	usp_proc_read(&text, "/proc/%d/task/%d/maps", pid, tid);
	for (char *line = (char *)usp_buffer_text(&text); line && *line;) {
		uint64_t start = strtoull(line, &line, 16);
		uint64_t end = strtoull(line + !!*line, &line, 16);
		if (addr >= start && addr < end)
			return start == guard_end ? start : 0;
		guard_end = usp_starts_with(line, " ---") ? end : 0;
		line = strchr(line, '\n');
		line += line != NULL;
	}
	return 0;
}

static bool parse_number(const char *text, long *ret)
{
	char *end;
	*ret = strtol(text, &end, 10);
	return end != text;
}

bool usp_proc_number(const char *path, long *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	return usp_proc_read(&text, "%s", path) && parse_number(usp_buffer_text(&text), ret);
}

bool usp_proc_status(pid_t tid, const char *key, long *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	char line_start[64];
	int size = snprintf(line_start, sizeof(line_start), "\n%s:", key);
	if (!usp_proc_read(&text, "/proc/%d/status", tid))
		return false;
	const char *line = strstr(usp_buffer_text(&text), line_start);
	return line && parse_number(line + size, ret);
}

pid_t usp_proc_own_id(pid_t id)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	char *ids = usp_proc_read(&text, "/proc/%d/status", id)
			    ? strstr((char *)text.data, "\nNSpid:")
			    : NULL;
	for (ids = ids ? strchr(ids, '\t') : NULL; ids && *ids == '\t';)
		id = (pid_t)strtol(ids, &ids, 10);
	return id;
}

bool usp_proc_parse_stat(char *text, struct usp_proc_stat *ret)
{
	// Numbered as in proc(5).
	enum { PPID = 4, FLAGS = 9, MINFLT = 10, MAJFLT = 12, UTIME = 14, STIME, CUTIME, CSTIME };
	enum { NICE = 19, NUM_THREADS, STARTTIME = 22, STARTSTACK = 28, PROCESSOR = 39 };

	// The name may itself hold parentheses.
	char *name = strchr(text, '('), *next = strrchr(text, ')');
	if (!name || !next || next < name || strlen(next) < 3)
		return false;
	snprintf(ret->comm, sizeof(ret->comm), "%.*s", (int)(next - name - 1), name + 1);
	ret->state = next[2];
	next += 3;
	uint64_t field[PROCESSOR + 1], tick_ns = USP_SECOND / sysconf(_SC_CLK_TCK);
	for (int i = PPID; i <= PROCESSOR; i++)
		field[i] = strtoull(next, &next, 10);
	ret->exiting = field[FLAGS] & PF_EXITING;
	ret->parent = (pid_t)field[PPID];
	ret->faults = field[MINFLT] + field[MAJFLT];
	ret->user_ns = field[UTIME] * tick_ns;
	ret->kernel_ns = field[STIME] * tick_ns;
	ret->children_user_ns = field[CUTIME] * tick_ns;
	ret->children_kernel_ns = field[CSTIME] * tick_ns;
	ret->thread_count = (long)field[NUM_THREADS];
	ret->start_ticks = field[STARTTIME];
	ret->stack_addr = field[STARTSTACK];
	ret->was_only_forked = field[FLAGS] & PF_FORKNOEXEC;
	ret->nice = (int)field[NICE];
	ret->cpu = (int)field[PROCESSOR];
	return true;
}

bool usp_proc_stat(pid_t pid, pid_t tid, struct usp_proc_stat *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	return (tid ? usp_proc_read(&text, "/proc/%d/task/%d/stat", pid, tid)
		    : usp_proc_read(&text, "/proc/%d/stat", pid)) &&
	       usp_proc_parse_stat((char *)text.data, ret);
}

// For a kernel without scheduler statistics.
static bool coarse_times(pid_t pid, pid_t tid, struct usp_proc_times *ret)
{
	struct usp_proc_stat stat;
	long voluntary, forced;
	if (!usp_proc_stat(pid, tid, &stat) ||
	    !usp_proc_status(tid, "voluntary_ctxt_switches", &voluntary) ||
	    !usp_proc_status(tid, "nonvoluntary_ctxt_switches", &forced))
		return false;
	*ret = (struct usp_proc_times){ .cpu_ns = stat.user_ns + stat.kernel_ns,
					.runs = voluntary + forced + (stat.state == 'R') };
	return true;
}

bool usp_proc_times(pid_t pid, pid_t tid, struct usp_proc_times *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	if (usp_feature_disabled("schedstat") ||
	    !usp_proc_read(&text, "/proc/%d/task/%d/schedstat", pid, tid))
		return coarse_times(pid, tid, ret);
	char *next = (char *)text.data;
	ret->cpu_ns = strtoull(next, &next, 10);
	ret->runnable_ns = strtoull(next, &next, 10);
	ret->runs = strtoull(next, &next, 10);
	return ret->runs || coarse_times(pid, tid, ret);
}

bool usp_proc_is_alive(pid_t pid)
{
	struct usp_proc_stat stat;
	return usp_proc_stat(pid, pid, &stat) &&
	       (!usp_proc_is_dead(&stat) || stat.thread_count > 1);
}

struct usp_error *usp_proc_check(void)
{
	long pid;
	if (!usp_proc_number("/proc/self/stat", &pid))
		return errno == ENOENT
			       ? usp_error_format("/proc is not mounted, and unspool cannot "
						  "do without it; run 'mount -t proc proc "
						  "/proc'")
			       : usp_error_os(errno, "cannot read /proc/self/stat");
	if (pid != getpid())
		return usp_error_format("/proc belongs to another pid namespace, so its ids mean "
					"other processes; mount a new one, as 'unshare "
					"--mount-proc' does");
	return NULL;
}

int64_t usp_proc_clock_offset_ns(void)
{
	static const char key[] = "monotonic";
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	struct stat ours, childrens;
	// The file tells of the namespace that a child would get.
	if (stat("/proc/self/ns/time", &ours) != 0 ||
	    stat("/proc/self/ns/time_for_children", &childrens) != 0 ||
	    ours.st_ino != childrens.st_ino || !usp_proc_read(&text, "/proc/self/timens_offsets"))
		return 0;
	char *next = strstr(usp_buffer_text(&text), key);
	if (!next)
		return 0;
	int64_t seconds = strtoll(next + strlen(key), &next, 10);
	return seconds * (int64_t)USP_SECOND + strtoll(next, NULL, 10);
}

struct usp_error *usp_proc_find(pid_t *pid)
{
	long leader;
	struct usp_error *error = usp_proc_check();
	if (error)
		return error;
	if (!usp_proc_status(*pid, "Tgid", &leader))
		return usp_error_format(
			"there is no process %d; 'ps -e' lists those that there are", *pid);
	*pid = (pid_t)leader;
	return usp_proc_is_alive(*pid) ? NULL
				       : usp_error_format("process %d has already ended", *pid);
}

static void list_numbered(const char *path, struct usp_ids *ids)
{
	DIR *folder = opendir(path);
	if (!folder)
		return;
	long id;
	for (struct dirent *entry; (entry = readdir(folder));)
		if (parse_number(entry->d_name, &id))
			*usp_vector_add(ids) = (int)id;
	closedir(folder);
}

void usp_proc_all(struct usp_ids *pids)
{
	list_numbered("/proc", pids);
}

void usp_proc_threads(pid_t pid, struct usp_ids *tids)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	list_numbered(path, tids);
}

void usp_proc_tree(pid_t pid, struct usp_ids *pids)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids all = { 0 };
	USP_CLEANUP(usp_map_deinit) struct usp_map parents = { 0 };
	struct usp_proc_stat stat;
	pid_t self = getpid();
	usp_proc_all(&all);
	usp_vector_each (other, &all)
		if (*other != self && *other != pid && usp_proc_stat(*other, 0, &stat))
			usp_map_put(&parents, *other)->number = stat.parent;
	*usp_vector_add(pids) = pid;
	usp_vector_each (other, &all) {
		const struct usp_map_entry *link = usp_map_find(&parents, *other);
		for (int depth = 0; link && link->number != (uint64_t)pid && depth < MAX_TREE_DEPTH;
		     depth++)
			link = usp_map_find(&parents, link->number);
		if (link && link->number == (uint64_t)pid)
			*usp_vector_add(pids) = *other;
	}
}

bool usp_proc_next_mapping(char **text, struct usp_mapping_report *report)
{
	for (char *line; (line = strsep(text, "\n"));) {
		const char *access = strchr(line, ' ');
		int path_offset = 0;
		if (!access || strnlen(access, 4) < 4 || access[3] != 'x' ||
		    sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 " %n",
			   &report->start, &report->end, &report->file_off, &report->device_major,
			   &report->device_minor, &report->inode, &path_offset) != 6)
			continue;
		// The name that mmap records give.
		report->path = line[path_offset] ? line + path_offset : "//anon";
		return true;
	}
	return false;
}
