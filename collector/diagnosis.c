#include "base/feature.h"
#include "collector/host.h"
#include "hold_trial.h"
#include "perf/events.h"
#include "ptrace/stop.h"
#include "seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"
#define YAMA_SCOPE "/proc/sys/kernel/yama/ptrace_scope"
#define ADD_PERFMON "--cap-add PERFMON (before Linux 5.8, SYS_ADMIN)"
#define ADD_PTRACE "--cap-add SYS_PTRACE"

enum { MAX_HOLDS_PER_FAILURE = 10 };

static struct usp_finding *add(struct usp_diagnosis *diagnosis, const char *facility,
			       const char *consequence)
{
	struct usp_finding *finding = &diagnosis->findings[diagnosis->count++];
	*finding = (struct usp_finding){ .facility = facility, .consequence = consequence };
	return finding;
}

// Both take over `detail`.
static void allow(struct usp_finding *finding, char *detail)
{
	finding->allowed = true;
	finding->detail = detail;
}

static void refuse(struct usp_finding *finding, char *detail, const char *remedy,
		   const char *container_remedy)
{
	finding->detail = detail;
	finding->remedy = remedy ? usp_strdup(remedy) : NULL;
	finding->container_remedy = container_remedy ? usp_strdup(container_remedy) : NULL;
}

static long sysctl_value(const char *path, long otherwise)
{
	long value;
	return usp_proc_number(path, &value) ? value : otherwise;
}

static bool blame_seccomp(struct usp_finding *finding, const char *feature, const char *call,
			  const char *capability)
{
	if (!usp_seccomp_denies(feature))
		return false;
	finding->detail = usp_format("a seccomp filter denies %s", call);
	finding->remedy = usp_format("allow %s in the filter (systemd: SystemCallFilter=)", call);
	finding->container_remedy =
		usp_format("add %s to the seccomp profile%s%s", call, capability ? ", or " : "",
			   capability ? capability : "");
	return true;
}

// For a refusal by an errno that nothing more specific explains.
static void blame_code(struct usp_finding *finding, int code)
{
	if (code == ENOSYS)
		refuse(finding, usp_strdup("the kernel lacks it, or UNSPOOL_DISABLE names it"),
		       NULL, NULL);
	else
		refuse(finding, usp_format("%s, perhaps from SELinux or AppArmor", strerror(code)),
		       "look for a denial in the audit log", NULL);
}

static void blame_perf(struct usp_finding *finding, int code, long highest_level)
{
	long level = sysctl_value(PARANOID, highest_level);
	if (code != EACCES || level <= highest_level) {
		blame_code(finding, code);
		return;
	}
	finding->detail = usp_format("kernel.perf_event_paranoid is %ld", level);
	finding->remedy = usp_format("sysctl kernel.perf_event_paranoid=%ld", highest_level);
	// The levels above 2 are a distribution's own, and CAP_PERFMON does not lift Debian's.
	finding->container_remedy = usp_format("that sysctl on the host, or %s",
					       level > 2 ? "--cap-add SYS_ADMIN" : ADD_PERFMON);
}

static const struct usp_event *event_named(const char *name)
{
	const struct usp_event *event = usp_events;
	while (strcmp(event->name, name) != 0)
		event++;
	return event;
}

static void try_locked_memory(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "locked memory", "smaller rings and slices, or sampling by ptrace");
	const struct usp_session_options options = {
		.pid = getpid(), .event = usp_events, .rate_hz = 999, .profile.period = 1001001
	};
	struct usp_perf_events events;
	struct rlimit limit = { 0 };
	struct usp_error *error = usp_perf_events_init(&events, &options);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (!error && !events.cramped)
		allow(finding,
		      usp_format("rings of %zu KiB on each of %zu CPUs at 999 Hz",
				 events.cpus[0].samples[0].ring.size >> 10, events.cpu_count));
	else if (events.shares_memlock)
		refuse(finding,
		       usp_format(
			       "RLIMIT_MEMLOCK is %llu KiB, and this kernel shares it with the user's other "
			       "programs, which leaves rings of %zu KiB",
			       (unsigned long long)limit.rlim_cur >> 10,
			       error ? 0 : events.cpus[0].samples[0].ring.size >> 10),
		       "ulimit -l unlimited, or give --locked-memory", "--ulimit memlock=-1");
	else
		refuse(finding,
		       usp_format(
			       "RLIMIT_MEMLOCK is %llu KiB and kernel.perf_event_mlock_kb is %ld, "
			       "which leaves rings of %zu KiB",
			       (unsigned long long)limit.rlim_cur >> 10,
			       sysctl_value("/proc/sys/kernel/perf_event_mlock_kb", 0),
			       error ? 0 : events.cpus[0].samples[0].ring.size >> 10),
		       "ulimit -l 8192, or sysctl kernel.perf_event_mlock_kb=2048",
		       "--ulimit memlock=8388608");
	usp_error_destroy(error);
	usp_perf_events_deinit(&events);
}

static void try_hold(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "prompt hold", "threads are held by stops instead, which cost more");
	struct usp_hold_trial trial;
	struct usp_error *error = usp_hold_try(&trial);
	if (error) {
		refuse(finding, usp_strdup(error->message), NULL, NULL);
		usp_error_destroy(error);
		return;
	}
	USP_CLEANUP(usp_freep)
	char *count = usp_format("%" PRIu64 " of %" PRIu64 " holds of a napping thread succeeded",
				 trial.tried - trial.failed, trial.tried);
	if (trial.failed * MAX_HOLDS_PER_FAILURE < trial.tried)
		allow(finding, usp_strdup(count));
	else
		refuse(finding, usp_format("%s: %s", count, usp_hindrance_text(trial.hindrance)),
		       "ulimit -r 1, for SCHED_FIFO", "--ulimit rtprio=1");
}

static void try_privileged_perf(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "kernel samples",
		    "time in the kernel ends in [kernel], without its frames");
	int code = usp_perf_events_try(usp_events, 0, true);
	if (code)
		blame_perf(finding, code, 1);
	else
		allow(finding, usp_strdup("stacks include kernel frames"));

	finding = add(diagnosis, "-a and --cgroup", "a command or -p only");
	if ((code = usp_perf_events_try(usp_events, -1, false)))
		blame_perf(finding, code, 0);
	else
		allow(finding, usp_strdup("whole CPUs can be sampled"));

	finding = add(diagnosis, "hardware counters", "no -e cycles; the default event needs none");
	code = usp_perf_events_try(event_named("cycles"), 0, false);
	if (code == ENOENT || code == EOPNOTSUPP || code == ENODEV)
		refuse(finding, usp_strdup("the machine shows no PMU"),
		       "in a virtual machine, have the hypervisor pass the PMU through", NULL);
	else if (code)
		blame_perf(finding, code, 2);
	else
		allow(finding, usp_strdup("-e cycles works"));
}

static bool try_perf(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "perf events",
		    "sampling by ptrace, with native frames only where a stop is safe");
	int code = usp_perf_events_try(usp_events, 0, false);
	if (code) {
		// Debian's level 3 refuses even a malformed call, as a filter does.
		bool by_level = code == EACCES && sysctl_value(PARANOID, 0) > 2;
		if (by_level ||
		    !blame_seccomp(finding, "perf_event_open", "perf_event_open", ADD_PERFMON))
			blame_perf(finding, code, 2);
		return false;
	}
	allow(finding, usp_format("kernel.perf_event_paranoid is %ld", sysctl_value(PARANOID, 2)));
	try_locked_memory(diagnosis);
	try_hold(diagnosis);
	try_privileged_perf(diagnosis);
	return true;
}

static void try_io_uring(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding = add(diagnosis, "io_uring", "poll, at about the same cost");
	struct io_uring ring;
	int code = usp_feature_disabled("io_uring") ? ENOSYS : -io_uring_queue_init(2, &ring, 0);
	long disabled = sysctl_value("/proc/sys/kernel/io_uring_disabled", 0);
	if (!code) {
		io_uring_queue_exit(&ring);
		allow(finding, usp_strdup("readers wait through it"));
	} else if (code == EPERM && disabled) {
		refuse(finding, usp_format("kernel.io_uring_disabled is %ld", disabled), NULL,
		       NULL);
	} else if (code == ENOMEM) {
		refuse(finding, usp_strdup("too little locked memory"), NULL, NULL);
	} else if (!blame_seccomp(finding, "io_uring", "io_uring_setup", NULL)) {
		blame_code(finding, code);
	}
}

// Yama's scope 1 allows children only.
static bool blame_yama(struct usp_finding *finding, bool is_child)
{
	long scope = sysctl_value(YAMA_SCOPE, 0);
	if (scope <= is_child)
		return false;
	refuse(finding, usp_format("Yama's kernel.yama.ptrace_scope is %ld", scope),
	       scope == 1   ? "start the program under 'unspool record', or sysctl "
			      "kernel.yama.ptrace_scope=0"
	       : scope == 2 ? "run as root, or sysctl kernel.yama.ptrace_scope=0"
			    : "scope 3 lasts until the next boot; set a lower one for that",
	       scope < 3 ? ADD_PTRACE : NULL);
	return true;
}

static bool try_ptrace(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "ptrace", "a hold that fails stays [unverified]; no --hold=ptrace");
	pid_t child = fork();
	if (child == 0)
		for (;;)
			pause();
	int code = child < 0 ? errno : usp_stopper_probe(child);
	if (child > 0) {
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	if (!code)
		allow(finding, usp_strdup("a command can be stopped"));
	else if (!blame_seccomp(finding, "ptrace", "ptrace", ADD_PTRACE) &&
		 !blame_yama(finding, true))
		blame_code(finding, code);
	return !code;
}

static bool may_trace_anything(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	return syscall(SYS_capget, &header, sets) == 0 && sets[0].effective >> CAP_SYS_PTRACE & 1;
}

static void blame_target(struct usp_finding *finding, pid_t pid, const char *memory_path, int code)
{
	long owner;
	struct stat file;
	if (usp_proc_status(pid, "Uid", &owner) && owner != geteuid() && !may_trace_anything())
		refuse(finding, usp_format("process %d belongs to user %ld", pid, owner),
		       "run unspool as that user, or with CAP_SYS_PTRACE",
		       "run as that user, or " ADD_PTRACE);
	else if (stat(memory_path, &file) == 0 && file.st_uid != owner)
		refuse(finding,
		       usp_format(
			       "process %d is not dumpable: it changed its user, or asked not to be",
			       pid),
		       "run as root, or have it call prctl(PR_SET_DUMPABLE, 1)", ADD_PTRACE);
	else if (!blame_yama(finding, false))
		blame_code(finding, code);
}

// Returns whether its memory can be read.
static bool try_target(struct usp_diagnosis *diagnosis, pid_t pid)
{
	struct usp_finding *finding =
		add(diagnosis, "target's memory", "no interpreted frames, no --wall and no dump");
	USP_CLEANUP(usp_freep) char *path = usp_format("/proc/%d/mem", pid);
	USP_CLEANUP(usp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	// A leader that has exited has no memory, but that is no refusal.
	if (fd >= 0 || errno == ESRCH)
		allow(finding, usp_format("process %d can be read", pid));
	else
		blame_target(finding, pid, path, errno);
	bool readable = finding->allowed;
	long tracer;
	if (usp_proc_status(pid, "TracerPid", &tracer) && tracer)
		refuse(add(diagnosis, "stopping the target", "no --hold=ptrace"),
		       usp_format("process %ld traces it already", tracer), "detach the debugger",
		       NULL);
	return readable;
}

static void try_attaching(struct usp_diagnosis *diagnosis)
{
	struct usp_finding *finding =
		add(diagnosis, "attaching with -p", "native stacks only, from the kernel's slices");
	if ((may_trace_anything() && sysctl_value(YAMA_SCOPE, 0) < 3) ||
	    !blame_yama(finding, false))
		allow(finding, usp_strdup("your own processes; 'unspool doctor -p PID' tries one"));
}

void usp_diagnosis_init(struct usp_diagnosis *diagnosis, pid_t pid)
{
	*diagnosis = (struct usp_diagnosis){ 0 };
	bool by_perf = try_perf(diagnosis);
	try_io_uring(diagnosis);
	bool by_ptrace = try_ptrace(diagnosis);
	if (pid) {
		by_ptrace &= try_target(diagnosis, pid);
		by_perf &= usp_perf_events_try(usp_events, pid, false) != EACCES;
	} else {
		try_attaching(diagnosis);
	}
	diagnosis->can_sample = by_perf || by_ptrace;
}

void usp_diagnosis_deinit(struct usp_diagnosis *diagnosis)
{
	for (size_t i = 0; i < diagnosis->count; i++) {
		free(diagnosis->findings[i].detail);
		free(diagnosis->findings[i].remedy);
		free(diagnosis->findings[i].container_remedy);
	}
}
