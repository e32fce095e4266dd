#include "../../collector/perf/hold.h"
#include "base/clock.h"
#include "check.h"
#include "target/system_calls.h"

#include <sys/syscall.h>

static void test_the_waiver_is_bounded(void)
{
	const struct usp_promptness promptness = { .ceiling_ns = 200 * USP_US };
	const uint64_t sample_ns = USP_SECOND, throttled_ns = 50 * USP_MS;
	CHECK(usp_promptness_may_waive(&promptness, sample_ns, sample_ns + 500 * USP_US, 0));
	CHECK(!usp_promptness_may_waive(&promptness, sample_ns, sample_ns + throttled_ns, 0));
	CHECK(!usp_promptness_may_waive(&promptness, sample_ns, sample_ns + 500 * USP_US,
					sample_ns + 400 * USP_US));
}

static void test_blocked_calls_are_parsed(void)
{
	struct usp_blocked_call call;
	CHECK(usp_blocked_call_parse("7 0x5 0x1 0x2 0x3 0x4 0x6 0x7ffd10 0x40102a\n", &call));
	CHECK_EQ(call.number, 7);
	CHECK_EQ(call.first_argument, 5);
	CHECK_EQ(call.sp, 0x7ffd10);
	CHECK_EQ(call.pc, 0x40102a);
	CHECK(usp_blocked_call_parse("-1 0x7ffd10 0x40102a\n", &call) && call.number == -1);
	CHECK(!usp_blocked_call_parse("running\n", &call));
	CHECK(!usp_blocked_call_parse("-1 0x0 0x0\n", &call));
	CHECK(!usp_blocked_call_parse("", &call));
}

static void test_no_unknown_call_is_taken_for_harmless(void)
{
	CHECK_EQ(usp_call_effect_of(SYS_futex), USP_CALL_UNHARMED);
	CHECK_EQ(usp_call_effect_of(SYS_ioctl), USP_CALL_UNKNOWN);
	CHECK_EQ(usp_call_effect_of(-1), USP_CALL_UNKNOWN);
}

int main(void)
{
	test_the_waiver_is_bounded();
	test_blocked_calls_are_parsed();
	test_no_unknown_call_is_taken_for_harmless();
	return 0;
}
