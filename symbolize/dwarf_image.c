#include "dwarf_image.h"

#include <gelf.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum {
	MIN_MAPPED_SIZE = 256 << 10,
	MAX_COPIED_SIZE = INT32_MAX,
	MAX_NAME_SIZE = 24,
};

enum { SECTION_COUNT = USP_DWARF_SECTION_COUNT };

static const char *const section_names[SECTION_COUNT] = {
	[USP_DWARF_INFO] = "info",	   [USP_DWARF_ABBREV] = "abbrev",
	[USP_DWARF_STR] = "str",	   [USP_DWARF_STR_OFFSETS] = "str_offsets",
	[USP_DWARF_RNGLISTS] = "rnglists", [USP_DWARF_LINE] = "line",
	[USP_DWARF_LINE_STR] = "line_str", [USP_DWARF_ADDR] = "addr",
	[USP_DWARF_RANGES] = "ranges",	   [USP_DWARF_ARANGES] = "aranges",
};

struct image_head {
	Elf64_Ehdr file;
	Elf64_Shdr none, names, sections[SECTION_COUNT];
	char name_text[1 + SECTION_COUNT][MAX_NAME_SIZE];
};

static pthread_once_t guard_once = PTHREAD_ONCE_INIT;
static struct sigaction unguarded_action;
static size_t page_size;
static _Thread_local volatile sig_atomic_t guarding, page_was_lost;

static void on_bus_error(int signal, siginfo_t *info, USP_UNUSED void *context)
{
	void *page = (void *)((uintptr_t)info->si_addr & -page_size);
	if (guarding && info->si_code == BUS_ADRERR &&
	    mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
		    MAP_FAILED) {
		page_was_lost = true;
		return;
	}
	sigaction(signal, &unguarded_action, NULL);
	raise(signal);
}

static void install_guard(void)
{
	page_size = sysconf(_SC_PAGESIZE);
	struct sigaction action = { .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO };
	sigaction(SIGBUS, &action, &unguarded_action);
}

void usp_dwarf_image_guard_begin(void)
{
	static _Thread_local bool unblocked;
	pthread_once(&guard_once, install_guard);
	if (!unblocked) {
		sigset_t bus_error;
		sigemptyset(&bus_error);
		sigaddset(&bus_error, SIGBUS);
		unblocked = pthread_sigmask(SIG_UNBLOCK, &bus_error, NULL) == 0;
	}
	page_was_lost = false;
	guarding = true;
}

bool usp_dwarf_image_guard_end(void)
{
	guarding = false;
	return !page_was_lost;
}

static void spell_name(const struct usp_dwarf_source *source, size_t index, bool is_zdebug,
		       char ret[MAX_NAME_SIZE])
{
	snprintf(ret, MAX_NAME_SIZE, ".%sdebug_%s%s", is_zdebug ? "z" : "", section_names[index],
		 source->is_split ? ".dwo" : "");
}

// With -fdebug-types-section, gcc gives each type in a .dwo a section, and the unit's own is last.
static void skip_to_last_namesake(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	for (GElf_Shdr later; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &later) && later.sh_name == header->sh_name)
			*header = later;
}

static bool describe_section(struct usp_dwarf_source *source, Elf *elf, size_t index)
{
	GElf_Shdr header;
	for (int is_zdebug = 0; is_zdebug < 2; is_zdebug++) {
		char name[MAX_NAME_SIZE];
		spell_name(source, index, is_zdebug, name);
		Elf_Scn *section = usp_elf_section(elf, name, &header);
		if (!section)
			continue;
		if (source->is_split && index == USP_DWARF_INFO)
			skip_to_last_namesake(elf, section, &header);
		return usp_section_describe(source->file, &header, is_zdebug,
					    &source->sections[index]);
	}
	return true;
}

static uint64_t first_code_elf_vaddr(Elf *elf)
{
	uint64_t first = UINT64_MAX;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR)
			first = USP_MIN(first, header.sh_addr);
	return first;
}

bool usp_dwarf_source_describe(const struct usp_module *file, bool is_split,
			       struct usp_dwarf_source *ret)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	*ret = (struct usp_dwarf_source){ .file = file,
					  .is_split = is_split,
					  .first_code_elf_vaddr = first_code_elf_vaddr(elf) };
	bool sound = elf && !file->is_32_bit;
	for (size_t i = 0; i < (is_split ? USP_DWARF_LINE : SECTION_COUNT) && sound; i++)
		sound = describe_section(ret, elf, i);
	return sound;
}

// libdw checks an abbreviation only when it first meets it, so those must not change under it.
static bool is_mapped(const struct usp_dwarf_source *source, size_t index)
{
	const struct usp_section *section = &source->sections[index];
	return !source->copy_all && index != USP_DWARF_ABBREV &&
	       section->compression == USP_COMPRESSION_NONE && section->size >= MIN_MAPPED_SIZE;
}

static void lay_out(struct usp_dwarf_image *image, const struct usp_dwarf_source *source,
		    struct image_head *head)
{
	const struct usp_section *sections = source->sections;
	head->file = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_machine = source->file->machine,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct image_head, none),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = 2 + SECTION_COUNT,
		.e_shstrndx = 1,
	};
	head->names = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
				    .sh_offset = offsetof(struct image_head, name_text),
				    .sh_size = sizeof(head->name_text) };
	image->size = page_size;
	for (size_t i = 0; i < SECTION_COUNT; i++) {
		spell_name(source, i, false, head->name_text[1 + i]);
		uint64_t offset = image->size + sections[i].file_off % page_size;
		head->sections[i] = (Elf64_Shdr){ .sh_name = (1 + i) * MAX_NAME_SIZE,
						  .sh_type = SHT_PROGBITS,
						  .sh_offset = offset,
						  .sh_size = sections[i].size };
		// libdw refuses a file of strings alone, which dwz makes if no entries are alike.
		if (i == USP_DWARF_LINE && !sections[i].size && !sections[USP_DWARF_INFO].size)
			head->sections[i].sh_size = 1;
		// A page of zeros after each ends any string that the file leaves open.
		image->size = ((offset + sections[i].size) / page_size + 2) * page_size;
		image->copied_size += is_mapped(source, i) ? 0 : sections[i].size;
	}
}

static bool fill(struct usp_dwarf_image *image, const struct usp_dwarf_source *source)
{
	struct image_head head = { 0 };
	lay_out(image, source, &head);
	if (image->copied_size > MAX_COPIED_SIZE)
		return false;
	void *bytes = mmap(NULL, image->size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (bytes == MAP_FAILED)
		return false;
	image->bytes = memcpy(bytes, &head, sizeof(head));
	for (size_t i = 0; i < SECTION_COUNT; i++) {
		const struct usp_section *section = &source->sections[i];
		uint8_t *start = image->bytes + head.sections[i].sh_offset;
		size_t lead = section->file_off % page_size;
		image->sections[i] = usp_cursor_of(start, section->size);
		if (is_mapped(source, i)
			    ? mmap(start - lead, lead + section->size, PROT_READ,
				   MAP_PRIVATE | MAP_FIXED, usp_module_file(source->file)->fd,
				   section->file_off - lead) == MAP_FAILED
			    : !usp_section_read(source->file, section, start))
			return false;
	}
	return true;
}

bool usp_dwarf_image_init(struct usp_dwarf_image *image, const struct usp_dwarf_source *source)
{
	*image = (struct usp_dwarf_image){ .first_code_elf_vaddr = source->first_code_elf_vaddr };
	if (fill(image, source)) {
		image->elf = elf_memory((char *)image->bytes, image->size);
		image->dwarf = image->elf ? dwarf_begin_elf(image->elf, DWARF_C_READ, NULL) : NULL;
	}
	if (!image->dwarf)
		usp_dwarf_image_deinit(image);
	return image->dwarf;
}

void usp_dwarf_image_deinit(struct usp_dwarf_image *image)
{
	dwarf_end(image->dwarf);
	elf_end(image->elf);
	if (image->bytes)
		munmap(image->bytes, image->size);
	*image = (struct usp_dwarf_image){ 0 };
}
