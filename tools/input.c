// From the operands of `report` and `diff` to one profile.
#include "input.h"

#include "base/clock.h"
#include "collector/perf_data.h"
#include "profile/merge.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum {
	MAX_DEFAULT_JOBS = 16,
	MAGIC_SIZE = 8,
	BAR_WIDTH = 30,
};

struct loading {
	const struct usp_input_options *options;
	USP_VECTOR(char *) paths;
	USP_VECTOR(bool) optional; // By path, as in struct usp_input.
	unsigned jobs;
	// Any thread changes these. They order nothing.
	atomic_size_t done, read, foreign, unreadable;
	atomic_uint_fast64_t next_draw_ns;
};

static void loading_deinit(struct loading *loading)
{
	usp_vector_each (path, &loading->paths)
		free(*path);
	free(loading->paths.items);
	free(loading->optional.items);
}

static void add_path(struct loading *loading, const char *path, bool optional)
{
	*usp_vector_add(&loading->paths) = usp_strdup(path);
	*usp_vector_add(&loading->optional) = optional;
}

static bool has_ending(const char *name, const char *const *endings)
{
	while (*endings && !usp_ends_with(name, *endings))
		endings++;
	return *endings;
}

// Such a file must be readable. Any other in a folder counts only if it looks like a profile.
static bool is_named_as_profile(const char *name)
{
	static const char *const endings[] = { ".pb.gz",     ".pb",	   ".pprof", ".folded",
					       ".collapsed", ".folded.gz", NULL };
	return has_ending(name, endings);
}

// Perf keeps the recording before the last as perf.data.old.
static bool is_named_as_backup(const char *name)
{
	static const char *const endings[] = { "~", ".bak", ".old", ".orig", NULL };
	return has_ending(name, endings);
}

static bool is_output(const struct loading *loading, const struct stat *file)
{
	usp_vector_each (path, &loading->options->outputs) {
		struct stat output;
		if (stat(*path, &output) == 0 && output.st_dev == file->st_dev &&
		    output.st_ino == file->st_ino)
			return true;
	}
	return false;
}

// `record -o x.pb.gz -o x.folded` leaves one recording in two files.
static bool has_pprof_twin(const struct loading *loading, const char *path)
{
	if (!usp_ends_with(path, ".folded"))
		return false;
	USP_CLEANUP(usp_freep)
	char *twin = usp_format("%.*s.pb.gz", (int)(strlen(path) - strlen(".folded")), path);
	struct stat status;
	return stat(twin, &status) == 0 && !is_output(loading, &status);
}

// `perf record --threads` leaves a folder. Reading its file `data` takes in the other parts.
static bool is_part_of_perf_data(const FTSENT *entry)
{
	const char *name = entry->fts_name;
	bool is_numbered = usp_starts_with(name, "data.") &&
			   !name[strlen("data.") + strspn(name + strlen("data."), "0123456789")];
	if (!is_numbered && strcmp(name, "kcore_dir") != 0)
		return false;
	USP_CLEANUP(usp_freep)
	char *path = usp_format("%.*sdata", (int)(strlen(entry->fts_path) - strlen(name)),
				entry->fts_path);
	USP_CLEANUP(usp_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	uint8_t magic[MAGIC_SIZE];
	return fd >= 0 && pread(fd, magic, MAGIC_SIZE, 0) == MAGIC_SIZE &&
	       usp_perf_data_recognise(magic, MAGIC_SIZE);
}

// A link such as "latest" is another name for a file that the walk of the folder finds anyway.
static bool links_within(const char *path, const char *folder)
{
	struct stat status;
	if (lstat(path, &status) != 0 || !S_ISLNK(status.st_mode))
		return false;
	USP_CLEANUP(usp_freep) char *target = realpath(path, NULL);
	USP_CLEANUP(usp_freep) char *root = realpath(folder, NULL);
	return target && root && usp_starts_with(target, root) && target[strlen(root)] == '/' &&
	       !strstr(target + strlen(root), "/.");
}

static void add_listed_file(struct loading *loading, const FTSENT *entry, const char *folder)
{
	struct stat status;
	bool is_profile = is_named_as_profile(entry->fts_name);
	if (stat(entry->fts_path, &status) != 0) {
		if (is_profile)
			add_path(loading, entry->fts_path, false); // Reading it reports the cause.
	} else if (is_named_as_backup(entry->fts_name)) {
		usp_notice("%s is taken for a backup, and left out", entry->fts_path);
	} else if (has_pprof_twin(loading, entry->fts_path)) {
		usp_notice(
			"where a folder has both NAME.pb.gz and NAME.folded, only the first is read");
	} else if (S_ISREG(status.st_mode) && !is_output(loading, &status) &&
		   !links_within(entry->fts_path, folder)) {
		add_path(loading, entry->fts_path, !is_profile);
	}
}

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
	return strverscmp((*a)->fts_name, (*b)->fts_name);
}

static struct usp_error *list_folder(struct loading *loading, char *folder)
{
	FTS *walk =
		fts_open((char *[]){ folder, NULL },
			 FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, compare_entries);
	if (!walk)
		return usp_error_os(errno, "cannot list %s", folder);
	struct usp_error *error = NULL;
	for (FTSENT *entry; !error && (entry = fts_read(walk));) {
		if (entry->fts_level && (*entry->fts_name == '.' || is_part_of_perf_data(entry)))
			fts_set(walk, entry, FTS_SKIP);
		else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
			error = usp_error_os(entry->fts_errno, "cannot list %s", entry->fts_path);
		else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP)
			add_listed_file(loading, entry, folder);
	}
	fts_close(walk);
	return error;
}

static struct usp_error *read_perf_data(const struct loading *loading,
					const struct usp_input *input, struct usp_profile **ret)
{
	const struct usp_input_options *options = loading->options;
	bool is_alone = loading->paths.count == 1;
	const struct usp_perf_data_settings settings = {
		.method = options->unwind,
		.max_depth = options->max_depth,
		.search = { .sysroot = options->sysroot,
			    .debug_dirs = options->debug_dirs.items,
			    .debug_dir_count = options->debug_dirs.count },
		.event = options->event,
		.no_inline = options->no_inline,
		.timeline = options->wants_timeline && is_alone,
		.worker_count = is_alone ? loading->jobs : 1,
	};
	return usp_perf_data_read(input, &settings, ret);
}

// The one place that tells perf.data from the formats that profile/ reads.
static struct usp_error *read_input(const struct loading *loading, struct usp_input input,
				    struct usp_profile **ret)
{
	uint8_t magic[MAGIC_SIZE];
	input.head = magic;
	for (ssize_t size = 1; size && input.head_size < MAGIC_SIZE; input.head_size += size) {
		size = TEMP_FAILURE_RETRY(
			read(input.fd, magic + input.head_size, MAGIC_SIZE - input.head_size));
		if (size < 0)
			return usp_error_os(errno, "cannot read %s", input.name);
	}
	if (usp_perf_data_recognise(magic, input.head_size))
		return read_perf_data(loading, &input, ret);
	return usp_input_read(&input, ret);
}

static struct usp_error *read_path(const struct loading *loading, size_t index,
				   struct usp_profile **ret)
{
	const char *path = loading->paths.items[index];
	bool is_stdin = strcmp(path, "-") == 0;
	USP_CLEANUP(usp_closep)
	int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	struct usp_input input = { .name = is_stdin ? "standard input" : path,
				   .fd = fd,
				   .optional = loading->optional.items[index] };
	if (fd < 0)
		return usp_error_os(errno, "cannot open %s", input.name);
	return read_input(loading, input, ret);
}

static void show_progress(struct loading *loading)
{
	size_t done = ++loading->done, count = loading->paths.count;
	uint64_t now = usp_now_ns();
	uint_fast64_t due = loading->next_draw_ns;
	if (count == 1 || now < due ||
	    !atomic_compare_exchange_strong(&loading->next_draw_ns, &due, now + 100 * USP_MS))
		return;
	char bar[BAR_WIDTH + 1] = "", text[BAR_WIDTH + 64];
	memset(bar, '#', done * BAR_WIDTH / count);
	snprintf(text, sizeof(text), "merging [%-*s] %zu of %zu", BAR_WIDTH, bar, done, count);
	usp_status(text);
}

static struct usp_error *load(void *context, size_t index, struct usp_profile **ret)
{
	struct loading *loading = context;
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	struct usp_error *error = read_path(loading, index, &profile);
	show_progress(loading);
	if (error && loading->options->skip_unreadable) {
		loading->unreadable++;
		usp_fail(usp_error_wrap(error, "skipped"));
		return NULL;
	}
	if (error || !profile) {
		loading->foreign += !error;
		return error;
	}
	if ((error = usp_filter_apply(&loading->options->filter, &profile)))
		return usp_error_wrap(error, "%s", loading->paths.items[index]);
	loading->read++;
	*ret = profile;
	profile = NULL;
	return NULL;
}

static unsigned default_jobs(void)
{
	cpu_set_t cpus;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0)
		return MAX_DEFAULT_JOBS; // There are more CPUs than the set can hold.
	return USP_MIN(CPU_COUNT(&cpus), MAX_DEFAULT_JOBS);
}

// Each binary of a perf.data stays open, and `perf inject --jit` makes one for each function.
static void allow_many_files(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

struct usp_error *usp_input_load(const struct usp_input_options *options, char *const *operands,
				 size_t operand_count, struct usp_profile **ret, size_t *count_ret)
{
	USP_CLEANUP(loading_deinit)
	struct loading loading = { .options = options,
				   .jobs = options->jobs ? options->jobs : default_jobs() };
	struct usp_error *error = NULL;
	allow_many_files();
	for (size_t i = 0; i < operand_count; i++) {
		struct stat status;
		if (!strcmp(operands[i], "-") || stat(operands[i], &status) ||
		    !S_ISDIR(status.st_mode))
			add_path(&loading, operands[i], false);
		else if ((error = list_folder(&loading, operands[i])))
			return error;
	}
	struct usp_batch batch = { .names = (const char *const *)loading.paths.items,
				   .count = loading.paths.count,
				   .jobs = loading.jobs,
				   .load = load,
				   .context = &loading };
	error = usp_batch_merge(&batch, ret);
	usp_status("");
	if (error)
		return error;
	if (!*ret)
		return usp_error_format("found no profile to read in %s%s", operands[0],
					operand_count > 1 ? " or the other inputs" : "");
	if (loading.foreign)
		usp_notice("files passed by as they are not profiles: %zu",
			   (size_t)loading.foreign);
	if (loading.unreadable)
		usp_notice("files skipped as unreadable: %zu", (size_t)loading.unreadable);
	*count_ret = loading.read;
	return NULL;
}
