// What is known of a process. Any thread may hold and read these.
#pragma once

#include "base/memo.h"
#include "interp/interp.h"
#include "symbolize/symbolize.h"
#include "target/live.h"
#include "target/proc.h"

// The names of a process's generated code. They may be wanted long after its end.
struct usp_jit_names {
	atomic_uint refs;
	struct usp_perf_map *map;
};

struct usp_jit_names *usp_jit_names_ref(struct usp_jit_names *names);
void usp_jit_names_unref(struct usp_jit_names *names);

// One generation of a process: from a fork or an exec to the next exec or the end.
struct usp_image {
	atomic_uint refs;
	struct usp_remote remote;
	struct usp_code_table *codes; // The latest. Only the tracker uses this pointer.
	char *cgroup, *container; // Or NULL.
	struct usp_memo stack_hints; // By thread. See stack_search.h.
	bool was_forked_by_thread; // So its first thread does not run on the process's first stack.
};

// An immutable view of an image, from one change to the next.
struct usp_plan {
	atomic_uint refs;
	atomic_bool superseded;
	struct usp_image *image;
	struct usp_space *space;
	struct usp_interps interps;
	struct usp_jit_names *jit_names; // NULL until it maps code that no file holds.
	char comm[USP_COMM_SIZE];
};

// A new image with nothing mapped. `cgroup` may be NULL.
struct usp_plan *usp_plan_create(pid_t pid, const char *comm, const char *cgroup);
// A new image with the mappings and runtimes of `parent`.
struct usp_plan *usp_plan_fork(const struct usp_plan *parent, pid_t pid, const char *comm,
			       bool offline);
// The same image with another snapshot, whose reference it takes over.
struct usp_plan *usp_plan_successor(const struct usp_plan *plan, struct usp_space *space);
// The same with another code table, which becomes the image's.
struct usp_plan *usp_plan_renew(const struct usp_plan *plan, struct usp_code_table *codes);
// Whether it keeps alive a table that the image no longer uses.
bool usp_plan_has_old_codes(const struct usp_plan *plan);
// Notes a new mapping's runtimes or generated code. Only before the plan is shared.
void usp_plan_adopt(struct usp_plan *plan, const struct usp_mapping *mapping, bool offline);
struct usp_plan *usp_plan_ref(struct usp_plan *plan);
void usp_plan_unref(struct usp_plan *plan);
