#include "waiter.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/feature.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <sys/prctl.h>

struct usp_waiter {
	struct pollfd *fds;
	size_t count;
	uint64_t slack_ns;
	bool uses_ring;
	struct io_uring ring;
};

static void fall_back(struct usp_waiter *waiter, int code)
{
	if (waiter->uses_ring)
		io_uring_queue_exit(&waiter->ring);
	waiter->uses_ring = false;
	char scratch[128];
	usp_notice("io_uring is not available (%s); waiting with poll, at about the same cost",
		   strerror_r(code, scratch, sizeof(scratch)));
}

static void arm(struct usp_waiter *waiter, size_t index)
{
	// Each descriptor has one request, and the ring has room for them all.
	struct io_uring_sqe *request = io_uring_get_sqe(&waiter->ring);
	io_uring_prep_poll_multishot(request, waiter->fds[index].fd, POLLIN);
	// A flag that no kernel knows draws the answer that an old one gives to multishot.
	if (usp_feature_disabled("multishot_poll"))
		request->len |= UINT32_C(1) << 31;
	io_uring_sqe_set_data64(request, index);
}

static int open_ring(struct usp_waiter *waiter)
{
	if (usp_feature_disabled("io_uring"))
		return -ENOSYS;
	// Since Linux 6.1 the completion's work can wait for its thread, which spares an interrupt.
	int result = io_uring_queue_init(waiter->count + 1, &waiter->ring,
					 IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
	if (result == -EINVAL)
		result = io_uring_queue_init(waiter->count + 1, &waiter->ring, 0);
	waiter->uses_ring = result == 0;
	// Without it, a timeout would be a request of its own. It is older than multishot poll.
	if (result == 0 && !(waiter->ring.features & IORING_FEAT_EXT_ARG))
		return -ENOSYS;
	return result;
}

struct usp_waiter *usp_waiter_create(const int *fds, size_t count, bool may_lock_memory)
{
	struct usp_waiter *waiter = usp_zalloc(1, sizeof(*waiter));
	waiter->fds = usp_zalloc(count + 1, sizeof(*waiter->fds));
	waiter->count = count;
	for (size_t i = 0; i < count; i++)
		waiter->fds[i] = (struct pollfd){ .fd = fds[i], .events = POLLIN };
	if (!may_lock_memory)
		return waiter;
	int result = open_ring(waiter);
	for (size_t i = 0; result == 0 && i < count; i++)
		arm(waiter, i);
	if (result == 0)
		result = io_uring_submit(&waiter->ring);
	if (result < 0)
		fall_back(waiter, -result);
	return waiter;
}

void usp_waiter_destroy(struct usp_waiter *waiter)
{
	if (!waiter)
		return;
	if (waiter->uses_ring)
		io_uring_queue_exit(&waiter->ring);
	free(waiter->fds);
	free(waiter);
}

// Both return 0, or the errno for which to give io_uring up.
static int take_completions(struct usp_waiter *waiter)
{
	struct io_uring_cqe *completion;
	unsigned head, seen = 0;
	io_uring_for_each_cqe (&waiter->ring, head, completion) {
		// A kernel without multishot poll says so here.
		if (completion->res < 0 && completion->res != -ECANCELED)
			return -completion->res;
		if (!(completion->flags & IORING_CQE_F_MORE))
			arm(waiter, completion->user_data);
		seen++;
	}
	io_uring_cq_advance(&waiter->ring, seen);
	return 0;
}

static int wait_in_ring(struct usp_waiter *waiter, const struct timespec *timeout)
{
	struct __kernel_timespec limit = { timeout ? timeout->tv_sec : 0,
					   timeout ? timeout->tv_nsec : 0 };
	struct io_uring_cqe *completion;
	int result = io_uring_submit_and_wait_timeout(&waiter->ring, &completion, 1,
						      timeout ? &limit : NULL, NULL);
	if (result < 0 && result != -ETIME && result != -EINTR && result != -EBUSY &&
	    result != -EAGAIN)
		return -result;
	return take_completions(waiter);
}

void usp_waiter_wait(struct usp_waiter *waiter, uint64_t deadline_ns)
{
	struct timespec left, *timeout = NULL;
	if (deadline_ns != UINT64_MAX) {
		uint64_t now_ns = usp_now_ns();
		left = usp_timespec(deadline_ns - USP_MIN(deadline_ns, now_ns));
		timeout = &left;
	}
	if (!waiter->uses_ring) {
		ppoll(waiter->fds, waiter->count, timeout, NULL);
		return;
	}
	int code = wait_in_ring(waiter, timeout);
	if (code)
		fall_back(waiter, code);
}

// A timeout of io_uring's has no slack, so this waits with poll.
void usp_waiter_wait_between(struct usp_waiter *waiter, size_t count, uint64_t from_ns,
			     uint64_t until_ns)
{
	uint64_t slack_ns = USP_MAX(until_ns - from_ns, 1);
	if (slack_ns != waiter->slack_ns)
		prctl(PR_SET_TIMERSLACK, slack_ns);
	waiter->slack_ns = slack_ns;
	// Unless its work is deferred, the ring takes a descriptor's event before poll can see it.
	bool watches_ring = waiter->uses_ring && !(waiter->ring.flags & IORING_SETUP_DEFER_TASKRUN);
	const struct pollfd displaced = waiter->fds[count];
	waiter->fds[count] = (struct pollfd){ .fd = waiter->ring.ring_fd, .events = POLLIN };
	const uint64_t now_ns = usp_now_ns();
	// With no time at all, poll would not sleep.
	const struct timespec timeout = usp_timespec(1 + from_ns - USP_MIN(from_ns, now_ns));
	ppoll(waiter->fds, count + watches_ring, &timeout, NULL);
	waiter->fds[count] = displaced;
	int code = watches_ring ? take_completions(waiter) : 0;
	if (code)
		fall_back(waiter, code);
}
