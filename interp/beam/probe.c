// Finds a node's tables by their shapes, and the fields of a process from one whose contents are
// known. None of it needs a symbol: OTP 29 exports none of these.
#include "node.h"

#include "sites.h"

enum {
	// Indexes of words in a Hash. An IndexTable begins with one.
	HASH_NAME = 8,
	HASH_BUCKETS = 12,
	INDEX_SEGMENTS = 15,
	// `init` is the first name to be registered. Buckets and chains are bounded generously.
	MAX_BUCKETS = 1 << 18,
	MAX_CHAIN = 64,
	STATE_SEARCH_WORDS = 32,
	// Other tables of functions have thousands of small numbers where a Hash has its name.
	MIN_IMAGE_ADDR = 1 << 20,
};

struct probe {
	const struct usp_beam_globals *globals;
	const struct usp_space *space;
	struct usp_memory *memory;
	struct usp_beam_layout *layout;
};

static bool in_jit(const struct probe *probe, uint64_t addr)
{
	return usp_beam_is_generated(usp_space_find(probe->space, addr));
}

static bool atom_is(const struct probe *probe, uint64_t term, const char *wanted)
{
	char text[USP_BEAM_ATOM_SIZE];
	return usp_beam_atom_copy(probe->layout, probe->memory, term, text) &&
	       strcmp(text, wanted) == 0;
}

// Until the node first loads a module by itself, only the first copy is in use.
static bool is_ranges(const struct usp_beam_ranges *copy, bool may_be_unused)
{
	if (!copy->array_addr)
		return may_be_unused && !copy->count && !copy->allocated && !copy->middle_addr;
	uint64_t middle = copy->middle_addr - copy->array_addr;
	return copy->count && copy->allocated <= USP_BEAM_MAX_MODULES &&
	       copy->count <= USP_BEAM_MAX_MODULES && middle % USP_BEAM_RANGE_SIZE == 0 &&
	       middle / USP_BEAM_RANGE_SIZE < copy->count;
}

// The functions come last in a module's header: a rising run that starts just after itself.
static bool find_header_size(const struct probe *probe, uint64_t start, uint64_t end)
{
	uint64_t header[USP_BEAM_MAX_HEADER_WORDS], last;
	if (!usp_beam_read_words(probe->memory, start, header, USP_BEAM_MAX_HEADER_WORDS) ||
	    !header[0] || header[0] > USP_BEAM_MAX_FUNCTIONS)
		return false;
	for (size_t i = USP_BEAM_HEADER_LINES + 3; i + 1 < USP_BEAM_MAX_HEADER_WORDS; i++) {
		uint64_t last_addr = start + (i + header[0]) * USP_BEAM_WORD;
		if (header[i] > last_addr && header[i + 1] > header[i] && header[i + 1] <= end &&
		    header[i] - last_addr < 1024 &&
		    usp_memory_u64(probe->memory, last_addr, &last) && last >= header[i + 1] &&
		    last <= end) {
			probe->layout->header_words = i;
			return true;
		}
	}
	return false;
}

static bool find_ranges(const struct probe *probe, size_t *module_count_ret)
{
	struct usp_beam_ranges copies[USP_BEAM_CODE_INDEXES];
	for (size_t i = 0; i + sizeof(copies) / USP_BEAM_WORD <= probe->globals->count; i++) {
		memcpy(copies, probe->globals->words + i, sizeof(copies));
		uint64_t first[2];
		if (!is_ranges(&copies[0], false) || !is_ranges(&copies[1], true) ||
		    !is_ranges(&copies[2], true) ||
		    !usp_beam_read_words(probe->memory, copies[0].array_addr, first, 2) ||
		    !in_jit(probe, first[0]))
			continue;
		probe->layout->ranges_addr = probe->globals->addr + i * USP_BEAM_WORD;
		*module_count_ret = copies[0].count;
		return find_header_size(probe, first[0], first[1]);
	}
	return false;
}

// Offers each Hash of this name to `accept`.
static bool find_hash(const struct probe *probe, const char *name,
		      bool (*accept)(const struct probe *probe, const uint64_t *hash))
{
	const uint64_t *words = probe->globals->words;
	char text[16];
	size_t size = strlen(name) + 1;
	for (size_t i = 0; i + INDEX_SEGMENTS < probe->globals->count; i++) {
		// It starts with pointers to the functions that hash and compare.
		const struct usp_mapping *code = usp_space_find(probe->space, words[i]);
		if (code && code == usp_space_find(probe->space, words[i + 1]) &&
		    words[i + HASH_NAME] >= MIN_IMAGE_ADDR &&
		    words[i + HASH_NAME] < probe->globals->addr &&
		    usp_memory_read(probe->memory, words[i + HASH_NAME], text, size) &&
		    memcmp(text, name, size) == 0 && accept(probe, words + i))
			return true;
	}
	return false;
}

static bool accept_atoms(const struct probe *probe, const uint64_t *table)
{
	const uint64_t first_atom = 0x0b, second_atom = 0x4b;
	probe->layout->atom_segments_addr = table[INDEX_SEGMENTS];
	for (int binary = 0; binary < 2; binary++) {
		probe->layout->atom_text_is_binary = binary;
		if (atom_is(probe, first_atom, "false") && atom_is(probe, second_atom, "true"))
			return true;
	}
	return false;
}

// The heap and the stack share a block, at whose end the stack begins.
static bool find_heap(const struct probe *probe, const uint64_t *process)
{
	uint64_t htop = process[USP_BEAM_PROCESS_HTOP], stop = process[USP_BEAM_PROCESS_STOP];
	for (size_t i = USP_BEAM_PROCESS_STOP + 1; i + 1 < USP_BEAM_PROCESS_WORDS; i++) {
		uint64_t heap = process[i], hend = process[i + 1];
		if (heap && heap <= htop && htop <= stop && stop < hend &&
		    hend - heap < UINT32_MAX &&
		    usp_memory_u64(probe->memory, hend - USP_BEAM_WORD,
				   &probe->layout->exit_addr) &&
		    in_jit(probe, probe->layout->exit_addr)) {
			probe->layout->hend = i + 1;
			return true;
		}
	}
	return false;
}

// Two empty task queues come before the state, whose low bits hold the priority `normal` twice.
static size_t find_state(const uint64_t *process, size_t first)
{
	size_t found = 0;
	for (size_t i = first;
	     i < USP_MIN(first + STATE_SEARCH_WORDS, (size_t)USP_BEAM_PROCESS_WORDS); i++) {
		if (!process[i - 2] && !process[i - 1] && (process[i] & 0xf) == 0xa)
			found = i;
	}
	return found;
}

// The field `i`, where a process goes on when it next runs, is the only one that points to code.
static size_t find_resume(const struct probe *probe, const uint64_t *process, size_t end)
{
	for (size_t i = probe->layout->hend; i < end; i++) {
		if (in_jit(probe, process[i]))
			return i;
	}
	return 0;
}

static bool find_initial_call(const struct probe *probe, const uint64_t *process)
{
	for (size_t i = probe->layout->hend; i + USP_BEAM_MFA_WORDS < USP_BEAM_PROCESS_WORDS; i++) {
		if (!atom_is(probe, process[i], "erl_init") ||
		    !atom_is(probe, process[i + 1], "start"))
			continue;
		probe->layout->initial = i;
		// Three words of sequential tracing lie between; two more in a build with DTrace.
		probe->layout->dictionary = i - (process[i - 1] == USP_BEAM_NIL ? 4 : 6);
		probe->layout->state = find_state(process, i);
		probe->layout->resume = find_resume(probe, process, i);
		return true;
	}
	return false;
}

static bool study_init(const struct probe *probe, uint64_t entry_addr, uint64_t process_addr)
{
	uint64_t process[USP_BEAM_PROCESS_WORDS];
	if (!usp_beam_read_words(probe->memory, process_addr, process, USP_COUNT(process)) ||
	    !usp_beam_is_pid(process[USP_BEAM_PROCESS_ID]))
		return false;
	for (size_t i = 1; i < USP_BEAM_PROCESS_HTOP; i++) {
		if (process[i] == entry_addr) {
			probe->layout->registered = i;
			return find_heap(probe, process) && find_initial_call(probe, process);
		}
	}
	return false;
}

static bool accept_registry(const struct probe *probe, const uint64_t *hash)
{
	uint64_t next, entry[USP_BEAM_REGISTERED_NAME + 1];
	for (size_t i = 0; i < MAX_BUCKETS; i++) {
		if (!usp_memory_u64(probe->memory, hash[HASH_BUCKETS] + i * USP_BEAM_WORD, &next))
			return false;
		for (size_t left = MAX_CHAIN; next && left; left--, next = entry[0]) {
			// The table's size is not known, so anything else means that it has ended.
			if (!usp_beam_read_words(probe->memory, next, entry, USP_COUNT(entry)) ||
			    !usp_beam_is_atom(entry[USP_BEAM_REGISTERED_NAME]))
				return false;
			if (atom_is(probe, entry[USP_BEAM_REGISTERED_NAME], "init"))
				return study_init(probe, next, entry[USP_BEAM_REGISTERED_PROCESS]);
		}
	}
	return false;
}

const char *usp_beam_probe(const struct usp_beam_globals *globals, const struct usp_space *space,
			   struct usp_memory *memory, struct usp_beam_layout *ret,
			   size_t *module_count_ret)
{
	const struct probe probe = { globals, space, memory, ret };
	if (!find_ranges(&probe, module_count_ret))
		return "the table of modules";
	if (!find_hash(&probe, "atom_tab", accept_atoms))
		return "the table of atoms";
	if (!find_hash(&probe, "process_reg", accept_registry))
		return "the process `init`";
	return NULL;
}
