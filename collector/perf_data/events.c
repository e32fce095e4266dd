#include "events.h"

#include <inttypes.h>

// The registers that perf asks for with `--call-graph dwarf`.
#define X86_64_REGISTERS UINT64_C(0xff0fff)
#define ARM64_REGISTERS UINT64_C(0x1ffffffff)
#define ARM64_VECTOR_LENGTH (UINT64_C(1) << 46)

// perf opens one beside the others, for the records that are no samples.
static bool is_dummy(const struct usp_perf_event *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE && event->attr.config == PERF_COUNT_SW_DUMMY;
}

// A name may leave out the modifiers, as in "cycles:u" and "cycles/period=1000/".
static bool has_name(const struct usp_perf_event *event, const char *name, bool exactly)
{
	if (!name)
		return !is_dummy(event);
	if (!usp_starts_with(event->name, name))
		return false;
	char next = event->name[strlen(name)];
	return !next || (!exactly && (next == ':' || next == '/'));
}

// A CPU with two kinds of core has one event for each. The upper half of `config` says which.
static bool is_twin(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
	return a->type == b->type &&
	       (a->type == PERF_TYPE_HARDWARE || a->type == PERF_TYPE_HW_CACHE) &&
	       a->config != b->config && (uint32_t)a->config == (uint32_t)b->config;
}

static bool find_event(const struct usp_perf_header *header, const char *name, bool exactly,
		       size_t *ret)
{
	for (*ret = 0; *ret < header->events.count; ++*ret) {
		if (has_name(&header->events.items[*ret], name, exactly))
			return true;
	}
	return false;
}

struct usp_error *usp_perf_events_choose(struct usp_perf_header *header, const char *name,
					 size_t *index_ret)
{
	if (find_event(header, name, true, index_ret) ||
	    find_event(header, name, false, index_ret)) {
		const struct usp_perf_event *chosen = &header->events.items[*index_ret];
		usp_vector_each (event, &header->events)
			event->is_chosen =
				event == chosen || (!name && is_twin(&event->attr, &chosen->attr));
		return NULL;
	}
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer names = {};
	usp_vector_each (event, &header->events) {
		if (!is_dummy(event))
			usp_buffer_printf(&names, "%s%s", names.size ? ", " : "", event->name);
	}
	if (!names.size)
		return usp_error_format("it describes no event that takes samples");
	return usp_error_format("it has no event '%s', only %s", name, usp_buffer_text(&names));
}

void usp_perf_events_notice(const struct usp_perf_header *header, const char *input_name,
			    size_t chosen)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer others = {};
	usp_vector_each (event, &header->events) {
		if (!event->is_chosen && event->sample_count)
			usp_buffer_printf(&others, "%s%s (%" PRIu64 " samples)",
					  others.size ? ", " : "", event->name,
					  event->sample_count);
	}
	if (others.size)
		usp_notice("%s: reading the event %s; --event picks another: %s", input_name,
			   header->events.items[chosen].name, usp_buffer_text(&others));
}

bool usp_perf_event_is_clock(const struct usp_perf_event *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE &&
	       (event->attr.config == PERF_COUNT_SW_CPU_CLOCK ||
		event->attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

const struct usp_arch *usp_perf_event_arch(const struct usp_perf_header *header,
					   const struct usp_perf_event *event)
{
	if (header->arch && strcmp(header->arch, "x86_64") == 0)
		return &usp_arch_x86_64;
	if (header->arch)
		return strcmp(header->arch, "aarch64") == 0 ? &usp_arch_arm64 : NULL;
	// A file that was cut off has lost the name of its architecture.
	uint64_t mask = event->attr.sample_regs_user;
	if ((mask & ~ARM64_VECTOR_LENGTH) == ARM64_REGISTERS || mask == UINT64_C(1) << USP_ARM64_LR)
		return &usp_arch_arm64;
	return mask == X86_64_REGISTERS ? &usp_arch_x86_64 : NULL;
}
