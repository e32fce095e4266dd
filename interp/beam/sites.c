#include "sites.h"

#include "base/hash.h"

enum {
	OWNER_SHIFT = 12,
	// ErtsCodeInfo, which precedes a function's code.
	INFO_MFA = 16,
	INFO_SIZE = 40,
	// Indexes of words in a BeamCodeLineTab.
	LINES_FILES = 0,
	LINES_LOCATION_SIZE = 1,
	LINES_LOCATIONS = 2,
	LINES_FUNCTIONS = 3,
	LINE_BITS = 24,
	// The MD5 leaves out lines. Those that an edit moves include the last ones.
	STAMPED_LOCATIONS_SIZE = 1024,
	MAX_STAMPED_SIZE = 2048,
	MD5_SIZE = 16,
	STAMP_PIECES = 3,
};

// What the memo of sites holds.
struct kept_site {
	uint64_t module_start, module_end; // 0 outside any module.
	uint64_t stamp; // The module's, or else the epoch.
	const struct usp_code *code;
	uint64_t line, function_start, function_end;
};

union site_words {
	struct kept_site site;
	uint64_t words[sizeof(struct kept_site) / sizeof(uint64_t)];
};

union module_words {
	struct usp_beam_module module;
	uint64_t words[sizeof(struct usp_beam_module) / sizeof(uint64_t)];
};

void usp_beam_sites_init(struct usp_beam_node *node)
{
	usp_memo_init(&node->modules, 2048, sizeof(union module_words) / sizeof(uint64_t));
	usp_memo_init(&node->owners, 4096, 1);
	usp_memo_init(&node->sites, 16384, sizeof(union site_words) / sizeof(uint64_t));
	usp_memo_init(&node->functions, 8192, 1);
}

void usp_beam_sites_begin(struct usp_beam_sites *sites, struct usp_beam_node *node,
			  struct usp_memory *memory)
{
	sites->node = node;
	sites->memory = memory;
	sites->module_count = sites->checked_count = 0;
	sites->epoch = 0;
	for (size_t i = 0; i < USP_BEAM_CODE_INDEXES; i++) {
		sites->epoch = usp_hash_mix(sites->epoch, sites->ranges[i].array_addr);
		sites->epoch = usp_hash_mix(sites->epoch, sites->ranges[i].count);
		sites->epoch = usp_hash_mix(sites->epoch, sites->ranges[i].allocated);
	}
}

static bool holds(const struct usp_beam_module *module, uint64_t addr)
{
	return addr >= module->start && addr < module->end;
}

static const struct usp_beam_module *module_at_hand(const struct usp_beam_sites *sites,
						    uint64_t addr)
{
	for (size_t i = 0; i < sites->module_count; i++) {
		if (holds(&sites->modules[i], addr))
			return &sites->modules[i];
	}
	return NULL;
}

bool usp_beam_sites_expect(struct usp_beam_sites *sites, uint64_t addr)
{
	struct usp_beam_node *node = sites->node;
	union site_words site;
	union module_words kept;
	if (module_at_hand(sites, addr))
		return true;
	if (sites->module_count == USP_BEAM_MODULES_AT_HAND ||
	    !(usp_memo_get(&node->sites, addr, site.words) ||
	      usp_memo_get(&node->owners, addr >> OWNER_SHIFT, &site.site.module_start)) ||
	    !usp_memo_get(&node->modules, site.site.module_start, kept.words) ||
	    kept.module.epoch != sites->epoch || !holds(&kept.module, addr))
		return false;
	sites->modules[sites->module_count++] = kept.module;
	return true;
}

// What tells one version of a module from another at the same address.
struct version {
	uint64_t header[USP_BEAM_MAX_HEADER_WORDS];
	uint8_t md5[MD5_SIZE], locations[MAX_STAMPED_SIZE];
};

static void describe_version(const struct usp_beam_sites *sites,
			     const struct usp_beam_module *module, struct version *version,
			     struct usp_piece ret[STAMP_PIECES])
{
	bool covers_md5 = module->md5_addr - module->stamped_addr < module->stamped_size;
	ret[0] = (struct usp_piece){ module->start, version->header,
				     sites->node->layout->header_words * USP_BEAM_WORD };
	ret[1] = (struct usp_piece){ module->md5_addr, version->md5, covers_md5 ? 0 : MD5_SIZE };
	ret[2] = (struct usp_piece){ module->stamped_addr, version->locations,
				     module->stamped_size };
}

static uint64_t stamp_of(const struct usp_piece pieces[STAMP_PIECES])
{
	uint64_t stamp = 0;
	for (size_t i = 0; i < STAMP_PIECES; i++)
		stamp = usp_hash_mix(stamp, usp_hash_bytes(pieces[i].buffer, pieces[i].size));
	return stamp;
}

// The epoch is not enough: a load and a purge often leave the table looking the same.
void usp_beam_sites_check(struct usp_beam_sites *sites)
{
	struct version versions[USP_BEAM_MODULES_AT_HAND];
	struct usp_piece pieces[STAMP_PIECES * USP_BEAM_MODULES_AT_HAND];
	const struct usp_beam_module *announced = sites->modules + sites->checked_count;
	size_t count = sites->module_count - sites->checked_count;
	for (size_t i = 0; i < count; i++)
		describe_version(sites, &announced[i], &versions[i], pieces + STAMP_PIECES * i);
	sites->module_count = sites->checked_count;
	if (!count || !usp_memory_read_pieces(sites->memory, pieces, STAMP_PIECES * count))
		return;
	for (size_t i = 0; i < count; i++) {
		if (stamp_of(pieces + STAMP_PIECES * i) == announced[i].stamp)
			sites->modules[sites->module_count++] = announced[i];
	}
	sites->checked_count = sites->module_count;
}

// In a sorted array of `count` elements that begin with an address, counts those up to `addr`.
static bool count_up_to(struct usp_memory *memory, uint64_t array_addr, size_t element_size,
			uint64_t count, uint64_t addr, uint64_t *ret)
{
	uint64_t low = 0, high = count, value;
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;
		if (!usp_memory_u64(memory, array_addr + middle * element_size, &value))
			return false;
		if (value <= addr)
			low = middle + 1;
		else
			high = middle;
	}
	*ret = low;
	return true;
}

// The last range of one copy that starts at or before `addr`; zeros if there is none.
static bool range_before(const struct usp_beam_sites *sites, size_t index, uint64_t addr,
			 uint64_t ret[2])
{
	const struct usp_beam_ranges *copy = &sites->ranges[index % USP_BEAM_CODE_INDEXES];
	uint64_t count;
	ret[0] = ret[1] = 0;
	return copy->count <= USP_BEAM_MAX_MODULES &&
	       count_up_to(sites->memory, copy->array_addr, USP_BEAM_RANGE_SIZE, copy->count, addr,
			   &count) &&
	       (!count ||
		usp_beam_read_words(sites->memory,
				    copy->array_addr + (count - 1) * USP_BEAM_RANGE_SIZE, ret, 2));
}

static bool find_last_locations(struct usp_memory *memory, struct usp_beam_module *module)
{
	uint64_t table[LINES_FUNCTIONS + 1], last;
	uint64_t last_index = LINES_FUNCTIONS + module->function_count;
	if (!usp_beam_read_words(memory, module->lines_addr, table, USP_COUNT(table)) ||
	    !usp_memory_u64(memory, module->lines_addr + last_index * USP_BEAM_WORD, &last))
		return false;
	uint64_t count = (last - table[LINES_FUNCTIONS]) / USP_BEAM_WORD;
	uint64_t size = count * (uint32_t)table[LINES_LOCATION_SIZE];
	module->stamped_size = USP_MIN(size, (uint64_t)STAMPED_LOCATIONS_SIZE);
	module->stamped_addr = table[LINES_LOCATIONS] + size - module->stamped_size;
	// The MD5 is seldom far behind them, and one piece costs less than two.
	uint64_t md5_distance = module->md5_addr - module->stamped_addr;
	if (md5_distance >= module->stamped_size && md5_distance <= MAX_STAMPED_SIZE - MD5_SIZE)
		module->stamped_size = md5_distance + MD5_SIZE;
	return true;
}

static bool read_module(const struct usp_beam_sites *sites, const uint64_t range[2],
			struct usp_beam_module *ret)
{
	size_t header_words = sites->node->layout->header_words;
	struct version version;
	if (!usp_beam_read_words(sites->memory, range[0], version.header, header_words))
		return false;
	*ret = (struct usp_beam_module){
		.start = range[0],
		.end = range[1],
		.epoch = sites->epoch,
		.function_count = version.header[0],
		.lines_addr = version.header[USP_BEAM_HEADER_LINES],
		.md5_addr = version.header[header_words - 2], // Only are_nifs follows it.
	};
	if (ret->function_count > USP_BEAM_MAX_FUNCTIONS ||
	    (ret->lines_addr && !find_last_locations(sites->memory, ret)))
		return false;
	struct usp_piece pieces[STAMP_PIECES];
	describe_version(sites, ret, &version, pieces);
	if (!usp_memory_read_pieces(sites->memory, pieces, STAMP_PIECES))
		return false;
	ret->stamp = stamp_of(pieces);
	return true;
}

// Which copy of the table is active is not known, and the others may still list a purged module.
// A purge empties the range in the active copy, and each load fills the next copy. So of two ranges
// that claim an address, the one that is empty in the next copy is out of date.
static bool search_ranges(const struct usp_beam_sites *sites, uint64_t addr, uint64_t ret[2])
{
	bool rivals = false;
	ret[0] = ret[1] = 0;
	for (size_t i = 0; i < USP_BEAM_CODE_INDEXES; i++) {
		uint64_t range[2], next[2];
		if (!range_before(sites, i, addr, range))
			return false;
		if (addr >= range[1])
			continue;
		if (!range_before(sites, i + 1, range[0], next))
			return false;
		rivals |= ret[0] && memcmp(ret, range, sizeof(range)) != 0;
		memcpy(ret, range, sizeof(range));
		if (next[0] != range[0] || next[1] != range[0])
			return true;
	}
	return !rivals;
}

// Gives NULL for an address in no module. The module lasts until the next call.
static bool load_module(struct usp_beam_sites *sites, uint64_t addr,
			const struct usp_beam_module **ret)
{
	uint64_t range[2];
	union module_words fresh;
	*ret = NULL;
	if (!search_ranges(sites, addr, range))
		return false;
	if (!range[0])
		return true;
	if (!read_module(sites, range, &fresh.module))
		return false;
	usp_memo_put(&sites->node->modules, range[0], fresh.words);
	if (sites->module_count == USP_BEAM_MODULES_AT_HAND)
		sites->module_count--;
	sites->modules[sites->module_count] = fresh.module;
	*ret = &sites->modules[sites->module_count++];
	sites->checked_count = sites->module_count;
	return true;
}

// A location is a line and, above it, the index of a file. 0 is none.
struct locations {
	uint64_t files_addr;
	uint32_t first, here;
};

static bool read_locations(struct usp_memory *memory, const struct usp_beam_module *module,
			   uint64_t function, uint64_t addr, struct locations *ret)
{
	uint64_t table[LINES_FUNCTIONS + 1], bounds[2], count;
	*ret = (struct locations){ 0 };
	if (!module->lines_addr)
		return true;
	if (!usp_beam_read_words(memory, module->lines_addr, table, USP_COUNT(table)) ||
	    !usp_beam_read_words(memory,
				 module->lines_addr + (LINES_FUNCTIONS + function) * USP_BEAM_WORD,
				 bounds, 2) ||
	    bounds[0] < table[LINES_FUNCTIONS] || bounds[1] < bounds[0] ||
	    !count_up_to(memory, bounds[0], USP_BEAM_WORD, (bounds[1] - bounds[0]) / USP_BEAM_WORD,
			 addr, &count))
		return false;
	if (!count)
		return true;
	uint32_t size = table[LINES_LOCATION_SIZE];
	uint64_t first_addr = table[LINES_LOCATIONS] +
			      (bounds[0] - table[LINES_FUNCTIONS]) / USP_BEAM_WORD * size;
	ret->files_addr = table[LINES_FILES];
	return (size == 2 || size == 4) && usp_memory_read(memory, first_addr, &ret->first, size) &&
	       usp_memory_read(memory, first_addr + (count - 1) * size, &ret->here, size);
}

static uint32_t line_of(uint32_t location)
{
	return location & ((1 << LINE_BITS) - 1);
}

static const struct usp_code *function_code(const struct usp_beam_sites *sites,
					    const struct usp_beam_module *module,
					    uint64_t info_addr, const struct locations *locations)
{
	uint32_t location = locations->here ? locations->here : locations->first;
	uint64_t file_index = location >> LINE_BITS;
	uint64_t key =
		usp_hash_mix(module->stamp, info_addr << 9 | file_index << 1 | !location) | 1;
	uint64_t kept, mfa[USP_BEAM_MFA_WORDS], file = USP_BEAM_NIL;
	if (usp_memo_get(&sites->node->functions, key, &kept))
		return (const struct usp_code *)(uintptr_t)kept;
	if (!usp_beam_read_words(sites->memory, info_addr + INFO_MFA, mfa, USP_COUNT(mfa)) ||
	    (location &&
	     !usp_memory_u64(sites->memory, locations->files_addr + file_index * USP_BEAM_WORD,
			     &file)))
		return NULL;
	uint32_t first_line =
		locations->first >> LINE_BITS == file_index ? line_of(locations->first) : 0;
	const struct usp_code *code =
		usp_beam_function_code(sites->node, sites->memory, mfa, file, first_line);
	if (code)
		usp_memo_put(&sites->node->functions, key, &(uint64_t){ (uintptr_t)code });
	return code;
}

static bool read_site(const struct usp_beam_sites *sites, const struct usp_beam_module *module,
		      uint64_t addr, struct kept_site *ret)
{
	uint64_t functions_addr = module->start + sites->node->layout->header_words * USP_BEAM_WORD;
	uint64_t count, bounds[2];
	*ret = (struct kept_site){ module->start, module->end, module->stamp, NULL, 0, 0, 0 };
	// One more pointer marks the end of the last function.
	if (!count_up_to(sites->memory, functions_addr, USP_BEAM_WORD, module->function_count + 1,
			 addr, &count))
		return false;
	if (!count || count > module->function_count)
		return true;
	if (!usp_beam_read_words(sites->memory, functions_addr + (count - 1) * USP_BEAM_WORD,
				 bounds, 2))
		return false;
	// A traced call leaves a pointer to the function's name on the stack.
	if (addr - bounds[0] < INFO_SIZE)
		return true;
	struct locations locations;
	if (!read_locations(sites->memory, module, count - 1, addr, &locations))
		return false;
	ret->code = function_code(sites, module, bounds[0], &locations);
	ret->line = line_of(locations.here);
	ret->function_start = bounds[0] + INFO_SIZE;
	ret->function_end = bounds[1];
	return ret->code;
}

static bool find_site(struct usp_beam_sites *sites, uint64_t addr, union site_words *ret)
{
	struct usp_beam_node *node = sites->node;
	const struct usp_beam_module *module = module_at_hand(sites, addr);
	bool known = usp_memo_get(&node->sites, addr, ret->words);
	if (!module) {
		if (known && !ret->site.module_start && ret->site.stamp == sites->epoch)
			return true;
		if (!load_module(sites, addr, &module))
			return false;
	}
	if (!module) {
		ret->site = (struct kept_site){ .stamp = sites->epoch };
	} else if (known && ret->site.stamp == module->stamp) {
		return true;
	} else {
		if (!read_site(sites, module, addr, &ret->site))
			return false;
		usp_memo_put(&node->owners, addr >> OWNER_SHIFT, &module->start);
	}
	usp_memo_put(&node->sites, addr, ret->words);
	return true;
}

bool usp_beam_sites_find(struct usp_beam_sites *sites, uint64_t addr, struct usp_beam_site *ret)
{
	union site_words found;
	if (!find_site(sites, addr, &found))
		return false;
	*ret = (struct usp_beam_site){
		.code = found.site.code,
		.line = found.site.line,
		.stamp = found.site.stamp,
		.module_start = found.site.module_start,
		.module_end = found.site.module_end,
		.function_start = found.site.function_start,
		.function_end = found.site.function_end,
	};
	return true;
}
