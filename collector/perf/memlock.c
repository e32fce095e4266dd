#include "memlock.h"

#include "base/feature.h"
#include "events_private.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

// Reserved, so no account has it.
#define SPARE_UID ((uid_t)-2)

enum {
	DEFAULT_ALLOWANCE_KIB = 516,
	PAGES_PER_SEND = 2,
	PAGES_PER_WAITER = 3,
	LIMIT_PER_WAITERS = 16,
	// Half of the old default of 64 KiB would not hold the smallest rings of two CPUs.
	LEAST_SHARE = 40 << 10,
};

static uint64_t limit_of(pid_t pid)
{
	struct rlimit limit;
	return prlimit(pid, RLIMIT_MEMLOCK, NULL, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY
		       ? limit.rlim_cur
		       : UINT64_MAX;
}

// The target's may be lower than ours. One that allows nothing cannot be used up.
static uint64_t limit_to_respect(pid_t pid)
{
	const uint64_t least = (uint64_t)PAGES_PER_SEND * getpagesize();
	const uint64_t own = limit_of(0), target = pid ? limit_of(pid) : own;
	return USP_MIN(own < least ? UINT64_MAX : own, target < least ? UINT64_MAX : target);
}

// Nothing shows the user's sum, but a send is checked against it before the kernel finds that the
// socket has no peer. So this sends nothing. Returns an errno.
static int try_send(int socket, uint64_t limit)
{
	struct rlimit old;
	if (getrlimit(RLIMIT_MEMLOCK, &old) != 0 ||
	    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, old.rlim_max }) != 0)
		return errno;
	const int code =
		send(socket, "", 1, MSG_ZEROCOPY | MSG_NOSIGNAL | MSG_DONTWAIT) ? errno : 0;
	setrlimit(RLIMIT_MEMLOCK, &old);
	return code;
}

static bool uses_more_than(int socket, uint64_t bytes)
{
	return try_send(socket, bytes + (uint64_t)PAGES_PER_SEND * getpagesize()) == ENOBUFS;
}

// -1 if sends tell nothing here.
static int open_socket(void)
{
	const int on = 1;
	const int fd = usp_feature_disabled("zerocopy")
			       ? -1
			       : socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof(on)) == 0 &&
	    try_send(fd, 0) == ENOBUFS)
		return fd;
	usp_closep(&fd);
	return -1;
}

// Nearly `limit` if it is more.
static uint64_t measure_use(int socket, uint64_t limit)
{
	const uint64_t page = getpagesize();
	uint64_t low = 0, high = limit / page - PAGES_PER_SEND;
	while (low < high) {
		const uint64_t middle = (low + high) / 2;
		if (uses_more_than(socket, middle * page))
			low = middle + 1;
		else
			high = middle;
	}
	return low * page;
}

// A kernel that counts rings apart shows the same sum with one as without. Another process may
// change the sum at any moment, so it takes two such trials.
static bool counts_rings_apart(struct usp_memlock *memlock, uint64_t limit)
{
	const struct perf_event_attr attr = usp_perf_dummy_attr();
	for (int tries = 0, passed = 0; tries < 4; tries++) {
		struct usp_ring ring = { 0 };
		memlock->in_use = measure_use(memlock->socket, limit);
		const int fd = usp_perf_open(&attr, 0, -1, 0);
		if (fd < 0 || usp_ring_init(&ring, fd, 0) != 0)
			return false;
		const bool is_same = !uses_more_than(memlock->socket, memlock->in_use);
		usp_ring_deinit(&ring);
		passed = is_same ? passed + 1 : 0;
		if (passed == 2)
			return true;
	}
	return false;
}

static bool set_real_uid(uid_t uid)
{
	// The C library would change that of every thread.
	return !usp_feature_disabled("setresuid") && syscall(SYS_setresuid, uid, -1L, -1L) == 0;
}

static uint64_t share_of(uint64_t limit)
{
	return USP_MAX(limit / 2 - getpagesize(), USP_MIN((uint64_t)LEAST_SHARE, limit * 2 / 3));
}

void usp_memlock_init(struct usp_memlock *memlock, const struct usp_session_options *options)
{
	long kib;
	if (!usp_proc_number("/proc/sys/kernel/perf_event_mlock_kb", &kib))
		kib = DEFAULT_ALLOWANCE_KIB;
	*memlock = (struct usp_memlock){
		.perf_allowance = (uint64_t)kib * 1024 * sysconf(_SC_NPROCESSORS_ONLN),
		.own_limit = geteuid() == 0 ? UINT64_MAX : limit_of(0),
		.socket = -1,
	};
	// Rings are charged to the real user. Root's processes in containers have a limit too.
	memlock->has_other_uid = getuid() == 0 && geteuid() == 0 && set_real_uid(SPARE_UID);
	const uint64_t limit = limit_to_respect(options->pid);
	// The kernel adds no more than the allowance to the sum.
	if (memlock->has_other_uid || options->locked_bytes || limit == UINT64_MAX ||
	    memlock->perf_allowance <= share_of(limit))
		return;
	memlock->socket = open_socket();
	if (memlock->socket < 0 || !counts_rings_apart(memlock, limit))
		memlock->shared_limit = limit;
}

void usp_memlock_deinit(const struct usp_memlock *memlock)
{
	usp_closep(&memlock->socket);
	if (memlock->has_other_uid)
		set_real_uid(0);
}

uint64_t usp_memlock_room(const struct usp_memlock *memlock)
{
	const uint64_t share = share_of(memlock->shared_limit);
	return share - USP_MIN(share, memlock->in_use);
}

bool usp_memlock_is_overdrawn(const struct usp_memlock *memlock)
{
	return memlock->shared_limit && memlock->socket >= 0 &&
	       uses_more_than(memlock->socket, share_of(memlock->shared_limit));
}

bool usp_memlock_has_room_for_waiters(const struct usp_session_options *options, size_t count)
{
	const uint64_t limit = USP_MIN(limit_of(0), limit_to_respect(options->pid));
	return count * USP_MAX(options->sharers, 1) * PAGES_PER_WAITER * getpagesize() <=
	       limit / LIMIT_PER_WAITERS;
}
