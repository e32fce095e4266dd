// From the addresses of code objects to their names and line tables.
//
// A freed code object's address is reused at once, and often its strings' addresses with it. So a
// cached one is checked on every use: by its co_version where there is one, else by its strings.
#include "cpython.h"
#include "objects.h"

#include "base/hash.h"
#include "interp/gather.h"

enum part {
	PART_LINES,
	PART_NAME,
	PART_FILE,
	PART_COUNT,
};

enum {
	CODE_SLOTS = 4096,
	// Code objects that are checked together.
	GROUP_MAX = USP_GATHER_MAX / (1 + PART_COUNT),
	GROUP_INDEX_SIZE = 4 * GROUP_MAX,
	// Of so many of the innermost, every part is checked.
	THOROUGH_COUNT = 2,
	CODE_UNIT_SIZE = 2,
};

struct known_code {
	const struct usp_code *code;
	uint64_t head_hash;
	struct usp_py_witness parts[PART_COUNT];
};

// A distinct code object of one capture.
struct member {
	uint64_t addr;
	union {
		struct known_code known;
		uint64_t words[sizeof(struct known_code) / sizeof(uint64_t)];
	};
	const struct usp_piece *head, *parts[PART_COUNT];
	// What the head holds now.
	uint64_t head_hash, part_addrs[PART_COUNT], bytecode_size, tlbc;
	uint32_t first_line;
	// Free-threaded builds: the copy of the bytecode that the first frame seen runs.
	uint32_t tlbc_index;
	uint64_t bytecode;
};

struct group {
	struct usp_py_process *process;
	const struct usp_py_layout *layout;
	struct usp_hold *hold;
	bool innermost;
	struct usp_gather gather;
	struct member members[GROUP_MAX];
	size_t count;
	uint8_t index[GROUP_INDEX_SIZE]; // A hash table of places in `members`, from 1.
};

void usp_py_codes_init(struct usp_py_process *process)
{
	usp_memo_init(&process->codes, CODE_SLOTS, sizeof(struct known_code) / sizeof(uint64_t));
}

// Finds or adds a frame's code. NULL if the group is full.
static struct member *member_for(struct group *group, const struct usp_py_frame *frame)
{
	size_t slot = usp_hash_u64(frame->code_addr) % GROUP_INDEX_SIZE;
	for (; group->index[slot]; slot = (slot + 1) % GROUP_INDEX_SIZE) {
		if (group->members[group->index[slot] - 1].addr == frame->code_addr)
			return &group->members[group->index[slot] - 1];
	}
	if (group->count == GROUP_MAX)
		return NULL;
	struct member *member = &group->members[group->count++];
	group->index[slot] = group->count;
	member->addr = frame->code_addr;
	member->tlbc_index = frame->tlbc_index;
	if (!usp_memo_get(&group->process->codes, member->addr, member->words))
		member->known.code = NULL;
	return member;
}

static enum part first_part_to_check(const struct group *group, size_t index)
{
	if (!group->members[index].known.code)
		return PART_COUNT;
	if (group->innermost && index < THOROUGH_COUNT)
		return PART_LINES;
	// Each interpreter counts its versions from the start.
	bool has_version = group->layout->code_version && !group->process->had_subinterpreters;
	return has_version ? PART_COUNT : PART_NAME;
}

static bool read_members(struct group *group)
{
	struct usp_gather *gather = &group->gather;
	gather->count = 0;
	for (size_t i = 0; i < group->count; i++) {
		struct member *member = &group->members[i];
		member->head = usp_gather_add(gather, member->addr, group->layout->code_size);
		memset(member->parts, 0, sizeof(member->parts));
		for (size_t part = first_part_to_check(group, i); part < PART_COUNT; part++) {
			const struct usp_py_witness *witness = &member->known.parts[part];
			// Neighbouring frames are mostly of one file.
			const struct usp_piece *above = i ? member[-1].parts[part] : NULL;
			bool shared = above && above->addr == witness->addr &&
				      above->size == witness->size;
			member->parts[part] =
				shared ? above
				       : usp_gather_add(gather, witness->addr, witness->size);
		}
	}
	return usp_gather_read(gather, group->hold->memory, group->hold->scratch);
}

static bool parse_head(const struct group *group, struct member *member)
{
	const struct usp_py_layout *layout = group->layout;
	const void *head = member->head->buffer;
	member->part_addrs[PART_LINES] = usp_py_u64(head, layout->code_lines);
	member->part_addrs[PART_NAME] = usp_py_u64(head, layout->code_name);
	member->part_addrs[PART_FILE] = usp_py_u64(head, layout->code_file);
	member->first_line = usp_py_u32(head, layout->code_first_line);
	member->bytecode_size = usp_py_u64(head, layout->object_length) * CODE_UNIT_SIZE;
	member->tlbc = usp_py_u64(head, layout->code_tlbc);
	uint64_t version = layout->code_version ? usp_py_u32(head, layout->code_version) : 0;
	uint64_t hash = usp_hash_bytes(member->part_addrs, sizeof(member->part_addrs));
	hash = usp_hash_mix(hash, version << 32 | member->first_line);
	member->head_hash = usp_hash_mix(hash, member->bytecode_size);
	return usp_py_u64(head, layout->object_type) == group->process->symbols[USP_PY_CODE_TYPE];
}

static bool is_unchanged(const struct member *member)
{
	for (size_t part = 0; part < PART_COUNT; part++) {
		const struct usp_piece *piece = member->parts[part];
		if (piece && usp_py_witness_hash(piece->buffer, piece->size) !=
				     member->known.parts[part].hash)
			return false;
	}
	return member->known.code && member->known.head_hash == member->head_hash;
}

static bool learn(const struct group *group, struct member *member)
{
	struct usp_memory *memory = group->hold->memory;
	struct usp_buffer *copy = group->hold->scratch;
	struct known_code *known = &member->known;
	size_t starts[PART_COUNT];
	copy->size = 0;
	for (size_t part = 0; part < PART_COUNT; part++) {
		starts[part] = copy->size;
		if (!(part == PART_LINES ? usp_py_read_bytes : usp_py_read_string)(
			    group->layout, memory, member->part_addrs[part], copy,
			    &known->parts[part]))
			return false;
	}
	const struct usp_code wanted = {
		.language = USP_LANGUAGE_PYTHON,
		.first_line = member->first_line,
		.name = (const char *)copy->data + starts[PART_NAME],
		.file = (const char *)copy->data + starts[PART_FILE],
		.extra = copy->data,
		.extra_size = starts[PART_NAME],
	};
	known->head_hash = member->head_hash;
	known->code = usp_code_intern(group->process->attachment.codes, &wanted);
	if (known->code)
		usp_memo_put(&group->process->codes, member->addr, member->words);
	return known->code;
}

static bool identify_members(struct group *group)
{
	if (!read_members(group)) {
		// The strings of a dead code object may have been unmapped.
		for (size_t i = 0; i < group->count; i++)
			group->members[i].known.code = NULL;
		if (!read_members(group))
			return false;
	}
	for (size_t i = 0; i < group->count; i++) {
		if (!parse_head(group, &group->members[i]))
			return false;
		if (!is_unchanged(&group->members[i]))
			group->members[i].known.code = NULL;
	}
	for (size_t i = 0; i < group->count; i++) {
		if (!group->members[i].known.code && !learn(group, &group->members[i]))
			return false;
	}
	return true;
}

static uint64_t tlbc_slot(const struct group *group, const struct member *member, uint32_t index)
{
	return member->tlbc + group->layout->tlbc_entries + index * sizeof(uint64_t);
}

// 3.13 puts a shim of this name and file between a constructor and its caller.
static bool is_shim(const struct member *member)
{
	return member->part_addrs[PART_NAME] == member->part_addrs[PART_FILE] &&
	       strcmp(member->known.code->name, "__init__") == 0;
}

static bool locate_bytecode(struct group *group)
{
	struct usp_gather *gather = &group->gather;
	const struct usp_piece *slots[GROUP_MAX];
	size_t count = group->count;
	gather->count = 0;
	for (size_t i = 0; i < count; i++) {
		const struct member *member = &group->members[i];
		slots[i] = NULL;
		if (member->tlbc_index && !is_shim(member))
			slots[i] =
				usp_gather_add(gather, tlbc_slot(group, member, member->tlbc_index),
					       sizeof(uint64_t));
	}
	if (!usp_gather_read(gather, group->hold->memory, group->hold->scratch))
		return false;
	for (size_t i = 0; i < count; i++) {
		struct member *member = &group->members[i];
		member->bytecode = slots[i] ? usp_py_u64(slots[i]->buffer, 0)
					    : member->addr + group->layout->code_size;
	}
	return true;
}

static bool resolve_frame(struct group *group, struct usp_py_frame *frame)
{
	const struct member *member = member_for(group, frame);
	if (is_shim(member))
		return true;
	frame->code = member->known.code;
	if (group->process->facts->minor <= 10)
		return true;
	uint64_t bytecode = member->bytecode;
	if (frame->tlbc_index != member->tlbc_index)
		bytecode = usp_py_pointer(group->hold->memory,
					  tlbc_slot(group, member, frame->tlbc_index));
	// Up to 3.12, a new frame points just before its code.
	frame->position = (int64_t)((uint64_t)frame->position - bytecode);
	return frame->position >= -CODE_UNIT_SIZE &&
	       frame->position <= (int64_t)member->bytecode_size;
}

bool usp_py_resolve_codes(struct usp_py_process *process, struct usp_hold *hold)
{
	struct usp_py_frame *frames = usp_py_capture_of(hold)->frames;
	size_t count = usp_py_frame_count(hold->capture->size);
	struct group group; // Too large to clear for each sample.
	group.process = process;
	group.layout = &process->facts->layout;
	group.hold = hold;
	for (size_t first = 0, end = 0; first < count;) {
		group.innermost = first == 0;
		group.count = 0;
		memset(group.index, 0, sizeof(group.index));
		while (end < count && (!frames[end].code_addr || member_for(&group, &frames[end])))
			end++;
		if (!identify_members(&group) || !locate_bytecode(&group))
			return false;
		for (; first < end; first++) {
			if (frames[first].code_addr && !resolve_frame(&group, &frames[first]))
				return false;
		}
	}
	return true;
}
