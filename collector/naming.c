#include "collector/naming.h"

#include "base/buffer.h"

#include <errno.h>
#include <sys/stat.h>

#define PLACEHOLDERS "hrjapt"

// An MPI launcher comes first: under `sbatch`, its ranks inherit one SLURM_PROCID per node.
static const char *const rank_variables[] = {
	"OMPI_COMM_WORLD_RANK", "PMIX_RANK",	"PMI_RANK",
	"MV2_COMM_WORLD_RANK",	"SLURM_PROCID", NULL,
};
// The tasks of a Slurm array share the first; each has a SLURM_JOB_ID of its own.
static const char *const job_variables[] = {
	"SLURM_ARRAY_JOB_ID",	   "SLURM_JOB_ID",   "PBS_JOBID", "LSB_JOBID",
	"OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", NULL,
};
static const char *const task_variables[] = {
	"SLURM_ARRAY_TASK_ID",
	"PBS_ARRAY_INDEX",
	"PBS_ARRAYID",
	NULL,
};

// The value becomes part of a file's name, so it must not lead to another folder.
static void copy_value(char *to, size_t size, const char *value)
{
	snprintf(to, size, "%s", value);
	for (char *next = to; *next; next++) {
		if (*next == '/' || (*next == '.' && next == to))
			*next = '_';
	}
}

static void copy_first(char *to, size_t size, const char *const *variables)
{
	for (; *variables && !*to; variables++) {
		const char *value = getenv(*variables);
		if (value)
			copy_value(to, size, value);
	}
}

void usp_naming_init(struct usp_naming *naming)
{
	*naming = (struct usp_naming){ 0 };
	char host[sizeof(naming->host)] = "";
	gethostname(host, sizeof(host) - 1);
	copy_value(naming->host, sizeof(naming->host), host);
	copy_first(naming->rank, sizeof(naming->rank), rank_variables);
	copy_first(naming->job, sizeof(naming->job), job_variables);
	copy_first(naming->task, sizeof(naming->task), task_variables);
}

static bool uses_any(const char *pattern, const char *letters)
{
	for (const char *next = pattern; (next = strchr(next, '%')) && next[1]; next += 2) {
		if (strchr(letters, next[1]))
			return true;
	}
	return false;
}

bool usp_naming_uses(const char *pattern, char letter)
{
	return uses_any(pattern, (const char[]){ letter, '\0' });
}

static void append_or_zero(struct usp_buffer *path, const char *value)
{
	usp_buffer_printf(path, "%s", *value ? value : "0");
}

static void append_time(struct usp_buffer *path, time_t start)
{
	char text[32] = "";
	struct tm parts;
	if (gmtime_r(&start, &parts))
		strftime(text, sizeof(text), "%Y%m%dT%H%M%SZ", &parts);
	append_or_zero(path, text);
}

// Rank 0 may be alone, and a script may have put the number into the name itself.
static bool leaves_out(const char *pattern, const char *letters, const char *number)
{
	return *number && strcmp(number, "0") != 0 && !uses_any(pattern, letters) &&
	       !strstr(pattern, number);
}

static void warn_of_shared_name(const struct usp_naming *naming, const char *pattern)
{
	if (leaves_out(pattern, "rp", naming->rank) || leaves_out(pattern, "arp", naming->task))
		usp_notice(
			"other ranks or tasks that write %s will replace it: put %%r in the name",
			pattern);
}

struct usp_error *usp_naming_expand(const struct usp_naming *naming, const char *pattern, pid_t pid,
				    time_t start, char **ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer path = { 0 };
	for (const char *next = pattern; *next; next++) {
		if (*next != '%' || *++next == '%') {
			usp_buffer_append(&path, next, 1);
			continue;
		}
		switch (*next) {
		case 'h':
			append_or_zero(&path, naming->host);
			break;
		case 'r':
			// Every task of an array has a rank 0.
			if (*naming->task && !usp_naming_uses(pattern, 'a'))
				usp_buffer_printf(&path, "%s.", naming->task);
			append_or_zero(&path, naming->rank);
			break;
		case 'j':
			append_or_zero(&path, naming->job);
			break;
		case 'a':
			append_or_zero(&path, naming->task);
			break;
		case 'p':
			usp_buffer_printf(&path, "%d", pid);
			break;
		case 't':
			append_time(&path, start);
			break;
		default:
			return usp_error_format(
				"unknown placeholder '%.2s' in '%s': use %%h (host), %%r (rank), "
				"%%j (job), %%a (array task), %%p (pid), %%t (time) or %%%%",
				next - 1, pattern);
		}
	}
	*ret = usp_buffer_take(&path);
	warn_of_shared_name(naming, pattern);
	return NULL;
}

struct usp_error *usp_naming_create_folders(const char *pattern, const char *path)
{
	if (!uses_any(pattern, PLACEHOLDERS))
		return NULL;
	USP_CLEANUP(usp_freep) char *folder = usp_strdup(path);
	for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		// Another rank may create it at the same moment.
		if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
			return usp_error_os(errno, "cannot create the folder %s", folder);
	}
	return NULL;
}
