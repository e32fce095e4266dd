#include "plt.h"

#include "section.h"

#include "base/cursor.h"
#include "base/map.h"

#include <gelf.h>

enum {
	MAX_PLT_SIZE = 16 << 20,
	MAX_RELOCATIONS = 16 << 20,
	MAX_NAME_SIZE = 4096,
	RELOCATIONS_PER_READ = 1024,
};

struct stubs {
	struct usp_plt *plt;
	const struct usp_module *module;
	struct usp_map unnamed; // From a slot to its stub's index.
};

static void add_stub(struct stubs *stubs, uint64_t elf_vaddr, uint32_t size, uint64_t slot)
{
	usp_map_put(&stubs->unnamed, slot)->number = stubs->plt->count;
	*usp_vector_add(stubs->plt) = (struct usp_plt_stub){ .elf_vaddr = elf_vaddr, .size = size };
}

static bool skip_bytes(struct usp_cursor *code, const char *bytes)
{
	size_t size = strlen(bytes);
	return usp_cursor_left(code) >= size && memcmp(code->next, bytes, size) == 0 &&
	       usp_cursor_skip(code, size);
}

static void find_x86_64_stubs(struct stubs *stubs, struct usp_cursor section, uint64_t elf_vaddr)
{
	for (size_t offset = 0, size; offset < usp_cursor_left(&section); offset += size) {
		struct usp_cursor code = { section.next + offset, section.end };
		int32_t distance;
		size = 8;
		skip_bytes(&code, "\xf3\x0f\x1e\xfa"); // endbr64
		if (skip_bytes(&code, "\x41\xbb")) // mov $index, %r11d, by mold
			usp_cursor_skip(&code, sizeof(uint32_t));
		skip_bytes(&code, "\xf2"); // bnd
		if (!skip_bytes(&code, "\xff\x25") ||
		    !usp_cursor_s32(&code, &distance)) // jmp *slot
			continue;
		size_t length = code.next - section.next - offset;
		if (length > size || skip_bytes(&code, "\x68")) // push $index, for lazy binding
			size = 16;
		add_stub(stubs, elf_vaddr + offset, size, elf_vaddr + offset + length + distance);
	}
}

static void find_arm64_stubs(struct stubs *stubs, struct usp_cursor section, uint64_t elf_vaddr)
{
	const uint32_t bti_c = 0xd503245f, br_x17 = 0xd61f0220;
	uint32_t word, previous = 0;
	uint64_t start = 0, slot = 0;
	for (; usp_cursor_u32(&section, &word); previous = word, elf_vaddr += sizeof(word)) {
		if ((word & 0x9f00001f) == 0x90000010) { // adrp x16, page
			uint32_t pages = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);
			start = elf_vaddr - (previous == bti_c ? sizeof(word) : 0);
			slot = (elf_vaddr & ~UINT64_C(0xfff)) + (int64_t)(int32_t)(pages << 11) * 2;
		} else if ((word & 0xffc003ff) == 0xf9400211) { // ldr x17, [x16, offset]
			slot += (word >> 10 & 0xfff) * sizeof(uint64_t);
		} else if (word == br_x17 && start) {
			add_stub(stubs, start, elf_vaddr + sizeof(word) - start, slot);
			start = 0;
		}
	}
}

static void find_stubs(struct stubs *stubs, Elf *elf, const char *section_name)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer code = { 0 };
	GElf_Shdr header;
	if (!usp_elf_section(elf, section_name, &header) ||
	    !usp_section_append(stubs->module, &header, MAX_PLT_SIZE, &code))
		return;
	if (stubs->module->machine == EM_X86_64)
		find_x86_64_stubs(stubs, usp_cursor_of(code.data, code.size), header.sh_addr);
	else if (stubs->module->machine == EM_AARCH64)
		find_arm64_stubs(stubs, usp_cursor_of(code.data, code.size), header.sh_addr);
}

static void name_stub(struct stubs *stubs, const Elf64_Rela *relocation)
{
	const struct usp_map_entry *known = usp_map_find(&stubs->unnamed, relocation->r_offset);
	if (!known)
		return;
	struct usp_plt_stub *stub = &stubs->plt->items[known->number];
	stub->symbol_index = ELF64_R_SYM(relocation->r_info);
	// With no symbol, it is an IRELATIVE.
	stub->resolver_elf_vaddr = relocation->r_addend;
	usp_map_remove(&stubs->unnamed, relocation->r_offset);
}

static void name_stubs(struct stubs *stubs, Elf *elf, const char *section_name)
{
	GElf_Shdr header;
	if (!usp_elf_section(elf, section_name, &header))
		return;
	Elf64_Rela batch[RELOCATIONS_PER_READ];
	// From the end: the many relative relocations, which concern no stub, come first.
	size_t left = USP_MIN(header.sh_size / sizeof(*batch), MAX_RELOCATIONS);
	while (left && stubs->unnamed.count) {
		size_t count = USP_MIN(left, RELOCATIONS_PER_READ), size = count * sizeof(*batch);
		left -= count;
		if (usp_module_read(stubs->module, header.sh_addr + left * sizeof(*batch), batch,
				    size) != size)
			return;
		for (size_t i = 0; i < count; i++)
			name_stub(stubs, &batch[i]);
	}
}

static int compare_stubs(const void *a, const void *b)
{
	return USP_COMPARE(((const struct usp_plt_stub *)a)->elf_vaddr,
			   ((const struct usp_plt_stub *)b)->elf_vaddr);
}

void usp_plt_init(struct usp_plt *plt, const struct usp_module *module)
{
	static const char *const code[] = { ".plt", ".plt.sec", ".plt.got", ".iplt" };
	static const char *const relocations[] = { ".rela.plt", ".rela.iplt", ".rela.dyn" };
	*plt = (struct usp_plt){ 0 };
	if (module->is_32_bit)
		return;
	struct stubs stubs = { .plt = plt, .module = module };
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(module);
	for (size_t i = 0; i < USP_COUNT(code); i++)
		find_stubs(&stubs, elf, code[i]);
	for (size_t i = 0; i < USP_COUNT(relocations); i++)
		name_stubs(&stubs, elf, relocations[i]);
	usp_map_deinit(&stubs.unnamed);
	if (plt->count)
		qsort(plt->items, plt->count, sizeof(*plt->items), compare_stubs);
}

void usp_plt_deinit(struct usp_plt *plt)
{
	free(plt->items);
}

static int compare_with_stub(const void *key, const void *item)
{
	uint64_t elf_vaddr = *(const uint64_t *)key;
	const struct usp_plt_stub *stub = item;
	return elf_vaddr < stub->elf_vaddr ? -1 : elf_vaddr - stub->elf_vaddr >= stub->size;
}

static const char *read_name(const struct usp_module *module, uint64_t index,
			     char buffer[MAX_NAME_SIZE])
{
	const struct usp_dynamic *dynamic = usp_module_dynamic(module);
	Elf64_Sym symbol;
	if (usp_module_read(module, dynamic->symbols_elf_vaddr + index * sizeof(symbol), &symbol,
			    sizeof(symbol)) != sizeof(symbol))
		return NULL;
	size_t size = usp_module_read(module, dynamic->strings_elf_vaddr + symbol.st_name, buffer,
				      MAX_NAME_SIZE);
	return memchr(buffer, 0, size) ? buffer : NULL;
}

const char *usp_plt_find(const struct usp_plt *plt, const struct usp_module *module,
			 const struct usp_symbol_table *functions, uint64_t elf_vaddr,
			 struct usp_buffer *text)
{
	const struct usp_plt_stub *stub = plt->count ? bsearch(&elf_vaddr, plt->items, plt->count,
							       sizeof(*stub), compare_with_stub)
						     : NULL;
	if (!stub || (!stub->symbol_index && !stub->resolver_elf_vaddr))
		return NULL;
	char buffer[MAX_NAME_SIZE];
	const char *name = stub->symbol_index
				   ? read_name(module, stub->symbol_index, buffer)
				   : usp_symbol_table_find(functions, stub->resolver_elf_vaddr);
	if (!name || !*name)
		return NULL;
	text->size = 0;
	usp_buffer_printf(text, "%s@plt", name);
	return usp_buffer_text(text);
}
