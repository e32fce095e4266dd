// The parts of `unspool record`.
#pragma once

#include "collector/naming.h"
#include "collector/session.h"
#include "command.h"

struct usp_record_options {
	struct usp_session_options session;
	char **command; // Or NULL.
	uint64_t duration_ns, every_ns; // Or 0.
	struct usp_naming naming;
	USP_VECTOR(const char *) outputs; // With their placeholders.
	// What `session` points to.
	USP_VECTOR(struct usp_fixed_label) labels;
	USP_VECTOR(struct usp_sample_rule) rules;
	USP_VECTOR(const char *) debug_dirs;
	struct usp_arena keys;
	char *cgroup_path;
};

int usp_record_run(int argc, char **argv);

// Exits on wrong usage. An error means that the target does not exist.
struct usp_error *usp_record_options_init(struct usp_record_options *options, int argc,
					  char **argv);
void usp_record_options_deinit(struct usp_record_options *options);

// The files of the period being recorded.
struct usp_record_files {
	const struct usp_record_options *options;
	pid_t pid;
	time_t start;
	USP_VECTOR(char *) paths;
};

void usp_record_files_deinit(struct usp_record_files *files);
// Names and checks the files of a period that starts now.
struct usp_error *usp_record_files_begin(struct usp_record_files *files);
bool usp_record_files_want_checkpoints(const struct usp_record_files *files);
// A checkpoint is pprof only. Each failure is printed. Returns whether all were written, and
// appends the names of those that were to `written`, unless it is NULL.
bool usp_record_files_write(const struct usp_record_files *files, const struct usp_profile *profile,
			    bool checkpoint, struct usp_buffer *written);

// Of the target's process tree, once the session has stopped; 0 if there is no such figure.
uint64_t usp_record_cpu_ns(const struct usp_record_options *options,
			   const struct usp_session_status *status);
void usp_record_show_progress(const struct usp_session_status *status, uint64_t elapsed_ns);
// `profile` is the last period's, or NULL.
void usp_record_show_summary(const struct usp_record_options *options,
			     const struct usp_session_status *status,
			     const struct usp_profile *profile, const char *written);
