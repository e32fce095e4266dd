#include "../../collector/pipeline.h"
#include "check.h"
#include "profile/timeline.h"

enum { SAMPLES = 20000, WORKERS = 3, DROPPED_PID = 3 };

struct ledger {
	uint64_t written, lost, last_ns;
};

static void check_moment(void *context, const struct usp_moment *moment)
{
	struct ledger *ledger = context;
	CHECK(moment->time_ns >= ledger->last_ns);
	ledger->last_ns = moment->time_ns;
}

static void close_period(struct usp_pipeline *pipeline, uint64_t time_ns, struct ledger *ledger)
{
	struct usp_tally *tally;
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	struct usp_symbolizer *symbolizer = usp_symbolizer_create(NULL, 0);
	CHECK_OK(usp_pipeline_restart(pipeline, time_ns, &tally));
	CHECK_OK(usp_tally_export(tally, symbolizer, USP_DETAIL_NAMES, &profile));
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++)
		ledger->written += usp_profile_sample(profile, id).values[0];
	ledger->lost += profile->counts.lost;
	ledger->last_ns = 0;
	CHECK_OK(usp_timeline_each(profile->timeline, check_moment, ledger));
	usp_tally_destroy(tally);
	usp_symbolizer_destroy(symbolizer);
}

// Taken equals written plus lost plus filtered, wherever periods and batches happen to end.
static void test_every_sample_is_accounted_for(const struct usp_profile_settings *settings,
					       uint64_t seed)
{
	struct usp_pipeline *pipeline;
	struct usp_plan *plan = usp_plan_create(1, "program", NULL);
	struct ledger ledger = { 0 };
	uint64_t kept = 0, lost = 0, dropped = 0;
	CHECK_OK(usp_pipeline_create(settings, WORKERS, 1, &pipeline));
	for (uint64_t time_ns = 1; time_ns <= SAMPLES; time_ns++) {
		uint64_t dice = check_random(&seed) % 2000, chain[] = { dice % 7, dice % 11 };
		const struct usp_sample draft = {
			.time_ns = time_ns,
			.pid = 1 + dice % 4,
			.count = 1 + dice % 3,
			.kernel_chain = usp_cursor_of(chain, dice % 2 ? 0 : sizeof(chain)),
			.plan = plan,
		};
		if (dice < 100) {
			usp_pipeline_count_lost(pipeline, dice % USP_LOSS_COUNT, 1);
			lost++;
		} else {
			*(draft.pid == DROPPED_PID ? &dropped : &kept) += draft.count;
			usp_pipeline_submit(pipeline, usp_sample_create(&draft));
		}
		if (dice == 500)
			close_period(pipeline, time_ns, &ledger);
		else if (dice % 97 == 0)
			usp_pipeline_flush(pipeline);
	}
	close_period(pipeline, SAMPLES, &ledger);
	struct usp_totals totals = usp_pipeline_totals(pipeline);
	CHECK_EQ(ledger.written, kept);
	CHECK_EQ(ledger.lost, lost);
	CHECK_EQ(totals.samples, kept);
	CHECK_EQ(totals.filtered, dropped);
	CHECK_EQ(usp_totals_lost(&totals), lost);
	usp_pipeline_destroy(pipeline);
	usp_plan_unref(plan);
	CHECK_EQ(usp_sample_bytes_in_use(), 0);
}

static void
test_unverified_sample_keeps_its_threads_name(const struct usp_profile_settings *settings)
{
	struct usp_tally *tally;
	struct usp_sample sample = { .pid = 1,
				     .tid = 2,
				     .arch = &usp_arch_x86_64,
				     .plan = usp_plan_create(1, "python3", NULL) };
	const struct usp_places none = { 0 };
	CHECK_OK(usp_tally_create(settings, 1, &tally));
	usp_tally_add(tally, &sample, &(struct usp_resolved){ .thread_name = "worker" }, &none);
	usp_tally_add(tally, &sample, &(struct usp_resolved){ .doubt = USP_DOUBT_RAN_ON }, &none);
	CHECK_EQ(usp_intern_count(&tally->label_sets), 1);
	// A thread that has left its interpreter has the kernel's name again.
	usp_tally_add(tally, &sample, &(struct usp_resolved){ 0 }, &none);
	CHECK_EQ(usp_intern_count(&tally->label_sets), 2);
	usp_tally_destroy(tally);
	usp_plan_unref(sample.plan);
}

int main(void)
{
	struct usp_sample_rule rule = { .key = "pid" };
	CHECK(regcomp(&rule.pattern, "^3$", REG_NOSUB) == 0);
	const struct usp_profile_settings settings = {
		.stacks.max_depth = 8,
		.value_name = "cpu",
		.value_unit = "nanoseconds",
		.timeline = true,
		.rules = &rule,
		.rule_count = 1,
	};
	test_every_sample_is_accounted_for(&settings, 1);
	test_unverified_sample_keeps_its_threads_name(&settings);
	regfree(&rule.pattern);
	return 0;
}
