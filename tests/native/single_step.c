// single_step [--only-sp | --save FILE] COMMAND...
// Runs a command one instruction at a time from its entry point, notes each call and return, and
// checks the unwinder against those notes at every instruction. With --only-sp the unwinder gets
// no register but pc and sp. --save writes some of the stops as samples, for replay.c.
#include "base/map.h"
#include "target/proc.h"
#include "tracee.h"

#include <signal.h>
#include <sys/ptrace.h>

enum { SHOWN_MAX = 12 };

struct call {
	uint64_t return_pc, sp; // After the return.
};

static struct tracee tracee;
static const struct usp_arch *arch;
static USP_VECTOR(struct call) calls;
static struct usp_map seen; // Addresses that were shown or saved.
static unsigned long whole, truncated, wrong;

static uint64_t read_word(uint64_t addr)
{
	uint64_t word = 0;
	usp_memory_u64(&tracee.live.memory, addr, &word);
	return word;
}

static uint64_t entry_point(void)
{
	struct usp_buffer auxv = { 0 };
	CHECK(usp_proc_read(&auxv, "/proc/%d/auxv", tracee.pid));
	const Elf64_auxv_t *item = (const Elf64_auxv_t *)auxv.data;
	while (item->a_type != AT_ENTRY)
		item++;
	uint64_t entry = item->a_un.a_val;
	usp_buffer_deinit(&auxv);
	return entry;
}

// An undefined instruction stops it there without moving pc, on either architecture.
static void run_to_entry(void)
{
	uint64_t entry = entry_point(), code = read_word(entry);
	uint64_t undefined = arch == &usp_arch_x86_64 ? 0x0b0f : 0;
	CHECK(ptrace(PTRACE_POKETEXT, tracee.pid, entry, undefined) == 0);
	CHECK(ptrace(PTRACE_CONT, tracee.pid, NULL, NULL) == 0);
	CHECK_EQ(tracee_wait(&tracee), SIGILL);
	CHECK(ptrace(PTRACE_POKETEXT, tracee.pid, entry, code) == 0);
}

// What a call that has just been made would return to.
static struct call latest_call(void)
{
	uint64_t sp = tracee.regs.value[arch->sp_reg];
	if (arch == &usp_arch_arm64)
		return (struct call){ tracee.regs.value[USP_ARM64_LR], sp };
	return (struct call){ read_word(sp), sp + sizeof(uint64_t) };
}

static void note_step(const struct usp_regs *before, bool entered_handler)
{
	uint64_t pc = tracee.regs.pc, sp = tracee.regs.value[arch->sp_reg];
	struct call call = latest_call();
	if (entered_handler) {
		*usp_vector_add(&calls) = (struct call){ before->pc, before->value[arch->sp_reg] };
		*usp_vector_add(&calls) = call;
		return;
	}
	uint64_t call_size = call.return_pc - before->pc;
	if (call.sp == before->value[arch->sp_reg] && call.return_pc != pc &&
	    (arch == &usp_arch_arm64 ? call_size == 4 : call_size - 2 < 7)) {
		*usp_vector_add(&calls) = call;
		return;
	}
	if (calls.count && calls.items[calls.count - 1].return_pc == pc &&
	    calls.items[calls.count - 1].sp == sp)
		calls.count--;
}

static bool is_new(uint64_t pc)
{
	return !usp_map_put(&seen, pc)->number++;
}

static void judge(void)
{
	const struct usp_walk *walk = &tracee.walk;
	bool agrees = walk->count <= calls.count + 1;
	for (size_t i = 1; agrees && i < walk->count; i++)
		agrees = walk->frames[i].pc == calls.items[calls.count - i].return_pc;
	if (agrees && walk->stop == USP_STOP_ROOT && walk->count == calls.count + 1) {
		whole++;
		return;
	}
	bool is_wrong = !agrees || walk->stop == USP_STOP_ROOT;
	++*(is_wrong ? &wrong : &truncated);
	if (seen.count >= SHOWN_MAX || !is_new(walk->frames[is_wrong ? 0 : walk->count - 1].pc))
		return;
	printf("%s (%s):", is_wrong ? "differs" : "stops", usp_stop_text(walk->stop));
	for (size_t i = 0; i < walk->count; i++)
		print_address(tracee.space, walk->frames[i].pc);
	printf("\n  the callers are:");
	for (size_t i = calls.count; i--;)
		print_address(tracee.space, calls.items[i].return_pc);
	printf("\n");
}

static void save(FILE *file, uint64_t stack_top)
{
	uint64_t sp = tracee.regs.value[arch->sp_reg];
	struct saved_sample sample = { .caller_count = calls.count, .stack_size = stack_top - sp };
	USP_CLEANUP(usp_freep) void *stack = usp_alloc(sample.stack_size + 1);
	memcpy(sample.perf_regs, tracee.regs.value, sizeof(tracee.regs.value));
	sample.perf_regs[USP_REG_COUNT] = tracee.regs.pc;
	CHECK(usp_memory_read(&tracee.live.memory, sp, stack, sample.stack_size));
	fwrite(&sample, sizeof(sample), 1, file);
	for (size_t i = calls.count; i--;)
		fwrite(&calls.items[i].return_pc, sizeof(uint64_t), 1, file);
	fwrite(stack, 1, sample.stack_size, file);
}

int main(USP_UNUSED int argc, char **argv)
{
	bool only_sp = strcmp(argv[1], "--only-sp") == 0;
	USP_CLEANUP(usp_fclosep)
	FILE *samples = strcmp(argv[1], "--save") == 0 ? fopen(argv[2], "w") : NULL;
	arch = usp_arch_host();
	tracee_start(&tracee, argv + 1 + only_sp + 2 * !!samples);
	run_to_entry();
	uint64_t stack_top = tracee.regs.value[arch->sp_reg];
	for (long stop = SIGTRAP; stop;) {
		struct usp_regs before = tracee.regs;
		long signal = stop == SIGTRAP ? 0 : stop;
		if (only_sp)
			before.known = UINT32_C(1) << arch->sp_reg;
		if (!samples) {
			tracee_unwind(&tracee, &before);
			judge();
		} else if (is_new(before.pc)) {
			save(samples, stack_top);
		}
		CHECK(ptrace(PTRACE_SINGLESTEP, tracee.pid, NULL, signal) == 0);
		stop = tracee_wait(&tracee);
		if (stop)
			note_step(&before, signal);
	}
	printf("whole %lu truncated %lu wrong %lu\n", whole, truncated, wrong);
	tracee_end(&tracee);
	return 0;
}
