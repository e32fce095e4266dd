#include "tracee.h"

#include "target/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

static void read_mappings(struct tracee *tracee)
{
	struct usp_buffer maps = { 0 };
	struct usp_mapping_report report = { .pid = tracee->pid, .tid = tracee->pid };
	CHECK(usp_proc_read(&maps, "/proc/%d/maps", tracee->pid));
	for (char *text = (char *)usp_buffer_text(&maps); usp_proc_next_mapping(&text, &report);) {
		struct usp_mapping mapping = usp_module_cache_resolve(tracee->modules, &report);
		usp_space_put(&tracee->space, &mapping);
	}
	usp_buffer_deinit(&maps);
}

void tracee_start(struct tracee *tracee, char **command)
{
	static const struct usp_module_search search;
	tracee->pid = fork();
	CHECK(tracee->pid >= 0);
	if (tracee->pid == 0) {
		dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
		ptrace(PTRACE_TRACEME, 0, NULL, NULL);
		execvp(command[0], command);
		_exit(127);
	}
	usp_remote_init(&tracee->remote, tracee->pid);
	CHECK_EQ(tracee_wait(tracee), SIGTRAP);
	CHECK(ptrace(PTRACE_SETOPTIONS, tracee->pid, NULL, PTRACE_O_EXITKILL) == 0);
	tracee->modules = usp_module_cache_create(&search);
	tracee->space = usp_space_create();
	tracee->unwinder = usp_unwinder_create();
	tracee->walk = (struct usp_walk){ .frames = tracee->frames, .capacity = DEPTH_MAX };
}

void tracee_end(struct tracee *tracee)
{
	if (tracee->pid) {
		kill(tracee->pid, SIGKILL);
		waitpid(tracee->pid, NULL, 0);
	}
	usp_unwinder_destroy(tracee->unwinder);
	usp_space_unref(tracee->space);
	usp_module_cache_destroy(tracee->modules);
	usp_remote_deinit(&tracee->remote);
}

static void read_registers(struct tracee *tracee)
{
	const struct usp_arch *arch = usp_arch_host();
	struct user_regs_struct r;
	CHECK(ptrace(PTRACE_GETREGSET, tracee->pid, NT_PRSTATUS,
		     &(struct iovec){ &r, sizeof(r) }) == 0);
#ifdef __aarch64__
	const void *words = &r;
#else
	const uint64_t words[] = { r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip,
				   r.r8,  r.r9,	 r.r10, r.r11, r.r12, r.r13, r.r14, r.r15 };
#endif
	CHECK(usp_regs_from_perf(arch, arch->perf_reg_mask, words, &tracee->regs));
}

int tracee_wait(struct tracee *tracee)
{
	int status;
	CHECK_EQ(waitpid(tracee->pid, &status, 0), tracee->pid);
	if (!WIFSTOPPED(status)) {
		CHECK_EQ(status, 0);
		return tracee->pid = 0;
	}
	read_registers(tracee);
	usp_live_init(&tracee->live, &tracee->remote, tracee->pid, 1 << 20);
	return WSTOPSIG(status);
}

void tracee_unwind(struct tracee *tracee, const struct usp_regs *regs)
{
	struct usp_unwind_request request = {
		.arch = usp_arch_host(),
		.space = tracee->space,
		.memory = &tracee->live.memory,
	};
	usp_unwind(tracee->unwinder, &request, regs, &tracee->walk);
	if (tracee->walk.stop != USP_STOP_UNMAPPED)
		return;
	read_mappings(tracee);
	request.space = tracee->space;
	usp_unwind(tracee->unwinder, &request, regs, &tracee->walk);
}

void print_address(const struct usp_space *space, uint64_t addr)
{
	const struct usp_mapping *mapping = usp_space_find(space, addr);
	if (mapping && mapping->module)
		printf(" %s+%#" PRIx64, usp_basename(mapping->module->path), addr - mapping->bias);
	else
		printf(" %#" PRIx64, addr);
}
