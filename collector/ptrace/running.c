#include "running.h"

#include "../unsampled.h"
#include "looks.h"

// The kernel's clock goes in steps of 10 ms.
#define KERNEL_CLOCK_LAG_NS (20 * USP_MS)
#define CALM_NS (2 * KERNEL_CLOCK_LAG_NS)
#define FOREIGN_CPU_LASTS_NS USP_SECOND

// A new thread tells the kernel of its robust list only once it runs.
enum { MAX_STACK_TRIES = 3 };

static void refresh_code(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	struct usp_inspector *inspector = &sampler->inspector;
	char status[USP_TASK_TEXT_SIZE];
	if (process->refreshed_tick == sampler->tick_count ||
	    !usp_task_files_read(&inspector->files, process->pid, tid, USP_TASK_STATUS, status))
		return;
	process->refreshed_tick = sampler->tick_count;
	const uint64_t code_kib = usp_watched_code_kib(status);
	if (code_kib != process->code_kib)
		usp_inspector_forget_mappings(inspector, process->pid);
	if (usp_inspector_refresh_mappings(inspector, process->pid, tid))
		process->code_kib = code_kib;
}

void usp_running_note(struct ptrace_source *sampler, struct process *process, struct thread *thread,
		      const struct usp_proc_stat *stat)
{
	struct usp_watched *watched = &thread->watched;
	refresh_code(sampler, process, thread->tid);
	if (watched->tid)
		usp_weights_add_kernel_time(&thread->weights,
					    stat->kernel_ns -
						    USP_MIN(stat->kernel_ns, thread->kernel_ns));
	thread->kernel_ns = stat->kernel_ns;
	if (watched->exec_stack_addr != stat->stack_addr) {
		*watched = (struct usp_watched){ .exec_stack_addr = stat->stack_addr };
		thread->stack_tries = 0;
	}
	watched->pid = process->pid;
	watched->tid = thread->tid;
	watched->cpu = stat->cpu;
	if (watched->stack.high || thread->stack_tries == MAX_STACK_TRIES)
		return;
	struct usp_plan *plan = usp_tracker_latest(sampler->context->tracker, process->pid);
	if (plan)
		watched->stack = usp_watched_find_stack(plan, thread->tid, stat);
	thread->stack_tries++;
	usp_plan_unref(plan);
}

static void start_looks(struct ptrace_source *sampler, int cpu)
{
	const struct usp_map_entry *foreign = usp_map_find(&sampler->foreign_cpus, cpu);
	if (!usp_tracer_runs(&sampler->inspector.tracer, USP_ERRAND_LOOKS, cpu) &&
	    (!foreign || usp_now_ns() >= foreign->number))
		usp_looks_start(&sampler->inspector.tracer, &sampler->watchlist, cpu,
				sampler->context->options->hold, tick_ns_of(sampler));
}

void usp_running_publish(struct ptrace_source *sampler)
{
	struct usp_watched_threads *threads = &sampler->next_watched;
	threads->count = 0;
	usp_map_each (entry, &sampler->processes) {
		const struct process *process = entry->pointer;
		usp_vector_each (tid, &process->active) {
			struct thread *thread = usp_map_pointer(&process->threads, *tid);
			if (!thread->watched.tid)
				continue;
			thread->watched.code_kib = process->code_kib;
			thread->watched.is_calm = thread->weights.calm_ns >= CALM_NS;
			thread->watched.calls_are_live =
				usp_weights_explain_calls(&thread->weights, KERNEL_CLOCK_LAG_NS);
			*usp_vector_add(threads) = thread->watched;
			start_looks(sampler, thread->watched.cpu);
		}
	}
	usp_watchlist_publish(&sampler->watchlist, threads);
}

void usp_running_give_up(struct ptrace_source *sampler, const struct process *process,
			 struct thread *thread, int64_t span_ns)
{
	if (span_ns > 0)
		thread->weights.owed_ns -= usp_unsampled_submit(
			sampler->context, process->pid, thread->tid, USP_GAP_NO_TICK, span_ns);
}

// Without registers, a call in progress cannot be told from the remains of the last one.
static void judge_call(struct thread *thread, struct usp_sample *sample)
{
	const bool shows_call =
		sample->held &&
		(sample->search.risk == USP_RISK_CALL ||
		 (sample->search.risk == USP_RISK_POINTER && sample->search.is_settled));
	thread->weights.calling_ns += shows_call ? sample->weight : 0;
	sample->in_kernel = shows_call && usp_weights_explain_calls(&thread->weights, 0);
	if (!sample->in_kernel)
		sample->search.first_proved = sample->walk.count;
}

static void take_look(struct ptrace_source *sampler, struct usp_report *report)
{
	struct usp_sample *sample = report->sample;
	struct process *process = usp_map_pointer(&sampler->processes, sample->pid);
	struct thread *thread = usp_sampler_find_thread(sampler, sample->pid, sample->tid);
	if (!thread)
		return;
	if (!sample->capture_plan)
		sample->capture_plan = usp_tracker_latest(sampler->context->tracker, sample->pid);
	if (!sample->capture_plan || !usp_inspector_attribute(&sampler->inspector, sample))
		return;
	// With --wall, only a tick may end the booking of a wait.
	if (!sampler->wall && thread->looked_ns < sample->time_ns &&
	    !usp_sampler_book(sampler, process, thread))
		usp_weights_add_time(&thread->weights,
				     (int64_t)USP_MIN(sample->weight, sampler->period_ns));
	if (usp_sampler_lose_if_absent(sampler, thread, (int64_t)sample->weight))
		return;
	if (sample->was_searched)
		judge_call(thread, sample);
	sample->activity = USP_ACTIVITY_RUNNING;
	const int64_t gap_ns = (int64_t)USP_MAX(sample->weight, sampler->period_ns);
	sampler->source.holds.tried++;
	sampler->source.holds.failed += !sample->held;
	usp_weights_weigh(&thread->weights, sample, (int64_t)sampler->period_ns);
	usp_running_give_up(sampler, process, thread, usp_weights_excess(&thread->weights, gap_ns));
	if (sampler->wall) {
		usp_polled_waits_note_stop(&thread->waits, (int64_t)report->pause_ns);
		usp_polled_waits_take_running(&thread->waits, sample);
	}
	if (!sample->count)
		return;
	usp_pipeline_submit(sampler->context->pipeline, sample);
	report->sample = NULL;
}

static void take_stop_in_wait(struct ptrace_source *sampler, const struct usp_report *report)
{
	const struct usp_sample *sample = usp_inspector_take_stop(&sampler->inspector, report);
	usp_map_each (entry, &sampler->processes) {
		struct thread *thread =
			usp_sampler_find_thread(sampler, (pid_t)entry->key, report->id);
		if (thread && thread->waits.account.wants_stop)
			usp_account_take_stop(&thread->waits.account, sample);
	}
}

void usp_running_take_report(void *context, struct usp_report *report)
{
	struct ptrace_source *sampler = context;
	if (report->kind == USP_ERRAND_STOP)
		take_stop_in_wait(sampler, report);
	else if (report->sample)
		take_look(sampler, report);
	else if (report->is_last && report->refusal)
		usp_map_put(&sampler->foreign_cpus, report->id)->number =
			usp_now_ns() + FOREIGN_CPU_LASTS_NS;
}
