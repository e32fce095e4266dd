// Finding a section or a symbol by its name.
#include "module_private.h"

#include <gelf.h>

enum {
	MAX_NAME_SIZE = 512,
	MAX_CHAIN_LENGTH = 4096,
	MAX_HASH_BUCKETS = 1 << 22,
	MAX_SECTION_NAMES_SIZE = 16 << 20,
	MAX_TABLE_SIZE = 1 << 30,
};

Elf_Data *usp_elf_section_data(Elf_Scn *section, uint64_t max_size)
{
	GElf_Shdr header;
	if (!gelf_getshdr(section, &header) || header.sh_size > max_size)
		return NULL;
	Elf_Data *data = elf_getdata(section, NULL);
	return data && data->d_buf ? data : NULL;
}

// Not elf_strptr, which would read or inflate a table of any size.
static bool is_named(const Elf_Data *strings, size_t offset, const char *name)
{
	size_t size = strlen(name) + 1;
	return offset < strings->d_size && size <= strings->d_size - offset &&
	       memcmp((const char *)strings->d_buf + offset, name, size) == 0;
}

Elf_Scn *usp_elf_section(Elf *elf, const char *name, Elf64_Shdr *header_ret)
{
	size_t names_index;
	if (elf_getshdrstrndx(elf, &names_index) != 0)
		return NULL;
	Elf_Data *names =
		usp_elf_section_data(elf_getscn(elf, names_index), MAX_SECTION_NAMES_SIZE);
	for (Elf_Scn *section = NULL; names && (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, header_ret) && header_ret->sh_type != SHT_NOBITS &&
		    is_named(names, header_ret->sh_name, name))
			return section;
	return NULL;
}

bool usp_module_section(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
			uint64_t *size_ret)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(module);
	GElf_Shdr header;
	if (!usp_elf_section(elf, name, &header) || !(header.sh_flags & SHF_ALLOC))
		return false;
	*elf_vaddr_ret = header.sh_addr;
	*size_ret = header.sh_size;
	return usp_module_intact(module);
}

const struct usp_dynamic *usp_module_dynamic(const struct usp_module *module)
{
	return &usp_module_state(module)->dynamic;
}

static bool read_whole(const struct usp_module *module, uint64_t elf_vaddr, void *ret, size_t size)
{
	return usp_module_read(module, elf_vaddr, ret, size) == size;
}

static bool read_word(const struct usp_module *module, uint64_t array_elf_vaddr, uint64_t index,
		      uint32_t *ret)
{
	return read_whole(module, array_elf_vaddr + index * sizeof(*ret), ret, sizeof(*ret));
}

static bool defines(const struct usp_module *module, uint32_t index, const char *name,
		    Elf64_Sym *ret)
{
	const struct usp_dynamic *dynamic = usp_module_dynamic(module);
	char found[MAX_NAME_SIZE];
	size_t size = strlen(name) + 1;
	return size <= sizeof(found) &&
	       read_whole(module, dynamic->symbols_elf_vaddr + index * sizeof(*ret), ret,
			  sizeof(*ret)) &&
	       ret->st_shndx != SHN_UNDEF &&
	       read_whole(module, dynamic->strings_elf_vaddr + ret->st_name, found, size) &&
	       memcmp(found, name, size) == 0;
}

// DT_GNU_HASH is a header, a Bloom filter, the buckets, and a hash for each symbol from the first
// hashed one on, whose lowest bit ends a chain.
struct gnu_hash {
	uint32_t bucket_count, first_symbol;
	uint64_t buckets_elf_vaddr, hashes_elf_vaddr; // The latter as if it began at symbol 0.
};

static bool read_gnu_hash(const struct usp_module *module, struct gnu_hash *ret)
{
	uint64_t elf_vaddr = usp_module_dynamic(module)->gnu_hash_elf_vaddr;
	uint32_t header[4];
	if (!elf_vaddr || !read_whole(module, elf_vaddr, header, sizeof(header)) || !header[0])
		return false;
	ret->bucket_count = header[0];
	ret->first_symbol = header[1];
	ret->buckets_elf_vaddr = elf_vaddr + sizeof(header) + header[2] * sizeof(uint64_t);
	ret->hashes_elf_vaddr =
		ret->buckets_elf_vaddr +
		((uint64_t)ret->bucket_count - ret->first_symbol) * sizeof(uint32_t);
	return true;
}

static bool find_by_gnu_hash(const struct usp_module *module, const struct gnu_hash *table,
			     const char *name, Elf64_Sym *ret)
{
	uint32_t hash = elf_gnu_hash(name), index, link = 0;
	if (!read_word(module, table->buckets_elf_vaddr, hash % table->bucket_count, &index) ||
	    !index || index < table->first_symbol)
		return false;
	for (size_t i = 0; i < MAX_CHAIN_LENGTH && !(link & 1); i++, index++) {
		if (!read_word(module, table->hashes_elf_vaddr, index, &link))
			return false;
		if ((link | 1) == (hash | 1) && defines(module, index, name, ret))
			return true;
	}
	return false;
}

// DT_HASH is the counts of buckets and of symbols, the buckets, and a link for each symbol.
static bool find_by_hash(const struct usp_module *module, const char *name, Elf64_Sym *ret)
{
	uint64_t table = usp_module_dynamic(module)->hash_elf_vaddr;
	uint32_t bucket_count, index;
	if (!table || !read_word(module, table, 0, &bucket_count) || !bucket_count ||
	    !read_word(module, table, 2 + elf_hash(name) % bucket_count, &index))
		return false;
	for (size_t i = 0; i < MAX_CHAIN_LENGTH && index; i++) {
		if (defines(module, index, name, ret))
			return true;
		if (!read_word(module, table, UINT64_C(2) + bucket_count + index, &index))
			return false;
	}
	return false;
}

size_t usp_module_dynamic_symbol_count(const struct usp_module *module)
{
	uint64_t hash_elf_vaddr = usp_module_dynamic(module)->hash_elf_vaddr;
	uint32_t count = 0, link = 0;
	struct gnu_hash table;
	if (hash_elf_vaddr && read_word(module, hash_elf_vaddr, 1, &count))
		return count;
	if (!read_gnu_hash(module, &table) || table.bucket_count > MAX_HASH_BUCKETS)
		return 0;
	USP_CLEANUP(usp_freep) uint32_t *buckets = usp_zalloc(table.bucket_count, sizeof(*buckets));
	usp_module_read(module, table.buckets_elf_vaddr, buckets,
			table.bucket_count * sizeof(*buckets));
	for (size_t i = 0; i < table.bucket_count; i++)
		count = USP_MAX(count, buckets[i]);
	// The table ends with the chain that starts last.
	for (size_t i = 0; count && i < MAX_CHAIN_LENGTH && !(link & 1); i++, count++)
		if (!read_word(module, table.hashes_elf_vaddr, count, &link))
			break;
	return count;
}

static bool give_symbol(const Elf64_Sym *symbol, uint64_t *elf_vaddr_ret, uint64_t *size_ret)
{
	*elf_vaddr_ret = symbol->st_value;
	if (size_ret)
		*size_ret = symbol->st_size;
	return true;
}

bool usp_module_export(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
		       uint64_t *size_ret)
{
	struct gnu_hash table;
	Elf64_Sym symbol;
	bool found = read_gnu_hash(module, &table) ? find_by_gnu_hash(module, &table, name, &symbol)
						   : find_by_hash(module, name, &symbol);
	return found && give_symbol(&symbol, elf_vaddr_ret, size_ret);
}

bool usp_module_symbol(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
		       uint64_t *size_ret)
{
	if (usp_module_export(module, name, elf_vaddr_ret, size_ret))
		return true;
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(module);
	GElf_Shdr header;
	Elf_Scn *section = usp_elf_section(elf, ".symtab", &header);
	if (!section)
		return false;
	Elf_Data *symbols = usp_elf_section_data(section, MAX_TABLE_SIZE);
	Elf_Data *strings = usp_elf_section_data(elf_getscn(elf, header.sh_link), MAX_TABLE_SIZE);
	GElf_Sym symbol;
	for (int i = 0; symbols && strings && gelf_getsym(symbols, i, &symbol); i++)
		if (symbol.st_shndx != SHN_UNDEF && is_named(strings, symbol.st_name, name))
			return usp_module_intact(module) &&
			       give_symbol(&symbol, elf_vaddr_ret, size_ret);
	return false;
}
