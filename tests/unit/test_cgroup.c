// The CPUs of a process, from control groups as hosts and containers mount them.
#include "check.h"
#include "target/cgroup.h"

#include <ftw.h>
#include <sys/stat.h>

static void put(const char *path, const char *text)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		USP_CLEANUP(usp_freep) char *folder = usp_strndup(path, slash - path);
		mkdir(folder, 0700);
	}
	USP_CLEANUP(usp_fclosep) FILE *file = fopen(path, "w");
	CHECK(file && fputs(text, file) >= 0);
}

static void check_cpus(const char *cgroups, const char *mounts, const char *wanted)
{
	USP_CLEANUP(usp_freep) char *first = usp_strdup(cgroups);
	USP_CLEANUP(usp_freep) char *second = usp_strdup(mounts);
	USP_CLEANUP(usp_ids_deinit) struct usp_ids cpus = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	usp_cgroup_parse_cpus(first, second, &cpus);
	usp_vector_each (cpu, &cpus)
		usp_buffer_printf(&text, "%d ", *cpu);
	CHECK_TEXT(usp_buffer_text(&text), wanted);
}

static int remove_entry(const char *path, USP_UNUSED const struct stat *status, USP_UNUSED int kind,
			USP_UNUSED struct FTW *place)
{
	return remove(path);
}

int main(void)
{
	char folder[] = "/tmp/unspool-cgroups-XXXXXX";
	CHECK(mkdtemp(folder) && chdir(folder) == 0);
	put("v2/cpuset.cpus.effective", "0-191\n");
	put("v2/slurm/job_7/cpuset.cpus.effective", "4-6,100\n");
	put("v2/slurm/job_7/step_0/task_0/cgroup.procs", "");
	put("v1/cpuset.effective_cpus", "0-1\n");
	put("v1/job/cpuset.effective_cpus", "9\n");
	const char *v2 = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
			 "2 1 0:2 / v2 rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
	const char *hybrid = "2 1 0:2 / v2 rw - cgroup2 cgroup2 rw\n"
			     "3 1 0:3 / none rw - cgroup cgroup rw,cpu,cpuacct\n"
			     "4 1 0:4 / v1 rw - cgroup cgroup rw,cpuset\n";
	const char *container = "4 1 0:4 /docker/a v1 ro - cgroup cgroup rw,cpuset\n";

	check_cpus("0::/slurm/job_7\n", v2, "4 5 6 100 ");
	// Where the controller is not enabled that far down.
	check_cpus("0::/slurm/job_7/step_0/task_0\n", v2, "4 5 6 100 ");
	check_cpus("3:cpuset:/job\n2:cpu,cpuacct:/\n0::/slurm/job_7\n", hybrid, "9 ");
	check_cpus("3:cpuset:/docker/a\n", container, "0 1 ");
	// Groups that we cannot see must not get the CPUs of one that we can.
	check_cpus("3:cpuset:/docker/ab\n", container, "");
	check_cpus("0::/../other\n", v2, "");
	check_cpus("0::/slurm/job_7/gone\n", v2, "");
	check_cpus("", v2, "");
	return nftw(folder, remove_entry, 8, FTW_DEPTH);
}
