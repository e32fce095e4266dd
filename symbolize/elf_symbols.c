// From the symbol tables of an ELF file to the extent of each function.
#include "section.h"
#include "symbol_table.h"

#include <dwarf.h>
#include <gelf.h>

enum {
	MAX_SYMBOLS = 16 << 20,
	VERSION_HIDDEN = 0x8000,
};

// A function written in assembly without a .size directive.
struct label {
	struct usp_symbol_entry entry;
	uint64_t section_end;
};

struct loader {
	struct usp_symbol_table *table;
	const struct usp_module *module;
	USP_VECTOR(struct label) labels;
	// Then code with no symbol of its own can only belong to the label before it.
	bool has_local_symbols;
	bool damaged;
};

// The symbols of one table, whose strings are already in ours.
struct source {
	Elf *elf; // NULL where only the dynamic segment tells of them.
	struct usp_buffer symbols, versions;
	size_t strings_offset;
};

static void source_deinit(struct source *source)
{
	usp_buffer_deinit(&source->symbols);
	usp_buffer_deinit(&source->versions);
}

// The end of the executable segment that holds the address, or 0.
static uint64_t code_end(const struct usp_module *module, uint64_t elf_vaddr)
{
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_X &&
		    elf_vaddr - segment->elf_vaddr < segment->memory_size)
			return segment->elf_vaddr + segment->memory_size;
	}
	return 0;
}

static uint64_t section_end(const struct loader *loader, Elf *elf, const Elf64_Sym *symbol)
{
	GElf_Shdr header;
	if (!gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &header))
		return code_end(loader->module, symbol->st_value);
	return header.sh_flags & SHF_EXECINSTR ? header.sh_addr + header.sh_size : 0;
}

static void add_symbol(struct loader *loader, const struct source *source, size_t index)
{
	const Elf64_Sym *symbol = (const Elf64_Sym *)source->symbols.data + index;
	unsigned type = ELF64_ST_TYPE(symbol->st_info), binding = ELF64_ST_BIND(symbol->st_info);
	if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
	    symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS)
		return;
	size_t name_offset = source->strings_offset + symbol->st_name;
	if (name_offset >= loader->table->strings.size || symbol->st_size > UINT32_MAX) {
		loader->damaged = true;
		return;
	}
	const uint16_t *versions = (const uint16_t *)source->versions.data;
	struct usp_symbol_entry entry = {
		.addr = symbol->st_value,
		.size = symbol->st_size,
		.name_offset = name_offset,
		.is_local = binding == STB_LOCAL,
		.is_weak = binding == STB_WEAK,
		.is_obsolete = index < source->versions.size / sizeof(*versions) &&
			       versions[index] & VERSION_HIDDEN,
	};
	loader->has_local_symbols |= entry.is_local && type == STT_FUNC;
	const char *name = (const char *)loader->table->strings.data + name_offset;
	if (entry.size)
		*usp_vector_add(&loader->table->entries) = entry;
	// arm64 marks code and data with "$x" and "$d"; ".L" labels are the assembler's.
	else if (name[0] != '$' && name[0] != '.')
		*usp_vector_add(&loader->labels) =
			(struct label){ entry, section_end(loader, source->elf, symbol) };
}

static void add_symbols(struct loader *loader, const struct source *source)
{
	size_t count = source->symbols.size / sizeof(Elf64_Sym);
	usp_buffer_append(&loader->table->strings, "", 1);
	for (size_t i = 0; i < count; i++)
		add_symbol(loader, source, i);
}

static bool load_symtab(struct loader *loader, const struct usp_module *file, Elf *elf)
{
	USP_CLEANUP(source_deinit) struct source source = { .elf = elf };
	source.strings_offset = loader->table->strings.size;
	GElf_Shdr header, strings;
	if (!usp_elf_section(elf, ".symtab", &header))
		return false;
	if (!gelf_getshdr(elf_getscn(elf, header.sh_link), &strings) ||
	    strings.sh_type != SHT_STRTAB ||
	    !usp_section_append(file, &header, MAX_SYMBOLS * sizeof(Elf64_Sym), &source.symbols) ||
	    !usp_section_append(file, &strings, USP_SYMBOL_STRINGS_MAX - 1,
				&loader->table->strings)) {
		loader->damaged = true;
		return false;
	}
	add_symbols(loader, &source);
	return true;
}

static bool append_loaded(const struct usp_module *file, uint64_t elf_vaddr, uint64_t size,
			  struct usp_buffer *buffer)
{
	return size && size <= usp_module_file(file)->size &&
	       usp_module_read(file, elf_vaddr, usp_buffer_extend(buffer, size), size) == size;
}

// Through the dynamic segment, which is there even when the section headers are not.
static void load_dynsym(struct loader *loader, const struct usp_module *file, Elf *elf)
{
	const struct usp_dynamic *dynamic = usp_module_dynamic(file);
	struct usp_buffer *strings = &loader->table->strings;
	USP_CLEANUP(source_deinit) struct source source = { .elf = elf };
	source.strings_offset = strings->size;
	size_t count = usp_module_dynamic_symbol_count(file);
	if (!count)
		return;
	if (count > MAX_SYMBOLS ||
	    dynamic->strings_size >= USP_SYMBOL_STRINGS_MAX - strings->size ||
	    !append_loaded(file, dynamic->symbols_elf_vaddr, count * sizeof(Elf64_Sym),
			   &source.symbols) ||
	    !append_loaded(file, dynamic->strings_elf_vaddr, dynamic->strings_size, strings)) {
		strings->size = source.strings_offset;
		loader->damaged = true;
		return;
	}
	if (dynamic->versions_elf_vaddr &&
	    !append_loaded(file, dynamic->versions_elf_vaddr, count * sizeof(uint16_t),
			   &source.versions))
		source.versions.size = 0;
	add_symbols(loader, &source);
}

// The sorted table of .eh_frame_hdr, in the one encoding that linkers write.
struct frame_index {
	uint64_t elf_vaddr;
	struct usp_buffer rows;
};

struct frame_row {
	int32_t start, description; // Both relative to the section.
};

static void frame_index_init(struct frame_index *index, const struct usp_module *module)
{
	*index = (struct frame_index){ 0 };
	for (size_t i = 0; i < module->segment_count; i++)
		if (module->segments[i].type == PT_GNU_EH_FRAME)
			index->elf_vaddr = module->segments[i].elf_vaddr;
	struct {
		uint8_t version, frames_encoding, count_encoding, row_encoding;
		uint32_t frames, count;
	} header;
	if (!index->elf_vaddr ||
	    usp_module_read(module, index->elf_vaddr, &header, sizeof(header)) != sizeof(header) ||
	    header.count_encoding != DW_EH_PE_udata4 || header.count > MAX_SYMBOLS ||
	    header.row_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
	    !append_loaded(module, index->elf_vaddr + sizeof(header),
			   header.count * sizeof(struct frame_row), &index->rows))
		index->rows.size = 0;
}

// Where the call frame information says that code from `start` on ends, if it begins a function
// there; and otherwise where the next function begins.
static bool frame_index_bound(const struct frame_index *index, const struct usp_module *module,
			      uint64_t start, uint64_t *end_ret)
{
	const struct frame_row *rows = (const struct frame_row *)index->rows.data;
	size_t count = index->rows.size / sizeof(*rows), low = 0, high = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (index->elf_vaddr + rows[middle].start <= start)
			low = middle + 1;
		else
			high = middle;
	}
	*end_ret = low < count ? index->elf_vaddr + rows[low].start : UINT64_MAX;
	struct {
		uint32_t length, common;
		int32_t start;
		uint32_t size;
	} description;
	if (!low)
		return false;
	uint64_t elf_vaddr = index->elf_vaddr + rows[low - 1].description;
	if (usp_module_read(module, elf_vaddr, &description, sizeof(description)) !=
		    sizeof(description) ||
	    elf_vaddr + 2 * sizeof(uint32_t) + description.start != start)
		return false;
	*end_ret = start + description.size;
	return true;
}

// Gives each label the code up to the next symbol, the next function or the section's end.
static void add_labels(struct loader *loader)
{
	struct usp_symbol_table *table = loader->table;
	struct frame_index frames;
	frame_index_init(&frames, loader->module);
	usp_vector_each (label, &loader->labels) {
		uint64_t start = label->entry.addr, end;
		// One inside a function is only a branch target.
		if (start >= label->section_end || usp_symbol_table_find(table, start))
			continue;
		if (!frame_index_bound(&frames, loader->module, start, &end) &&
		    !loader->has_local_symbols)
			end = start + 1;
		size_t next = usp_symbol_table_rank(table, start);
		if (next < table->entries.count)
			end = USP_MIN(end, table->entries.items[next].addr);
		label->entry.size = USP_MIN(USP_MIN(end, label->section_end) - start, UINT32_MAX);
	}
	usp_buffer_deinit(&frames.rows);
	usp_vector_each (label, &loader->labels)
		if (label->entry.size)
			*usp_vector_add(&table->entries) = label->entry;
	usp_symbol_table_sort(table);
}

void usp_symbol_table_load(struct usp_symbol_table *table, const struct usp_module *module,
			   const struct usp_module *file)
{
	if (file->is_32_bit)
		return;
	struct loader loader = { .table = table, .module = module };
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	// .symtab repeats .dynsym, unless `strip -K` has left only a few of its symbols.
	bool has_symtab = load_symtab(&loader, file, elf);
	if (file == module &&
	    (!has_symtab || table->entries.count < usp_module_dynamic_symbol_count(file)))
		load_dynsym(&loader, file, elf);
	if (!has_symtab) {
		USP_CLEANUP(usp_module_unrefp)
		struct usp_module *mini = usp_section_open_mini_debug_info(file, elf);
		USP_CLEANUP(usp_elf_endp) Elf *mini_elf = mini ? usp_module_open_elf(mini) : NULL;
		load_symtab(&loader, mini, mini_elf);
	}
	usp_symbol_table_sort(table);
	if (loader.labels.count)
		add_labels(&loader);
	free(loader.labels.items);

	if (!usp_module_intact(file))
		usp_symbol_table_deinit(table);
	else if (usp_module_file(file)->sections_damaged || !elf)
		usp_module_complain(module, "its section headers are damaged");
	else if (loader.damaged)
		usp_module_complain(module, "its symbol table is damaged or too large");
}
