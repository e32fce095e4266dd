#include "sample.h"

#include "record.h"

static atomic_size_t bytes_in_use;

static size_t aligned(size_t size)
{
	return (size + 7) & ~(size_t)7;
}

static struct usp_cursor place(uint8_t **next, struct usp_cursor bytes)
{
	size_t size = usp_cursor_left(&bytes);
	struct usp_cursor copy = usp_cursor_of(*next, size);
	usp_cursor_copy(&bytes, *next, size);
	*next += aligned(size);
	return copy;
}

struct usp_sample *usp_sample_create(const struct usp_sample *draft)
{
	const struct usp_cursor frames =
		usp_cursor_of(draft->walk.frames, draft->walk.count * sizeof(struct usp_frame));
	size_t size = sizeof(*draft) + usp_cursor_left(&frames) +
		      aligned(usp_cursor_left(&draft->slice)) +
		      aligned(usp_cursor_left(&draft->window)) +
		      aligned(usp_cursor_left(&draft->kernel_chain)) +
		      aligned(usp_cursor_left(&draft->user_chain));
	for (size_t i = 0; i < USP_MAX_INTERPS; i++)
		size += aligned(usp_cursor_left(&draft->captures[i].bytes));

	struct usp_sample *sample = usp_alloc(size);
	*sample = *draft;
	uint8_t *next = (uint8_t *)(sample + 1);
	sample->walk.frames = (struct usp_frame *)place(&next, frames).next;
	sample->walk.saved = NULL;
	sample->walk.capacity = draft->walk.count;
	for (size_t i = 0; i < USP_MAX_INTERPS; i++)
		sample->captures[i].bytes = place(&next, draft->captures[i].bytes);
	sample->kernel_chain = place(&next, draft->kernel_chain);
	sample->user_chain = place(&next, draft->user_chain);
	sample->slice = place(&next, draft->slice);
	sample->window = place(&next, draft->window);
	usp_plan_ref(sample->capture_plan);
	usp_plan_ref(sample->plan);
	sample->allocated_size = size;
	bytes_in_use += size;
	return sample;
}

void usp_sample_destroy(struct usp_sample *sample)
{
	if (!sample)
		return;
	bytes_in_use -= sample->allocated_size;
	usp_plan_unref(sample->capture_plan);
	usp_plan_unref(sample->plan);
	free(sample);
}

size_t usp_sample_bytes_in_use(void)
{
	return bytes_in_use;
}

// The addresses between the marker `context` and the next marker.
static struct usp_cursor chain_part(struct usp_cursor chain, uint64_t context)
{
	uint64_t word;
	while (usp_cursor_u64(&chain, &word) && word != context)
		continue;
	struct usp_cursor part = { chain.next, chain.next };
	while (usp_cursor_u64(&chain, &word) && word < (uint64_t)PERF_CONTEXT_MAX)
		part.end = chain.next;
	return part;
}

void usp_sample_from_record(const struct usp_record *record, const struct usp_arch *arch,
			    uint64_t reg_mask, struct usp_sample *draft)
{
	*draft = (struct usp_sample){
		.time_ns = record->time_ns,
		.pid = record->pid,
		.tid = record->tid,
		.count = 1,
		.weight = record->sample.period,
		.kernel_chain = chain_part(record->sample.callchain, PERF_CONTEXT_KERNEL),
		.user_chain = chain_part(record->sample.callchain, PERF_CONTEXT_USER),
	};
	if (record->sample.abi == PERF_SAMPLE_REGS_ABI_NONE ||
	    !usp_regs_from_perf(arch, reg_mask, record->sample.regs.next, &draft->regs))
		return;
	draft->arch = arch;
	draft->is_32_bit = record->sample.abi == PERF_SAMPLE_REGS_ABI_32;
	draft->fills_slice = record->sample.stack_is_full;
	if (!draft->is_32_bit)
		draft->slice = record->sample.stack;
}
