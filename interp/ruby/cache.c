// Functions are cached by the addresses of their instruction sequence and method entry. Only the
// garbage collector can give those to other objects, so within one of its epochs an entry costs no
// read at all. In a later epoch, the witnesses of all frames are read again in one batch.
#include "base/hash.h"
#include "capture.h"
#include "interp/gather.h"

enum {
	CACHE_SLOTS = 8192,
	BATCH_FRAMES = 48,
};

union entry {
	struct {
		struct usp_ruby_function function;
		uint64_t epoch, old_epoch; // When it was last known to hold.
		uint32_t witness_hash; // Tells whether the witness under its key is its own.
		bool old;
	};
	uint64_t words[6];
};

union stored_witness {
	struct usp_ruby_witness witness;
	uint64_t words[sizeof(struct usp_ruby_witness) / 8];
};

// A frame whose entry is from another epoch.
struct doubt {
	struct usp_ruby_frame *frame;
	uint64_t key;
	union entry entry;
	union stored_witness stored;
	const struct usp_piece *pieces; // Those of its witness, in the gather.
};

struct lookup {
	struct usp_ruby *ruby;
	const struct usp_hold *hold;
	struct usp_ruby_epochs epochs;
	size_t doubt_count;
	struct doubt doubts[BATCH_FRAMES];
	struct usp_gather gather;
};

void usp_ruby_cache_init(struct usp_ruby *ruby)
{
	usp_memo_init(&ruby->functions, CACHE_SLOTS, sizeof(union entry) / 8);
	usp_memo_init(&ruby->witnesses, CACHE_SLOTS, sizeof(union stored_witness) / 8);
}

static uint64_t key_of(uint64_t iseq, uint64_t method)
{
	return usp_hash_mix(usp_hash_u64(iseq), method) | 1;
}

static void put_entry(const struct lookup *lookup, uint64_t key, union entry *entry)
{
	entry->epoch = lookup->epochs.any;
	entry->old_epoch = entry->old && lookup->epochs.settled ? lookup->epochs.old : 0;
	usp_memo_put(&lookup->ruby->functions, key, entry->words);
}

static bool is_fresh(const struct lookup *lookup, const union entry *entry)
{
	return (entry->epoch && entry->epoch == lookup->epochs.any) ||
	       (entry->old_epoch && entry->old_epoch == lookup->epochs.old);
}

static bool describe(struct lookup *lookup, struct usp_ruby_frame *frame)
{
	struct usp_ruby_description description;
	if (!usp_ruby_describe(lookup->ruby, lookup->hold, &frame->control, &description))
		return false;
	frame->function = description.function;
	if (description.cacheable) {
		uint64_t key = key_of(frame->control.iseq, description.method);
		union stored_witness stored = { description.witness };
		union entry entry = { { .function = frame->function,
					.witness_hash = stored.witness.hash,
					.old = description.old } };
		usp_memo_put(&lookup->ruby->witnesses, key, stored.words);
		put_entry(lookup, key, &entry);
	}
	return true;
}

static bool still_holds(const struct doubt *doubt)
{
	const struct usp_ruby_witness *then = &doubt->stored.witness;
	struct usp_ruby_witness now = { 0 };
	for (size_t i = 0; i < then->count; i++)
		usp_ruby_witness_add(&now, then->pieces[i].addr, doubt->pieces[i].buffer,
				     then->pieces[i].size);
	// Compaction may put one block of a method where another was. Their instructions stay.
	const struct usp_ruby_control *control = &doubt->frame->control;
	return now.hash == then->hash &&
	       (!control->iseq || (control->flags & USP_RUBY_KIND_MASK) == USP_RUBY_KIND_METHOD ||
		usp_ruby_pc_is_inside(doubt->frame));
}

static bool settle_doubts(struct lookup *lookup)
{
	if (!lookup->doubt_count)
		return true;
	struct doubt *end = lookup->doubts + lookup->doubt_count;
	bool read = usp_gather_read(&lookup->gather, lookup->hold->memory, lookup->hold->scratch);
	// An entry that no longer holds is erased, as the new one may have another key.
	for (struct doubt *doubt = lookup->doubts; doubt < end; doubt++)
		if (!read || !still_holds(doubt))
			doubt->entry.function.code = NULL;
	// Only now, because describing a function can move the bytes that were gathered.
	for (struct doubt *doubt = lookup->doubts; doubt < end; doubt++) {
		put_entry(lookup, doubt->key, &doubt->entry);
		if (!doubt->entry.function.code && !describe(lookup, doubt->frame))
			return false;
	}
	lookup->doubt_count = lookup->gather.count = 0;
	return true;
}

static bool find_by(const struct lookup *lookup, uint64_t method, struct doubt *doubt)
{
	doubt->key = key_of(doubt->frame->control.iseq, method);
	return usp_memo_get(&lookup->ruby->functions, doubt->key, doubt->entry.words) &&
	       doubt->entry.function.code;
}

// Tries the keys in the order of their cost.
static bool find_entry(const struct lookup *lookup, struct doubt *doubt)
{
	const struct usp_ruby_control *control = &doubt->frame->control;
	bool is_method =
		!control->iseq || (control->flags & USP_RUBY_KIND_MASK) == USP_RUBY_KIND_METHOD;
	if (!is_method && find_by(lookup, 0, doubt))
		return true;
	struct usp_ruby_reader reader = usp_ruby_reader_of(lookup->ruby, lookup->hold->memory);
	uint64_t slot;
	return usp_ruby_method_slot(reader.memory, control, &slot) &&
	       (find_by(lookup, slot, doubt) ||
		find_by(lookup, usp_ruby_method_in_slot(&reader, slot), doubt));
}

static bool identify(struct lookup *lookup, struct usp_ruby_frame *frame)
{
	struct doubt *doubt = &lookup->doubts[lookup->doubt_count];
	doubt->frame = frame;
	if (!find_entry(lookup, doubt))
		return describe(lookup, frame);
	frame->function = doubt->entry.function;
	if (is_fresh(lookup, &doubt->entry))
		return true;
	if (!usp_memo_get(&lookup->ruby->witnesses, doubt->key, doubt->stored.words) ||
	    (uint32_t)doubt->stored.witness.hash != doubt->entry.witness_hash ||
	    doubt->stored.witness.count > USP_RUBY_WITNESS_PIECES)
		return describe(lookup, frame);
	const struct usp_ruby_witness *witness = &doubt->stored.witness;
	struct usp_gather *gather = &lookup->gather;
	doubt->pieces = &gather->pieces[gather->count];
	for (size_t i = 0; i < witness->count; i++)
		usp_gather_add(gather, witness->pieces[i].addr, witness->pieces[i].size);
	bool has_room = ++lookup->doubt_count < BATCH_FRAMES &&
			gather->count + USP_RUBY_WITNESS_PIECES <= USP_GATHER_MAX;
	return has_room || settle_doubts(lookup);
}

bool usp_ruby_identify(struct usp_ruby *ruby, const struct usp_hold *hold,
		       struct usp_ruby_epochs epochs, struct usp_ruby_frame *frames, size_t count)
{
	struct lookup lookup; // Its arrays are too large to clear in a hold.
	lookup.ruby = ruby;
	lookup.hold = hold;
	lookup.epochs = epochs;
	lookup.doubt_count = lookup.gather.count = 0;
	for (size_t i = 0; i < count; i++)
		if (!identify(&lookup, &frames[i]))
			return false;
	return settle_doubts(&lookup);
}
