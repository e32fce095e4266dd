#include "dwarf_image.h"

#include "section.h"

#include <gelf.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum {
	MIN_MAPPED_SIZE = 256 << 10,
	MAX_COPIED_SIZE = INT32_MAX,
	MAX_NAME_SIZE = 24,
};

static const char *const section_names[] = {
	"debug_info", "debug_abbrev", "debug_line",	"debug_line_str", "debug_str",
	"debug_addr", "debug_ranges", "debug_rnglists", "debug_aranges",  "debug_str_offsets",
};

enum {
	SECTION_INFO,
	SECTION_ABBREV,
	SECTION_LINES,
	SECTION_LINE_STRINGS,
	SECTION_STRINGS,
	SECTION_COUNT = USP_COUNT(section_names),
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

// A section that is absent is empty.
static bool find_section(const struct usp_module *file, Elf *elf, const char *name,
			 struct usp_section *ret)
{
	GElf_Shdr header;
	*ret = (struct usp_section){ 0 };
	for (int is_zdebug = 0; is_zdebug < 2; is_zdebug++) {
		char full_name[MAX_NAME_SIZE];
		snprintf(full_name, sizeof(full_name), is_zdebug ? ".z%s" : ".%s", name);
		if (usp_elf_section(elf, full_name, &header))
			return usp_section_describe(file, &header, is_zdebug, ret);
	}
	return true;
}

// libdw checks an abbreviation only when it first meets it, so those must not change under it.
static bool is_mapped(const struct usp_section *sections, size_t index)
{
	return index != SECTION_ABBREV && sections[index].compression == USP_COMPRESSION_NONE &&
	       sections[index].size >= MIN_MAPPED_SIZE;
}

static void lay_out(struct usp_dwarf_image *image, const struct usp_section *sections,
		    uint16_t machine, struct image_head *head)
{
	head->file = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_machine = machine,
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
		snprintf(head->name_text[1 + i], MAX_NAME_SIZE, ".%s", section_names[i]);
		uint64_t offset = image->size + sections[i].file_off % page_size;
		head->sections[i] = (Elf64_Shdr){ .sh_name = (1 + i) * MAX_NAME_SIZE,
						  .sh_type = SHT_PROGBITS,
						  .sh_offset = offset,
						  .sh_size = sections[i].size };
		// A page of zeros after each ends any string that the file leaves open.
		image->size = ((offset + sections[i].size) / page_size + 2) * page_size;
		image->copied_size += is_mapped(sections, i) ? 0 : sections[i].size;
	}
}

static struct usp_cursor contents(const struct usp_dwarf_image *image, const Elf64_Shdr *section)
{
	return usp_cursor_of(image->bytes + section->sh_offset, section->sh_size);
}

static bool fill(struct usp_dwarf_image *image, const struct usp_module *file,
		 const struct usp_section *sections)
{
	struct image_head head = { 0 };
	lay_out(image, sections, file->machine, &head);
	if (image->copied_size > MAX_COPIED_SIZE)
		return false;
	void *bytes = mmap(NULL, image->size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (bytes == MAP_FAILED)
		return false;
	image->bytes = memcpy(bytes, &head, sizeof(head));
	image->lines = contents(image, &head.sections[SECTION_LINES]);
	image->line_strings = contents(image, &head.sections[SECTION_LINE_STRINGS]);
	image->strings = contents(image, &head.sections[SECTION_STRINGS]);
	for (size_t i = 0; i < SECTION_COUNT; i++) {
		uint8_t *start = image->bytes + head.sections[i].sh_offset;
		size_t lead = sections[i].file_off % page_size;
		if (is_mapped(sections, i)
			    ? mmap(start - lead, lead + sections[i].size, PROT_READ,
				   MAP_PRIVATE | MAP_FIXED, usp_module_file(file)->fd,
				   sections[i].file_off - lead) == MAP_FAILED
			    : !usp_section_read(file, &sections[i], start))
			return false;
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

bool usp_dwarf_image_init(struct usp_dwarf_image *image, const struct usp_module *file)
{
	*image = (struct usp_dwarf_image){ 0 };
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	struct usp_section sections[SECTION_COUNT];
	bool sound = elf && !file->is_32_bit;
	for (size_t i = 0; i < SECTION_COUNT && sound; i++)
		sound = find_section(file, elf, section_names[i], &sections[i]);
	if (sound && fill(image, file, sections)) {
		image->first_code_elf_vaddr = first_code_elf_vaddr(elf);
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
