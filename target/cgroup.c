#include "target/cgroup.h"

#include <limits.h>

enum { MAX_CPUS = 8192, CONTAINER_ID_SIZE = 64 };

char *usp_cgroup_of(pid_t pid)
{
	// With both versions mounted, service managers and container engines may use any of these.
	static const char *const hierarchies[] = { "::", ":name=systemd:", ":cpu,cpuacct:", ":cpu:",
						   ":pids:" };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	if (!usp_proc_read(&text, "/proc/%d/cgroup", pid))
		return NULL;
	for (size_t i = 0; i < USP_COUNT(hierarchies); i++) {
		const char *path = strstr(usp_buffer_text(&text), hierarchies[i]);
		if (!path)
			continue;
		path += strlen(hierarchies[i]);
		size_t size = strcspn(path, "\n");
		if (size > 1)
			return usp_strndup(path, size);
	}
	return NULL;
}

char *usp_cgroup_container(const char *cgroup)
{
	// Docker, containerd, CRI-O and Podman all name a group after the id. The innermost counts.
	const char *id = NULL;
	for (size_t size; *cgroup; cgroup += size ? size : 1) {
		size = strspn(cgroup, "0123456789abcdef");
		if (size == CONTAINER_ID_SIZE)
			id = cgroup;
	}
	return id ? usp_strndup(id, CONTAINER_ID_SIZE) : NULL;
}

// A list such as "0-3,8".
static void parse_cpu_list(const char *list, struct usp_ids *cpus)
{
	for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
		long first = strtol(list, &end, 10);
		long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
		for (long cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++)
			*usp_vector_add(cpus) = (int)cpu;
	}
}

static bool lists_cpuset(const char *list)
{
	USP_CLEANUP(usp_freep) char *padded = usp_format(",%s,", list);
	return strstr(padded, ",cpuset,");
}

struct group {
	const char *path; // Or NULL.
	bool is_v1;
};

// The controller is in the unified hierarchy unless one of the older kind has it.
static struct group find_group(char *cgroups)
{
	struct group group = { 0 };
	for (char *line; !group.is_v1 && (line = strsep(&cgroups, "\n"));) {
		strsep(&line, ":");
		const char *controllers = strsep(&line, ":");
		if (line && (!*controllers || lists_cpuset(controllers)))
			group = (struct group){ line, *controllers };
	}
	return group;
}

// The group's folder, if this line of mountinfo shows it. A container's mount starts below the
// hierarchy's root.
static char *folder_in_mount(const char *line, struct group group, size_t *mount_size_ret)
{
	char root[PATH_MAX], mount[PATH_MAX], type[16], options[256];
	const char *tail = strstr(line, " - ");
	if (!tail || sscanf(line, "%*s %*s %*s %4095s %4095s", root, mount) != 2 ||
	    sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
	    strcmp(type, group.is_v1 ? "cgroup" : "cgroup2") != 0 ||
	    (group.is_v1 && !lists_cpuset(options)))
		return NULL;
	const size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
	if (strncmp(group.path, root, size) != 0 || (group.path[size] && group.path[size] != '/') ||
	    strstr(group.path + size, "/.."))
		return NULL;
	*mount_size_ret = strlen(mount);
	return usp_format("%s%s", mount, group.path + size);
}

// A group for which the controller is not enabled has the CPUs of the nearest one above.
static bool read_cpuset(char *folder, size_t mount_size, bool is_v1, struct usp_buffer *list)
{
	for (;;) {
		if (is_v1 ? usp_proc_read(list, "%s/cpuset.effective_cpus", folder) ||
				    usp_proc_read(list, "%s/effective_cpus", folder)
			  : usp_proc_read(list, "%s/cpuset.cpus.effective", folder))
			return true;
		char *slash = strrchr(folder + mount_size, '/');
		if (!slash || is_v1 || access(folder, X_OK) != 0)
			return false;
		*slash = '\0';
	}
}

void usp_cgroup_parse_cpus(char *cgroups, char *mounts, struct usp_ids *cpus)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer list = { 0 };
	const struct group group = find_group(cgroups);
	for (char *line; group.path && (line = strsep(&mounts, "\n"));) {
		size_t mount_size;
		USP_CLEANUP(usp_freep) char *folder = folder_in_mount(line, group, &mount_size);
		if (folder && read_cpuset(folder, mount_size, group.is_v1, &list)) {
			parse_cpu_list(usp_buffer_text(&list), cpus);
			return;
		}
	}
}

void usp_cgroup_cpus(pid_t pid, struct usp_ids *cpus)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer cgroups = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	const size_t before = cpus->count;
	// The affinity would not do: a process may widen its own.
	if (pid && usp_proc_read(&cgroups, "/proc/%d/cgroup", pid) &&
	    usp_proc_read(&text, "/proc/self/mountinfo"))
		usp_cgroup_parse_cpus((char *)usp_buffer_text(&cgroups),
				      (char *)usp_buffer_text(&text), cpus);
	if (cpus->count == before && usp_proc_read(&text, "/sys/devices/system/cpu/online"))
		parse_cpu_list(usp_buffer_text(&text), cpus);
	if (cpus->count == before)
		for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
			*usp_vector_add(cpus) = cpu;
}
