// search COMMAND...
// Stops a command in each of its system calls, and checks the stack that a search finds without
// registers against the one that the registers give.
#include "unwind/search.h"

#include "base/map.h"
#include "target/proc.h"
#include "tracee.h"

#include <signal.h>
#include <sys/ptrace.h>

enum { SHOWN_MAX = 12, BELOW = 32 << 10, ROUNDS_MAX = 8 };

static struct tracee tracee;
static struct usp_frame frames[DEPTH_MAX];
static struct usp_walk found = { .frames = frames, .capacity = DEPTH_MAX };
static struct usp_map shown;
static unsigned long whole, leafless, partial, none, wrong;

static void show(const char *verdict, const struct usp_search *search)
{
	if (usp_map_put(&shown, tracee.walk.frames[1].pc + *verdict)->number++)
		return;
	printf("%s from %zu of %zu:", verdict, search->first_proved, found.count);
	for (size_t i = 0; i < found.count && i < SHOWN_MAX; i++)
		print_address(tracee.space, found.frames[i].pc);
	printf("\n  the stack is:");
	for (size_t i = 0; i < tracee.walk.count && i < SHOWN_MAX; i++)
		print_address(tracee.space, tracee.walk.frames[i].pc);
	printf("\n");
}

static void judge(const struct usp_search *search)
{
	const struct usp_walk *truth = &tracee.walk;
	size_t count = found.count - search->first_proved;
	bool agrees = count <= truth->count;
	for (size_t i = 1; agrees && i <= count; i++) {
		const struct usp_frame *ours = &found.frames[found.count - i];
		const struct usp_frame *real = &truth->frames[truth->count - i];
		// The leaf is known by its function alone.
		agrees =
			ours->interrupted ? ours->function == real->function : ours->pc == real->pc;
	}
	++*(!agrees			? &wrong
	    : count == truth->count	? &whole
	    : count + 1 == truth->count ? &leafless
	    : count			? &partial
					: &none);
	if (!agrees || count + 1 < truth->count)
		show(agrees ? "stops" : "differs", search);
}

static void search_stack(void)
{
	const struct usp_frame *root = &tracee.walk.frames[tracee.walk.count - 1];
	struct usp_memory *memory = &tracee.live.memory;
	uint64_t sp = tracee.walk.frames[0].sp;
	uint64_t low =
		usp_proc_lowest_used(tracee.pid, tracee.pid, sp - BELOW, sp - sp % getpagesize());
	size_t size = root->sp - low;
	USP_CLEANUP(usp_freep) uint8_t *stack = usp_alloc(size);
	if (!usp_memory_read(memory, low, stack, size))
		return;
	*memory = (struct usp_memory){ memory->read, memory->read_pieces, low, stack, size, 0 };
	const struct usp_unwind_request request = {
		.arch = usp_arch_host(), .space = tracee.space, .memory = memory, .in_hold = true
	};
	// A hold does only so much, and leaves the rest to the next.
	struct usp_search search;
	for (int round = 0; round < ROUNDS_MAX; round++) {
		search = (struct usp_search){ .root_pc = root->pc, .root_sp = root->sp };
		usp_unwind_search(tracee.unwinder, &request, &search, &found);
		for (size_t i = 0; i < USP_SEARCH_WANTED_MAX; i++)
			usp_unwind_learn(tracee.unwinder, tracee.space, search.wanted[i]);
		if (search.first_proved < found.count)
			break;
	}
	judge(&search);
	usp_unwind_note_calls(tracee.unwinder, &tracee.walk);
}

int main(USP_UNUSED int argc, char **argv)
{
	tracee_start(&tracee, argv + 1);
	for (long stop = SIGTRAP; stop;) {
		CHECK(ptrace(PTRACE_SYSCALL, tracee.pid, NULL, stop == SIGTRAP ? 0 : stop) == 0);
		if ((stop = tracee_wait(&tracee)) != SIGTRAP)
			continue;
		tracee_unwind(&tracee, &tracee.regs);
		if (tracee.walk.stop == USP_STOP_ROOT && tracee.walk.count > 1)
			search_stack();
	}
	printf("whole %lu leafless %lu partial %lu none %lu wrong %lu\n", whole, leafless, partial,
	       none, wrong);
	tracee_end(&tracee);
	return 0;
}
