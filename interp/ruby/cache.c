// Functions are cached by the addresses of their instruction sequence and method entry. Only the
// garbage collector can give those to other objects, so within one of its epochs an entry costs no
// read at all. In a later epoch, the witnesses of all frames are read again in one batch.
#include "base/hash.h"
#include "capture.h"

enum {
	CACHE_SLOTS = 8192,
	BATCH_FRAMES = 48,
	BATCH_PIECES = BATCH_FRAMES * USP_RUBY_WITNESS_PIECES,
	// Reading across a gap is cheaper than another piece. It is under a page, so it is mapped.
	MAX_GAP = 1024,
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
	uint32_t offsets[USP_RUBY_WITNESS_PIECES]; // Where its pieces are in the batch's bytes.
};

struct lookup {
	struct usp_ruby *ruby;
	const struct usp_hold *hold;
	struct usp_ruby_epochs epochs;
	size_t doubt_count;
	struct doubt doubts[BATCH_FRAMES];
};

struct wanted {
	uint64_t addr, end;
	uint32_t *offset_ret;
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

static int compare_wanted(const void *left, const void *right)
{
	return USP_COMPARE(((const struct wanted *)left)->addr,
			   ((const struct wanted *)right)->addr);
}

// Appends the present bytes of every witness to the scratch buffer.
static bool read_witnesses(struct lookup *lookup)
{
	struct wanted wanted[BATCH_PIECES];
	size_t count = 0;
	for (struct doubt *doubt = lookup->doubts; doubt < lookup->doubts + lookup->doubt_count;
	     doubt++) {
		const struct usp_ruby_witness *witness = &doubt->stored.witness;
		for (size_t i = 0; i < witness->count; i++) {
			uint64_t addr = witness->pieces[i].addr;
			wanted[count++] = (struct wanted){ addr, addr + witness->pieces[i].size,
							   &doubt->offsets[i] };
		}
	}
	qsort(wanted, count, sizeof(*wanted), compare_wanted);

	struct usp_piece pieces[BATCH_PIECES];
	size_t piece_count = 0, total = 0;
	for (size_t i = 0; i < count;) {
		uint64_t start = wanted[i].addr, end = start;
		for (; i < count && wanted[i].addr <= end + MAX_GAP; i++) {
			*wanted[i].offset_ret = total + (wanted[i].addr - start);
			end = USP_MAX(end, wanted[i].end);
		}
		pieces[piece_count++] = (struct usp_piece){ .addr = start, .size = end - start };
		total += end - start;
	}
	uint8_t *bytes = usp_buffer_extend(lookup->hold->scratch, total);
	for (size_t i = 0; i < piece_count; bytes += pieces[i++].size)
		pieces[i].buffer = bytes;
	return usp_memory_read_pieces(lookup->hold->memory, pieces, piece_count);
}

static bool still_holds(const struct doubt *doubt, const uint8_t *bytes)
{
	const struct usp_ruby_witness *then = &doubt->stored.witness;
	struct usp_ruby_witness now = { 0 };
	for (size_t i = 0; i < then->count; i++)
		usp_ruby_witness_add(&now, then->pieces[i].addr, bytes + doubt->offsets[i],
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
	struct usp_buffer *scratch = lookup->hold->scratch;
	size_t start = scratch->size;
	bool read = read_witnesses(lookup);
	for (size_t i = 0; i < lookup->doubt_count; i++) {
		struct doubt *doubt = &lookup->doubts[i];
		bool holds = read && still_holds(doubt, scratch->data + start);
		// An entry that no longer holds is erased, as the new one may have another key.
		if (!holds)
			doubt->entry.function.code = NULL;
		put_entry(lookup, doubt->key, &doubt->entry);
		if (!holds && !describe(lookup, doubt->frame))
			return false;
	}
	scratch->size = start;
	lookup->doubt_count = 0;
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
	return ++lookup->doubt_count < BATCH_FRAMES || settle_doubts(lookup);
}

bool usp_ruby_identify(struct usp_ruby *ruby, const struct usp_hold *hold,
		       struct usp_ruby_epochs epochs, struct usp_ruby_frame *frames, size_t count)
{
	struct lookup lookup; // Its array is too large to clear in a hold.
	lookup.ruby = ruby;
	lookup.hold = hold;
	lookup.epochs = epochs;
	lookup.doubt_count = 0;
	for (size_t i = 0; i < count; i++)
		if (!identify(&lookup, &frames[i]))
			return false;
	return settle_doubts(&lookup);
}
