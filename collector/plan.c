#include "plan.h"

#include "stack_search.h"
#include "target/cgroup.h"

static struct usp_jit_names *jit_names_create(pid_t pid, bool offline)
{
	struct usp_jit_names *names = usp_alloc(sizeof(*names));
	atomic_init(&names->refs, 1);
	names->map = usp_perf_map_create(pid, offline);
	return names;
}

struct usp_jit_names *usp_jit_names_ref(struct usp_jit_names *names)
{
	if (names)
		names->refs++;
	return names;
}

void usp_jit_names_unref(struct usp_jit_names *names)
{
	if (!names || --names->refs)
		return;
	usp_perf_map_destroy(names->map);
	free(names);
}

// Takes over the reference to `codes`.
static struct usp_image *image_create(pid_t pid, struct usp_code_table *codes, const char *cgroup)
{
	struct usp_image *image = usp_zalloc(1, sizeof(*image));
	usp_remote_init(&image->remote, pid);
	image->codes = codes;
	usp_stack_hints_init(&image->stack_hints);
	if (cgroup) {
		image->cgroup = usp_strdup(cgroup);
		image->container = usp_cgroup_container(cgroup);
	}
	return image;
}

static void image_unref(struct usp_image *image)
{
	if (--image->refs)
		return;
	usp_remote_deinit(&image->remote);
	usp_code_table_unref(image->codes);
	usp_memo_deinit(&image->stack_hints);
	free(image->cgroup);
	free(image->container);
	free(image);
}

static struct usp_plan *plan_alloc(struct usp_image *image, struct usp_space *space,
				   const char *comm)
{
	struct usp_plan *plan = usp_zalloc(1, sizeof(*plan));
	plan->refs = 1;
	image->refs++;
	plan->image = image;
	plan->space = space;
	snprintf(plan->comm, sizeof(plan->comm), "%s", comm);
	return plan;
}

struct usp_plan *usp_plan_create(pid_t pid, const char *comm, const char *cgroup)
{
	return plan_alloc(image_create(pid, usp_code_table_create(), cgroup), usp_space_create(),
			  comm);
}

struct usp_plan *usp_plan_fork(const struct usp_plan *parent, pid_t pid, const char *comm,
			       bool offline)
{
	struct usp_image *image =
		image_create(pid, usp_code_table_ref(parent->image->codes), parent->image->cgroup);
	struct usp_plan *plan = plan_alloc(image, usp_space_ref(parent->space), comm);
	usp_interps_inherit(&plan->interps, &parent->interps, pid, image->codes);
	if (parent->jit_names)
		plan->jit_names = jit_names_create(pid, offline);
	return plan;
}

struct usp_plan *usp_plan_successor(const struct usp_plan *plan, struct usp_space *space)
{
	struct usp_plan *next = plan_alloc(plan->image, space, plan->comm);
	usp_interps_keep(&next->interps, &plan->interps, space);
	next->jit_names = usp_jit_names_ref(plan->jit_names);
	return next;
}

struct usp_plan *usp_plan_renew(const struct usp_plan *plan, struct usp_code_table *codes)
{
	struct usp_image *image = plan->image;
	struct usp_plan *next = plan_alloc(image, usp_space_ref(plan->space), plan->comm);
	usp_code_table_unref(image->codes);
	image->codes = usp_code_table_ref(codes);
	usp_interps_inherit(&next->interps, &plan->interps, image->remote.pid, codes);
	next->jit_names = usp_jit_names_ref(plan->jit_names);
	return next;
}

bool usp_plan_has_old_codes(const struct usp_plan *plan)
{
	return plan->interps.count &&
	       plan->interps.items[0]->attachment.codes != plan->image->codes;
}

void usp_plan_adopt(struct usp_plan *plan, const struct usp_mapping *mapping, bool offline)
{
	pid_t pid = plan->image->remote.pid;
	if (!mapping->module && !plan->jit_names)
		plan->jit_names = jit_names_create(pid, offline);
	if (!offline) {
		usp_interps_attach(&plan->interps, mapping, pid, plan->image->codes);
		return;
	}
	const char *runtime = mapping->module ? usp_interp_detect(mapping->module) : NULL;
	if (runtime)
		usp_notice("the recording shows %s but holds none of its memory, so the stacks are "
			   "native; 'unspool record' gives the interpreted frames too",
			   runtime);
}

struct usp_plan *usp_plan_ref(struct usp_plan *plan)
{
	if (plan)
		plan->refs++;
	return plan;
}

void usp_plan_unref(struct usp_plan *plan)
{
	if (!plan || --plan->refs)
		return;
	usp_interps_deinit(&plan->interps);
	usp_jit_names_unref(plan->jit_names);
	usp_space_unref(plan->space);
	image_unref(plan->image);
	free(plan);
}
