// A live recording. It samples on threads of its own; one other thread drives it.
#pragma once

#include "collector/holds.h"
#include "collector/pauses.h"
#include "collector/settings.h"
#include "collector/totals.h"
#include "profile/profile.h"
#include "symbolize/symbolize.h"

enum usp_target_kind {
	USP_TARGET_COMMAND, // A child of ours that has not called exec yet.
	USP_TARGET_PROCESS,
	USP_TARGET_SYSTEM,
	USP_TARGET_CGROUP,
};

enum usp_hold_mode {
	USP_HOLD_AUTO, // By preemption, and where that fails by stops that cannot be noticed.
	USP_HOLD_PREEMPT,
	USP_HOLD_PTRACE,
	USP_HOLD_NONE,
};

// In that order, then NULL.
extern const char *const usp_hold_names[];

static inline bool usp_hold_may_stop(enum usp_hold_mode hold)
{
	return hold == USP_HOLD_AUTO || hold == USP_HOLD_PTRACE;
}

enum { USP_COMMAND_RATE_HZ = 999, USP_ATTACH_RATE_HZ = 99, USP_MAX_RATE_HZ = 50000 };
enum { USP_MAX_OVERHEAD_PERCENT = 5 };

struct usp_event {
	const char *name;
	uint32_t type; // PERF_TYPE_*.
	uint64_t config;
	bool is_clock;
};

// The first is the default. The last has no name.
extern const struct usp_event usp_events[];

struct usp_session_options {
	enum usp_target_kind target;
	pid_t pid;
	const char *cgroup_path;
	const struct usp_event *event;
	unsigned rate_hz;
	bool may_lower_rate; // To keep the overhead down. The user has not chosen the rate.
	enum usp_hold_mode hold;
	unsigned sharers; // How many recordings share this user's locked memory; 0 counts as 1.
	uint64_t locked_bytes; // The most for the rings, whatever others need; or 0 to work that
			       // out.
	struct usp_profile_settings profile; // The session sets the value's name, unit and period.
};

struct usp_session_status {
	struct usp_totals totals;
	size_t process_count; // Living ones.
	uint64_t lost_records; // Of mappings, forks and exits.
	bool by_ptrace; // perf events were refused.
	struct usp_pauses pauses;
	struct usp_hold_counts holds;
	// CPU time of the process tree since the start; known only once the session has stopped.
	uint64_t cpu_ns;
	unsigned lowest_rate_hz; // If the rate has been lowered, or else 0.
};

struct usp_session;

// Sampling has begun when it returns. The caller has SIGCHLD blocked, and not ignored, and SIGTSTP
// blocked. Until the session stops, notices wait for usp_session_status.
struct usp_error *usp_session_create(const struct usp_session_options *options,
				     struct usp_session **ret);
void usp_session_destroy(struct usp_session *session);
// Ends sampling, and waits until every sample is accounted for.
void usp_session_stop(struct usp_session *session);
// What SIGTSTP would do, at a moment when no thread of the target is stopped for us. It returns
// after SIGCONT. `session` may be NULL.
void usp_session_suspend(struct usp_session *session);
struct usp_session_status usp_session_status(struct usp_session *session);
// The profile so far. With `restart` the next one begins where this ends; only then is there a
// timeline.
struct usp_error *usp_session_profile(struct usp_session *session, enum usp_detail detail,
				      bool restart, struct usp_profile **ret);
