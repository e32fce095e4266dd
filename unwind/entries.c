#include "entries.h"

#include <gelf.h>

enum {
	CHUNK_SIZE = 64 << 10,
	CHUNK_OVERLAP = 32,
	PADDED_ALIGNMENT = 32,
	GAP_SIZE_MIN = 64 << 10,
	ENTRIES_MAX = 4 << 20,
	CODE_SIZE_MAX = 1 << 30,
};

struct search {
	const struct usp_module *module;
	const struct usp_fde_index *fdes;
	struct usp_entries *found;
	uint64_t low, high; // Around all code.
};

static void add(struct search *search, uint64_t elf_vaddr)
{
	if (elf_vaddr >= search->low && elf_vaddr < search->high &&
	    search->found->starts.count < ENTRIES_MAX &&
	    !usp_fde_index_find(search->fdes, elf_vaddr))
		*usp_vector_add(&search->found->starts) = elf_vaddr;
}

static void add_symbols(struct search *search, Elf *elf, Elf_Scn *section, size_t names)
{
	Elf_Data *data = elf_getdata(section, NULL);
	GElf_Sym symbol;
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		int type = GELF_ST_TYPE(symbol.st_info);
		if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF ||
		    usp_fde_index_find(search->fdes, symbol.st_value))
			continue;
		// The cold part of a function runs in the frame of its hot part.
		const char *name = elf_strptr(elf, names, symbol.st_name);
		if (name && !strstr(name, ".cold"))
			add(search, symbol.st_value);
	}
}

static void search_symbol_tables(struct search *search)
{
	Elf *elf = usp_module_open_elf(search->module);
	for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
			add_symbols(search, elf, section, header.sh_link);
	}
	elf_end(elf);
}

// `call rel32`, and `lea reg, [rip + rel32]`.
static void search_x86(struct search *search, struct usp_cursor code, uint64_t elf_vaddr)
{
	size_t size = USP_MIN(usp_cursor_left(&code), CHUNK_SIZE);
	for (size_t i = 0; i < size; i++) {
		uint32_t head;
		int32_t distance;
		size_t field = i + 1;
		if (code.next[i] != 0xe8) {
			if ((code.next[i] & 0xfb) != 0x48 || !usp_cursor_u32_at(code, i, &head) ||
			    (head & 0xc7ff00) != 0x058d00)
				continue;
			field = i + 3;
		}
		if (usp_cursor_s32_at(code, field, &distance) && distance)
			add(search, elf_vaddr + field + sizeof(distance) + distance);
	}
}

// V8 fills the space between its built-in functions with int3, and nothing else gives them away in
// a stripped Node.js: most are called through tables. One int3 alone may be a trap in a function.
static void search_x86_padding(struct search *search, struct usp_cursor code, uint64_t elf_vaddr)
{
	const uint8_t int3 = 0xcc;
	for (size_t i = 2 + -(elf_vaddr + 2) % PADDED_ALIGNMENT; i < usp_cursor_left(&code);
	     i += PADDED_ALIGNMENT) {
		if (code.next[i - 2] == int3 && code.next[i - 1] == int3 && code.next[i] != int3)
			add(search, elf_vaddr + i);
	}
}

static int64_t sign_extend(uint64_t value, unsigned bits)
{
	return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

// `bl`, and `adrp` with an `add` to the same register soon after.
static void search_arm64(struct search *search, struct usp_cursor code, uint64_t elf_vaddr)
{
	uint32_t word, later;
	for (size_t i = 0; i < CHUNK_SIZE && usp_cursor_u32_at(code, i, &word); i += 4) {
		if ((word & 0xfc000000) == 0x94000000)
			add(search, elf_vaddr + i + sign_extend(word, 26) * 4);
		if ((word & 0x9f000000) != 0x90000000)
			continue;
		int64_t pages = sign_extend((word >> 3 & ~3u & 0x1fffff) | (word >> 29 & 3), 21);
		uint64_t page = ((elf_vaddr + i) & ~UINT64_C(0xfff)) + pages * 4096;
		for (size_t j = 4; j < CHUNK_OVERLAP && usp_cursor_u32_at(code, i + j, &later);
		     j += 4) {
			if ((later & 0xffc003e0) == (0x91000000 | (word & 31) << 5)) {
				add(search, page + (later >> 10 & 0xfff));
				break;
			}
		}
	}
}

static void search_code(struct search *search, uint64_t start, uint64_t size,
			void (*search_chunk)(struct search *, struct usp_cursor, uint64_t))
{
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE + CHUNK_OVERLAP);
	for (uint64_t offset = 0; offset < USP_MIN(size, CODE_SIZE_MAX); offset += CHUNK_SIZE) {
		size_t got = usp_module_read(search->module, start + offset, chunk,
					     USP_MIN(size - offset, CHUNK_SIZE + CHUNK_OVERLAP));
		if (!got)
			break;
		search_chunk(search, usp_cursor_of(chunk, got), start + offset);
	}
}

// The long stretches without FDEs, in which generated code has been linked in.
static void search_gaps(struct search *search)
{
	const struct usp_fde *fdes = search->fdes->fdes.items;
	size_t count = search->fdes->fdes.count;
	uint64_t start = search->low, limit = USP_MIN(search->high, search->low + CODE_SIZE_MAX);
	for (size_t i = 0; i <= count; i++) {
		uint64_t end = i < count ? USP_MIN(fdes[i].start, limit) : limit;
		if (end > start && end - start >= GAP_SIZE_MIN)
			search_code(search, start, end - start, search_x86_padding);
		if (i < count)
			start = USP_MAX(start, USP_MAX(end, fdes[i].start + fdes[i].size));
	}
}

static void find_code(struct search *search)
{
	const struct usp_module *module = search->module;
	uint64_t size;
	if (usp_module_section(module, ".text", &search->low, &size)) {
		search->high = search->low + size;
		return;
	}
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_X &&
		    segment->file_size > search->high - search->low) {
			search->low = segment->elf_vaddr;
			search->high = segment->elf_vaddr + segment->file_size;
		}
	}
}

// A compiler's own output has FDEs throughout, and megabytes of it need not be searched for the
// sake of a few stubs. And in a huge file, too many stray bytes would pass for calls into it.
static bool is_worth_searching(const struct search *search)
{
	uint64_t size = search->high - search->low, covered = 0;
	for (size_t i = 0; i < search->fdes->fdes.count; i++)
		covered += search->fdes->fdes.items[i].size;
	return size < 4 << 20 || (size < 32 << 20 && covered < size / 4 * 3);
}

static int compare_addresses(const void *left, const void *right)
{
	return USP_COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void sort_without_repeats(struct usp_entries *entries)
{
	uint64_t *starts = entries->starts.items;
	size_t count = 1;
	if (!entries->starts.count)
		return;
	qsort(starts, entries->starts.count, sizeof(*starts), compare_addresses);
	for (size_t i = 1; i < entries->starts.count; i++) {
		if (starts[i] != starts[count - 1])
			starts[count++] = starts[i];
	}
	entries->starts.items = usp_resize(starts, count, sizeof(*starts));
	entries->starts.count = entries->starts.capacity = count;
}

struct usp_entries *usp_entries_create(const struct usp_module *module,
				       const struct usp_fde_index *fdes)
{
	struct search search = { module, fdes, usp_zalloc(1, sizeof(struct usp_entries)), 0, 0 };
	find_code(&search);
	add(&search, module->entry_elf_vaddr);
	search_symbol_tables(&search);
	if (is_worth_searching(&search))
		search_code(&search, search.low, search.high - search.low,
			    module->machine == EM_X86_64 ? search_x86 : search_arm64);
	if (module->machine == EM_X86_64)
		search_gaps(&search);
	sort_without_repeats(search.found);
	return search.found;
}

void usp_entries_destroy(struct usp_entries *entries)
{
	if (entries)
		free(entries->starts.items);
	free(entries);
}
