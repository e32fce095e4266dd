#include "replay.h"

#include "base/clock.h"
#include "events.h"

#include <inttypes.h>

#define TRIM_PERIOD_NS (10 * USP_SECOND)
// Far above any real period; damaged ones must not overflow a sum.
#define MAX_WEIGHT (UINT64_C(1) << 40)
#define BYTES_PER_WORKER (UINT64_C(128) << 20)
#define MISC_LOST_TO_FILTER (1U << 15)

// A record about a process, with the text that it points to.
struct kept_record {
	struct usp_record record;
	char text[];
};

static void deliver(void *context, const struct usp_round_entry *entry)
{
	struct usp_replay *replay = context;
	replay->delivered_ns = entry->time_ns;
	if (entry->is_sample) {
		struct usp_sample *sample = entry->item;
		usp_tracker_attribute(replay->tracker, sample);
		replay->unmapped_count +=
			!sample->plan->space->count && !usp_cursor_left(&sample->kernel_chain);
		if (!sample->arch)
			sample = usp_chain_judge(&replay->judge, sample);
		usp_pipeline_submit(replay->pipeline, sample);
		return;
	}
	USP_CLEANUP(usp_freep) struct kept_record *kept = entry->item;
	usp_tracker_apply(replay->tracker, &kept->record);
	usp_tracker_advance(replay->tracker, entry->time_ns);
	if (entry->time_ns >= replay->next_trim_ns) {
		usp_tracker_trim(replay->tracker);
		replay->next_trim_ns = entry->time_ns + TRIM_PERIOD_NS;
	}
}

// At first most addresses are new, and workers would only queue for each file's unwind tables.
static size_t count_workers(const struct usp_replay *replay)
{
	uint64_t size = replay->header.plain_records_size;
	return size ? USP_MIN(replay->options->worker_count, size / BYTES_PER_WORKER + 1)
		    : replay->options->worker_count;
}

static struct usp_error *start(struct usp_replay *replay)
{
	const struct usp_perf_data_settings *options = replay->options;
	struct usp_error *error =
		usp_perf_events_choose(&replay->header, options->event, &replay->event);
	if (error)
		return error;
	const struct usp_perf_event *event = &replay->header.events.items[replay->event];
	bool is_clock = usp_perf_event_is_clock(event);
	replay->value_name = usp_strdup(is_clock ? "cpu" : event->name);
	replay->host = (struct usp_fixed_label){ "host", usp_strdup(replay->header.host ?: "") };
	replay->settings = (struct usp_profile_settings){
		.stacks = { options->method, options->max_depth ?: USP_DEFAULT_MAX_DEPTH },
		.search = options->search,
		.value_name = replay->value_name,
		.value_unit = is_clock ? "nanoseconds" : "count",
		.period = !event->attr.freq ? event->attr.sample_period : 0,
		.timeline = options->timeline,
		.labels = &replay->host,
		.label_count = *replay->host.value != '\0',
	};
	if (is_clock && event->attr.freq && event->attr.sample_freq)
		replay->settings.period = USP_SECOND / event->attr.sample_freq;
	replay->settings.search.offline = true;
	replay->origin.header = &replay->header;
	replay->tracker = usp_tracker_create(&replay->settings.search);
	usp_tracker_note_thread(replay->tracker, 0, 0, "swapper",
				0); // The idle task has no record.
	replay->symbolizer = replay->judge.symbolizer =
		usp_symbolizer_create(options->search.debug_dirs, options->search.debug_dir_count);
	replay->rounds = (struct usp_rounds){ .deliver = deliver, .context = replay };
	return usp_pipeline_create(&replay->settings, count_workers(replay), 0, &replay->pipeline);
}

void usp_replay_deinit(struct usp_replay *replay)
{
	usp_rounds_finish(&replay->rounds);
	usp_pipeline_destroy(replay->pipeline);
	usp_chain_judge_deinit(&replay->judge);
	usp_symbolizer_destroy(replay->symbolizer);
	usp_tracker_destroy(replay->tracker);
	usp_perf_counters_deinit(&replay->counters);
	usp_perf_origin_deinit(&replay->origin);
	usp_perf_header_deinit(&replay->header);
	free(replay->value_name);
	free((char *)replay->host.value);
	free(replay->kernel_chain.items);
}

static bool is_in_mode(const struct usp_record *record, unsigned mode)
{
	return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == mode;
}

static struct usp_cursor move_kernel_chain(struct usp_replay *replay, struct usp_cursor chain)
{
	replay->kernel_chain.count = 0;
	for (uint64_t addr; usp_cursor_u64(&chain, &addr);)
		*usp_vector_add(&replay->kernel_chain) =
			usp_perf_origin_kernel_addr(&replay->origin, addr);
	return usp_cursor_of(replay->kernel_chain.items,
			     replay->kernel_chain.count * sizeof(uint64_t));
}

// With `--call-graph fp` on arm64, perf asks for that one register.
static void take_link_register(const struct usp_perf_event *event, const struct usp_record *record,
			       struct usp_regs *regs)
{
	uint64_t mask = event->attr.sample_regs_user, bit = UINT64_C(1) << USP_ARM64_LR, value;
	size_t offset = __builtin_popcountll(mask & (bit - 1)) * sizeof(value);
	if (mask & bit && usp_cursor_u64_at(record->sample.regs, offset, &value))
		usp_regs_set(regs, USP_ARM64_LR, value);
}

// Leaves in the draft the best stack that the record has: a slice, a chain, or one address.
static void choose_stack(struct usp_sample *draft, const struct usp_record *record)
{
	if (usp_cursor_left(&draft->user_chain) && !usp_cursor_left(&draft->slice)) {
		draft->arch = NULL;
		draft->is_32_bit = false;
	}
	bool in_kernel = is_in_mode(record, PERF_RECORD_MISC_KERNEL);
	struct usp_cursor *innermost = in_kernel ? &draft->kernel_chain : &draft->user_chain;
	if (!usp_cursor_left(innermost))
		*innermost = usp_cursor_of(&record->sample.ip, sizeof(record->sample.ip));
}

static void keep_sample(struct usp_replay *replay, const struct usp_perf_event *event,
			struct usp_record *record, uint64_t weight)
{
	const struct usp_arch *arch = usp_perf_event_arch(&replay->header, event);
	if (!arch && usp_cursor_left(&record->sample.stack) && !replay->has_foreign_stacks) {
		replay->has_foreign_stacks = true;
		usp_notice("%s: only stacks from x86_64 and arm64 can be unwound", replay->name);
	}
	if (!arch)
		record->sample.abi = PERF_SAMPLE_REGS_ABI_NONE;
	struct usp_sample draft;
	usp_sample_from_record(record, arch, event->attr.sample_regs_user, &draft);
	if (arch == &usp_arch_arm64)
		take_link_register(event, record, &draft.regs);
	draft.weight = USP_MIN(weight, MAX_WEIGHT);
	choose_stack(&draft, record);
	draft.kernel_chain = move_kernel_chain(replay, draft.kernel_chain);
	struct usp_sample *sample = usp_sample_create(&draft);
	usp_rounds_add(&replay->rounds, (struct usp_round_entry){ .time_ns = record->time_ns,
								  .size = sample->allocated_size,
								  .is_sample = true,
								  .item = sample });
}

// `text` is the member of `record` that points into the stream, or NULL.
static void keep_record(struct usp_replay *replay, struct usp_record *record, const char **text)
{
	size_t text_size = text ? strlen(*text) + 1 : 0,
	       size = sizeof(struct kept_record) + text_size;
	struct kept_record *kept = usp_alloc(size);
	if (text)
		*text = memcpy(kept->text, *text, text_size);
	kept->record = *record;
	usp_rounds_add(
		&replay->rounds,
		(struct usp_round_entry){ .time_ns = record->time_ns, .size = size, .item = kept });
}

static void take_mmap(struct usp_replay *replay, struct usp_record *record)
{
	if (is_in_mode(record, PERF_RECORD_MISC_KERNEL)) {
		usp_perf_origin_note_kernel(&replay->origin, &record->mmap.report);
	} else if (is_in_mode(record, PERF_RECORD_MISC_USER) && record->mmap.executable) {
		usp_perf_origin_identify(&replay->origin, record);
		keep_record(replay, record, &record->mmap.report.path);
	}
}

static void take_sample(struct usp_replay *replay, struct usp_perf_event *event,
			const struct usp_perf_record *raw, struct usp_record *record)
{
	if (!usp_perf_counters_start(&replay->counters, &event->attr, raw, record->tid)) {
		event->sample_count++;
		if (event->is_chosen)
			keep_sample(replay, event, record,
				    event->attr.sample_type & PERF_SAMPLE_PERIOD
					    ? record->sample.period
					    : replay->settings.period ?: 1);
		return;
	}
	uint64_t weight = 0;
	for (uint64_t id, count; usp_perf_counters_next(&replay->counters, &id, &count);) {
		struct usp_perf_event *member = usp_perf_header_event_with_id(&replay->header, id);
		if (member)
			member->sample_count++;
		if (member && member->is_chosen)
			weight = count;
	}
	if (weight)
		keep_sample(replay, event, record, weight);
}

static void take_parsed(struct usp_replay *replay, struct usp_perf_event *event,
			const struct usp_perf_record *raw, struct usp_record *record)
{
	// Where records have no time, the file's order is the best there is. Those that perf makes
	// up tell of what was there all along, though with --overwrite it writes them last.
	if (!(event->attr.sample_type & PERF_SAMPLE_TIME) ||
	    (!record->time_ns && !event->attr.sample_id_all))
		record->time_ns = replay->rounds.newest_ns;
	else if (!record->time_ns)
		record->time_ns = replay->delivered_ns;
	replay->last_time_ns = record->time_ns;
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		take_sample(replay, event, raw, record);
		break;
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		take_mmap(replay, record);
		break;
	case PERF_RECORD_COMM:
		keep_record(replay, record, &record->comm);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		// perf makes up a fork for what was running already, but it has since called exec.
		if (!(record->misc & PERF_RECORD_MISC_FORK_EXEC))
			keep_record(replay, record, NULL);
		break;
	case PERF_RECORD_LOST:
		replay->lost_records += record->lost;
		break;
	case PERF_RECORD_LOST_SAMPLES:
		if (event->is_chosen && !(record->misc & MISC_LOST_TO_FILTER))
			replay->lost_samples += record->lost;
		break;
	default:
		break;
	}
}

struct usp_error *usp_replay_take(struct usp_replay *replay, const struct usp_perf_record *record)
{
	if (record->type >= USP_PERF_RECORD_ATTR) {
		// A round in one part of a folder says nothing of the other parts.
		if (record->type == USP_PERF_RECORD_FINISHED_ROUND &&
		    !replay->header.is_folder_part)
			usp_rounds_end_round(&replay->rounds);
		usp_perf_header_take(&replay->header, *record);
		return NULL;
	}
	struct usp_error *error = replay->pipeline ? NULL : start(replay);
	if (error)
		return error;
	struct usp_perf_event *event = usp_perf_header_event(&replay->header, record);
	struct usp_record parsed;
	if (event && usp_record_parse(&event->attr, record->bytes, &parsed))
		take_parsed(replay, event, record, &parsed);
	else
		replay->malformed_count++;
	return NULL;
}

struct usp_error *usp_replay_finish(struct usp_replay *replay, struct usp_profile **ret)
{
	struct usp_error *error = replay->pipeline ? NULL : start(replay);
	if (error)
		return error;
	usp_rounds_finish(&replay->rounds);
	// perf may tell of one loss twice: when it happens, and in a total for each event.
	usp_pipeline_count_lost(replay->pipeline, USP_LOSS_RING,
				USP_MAX(replay->lost_records, replay->lost_samples));
	const struct usp_tally *tally = usp_pipeline_drain(replay->pipeline);
	if (!replay->settings.period && tally->totals.samples)
		replay->settings.period = tally->totals.running_weight / tally->totals.samples;
	usp_symbolizer_use_kallsyms(replay->symbolizer, replay->origin.kallsyms_path);
	enum usp_detail detail = replay->options->no_inline ? USP_DETAIL_SYMBOLS : USP_DETAIL_LINES;
	if ((error = usp_tally_export(tally, replay->symbolizer, detail, ret)))
		return error;
	if (replay->header.unix_offset_ns)
		(*ret)->start_unix_ns = (int64_t)(tally->start_ns + replay->header.unix_offset_ns);
	if (replay->malformed_count)
		usp_notice("%s: malformed records left out: %" PRIu64, replay->name,
			   replay->malformed_count);
	if (replay->unmapped_count > tally->totals.samples / 100)
		usp_notice("%s: samples without names, as perf did not record what their process "
			   "had mapped: %" PRIu64,
			   replay->name, replay->unmapped_count);
	usp_perf_events_notice(&replay->header, replay->name, replay->event);
	return NULL;
}
