// against_libunwind STOPS COMMAND...
// Stops a command at random moments, and compares unspool's frames with libunwind-ptrace's.
// Prints a count for each outcome, and the stacks of any disagreement that has no explanation.
#include "tracee.h"

#include <libunwind-ptrace.h>
#include <signal.h>
#include <sys/ptrace.h>

enum outcome {
	SAME,
	// libunwind-ptrace has only the CFI in files, which the vDSO's is not. Without any it tries
	// the frame pointer or gives up, so its frames count only up to the first such function.
	NO_CFI,
	UNEXPLAINED,
	OUTCOME_COUNT,
};

static struct tracee tracee;
static USP_VECTOR(uint64_t) their_pcs;

static void ask_libunwind(unw_addr_space_t space, void *context)
{
	unw_cursor_t cursor;
	CHECK(unw_init_remote(&cursor, space, context) == 0);
	their_pcs.count = 0;
	do {
		unw_word_t pc;
		unw_get_reg(&cursor, UNW_REG_IP, &pc);
		*usp_vector_add(&their_pcs) = pc;
	} while (their_pcs.count < DEPTH_MAX && unw_step(&cursor) > 0);
}

static bool has_cfi_in_file(const struct usp_frame *frame)
{
	uint64_t start, end;
	return frame->mapping && frame->mapping->module && frame->mapping->module->path[0] == '/' &&
	       usp_unwind_function(frame->mapping->module,
				   usp_frame_address(frame) - frame->mapping->bias, &start, &end);
}

static enum outcome compare(void)
{
	const struct usp_walk *walk = &tracee.walk;
	size_t common = 0;
	while (common < walk->count && common < their_pcs.count &&
	       walk->frames[common].pc == their_pcs.items[common])
		common++;
	if (walk->stop == USP_STOP_ROOT && common == walk->count && common == their_pcs.count)
		return SAME;
	for (size_t i = 0; walk->stop == USP_STOP_ROOT && i < common; i++) {
		if (!has_cfi_in_file(&walk->frames[i]))
			return NO_CFI;
	}
	printf("unspool (%s):", usp_stop_text(walk->stop));
	for (size_t i = 0; i < walk->count; i++)
		print_address(tracee.space, walk->frames[i].pc);
	printf("\nlibunwind:");
	usp_vector_each (pc, &their_pcs)
		print_address(tracee.space, *pc);
	printf("\n");
	return UNEXPLAINED;
}

// False once the command has ended.
static bool run_a_while(uint64_t *seed)
{
	CHECK(ptrace(PTRACE_CONT, tracee.pid, NULL, NULL) == 0);
	usleep(check_random(seed) % 500);
	kill(tracee.pid, SIGURG);
	for (long signal; (signal = tracee_wait(&tracee)) != SIGURG;) {
		if (!signal)
			return false;
		CHECK(ptrace(PTRACE_CONT, tracee.pid, NULL, signal) == 0);
	}
	return true;
}

int main(USP_UNUSED int argc, char **argv)
{
	unsigned counts[OUTCOME_COUNT] = { 0 };
	uint64_t seed = 1;
	for (long left = atol(argv[1]); left > 0;) {
		tracee_start(&tracee, argv + 2);
		unw_addr_space_t space = unw_create_addr_space(&_UPT_accessors, 0);
		void *context = _UPT_create(tracee.pid);
		unw_set_caching_policy(space, UNW_CACHE_GLOBAL);
		for (; left > 0 && run_a_while(&seed); left--) {
			tracee_unwind(&tracee, &tracee.regs);
			ask_libunwind(space, context);
			counts[compare()]++;
		}
		_UPT_destroy(context);
		unw_destroy_addr_space(space);
		tracee_end(&tracee);
	}
	printf("same %u no_cfi %u unexplained %u\n", counts[SAME], counts[NO_CFI],
	       counts[UNEXPLAINED]);
	return 0;
}
