#include "watchlist.h"

#include "base/feature.h"
#include "task_files.h"

#include <sys/syscall.h>

enum {
	// Nothing else is mapped this close below a process's first stack.
	FIRST_STACK_SIZE = 16 << 20,
	MAX_SEARCHED_SIZE = 4 << 20,
};

void usp_watchlist_init(struct usp_watchlist *list)
{
	*list = (struct usp_watchlist){ 0 };
	pthread_mutex_init(&list->lock, NULL);
}

void usp_watchlist_deinit(struct usp_watchlist *list)
{
	pthread_mutex_destroy(&list->lock);
	free(list->threads.items);
}

void usp_watchlist_publish(struct usp_watchlist *list, struct usp_watched_threads *threads)
{
	pthread_mutex_lock(&list->lock);
	const struct usp_watched_threads old = list->threads;
	list->threads = *threads;
	pthread_mutex_unlock(&list->lock);
	*threads = old;
}

void usp_watchlist_copy(struct usp_watchlist *list, struct usp_watched_threads *ret)
{
	ret->count = 0;
	pthread_mutex_lock(&list->lock);
	usp_vector_each (thread, &list->threads)
		*usp_vector_add(ret) = *thread;
	pthread_mutex_unlock(&list->lock);
}

// Go makes its system calls on the stacks of its goroutines.
static bool has_go(const struct usp_space *space)
{
	uint64_t elf_vaddr, size;
	usp_space_each (mapping, space)
		if (mapping->module &&
		    usp_module_section(mapping->module, ".gopclntab", &elf_vaddr, &size))
			return true;
	return false;
}

struct usp_stack_bounds usp_watched_find_stack(const struct usp_plan *plan, pid_t tid,
					       const struct usp_proc_stat *stat)
{
	const struct usp_stack_bounds none = { 0 };
	const pid_t pid = plan->image->remote.pid;
	uint64_t head = 0, start = 0;
	size_t size;
	if (has_go(plan->space))
		return none;
	// glibc keeps the head of a thread's robust list at the top of its stack. The first thread
	// of a process has such a stack if a thread forked it.
	if ((tid != pid || stat->was_only_forked) &&
	    (usp_feature_disabled("robust_list") ||
	     syscall(SYS_get_robust_list, tid, &head, &size)))
		return none;
	if (head && (start = usp_proc_guarded_start(pid, tid, head)))
		return (struct usp_stack_bounds){ .low = start, .high = head };
	if (tid != pid || stat->stack_addr < FIRST_STACK_SIZE)
		return none;
	return (struct usp_stack_bounds){ .low = stat->stack_addr - FIRST_STACK_SIZE,
					  .high = stat->stack_addr };
}

struct usp_stack_bounds usp_watched_stack_in_use(const struct usp_watched *thread)
{
	const struct usp_stack_bounds none = { 0 };
	const uint64_t page_size = getpagesize(), high = thread->stack.high;
	const uint64_t top_page = high - high % page_size;
	if (!high)
		return none;
	struct usp_stack_bounds used = {
		.low = usp_proc_lowest_used(thread->pid, thread->tid, thread->stack.low, top_page),
		.high = high,
	};
	if (used.low && high - used.low > MAX_SEARCHED_SIZE) {
		used.far_page = used.low;
		used.low = usp_proc_lowest_used(thread->pid, thread->tid, used.low + page_size,
						top_page);
	}
	return high - used.low > MAX_SEARCHED_SIZE ? none : used;
}

uint64_t usp_watched_code_kib(const char *status)
{
	uint64_t program_kib, libraries_kib;
	usp_task_text_number(status, "\nVmExe:", 10, &program_kib);
	usp_task_text_number(status, "\nVmLib:", 10, &libraries_kib);
	return program_kib + libraries_kib;
}
