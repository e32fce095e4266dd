#include "base/clock.h"
#include "collector/counts.h"
#include "collector/host.h"
#include "collector/session.h"
#include "command.h"
#include "profile/filter.h"
#include "profile/rank.h"
#include "profile/summary.h"
#include "screen.h"
#include "table.h"
#include "target/proc.h"
#include "top_table.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/signalfd.h>

enum { FLAG_WALL = 256, FLAG_HOLD, FLAG_SORT, FLAG_LOCKED_MEMORY };
enum { PLAIN_ROWS = 24, MAX_NOTICE_SIZE = 512 };

static const char *const orders[] = { "self", "total", "name", NULL };

struct top {
	struct usp_session_options options;
	uint64_t duration_ns;
	struct usp_session *session;
	struct usp_session_status status;
	char comm[USP_COMM_SIZE];
	struct usp_screen screen;
	// Both are kept up, so that the key i shows the last few seconds at once.
	struct usp_top_table table, interpreted_table;
	enum usp_top_order order;
	bool by_line, hides_native;
	int signal_fd;
};

// On the screen, a message on stderr would be drawn over at once.
static pthread_mutex_t notice_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_notice[MAX_NOTICE_SIZE];

static void keep_notice(const char *message)
{
	pthread_mutex_lock(&notice_lock);
	snprintf(last_notice, sizeof(last_notice), "%s", message);
	pthread_mutex_unlock(&notice_lock);
}

static USP_PRINTF(3) void draw_line(struct top *top, const char *style, const char *format, ...)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&text, format, args);
	va_end(args);
	usp_screen_line(&top->screen, style, usp_buffer_text(&text));
}

static void draw_summary(struct top *top)
{
	const struct usp_counts counts = usp_session_counts(&top->options, &top->status);
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	usp_summary_init(&summary, &counts, true);
	draw_line(top, USP_STYLE_BOLD, "%s (%d), %s time: samples %" PRIu64 ", %s", top->comm,
		  top->options.pid, top->options.profile.wall ? "wall" : "CPU", counts.samples,
		  summary.shares);
	usp_vector_each (line, &summary.lines)
		draw_line(top, NULL, "  %s", *line);
}

static void draw_table(struct top *top, struct usp_top_table *table)
{
	draw_line(top, "7", "%6s%c %s%6s%c %-7s %s%c", "self", " *"[top->order == USP_TOP_BY_SELF],
		  table -> has_kernel ? "kernel  " : "", "total",
		  " *"[top->order == USP_TOP_BY_TOTAL], "", top->by_line ? "line" : "function",
		  " *"[top->order == USP_TOP_BY_NAME]);
	usp_top_table_sort(table, top->order);
	usp_vector_each (row, &table->rows) {
		char kernel[USP_VALUE_TEXT_SIZE] = "";
		if (table->has_kernel)
			snprintf(kernel, sizeof(kernel), "%5.1f%%  ",
				 100 * row->kernel / table->all);
		draw_line(top, usp_language_is_interpreted(row->language) ? USP_STYLE_GREEN : NULL,
			  "%5.1f%%  %s%5.1f%%  %-7s %s", 100 * row->self / table->all, kernel,
			  100 * row->total / table->all, usp_language_names[row->language],
			  row->label);
	}
}

static void draw(struct top *top)
{
	usp_screen_begin(&top->screen, PLAIN_ROWS);
	draw_summary(top);
	if (top->screen.taken)
		draw_line(
			top, USP_STYLE_FAINT,
			"sort: s self, t total, n name;  l lines, i interpreted, r reset, q quit");
	pthread_mutex_lock(&notice_lock);
	if (*last_notice)
		draw_line(top, USP_STYLE_RED, "%s", last_notice);
	pthread_mutex_unlock(&notice_lock);
	draw_table(top, top->hides_native ? &top->interpreted_table : &top->table);
	usp_screen_end(&top->screen);
}

static struct usp_error *add_interpreted(struct top *top, struct usp_profile **profile)
{
	struct usp_filter filter = { 0 };
	for (enum usp_language language = 0; language < USP_LANGUAGE_COUNT; language++)
		filter.languages |= usp_language_is_interpreted(language) << language;
	struct usp_error *error = usp_filter_apply(&filter, profile);
	if (!error)
		usp_top_table_add(&top->interpreted_table, *profile, top->by_line);
	return error;
}

static void clear_tables(struct top *top)
{
	usp_top_table_deinit(&top->table);
	usp_top_table_deinit(&top->interpreted_table);
}

static struct usp_error *refresh(struct top *top)
{
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	struct usp_error *error = usp_session_profile(
		top->session, top->by_line ? USP_DETAIL_LINES : USP_DETAIL_NAMES, true, &profile);
	if (error)
		return error;
	usp_top_table_add(&top->table, profile, top->by_line);
	if (top->screen.taken && (error = add_interpreted(top, &profile)))
		return error;
	top->status = usp_session_status(top->session);
	draw(top);
	return usp_finish_stdout();
}

// Both return false to quit.
static bool take_key(struct top *top)
{
	char key;
	if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q')
		return false;
	for (size_t order = 0; orders[order]; order++)
		if (key == orders[order][0])
			top->order = order;
	top->hides_native ^= key == 'i';
	top->by_line ^= key == 'l';
	if (key == 'l' || key == 'r')
		clear_tables(top);
	return true;
}

static bool take_signal(struct top *top)
{
	struct signalfd_siginfo info;
	if (read(top->signal_fd, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGWINCH)
		return true;
	if (info.ssi_signo != SIGTSTP)
		return false;
	usp_screen_restore(&top->screen);
	usp_session_suspend(top->session);
	usp_screen_take(&top->screen);
	return true;
}

static struct usp_error *show(struct top *top)
{
	uint64_t start_ns = usp_now_ns(), due_ns = start_ns + USP_SECOND;
	uint64_t end_ns = top->duration_ns ? start_ns + top->duration_ns : UINT64_MAX;
	for (;;) {
		if (top->screen.taken)
			draw(top);
		struct pollfd fds[] = {
			{ .fd = top->signal_fd, .events = POLLIN },
			{ .fd = top->screen.taken ? STDIN_FILENO : -1, .events = POLLIN },
		};
		uint64_t now_ns = usp_now_ns(), wake_ns = USP_MIN(due_ns, end_ns);
		const struct timespec timeout = usp_timespec(wake_ns - USP_MIN(wake_ns, now_ns));
		ppoll(fds, USP_COUNT(fds), &timeout, NULL);
		if ((fds[0].revents && !take_signal(top)) || (fds[1].revents && !take_key(top)))
			return NULL;
		if ((now_ns = usp_now_ns()) < wake_ns)
			continue;
		due_ns = now_ns + USP_SECOND;
		struct usp_error *error = refresh(top);
		if (error || now_ns >= end_ns || !top->status.process_count)
			return error;
	}
}

static struct usp_error *start(struct top *top)
{
	static const int watched[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };
	struct usp_proc_stat stat;
	struct usp_error *error = usp_proc_find(&top->options.pid);
	if (error)
		return error;
	if (usp_proc_stat(top->options.pid, 0, &stat))
		memcpy(top->comm, stat.comm, sizeof(top->comm));
	usp_host_avoid_fatal_calls();
	usp_block_child_signal();
	usp_ignore_write_signals();
	sigset_t signals;
	sigemptyset(&signals);
	for (size_t i = 0; i < USP_COUNT(watched); i++)
		sigaddset(&signals, watched[i]);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	if ((top->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
		return usp_error_os(errno, "cannot watch for signals");
	if (usp_screen_take(&top->screen))
		usp_notice_set_handler(keep_notice);
	return usp_session_create(&top->options, &top->session);
}

static void parse_options(struct top *top, int argc, char **argv)
{
	const struct usp_command *self = &usp_command_top;
	for (int option; (option = usp_next_option(self, argc, argv)) != -1;) {
		if (option == 'p')
			top->options.pid = (pid_t)usp_parse_integer(self, "-p", optarg, 1, INT_MAX);
		else if (option == 'F')
			top->options.rate_hz =
				usp_parse_integer(self, "-F", optarg, 1, USP_MAX_RATE_HZ);
		else if (option == 'd')
			top->duration_ns = usp_parse_seconds(self, "-d", optarg, 0.001);
		else if (option == FLAG_WALL)
			top->options.profile.wall = true;
		else if (option == FLAG_LOCKED_MEMORY)
			top->options.locked_bytes = usp_parse_kib(self, "--locked-memory", optarg);
		else if (option == FLAG_HOLD)
			top->options.hold =
				usp_parse_choice(self, "--hold", optarg, usp_hold_names);
		else
			top->order = usp_parse_choice(self, "--sort", optarg, orders);
	}
	if (!top->options.pid || optind < argc)
		usp_usage_error(self, "name one process, with -p PID");
	top->options.may_lower_rate = !top->options.rate_hz;
	if (!top->options.rate_hz)
		top->options.rate_hz = USP_ATTACH_RATE_HZ;
}

static int run(int argc, char **argv)
{
	struct top top = {
		.options = { .target = USP_TARGET_PROCESS,
			     .event = usp_events,

			     .profile.stacks.max_depth = USP_DEFAULT_MAX_DEPTH },
		.signal_fd = -1,
	};
	parse_options(&top, argc, argv);
	struct usp_error *error = start(&top);
	if (!error)
		error = show(&top);
	usp_screen_restore(&top.screen);
	usp_session_destroy(top.session);
	clear_tables(&top);
	usp_closep(&top.signal_fd);
	if (*last_notice)
		usp_say(last_notice);
	if (!error && top.status.totals.samples && !top.status.process_count)
		usp_say("the process has ended");
	return error ? usp_fail(error) : 0;
}

static const struct option long_options[] = {
	{ "pid", required_argument, NULL, 'p' },
	{ "frequency", required_argument, NULL, 'F' },
	{ "duration", required_argument, NULL, 'd' },
	{ "wall", no_argument, NULL, FLAG_WALL },
	{ "hold", required_argument, NULL, FLAG_HOLD },
	{ "locked-memory", required_argument, NULL, FLAG_LOCKED_MEMORY },
	{ "sort", required_argument, NULL, FLAG_SORT },
	{ 0 },
};

const struct usp_command usp_command_top = {
	.name = "top",
	.summary = "show a live table of a process's hottest functions",
	.help = "Usage: unspool top -p PID [OPTION]...\n"
		"\n"
		"Show the hottest functions of a process and its children over the last few seconds.\n"
		"Without a terminal, print the table once a second.\n"
		"\n"
		"Options:\n"
		"  -p, --pid PID           the process\n"
		"  -F, --frequency HZ      samples a second (99, or less to limit the overhead)\n"
		"  -d, --duration SECONDS  stop after this long\n"
		"      --wall              count time off the CPU too\n"
		"      --hold MODE         auto (default), preempt, ptrace or none\n"
		"      --locked-memory KIB the most for perf rings, as with record\n"
		"      --sort ORDER        self (default), total or name\n"
		"\n"
		"Keys:\n"
		"  s, t, n  sort by self time, total time or name\n"
		"  l        show lines or functions\n"
		"  i        show interpreted functions only; the rest is [native code]\n"
		"  r        reset the counts\n"
		"  q        quit\n"
		"\n"
		"Examples:\n"
		"  unspool top -p 1234\n"
		"  unspool top -p 1234 --wall --sort total\n",
	.short_options = "p:F:d:",
	.long_options = long_options,
	.run = run,
};
