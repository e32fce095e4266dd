// Follows processes, their threads and their mappings. It keeps two views: the latest, from which
// readers capture, and one that trails it at the time of the samples being ordered.
// It belongs to one thread, except where a function says otherwise.
#pragma once

#include "record.h"
#include "sample.h"

struct usp_tracker;

struct usp_tracker *usp_tracker_create(const struct usp_module_search *search);
void usp_tracker_destroy(struct usp_tracker *tracker);

// Takes mmap, comm, fork and exit records in time order, and ignores all others.
void usp_tracker_apply(struct usp_tracker *tracker, const struct usp_record *record);
// Publishes the last of those records. Until then, only usp_tracker_advance, _attribute and _trim
// may be called.
void usp_tracker_settle(struct usp_tracker *tracker);
// Reads a process and its threads from /proc, as the truth from `time_ns` on. False, with the
// process noted as ended, if it is gone.
bool usp_tracker_scan(struct usp_tracker *tracker, pid_t pid, uint64_t time_ns);
// The same for its mappings alone, through one of its threads, and without the care for a process
// that was already running.
bool usp_tracker_scan_mappings(struct usp_tracker *tracker, pid_t pid, pid_t tid, uint64_t time_ns);
// Notes a process that is about to call exec, and whose mappings do not matter until then.
void usp_tracker_expect(struct usp_tracker *tracker, pid_t pid);
// Notes a thread and its name, or its end, for a source that has no records.
void usp_tracker_note_thread(struct usp_tracker *tracker, pid_t pid, pid_t tid, const char *name,
			     uint64_t time_ns);
void usp_tracker_note_exit(struct usp_tracker *tracker, pid_t tid, uint64_t time_ns);
// Records were lost from `since_ns` on: reads every process again. Samples from the gap get no
// mappings if any that their process had is no longer there. Appends the threads that it finds to
// have ended.
void usp_tracker_recover(struct usp_tracker *tracker, uint64_t since_ns, struct usp_ids *ended);

// Brings the trailing view up to a time.
void usp_tracker_advance(struct usp_tracker *tracker, uint64_t time_ns);
// Whether so many changes wait for that view that their memory matters.
bool usp_tracker_has_backlog(const struct usp_tracker *tracker);
// Advances to the sample's time and gives it its plan and thread name.
void usp_tracker_attribute(struct usp_tracker *tracker, struct usp_sample *sample);

// For a sample that was just captured on this thread: gives it the latest of both.
void usp_tracker_attribute_now(const struct usp_tracker *tracker, struct usp_sample *sample);

// A sample of this moment with no frames, which comes out marked. NULL for an unknown process.
struct usp_sample *usp_tracker_blank_sample(struct usp_tracker *tracker, pid_t pid, pid_t tid);

// Appends the processes that are alive in the latest view.
void usp_tracker_list(const struct usp_tracker *tracker, struct usp_ids *pids);
// The same for their threads.
void usp_tracker_list_threads(const struct usp_tracker *tracker, struct usp_ids *tids);
// A reference to the latest plan, or NULL. Any thread.
struct usp_plan *usp_tracker_latest(struct usp_tracker *tracker, pid_t pid);
// Has the next usp_tracker_prepare serve the plan's runtimes that want it. Any thread.
void usp_tracker_request_prepare(struct usp_tracker *tracker, struct usp_plan *plan, pid_t tid);
// Returns when to call it again, or UINT64_MAX. Unless `at_once`, slow runtimes get a rest first.
uint64_t usp_tracker_prepare(struct usp_tracker *tracker, bool at_once);
// Forgets mappings that are gone, and closes files that no process or sample needs any more.
void usp_tracker_trim(struct usp_tracker *tracker);
bool usp_tracker_wants_trim(const struct usp_tracker *tracker);
// Gives new code tables to the processes whose tables are full. It is cheap if there are none.
void usp_tracker_renew_codes(struct usp_tracker *tracker);
