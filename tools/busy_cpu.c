#include "busy_cpu.h"

#include "base/clock.h"
#include "base/feature.h"
#include "base/hash.h"
#include "target/proc.h"

#include <sched.h>

enum {
	MAX_LOOKS = 24, // At threads, in one search.
	// Even a thread that is always running gives way this often, so that the others get a turn.
	TURNS_PER_SEARCH = 8,
	// Fields of /proc/PID/stat, as proc(5) numbers them.
	FIELD_STATE = 3,
	FIELD_CPU = 39,
	FIELD_POLICY = 41,
};

#define JOIN_PATIENCE_NS (20 * USP_MS)

struct place {
	bool running;
	int cpu; // Where it last ran, or -1 if that is no place for us.
};

static struct place locate(pid_t pid, pid_t tid)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	struct place place = { .cpu = -1 };
	if (!usp_proc_read(&text, "/proc/%d/task/%d/stat", pid, tid))
		return place;
	char *rest = strrchr(usp_buffer_text(&text), ')');
	for (int number = FIELD_STATE - 1; rest && number <= FIELD_POLICY; number++) {
		const char *field = strsep(&rest, " ");
		long value = strtol(field, NULL, 10);
		if (number == FIELD_STATE)
			place.running = *field == 'R';
		else if (number == FIELD_CPU)
			place.cpu = (int)value;
		else if (number == FIELD_POLICY && value != SCHED_OTHER && value != SCHED_BATCH &&
			 value != SCHED_IDLE)
			return (struct place){ .cpu = -1 }; // It would never let us run.
	}
	return place;
}

static void add_children(pid_t pid, pid_t tid, struct usp_ids *pids)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	if (!usp_proc_read(&text, "/proc/%d/task/%d/children", pid, tid))
		return;
	char *next = (char *)usp_buffer_text(&text);
	for (pid_t child; (child = (pid_t)strtol(next, &next, 10)) > 0;)
		*usp_vector_add(pids) = child;
}

static pid_t take_any(struct usp_ids *ids, uint64_t *chance)
{
	*chance = usp_hash_u64(*chance);
	int *chosen = &ids->items[*chance % ids->count];
	pid_t id = *chosen;
	*chosen = ids->items[--ids->count];
	return id;
}

// In a random order, so that a large tree is covered over several searches.
static void search(struct usp_busy_cpu *busy)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	uint64_t chance = busy->turn;
	*usp_vector_add(&pids) = busy->root;
	for (unsigned looks = 0; pids.count && looks < MAX_LOOKS;) {
		pid_t pid = take_any(&pids, &chance);
		tids.count = 0;
		usp_proc_threads(pid, &tids);
		// Most children are the main thread's, and a crowd of threads must not hide them.
		add_children(pid, pid, &pids);
		unsigned limit = pids.count ? looks + MAX_LOOKS / 3 : MAX_LOOKS;
		for (looks += !tids.count; tids.count && looks < limit; looks++) {
			pid_t tid = take_any(&tids, &chance);
			if (locate(pid, tid).running && (tid != busy->tid || !pids.count)) {
				busy->pid = pid;
				busy->tid = tid;
				return;
			}
			if (tid != pid)
				add_children(pid, tid, &pids);
		}
	}
}

static void move(pthread_t thread, int cpu)
{
	if (cpu < 0 || usp_feature_disabled("sched_setaffinity"))
		return;
	size_t size = CPU_ALLOC_SIZE(cpu + 1);
	USP_CLEANUP(usp_freep) cpu_set_t *set = usp_zalloc(1, size);
	CPU_SET_S(cpu, size, set);
	pthread_setaffinity_np(thread, size, set);
}

void usp_busy_cpu_follow(struct usp_busy_cpu *busy)
{
	if (!busy->root)
		return;
	struct place place = { .cpu = -1 };
	if (++busy->turn % TURNS_PER_SEARCH && busy->tid)
		place = locate(busy->pid, busy->tid);
	if (!place.running) {
		search(busy);
		// A thread that naps is seldom caught running, but it mostly wakes where it last
		// ran.
		place = busy->tid ? locate(busy->pid, busy->tid) : locate(busy->root, busy->root);
	}
	move(pthread_self(), place.cpu);
}

void usp_busy_cpu_join(pthread_t thread)
{
	for (;;) {
		const struct timespec due =
			usp_timespec(usp_clock_ns(CLOCK_REALTIME) + JOIN_PATIENCE_NS);
		if (pthread_timedjoin_np(thread, NULL, &due) == 0)
			return;
		move(thread, sched_getcpu());
	}
}
