// What a loader reads of an ELF file: its segments, build id and dynamic table. These few reads
// bypass libelf, which refuses a file over faults in section headers that no loader looks at.
#include "module_private.h"

#include "base/cursor.h"

enum {
	MAX_SEGMENTS = 1024,
	MAX_NOTES_SIZE = 4096,
	MAX_DYNAMIC_ENTRIES = 1024,
	MIN_PAGE_SIZE = 4096,
	MAX_PAGE_SIZE = 65536,
};

static bool read_header(int fd, Elf64_Ehdr *ret)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} header;
	*ret = (Elf64_Ehdr){ 0 };
	if (usp_file_read(fd, 0, &header, sizeof(header)) != sizeof(header))
		return false;
	*ret = header.wide;
	if (header.wide.e_ident[EI_CLASS] == ELFCLASS32) {
		ret->e_entry = header.narrow.e_entry;
		ret->e_phoff = header.narrow.e_phoff;
		ret->e_shoff = header.narrow.e_shoff;
		ret->e_phentsize = header.narrow.e_phentsize;
		ret->e_phnum = header.narrow.e_phnum;
		ret->e_shentsize = header.narrow.e_shentsize;
		ret->e_shnum = header.narrow.e_shnum;
		ret->e_shstrndx = header.narrow.e_shstrndx;
	}
	return true;
}

// Elf32_Phdr and Elf64_Phdr name their fields alike.
#define SEGMENT_OF(header) \
	((struct usp_segment){ (header).p_type, (header).p_flags, (header).p_vaddr, \
			       (header).p_offset, (header).p_filesz, (header).p_memsz })

static bool read_segments(struct usp_module_state *state, const Elf64_Ehdr *header)
{
	bool narrow = state->module.is_32_bit;
	size_t count = header->e_phnum, size = count * header->e_phentsize;
	if (count > MAX_SEGMENTS ||
	    (count && header->e_phentsize != (narrow ? sizeof(Elf32_Phdr) : sizeof(Elf64_Phdr))))
		return false;
	USP_CLEANUP(usp_freep) void *table = usp_alloc(size + 1);
	if (usp_file_read(state->file.fd, header->e_phoff, table, size) != size)
		return false;
	struct usp_segment *segments = usp_zalloc(count + 1, sizeof(*segments));
	for (size_t i = 0; i < count; i++)
		segments[i] = narrow ? SEGMENT_OF(((Elf32_Phdr *)table)[i])
				     : SEGMENT_OF(((Elf64_Phdr *)table)[i]);
	state->module.segments = segments;
	state->module.segment_count = count;
	return true;
}

// Returns the offset of the id in `notes`, or 0.
static size_t find_build_id(struct usp_cursor notes, struct usp_build_id *ret)
{
	const uint8_t *start = notes.next;
	uint32_t name_size, size, type;
	struct usp_cursor name, value;
	while (usp_cursor_u32(&notes, &name_size) && usp_cursor_u32(&notes, &size) &&
	       usp_cursor_u32(&notes, &type) && usp_cursor_split(&notes, name_size, &name) &&
	       usp_cursor_skip(&notes, -name_size % 4) && usp_cursor_split(&notes, size, &value)) {
		if (type == NT_GNU_BUILD_ID && name_size == 4 && memcmp(name.next, "GNU", 4) == 0 &&
		    size && size <= USP_BUILD_ID_MAX) {
			ret->size = size;
			memcpy(ret->bytes, value.next, size);
			return value.next - start;
		}
		usp_cursor_skip(&notes, -size % 4);
	}
	return 0;
}

static size_t read_build_id(int fd, uint64_t file_off, uint64_t size, struct usp_build_id *ret)
{
	uint8_t notes[MAX_NOTES_SIZE];
	size_t got = usp_file_read(fd, file_off, notes, USP_MIN(size, sizeof(notes)));
	return find_build_id(usp_cursor_of(notes, got), ret);
}

struct usp_build_id usp_module_read_build_id(const struct usp_module *module, int fd,
					     uint64_t *elf_vaddr_ret)
{
	struct usp_build_id id = { 0 };
	for (size_t i = 0; i < module->segment_count && !id.size; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type != PT_NOTE)
			continue;
		size_t offset = read_build_id(fd, segment->file_off, segment->file_size, &id);
		if (offset)
			*elf_vaddr_ret = segment->elf_vaddr + offset;
	}
	return id;
}

// Debug files may have no segments, and Go's linker leaves the note out of them.
static void read_build_id_section(struct usp_module_state *state)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(&state->module);
	Elf64_Shdr header;
	if (usp_elf_section(elf, ".note.gnu.build-id", &header))
		read_build_id(state->file.fd, header.sh_offset, header.sh_size,
			      &state->module.build_id);
}

static void read_dynamic(struct usp_module_state *state, const struct usp_segment *segment)
{
	Elf64_Dyn entries[MAX_DYNAMIC_ENTRIES];
	size_t size = usp_file_read(state->file.fd, segment->file_off, entries,
				    USP_MIN(segment->file_size, sizeof(entries)));
	for (size_t i = 0; i < size / sizeof(*entries) && entries[i].d_tag != DT_NULL; i++) {
		uint64_t value = entries[i].d_un.d_val;
		switch (entries[i].d_tag) {
		case DT_SYMTAB:
			state->dynamic.symbols_elf_vaddr = value;
			break;
		case DT_STRTAB:
			state->dynamic.strings_elf_vaddr = value;
			break;
		case DT_STRSZ:
			state->dynamic.strings_size = value;
			break;
		case DT_GNU_HASH:
			state->dynamic.gnu_hash_elf_vaddr = value;
			break;
		case DT_VERSYM:
			state->dynamic.versions_elf_vaddr = value;
			break;
		case DT_SONAME:
			state->dynamic.soname_offset = value;
			break;
		case DT_HASH:
			state->dynamic.hash_elf_vaddr = value;
			break;
		default:
			break;
		}
	}
}

// The file of libz.so.1 is libz.so.1.2.13. A SONAME that is not like that tells the user nothing.
static void read_soname(struct usp_module_state *state)
{
	const struct usp_dynamic *dynamic = &state->dynamic;
	struct usp_module *module = &state->module;
	if (dynamic->soname_offset)
		usp_module_read(module, dynamic->strings_elf_vaddr + dynamic->soname_offset,
				state->soname, sizeof(state->soname) - 1);
	if (*state->soname && usp_starts_with(module->name, state->soname) &&
	    module->name[strlen(state->soname)] == '.')
		module->name = state->soname;
}

static bool lies_in_file(const struct usp_module_file *file, uint64_t file_off, uint64_t size)
{
	return file_off <= file->size && size <= file->size - file_off;
}

static bool sections_are_damaged(const struct usp_module_state *state, const Elf64_Ehdr *header)
{
	if (!header->e_shoff)
		return header->e_shnum != 0;
	// With a count of 0, libelf would take one of any size from the first section header.
	if (header->e_shstrndx >= header->e_shnum)
		return true;
	if (state->module.is_32_bit)
		return false;
	Elf64_Shdr names = { 0 };
	usp_file_read(state->file.fd, header->e_shoff + header->e_shstrndx * sizeof(names), &names,
		      sizeof(names));
	return header->e_shentsize != sizeof(names) ||
	       !lies_in_file(&state->file, header->e_shoff, header->e_shnum * sizeof(names)) ||
	       names.sh_type != SHT_STRTAB || names.sh_flags & SHF_COMPRESSED ||
	       !lies_in_file(&state->file, names.sh_offset, names.sh_size);
}

bool usp_module_sections_are_sound(const struct usp_module *module)
{
	const struct usp_module_state *state = usp_module_state(module);
	Elf64_Ehdr header;
	return read_header(state->file.fd, &header) &&
	       (header.e_ident[EI_CLASS] == ELFCLASS32) == module->is_32_bit &&
	       !sections_are_damaged(state, &header);
}

bool usp_elf_file_drop_sections(int fd)
{
	Elf64_Ehdr header;
	if (!read_header(fd, &header) || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	return pwrite(fd, &header, sizeof(header), 0) == sizeof(header);
}

void usp_module_parse(struct usp_module_state *state)
{
	struct usp_module *module = &state->module;
	Elf64_Ehdr header;
	state->is_elf = read_header(state->file.fd, &header) &&
			memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
	module->is_32_bit = state->is_elf && header.e_ident[EI_CLASS] == ELFCLASS32;
	if (!state->is_elf || !read_segments(state, &header))
		return;
	module->readable = true;
	module->machine = header.e_machine;
	module->entry_elf_vaddr = header.e_entry;
	state->file.sections_damaged = sections_are_damaged(state, &header);
	module->build_id =
		usp_module_read_build_id(module, state->file.fd, &state->build_id_elf_vaddr);
	if (!module->build_id.size)
		read_build_id_section(state);
	for (size_t i = 0; i < module->segment_count && !module->is_32_bit; i++) {
		if (module->segments[i].type == PT_DYNAMIC) {
			read_dynamic(state, &module->segments[i]);
			read_soname(state);
			break;
		}
	}
}

// How well a segment explains a mapping, from 0 for not at all. lld and mold pack segments into
// shared pages of the file, so an offset alone may lie in several, each with its own address.
static int segment_fit(const struct usp_segment *segment, const struct usp_mapping_report *report)
{
	uint64_t mapped_end = report->file_off + (report->end - report->start);
	uint64_t segment_end = segment->file_off + segment->file_size;
	if (segment->type != PT_LOAD || segment->file_off >= mapped_end ||
	    segment_end <= report->file_off)
		return 0;
	uint64_t lead = segment->file_off - report->file_off, tail = mapped_end - segment_end;
	int fit = segment->flags & PF_X ? 16 : 1;
	if (lead < MAX_PAGE_SIZE)
		fit += 2 + 4 * (lead < MIN_PAGE_SIZE) + (tail < MIN_PAGE_SIZE);
	return fit;
}

// A debug file keeps the addresses of the segments, but not their places in the file.
static bool is_hollow_copy_of(const struct usp_segment *segment,
			      const struct usp_mapping_report *report, uint64_t *page_vaddr_ret)
{
	if (segment->type != PT_LOAD || !(segment->flags & PF_X) ||
	    segment->file_size >= segment->memory_size)
		return false;
	for (uint64_t page = MIN_PAGE_SIZE; page <= MAX_PAGE_SIZE; page *= 4) {
		uint64_t end = (segment->elf_vaddr + segment->memory_size + page - 1) & -page;
		*page_vaddr_ret = segment->elf_vaddr & -page;
		if (end - *page_vaddr_ret == report->end - report->start)
			return true;
	}
	return false;
}

uint64_t usp_module_bias(const struct usp_module *module, const struct usp_mapping_report *report)
{
	uint64_t shift = 0, page_vaddr;
	int best_fit = 0;
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (is_hollow_copy_of(segment, report, &page_vaddr))
			return report->start - page_vaddr;
		int fit = segment_fit(segment, report);
		if (fit > best_fit) {
			best_fit = fit;
			shift = segment->elf_vaddr - segment->file_off;
		}
	}
	return report->start - report->file_off - shift;
}
