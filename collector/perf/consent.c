#include "consent.h"

struct dispositions {
	uint64_t blocked, ignored, caught; // Masks, in which signal 1 is bit 0.
};

static bool has(uint64_t mask, int signal)
{
	return mask >> (signal - 1) & 1;
}

static bool read_dispositions(struct usp_task_files *files, pid_t pid, pid_t tid,
			      struct dispositions *ret)
{
	char text[USP_TASK_TEXT_SIZE];
	return usp_task_files_read(files, pid, tid, USP_TASK_STATUS, text) &&
	       usp_task_text_number(text, "\nSigBlk:", 16, &ret->blocked) &&
	       usp_task_text_number(text, "\nSigIgn:", 16, &ret->ignored) &&
	       usp_task_text_number(text, "\nSigCgt:", 16, &ret->caught);
}

static bool has_children(struct usp_task_files *files, pid_t pid, pid_t tid)
{
	char text[USP_TASK_TEXT_SIZE];
	if (usp_task_files_read(files, pid, tid, USP_TASK_CHILDREN, text))
		return text[0];
	// A kernel may lack that file.
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	usp_proc_tree(pid, &pids);
	return pids.count > 1;
}

int usp_consent_signal(struct usp_task_files *files, pid_t pid, pid_t tid,
		       enum usp_stop_refusal *refusal_ret)
{
	struct dispositions signals;
	*refusal_ret = USP_REFUSAL_NONE;
	if (!read_dispositions(files, pid, tid, &signals))
		return 0;
	const uint64_t taken = signals.blocked | signals.caught;
	if (has(taken, SIGURG) && has(taken, SIGWINCH))
		*refusal_ret = USP_REFUSAL_NO_SIGNAL;
	// The kernel drops an ignored signal as it is sent, unless the thread is traced. Then it
	// interrupts whatever call it meets, and SIGCHLD is the one that programs get all the time.
	else if (!has(taken | signals.ignored, SIGCHLD) && has_children(files, pid, tid))
		*refusal_ret = USP_REFUSAL_CHILDREN;
	if (*refusal_ret)
		return 0;
	return has(taken, SIGURG) ? SIGWINCH : SIGURG;
}

bool usp_consent_ignores(struct usp_task_files *files, pid_t pid, pid_t tid, int signal)
{
	struct dispositions signals;
	// A thread sends SIGPIPE to itself, as a call fails anyway.
	return signal != SIGPIPE && read_dispositions(files, pid, tid, &signals) &&
	       !has(signals.caught, signal) &&
	       (has(signals.ignored, signal) || signal == SIGCHLD || signal == SIGURG ||
		signal == SIGWINCH);
}
