#include "collector/holds.h"

#include "perf/hold.h"
#include "target/cgroup.h"

#include <inttypes.h>

enum { DEFAULT_WEIGHT = 100 };

// Of the group that is named by the path up to its component at `offset`.
static long weight_of(const char *cgroup, size_t offset)
{
	long weight;
	if (offset >= strlen(cgroup))
		return DEFAULT_WEIGHT;
	size_t size = offset + strcspn(cgroup + offset, "/");
	USP_CLEANUP(usp_freep)
	char *path = usp_format("/sys/fs/cgroup%.*s/cpu.weight", (int)size, cgroup);
	return usp_proc_number(path, &weight) ? weight : DEFAULT_WEIGHT;
}

// Two control groups compete where their paths part.
static bool weighs_less_than(pid_t pid)
{
	USP_CLEANUP(usp_freep) char *own = usp_cgroup_of(getpid());
	USP_CLEANUP(usp_freep) char *other = usp_cgroup_of(pid);
	const char *ours = own ? own : "/", *theirs = other ? other : "/";
	size_t offset = 1;
	for (size_t i = 0; ours[i] && ours[i] == theirs[i]; i++)
		if (ours[i] == '/')
			offset = i + 1;
	return weight_of(ours, offset) < weight_of(theirs, offset);
}

enum usp_hindrance usp_hindrance_find(pid_t pid, pid_t tid, bool has_reader)
{
	struct usp_proc_stat own, target;
	if (!has_reader)
		return USP_HINDRANCE_CPUSET;
	if (usp_proc_stat(getpid(), 0, &own) && usp_proc_stat(pid, tid, &target) &&
	    own.nice > target.nice)
		return USP_HINDRANCE_NICE;
	if (weighs_less_than(pid))
		return USP_HINDRANCE_WEIGHT;
	return usp_hold_has_short_slice() ? USP_HINDRANCE_OTHER : USP_HINDRANCE_SCHEDULER;
}

const char *usp_hindrance_text(enum usp_hindrance hindrance)
{
	static const char *const texts[USP_HINDRANCE_COUNT] = {
		[USP_HINDRANCE_OTHER] =
			"the CPUs are busy, or the stacks too deep for a time slice",
		[USP_HINDRANCE_SCHEDULER] = "this scheduler lacks the slice hint of Linux 6.12",
		[USP_HINDRANCE_WEIGHT] = "unspool's cpu.weight is lower than the target's",
		[USP_HINDRANCE_NICE] = "unspool runs at a higher nice value than the target",
		[USP_HINDRANCE_CPUSET] = "the target runs outside unspool's cpuset",
	};
	return texts[hindrance];
}

void usp_hold_counts_append(const struct usp_hold_counts *counts, struct usp_buffer *text)
{
	static const char *const refusals[USP_REFUSAL_COUNT] = {
		[USP_REFUSAL_PTRACE] = "ptrace is refused, or in use by a debugger",
		[USP_REFUSAL_NO_SIGNAL] = "the thread blocks or handles both SIGURG and SIGWINCH",
		[USP_REFUSAL_CHILDREN] =
			"the end of a child could interrupt a traced thread's call",
		[USP_REFUSAL_IGNORED_SIGNALS] =
			"the thread gets ignored signals, which interrupt the calls of a traced one",
		[USP_REFUSAL_LATE_SIGNAL] = "this kernel sends a timer's signal late",
	};
	for (enum usp_hindrance cause = 0; cause < USP_HINDRANCE_COUNT; cause++)
		if (counts->replaced[cause])
			usp_buffer_printf(text,
					  "  %" PRIu64 " held by stops, not by preemption: %s\n",
					  counts->replaced[cause], usp_hindrance_text(cause));
	for (enum usp_stop_refusal why = USP_REFUSAL_NONE + 1; why < USP_REFUSAL_COUNT; why++)
		if (counts->unmended[why])
			usp_buffer_printf(text, "  %" PRIu64 " failed holds had no safe stop: %s\n",
					  counts->unmended[why], refusals[why]);
}
