// The course of a recording: start, checkpoints, new periods, and the ways in which it ends.
#include "record.h"

#include "base/clock.h"
#include "collector/host.h"
#include "launch.h"
#include "speed_meter.h"
#include "table.h"
#include "target/proc.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sys/signalfd.h>

#define LOOK_PERIOD_NS (250 * USP_MS)
#define LOOK_PERIOD_WITHOUT_PIDFD_NS (10 * USP_MS)
// A checkpoint takes time to write, and the last one must never be more than 10 s old.
#define CHECKPOINT_PERIOD_NS (8 * USP_SECOND)
// After the target's end, what it left running is followed while that is busy, up to a limit.
#define ORPHAN_IDLE_NS (300 * USP_MS)
#define ORPHAN_LIMIT_NS (10 * USP_SECOND)
// A signal to the whole group reaches the command too, and a second could cut its cleanup short.
#define FORWARD_DELAY_NS (300 * USP_MS)

struct recording {
	struct usp_record_options options;
	struct usp_record_files files;
	struct usp_launch launch;
	struct usp_session *session;
	struct usp_speed_meter *speed_meter;
	int signal_fd;
	int signal_to_forward;
	bool failed, has_earlier_period;
	uint64_t start_ns, checkpoint_ns, period_end_ns;
	uint64_t target_end_ns, busy_ns, running_weight;
};

static uint64_t after(uint64_t start_ns, uint64_t span_ns)
{
	return span_ns ? start_ns + span_ns : UINT64_MAX;
}

static struct usp_error *catch_signals(struct recording *recording)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTSTP);
	for (size_t i = 0; i < USP_COUNT(endings); i++) {
		// Under nohup, a hang-up is to end neither the command nor its recording.
		struct sigaction old;
		if (endings[i] != SIGHUP || sigaction(SIGHUP, NULL, &old) != 0 ||
		    old.sa_handler != SIG_IGN)
			sigaddset(&signals, endings[i]);
	}
	// These are meant for the command, and must not end its recording.
	static const int relayed[] = { SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM };
	for (size_t i = 0; recording->options.command && i < USP_COUNT(relayed); i++)
		sigaddset(&signals, relayed[i]);
	recording->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (recording->signal_fd < 0)
		return usp_error_os(errno, "cannot watch for signals");
	sigprocmask(SIG_BLOCK, &signals, NULL);
	usp_block_child_signal();
	usp_ignore_write_signals();
	return NULL;
}

// Sleeps until the deadline, the command's end or a signal. Returns whether one says to stop.
static bool pause_until(struct recording *recording, uint64_t deadline_ns)
{
	bool watches_command = recording->launch.pid && !recording->target_end_ns;
	struct pollfd fds[] = {
		{ .fd = recording->signal_fd, .events = POLLIN },
		{ .fd = watches_command ? recording->launch.exit_fd : -1, .events = POLLIN },
	};
	uint64_t now_ns = usp_now_ns(), span_ns = deadline_ns - USP_MIN(deadline_ns, now_ns);
	bool must_look = watches_command && fds[1].fd < 0;
	const struct timespec timeout = usp_timespec(
		USP_MIN(span_ns, must_look ? LOOK_PERIOD_WITHOUT_PIDFD_NS : LOOK_PERIOD_NS));
	ppoll(fds, USP_COUNT(fds), &timeout, NULL);
	if (recording->launch.pid)
		usp_launch_reap_orphans(&recording->launch);
	if (watches_command && usp_launch_ended(&recording->launch))
		recording->busy_ns = recording->target_end_ns = usp_now_ns();

	struct signalfd_siginfo info;
	if (read(recording->signal_fd, &info, sizeof(info)) != sizeof(info))
		return false;
	// A terminal signals the command too, except for a hang-up, which only a session's leader
	// gets.
	int number = (int)info.ssi_signo;
	bool is_shared = info.ssi_code == SI_KERNEL && (number != SIGHUP || getsid(0) != getpid());
	if (number == SIGINT || number == SIGTERM || number == SIGHUP) {
		recording->signal_to_forward = is_shared ? 0 : number;
		return true;
	}
	if (number == SIGTSTP)
		usp_session_suspend(recording->session);
	else if (!is_shared)
		kill(recording->launch.pid, number);
	return false;
}

static void update_speed(struct recording *recording, const struct usp_session_status *status)
{
	usp_speed_meter_update(recording->speed_meter,
			       status->totals.running_weight + status->totals.unsampled_weight);
}

static void save(struct recording *recording, bool checkpoint)
{
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	struct usp_error *error = usp_session_profile(
		recording->session, checkpoint ? USP_DETAIL_NAMES : USP_DETAIL_LINES, !checkpoint,
		&profile);
	if (error)
		usp_fail(error);
	else
		profile->speed = usp_speed_meter_read(recording->speed_meter, !checkpoint);
	bool saved = !error && usp_record_files_write(&recording->files, profile, checkpoint, NULL);
	recording->failed |= !saved && !checkpoint;
}

static void keep_files_current(struct recording *recording, uint64_t now_ns)
{
	if (now_ns >= recording->period_end_ns) {
		struct usp_record_files next = { .options = &recording->options,
						 .pid = recording->files.pid,
						 .start = recording->files.start };
		// A fault is reported when the period is written, if it has not passed by then.
		usp_error_destroy(usp_record_files_begin(&next));
		save(recording, false);
		recording->has_earlier_period = true;
		usp_record_files_deinit(&recording->files);
		recording->files = next;
		while (recording->period_end_ns <= now_ns)
			recording->period_end_ns += recording->options.every_ns;
		malloc_trim(0);
	} else if (now_ns < recording->checkpoint_ns) {
		return;
	} else if (usp_record_files_want_checkpoints(&recording->files)) {
		save(recording, true);
	}
	recording->checkpoint_ns = now_ns + CHECKPOINT_PERIOD_NS;
}

static bool target_is_over(struct recording *recording, const struct usp_session_status *status,
			   uint64_t now_ns)
{
	const struct usp_record_options *options = &recording->options;
	pid_t pid = options->session.pid;
	if (pid && !options->command && !recording->target_end_ns && !usp_proc_is_alive(pid))
		recording->busy_ns = recording->target_end_ns = now_ns;
	if (status->totals.running_weight != recording->running_weight)
		recording->busy_ns = now_ns;
	recording->running_weight = status->totals.running_weight;
	if (!recording->target_end_ns)
		return false;
	if (!status->process_count)
		return true;
	if (options->duration_ns || (now_ns - recording->busy_ns < ORPHAN_IDLE_NS &&
				     now_ns - recording->target_end_ns < ORPHAN_LIMIT_NS))
		return false;
	usp_say("the target has left processes running; with -d, they are followed for that long");
	return true;
}

static void watch(struct recording *recording)
{
	uint64_t start_ns = recording->start_ns = usp_now_ns();
	uint64_t end_ns = after(start_ns, recording->options.duration_ns);
	recording->checkpoint_ns = start_ns + CHECKPOINT_PERIOD_NS;
	recording->period_end_ns = after(start_ns, recording->options.every_ns);
	if (recording->options.session.event->is_clock)
		recording->speed_meter = usp_speed_meter_create(recording->options.session.pid);
	for (;;) {
		uint64_t due_ns = USP_MIN(recording->checkpoint_ns, recording->period_end_ns);
		if (pause_until(recording, USP_MIN(due_ns, end_ns)))
			return;
		struct usp_session_status status = usp_session_status(recording->session);
		uint64_t now_ns = usp_now_ns();
		if (now_ns >= end_ns || target_is_over(recording, &status, now_ns))
			return;
		update_speed(recording, &status);
		keep_files_current(recording, now_ns);
		usp_record_show_progress(&status, now_ns - start_ns);
	}
}

// Before the frames are named, which may take longer than a scheduler gives a job to end.
static void forward_signal(struct recording *recording)
{
	uint64_t due_ns = usp_now_ns() + FORWARD_DELAY_NS;
	int number = recording->launch.pid ? recording->signal_to_forward : 0;
	while (number && !recording->target_end_ns && usp_now_ns() < due_ns)
		pause_until(recording, due_ns);
	if (number && !recording->target_end_ns)
		kill(recording->launch.pid, number);
	recording->signal_to_forward = 0;
}

static void conclude(struct recording *recording)
{
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer written = { 0 };
	usp_session_stop(recording->session);
	struct usp_session_status status = usp_session_status(recording->session);
	update_speed(recording, &status);
	const struct usp_speed speed = usp_speed_meter_read(recording->speed_meter, true);
	usp_speed_meter_destroy(recording->speed_meter);
	recording->speed_meter = NULL;
	forward_signal(recording);
	usp_status("unspool: naming the frames");
	struct usp_error *error =
		usp_session_profile(recording->session, USP_DETAIL_LINES, true, &profile);
	if (error) {
		usp_fail(error);
	} else {
		profile->speed = speed;
		// The clocks tell of the whole recording, and a profile may hold only a part.
		if (!recording->has_earlier_period && !status.totals.filtered)
			profile->counts.cpu_ns = usp_record_cpu_ns(&recording->options, &status);
	}
	// The tally was in a worker's arena, which the writers cannot reuse.
	malloc_trim(0);
	recording->failed |=
		error || !usp_record_files_write(&recording->files, profile, false, &written);
	usp_record_show_summary(&recording->options, &status, profile, usp_buffer_text(&written));
}

static int wait_for_command(struct recording *recording)
{
	uint64_t announce_ns = usp_now_ns() + FORWARD_DELAY_NS;
	while (!usp_launch_ended(&recording->launch)) {
		if (pause_until(recording, announce_ns))
			forward_signal(recording);
		if (usp_now_ns() < announce_ns || recording->target_end_ns)
			continue;
		usp_say("the recording is over; waiting for the command to end");
		announce_ns = UINT64_MAX;
	}
	return usp_launch_status(&recording->launch);
}

static struct usp_error *prepare(struct recording *recording, int argc, char **argv)
{
	struct usp_record_options *options = &recording->options;
	struct usp_error *error = usp_record_options_init(options, argc, argv);
	if (error)
		return error;
	usp_host_avoid_fatal_calls();
	if (options->command) {
		if ((error = usp_launch_init(&recording->launch, options->command)))
			return error;
		options->session.pid = recording->launch.pid;
	}
	recording->files.options = options;
	recording->files.pid = options->session.pid ? options->session.pid : getpid();
	if ((error = usp_record_files_begin(&recording->files)) ||
	    (error = catch_signals(recording)))
		return error;
	return usp_session_create(&options->session, &recording->session);
}

static int run(struct recording *recording)
{
	char **command = recording->options.command;
	int code = command ? usp_launch_release(&recording->launch) : 0;
	if (code) {
		usp_session_stop(recording->session);
		usp_fail(code == ENOENT && !strchr(command[0], '/')
				 ? usp_error_format("cannot run %s: command not found; check its "
						    "name and PATH",
						    command[0])
				 : usp_error_os(code, "cannot run %s", command[0]));
		return usp_launch_status(&recording->launch);
	}
	watch(recording);
	conclude(recording);
	// The command may run on for long, and needs none of our rings or threads.
	usp_session_destroy(recording->session);
	recording->session = NULL;
	int status = command ? wait_for_command(recording) : 0;
	return recording->failed ? USP_EXIT_ERROR : status;
}

int usp_record_run(int argc, char **argv)
{
	struct recording recording = { .signal_fd = -1 };
	struct usp_error *error = prepare(&recording, argc, argv);
	int status = error ? usp_fail(error) : run(&recording);
	usp_session_destroy(recording.session);
	usp_launch_deinit(&recording.launch);
	usp_record_files_deinit(&recording.files);
	usp_record_options_deinit(&recording.options);
	usp_closep(&recording.signal_fd);
	return status;
}
