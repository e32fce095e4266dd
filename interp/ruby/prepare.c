// Probes a process for the tables that name its methods and classes. Finding the known names in
// them is the first check of the layout.
#include "base/clock.h"
#include "base/cursor.h"
#include "base/error.h"
#include "state.h"
#include "target/proc.h"

#include <sys/stat.h>

enum {
	MAX_DATA_SIZE = 16 << 20,
	// Ruby starts with some thousands of symbols.
	MIN_SYMBOL_COUNT = 1000,
	MAX_SYMBOL_COUNT = 1 << 28,
	VM_WORDS = 256,
};

void usp_ruby_refuse(struct usp_ruby *ruby, const char *reason)
{
	ruby->refused_ns = usp_now_ns();
	usp_notice("%s in %s has an unknown layout (%s); showing its native frames only",
		   ruby->facts->description, ruby->attachment.module->path, reason);
}

// The value of an exported variable, or 0. A program that embeds Ruby may own the copy in use.
static uint64_t read_global(const struct usp_ruby *ruby, const struct usp_space *space,
			    struct usp_memory *memory, const char *name)
{
	uint64_t elf_vaddr, value;
	if (usp_module_export(ruby->attachment.module, name, &elf_vaddr, NULL) &&
	    usp_memory_u64(memory, ruby->attachment.bias + elf_vaddr, &value) && value)
		return value;
	usp_space_each (mapping, space) {
		if (mapping->module && usp_module_export(mapping->module, name, &elf_vaddr, NULL) &&
		    usp_memory_u64(memory, mapping->bias + elf_vaddr, &value) && value)
			return value;
	}
	return 0;
}

static bool names_operators(const struct usp_ruby_reader *reader, uint64_t ids)
{
	char name[USP_RUBY_NAME_SIZE];
	return usp_ruby_id_name(reader, ids, '+', name) && !strcmp(name, "+");
}

// Returns the address of ruby_global_symbols, which is never exported, or 0.
static uint64_t scan_for_symbols(const struct usp_ruby_reader *reader, uint64_t addr, size_t size)
{
	USP_CLEANUP(usp_freep) uint8_t *bytes = usp_alloc(size + 1);
	struct usp_cursor data =
		usp_cursor_of(bytes, usp_memory_read_some(reader->memory, addr, bytes, size));
	uint32_t count;
	uint64_t ids;
	for (size_t offset = -addr % 8;
	     usp_cursor_u32_at(data, offset, &count) &&
	     usp_cursor_u64_at(data, offset + USP_RUBY_SYMBOLS_IDS, &ids);
	     offset += 8)
		if (count >= MIN_SYMBOL_COUNT && count < MAX_SYMBOL_COUNT &&
		    names_operators(reader, ids))
			return addr + offset;
	return 0;
}

static bool find_symbols(const struct usp_ruby *ruby, const struct usp_ruby_reader *reader,
			 uint64_t *ret)
{
	const struct usp_module *module = ruby->attachment.module;
	uint64_t bias = ruby->attachment.bias, known = ruby->facts->symbols_elf_vaddr;
	*ret = known ? scan_for_symbols(reader, bias + known, USP_RUBY_SYMBOLS_IDS + 8) : 0;
	// From the end, because relocated constants come first.
	for (size_t i = module->segment_count; !*ret && i--;) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_W)
			*ret = scan_for_symbols(reader, bias + segment->elf_vaddr,
						USP_MIN(segment->memory_size, MAX_DATA_SIZE));
	}
	if (*ret)
		ruby->facts->symbols_elf_vaddr = *ret - bias;
	return *ret;
}

// Object has a field with its name, and its singleton class has one that leads back to it.
static bool find_class_keys(const struct usp_ruby_reader *reader, uint64_t object_class,
			    struct usp_ruby_naming *naming)
{
	struct usp_ruby_object class, singleton;
	struct usp_ruby_class_field fields[USP_RUBY_MAX_CLASS_FIELDS];
	size_t count;
	char name[USP_RUBY_NAME_SIZE];
	if (!usp_ruby_object(reader, object_class, &class) ||
	    !usp_ruby_object(reader, class.words[1], &singleton) ||
	    !usp_ruby_class_fields(reader, naming->shapes_addr, &class, fields, &count))
		return false;
	while (count--)
		if (usp_ruby_string(reader, fields[count].value, name, sizeof(name)) &&
		    !strcmp(name, "Object"))
			naming->path_key = fields[count].key;
	if (!usp_ruby_class_fields(reader, naming->shapes_addr, &singleton, fields, &count))
		return false;
	while (count--)
		if (fields[count].value == object_class)
			naming->attached_key = fields[count].key;
	return usp_ruby_owner_prefix(reader, naming, singleton.addr, name) &&
	       !strcmp(name, "Object.");
}

static bool find_class_names(const struct usp_ruby *ruby, const struct usp_space *space,
			     const struct usp_ruby_reader *reader, struct usp_ruby_naming *naming)
{
	uint64_t object_class = read_global(ruby, space, reader->memory, "rb_cObject");
	if (usp_ruby_before(reader->layout, 3, 2) || !usp_ruby_before(reader->layout, 3, 3))
		return find_class_keys(reader, object_class, naming);
	// In 3.2, rb_vm_t has shape_list and then root_shape, which is the list's first element.
	uint64_t vm[VM_WORDS];
	if (!usp_ruby_read(reader, read_global(ruby, space, reader->memory, "ruby_current_vm_ptr"),
			   vm, sizeof(vm)))
		return false;
	for (size_t i = 1; i < VM_WORDS; i++) {
		naming->shapes_addr = vm[i];
		if (vm[i] && vm[i] == vm[i - 1] && find_class_keys(reader, object_class, naming))
			return true;
	}
	return false;
}

static void find_naming(struct usp_ruby *ruby, const struct usp_space *space,
			struct usp_memory *memory)
{
	// Thread is among the last of the core classes to be made.
	if (!read_global(ruby, space, memory, "rb_cThread"))
		return;
	struct usp_ruby_reader reader = usp_ruby_reader_of(ruby, memory);
	struct usp_ruby_naming naming = { 0 };
	const char *fault = NULL;
	if (!find_symbols(ruby, &reader, &naming.symbols_addr))
		fault = "no table of symbols";
	else if (!find_class_names(ruby, space, &reader, &naming))
		fault = "no name in the class Object";
	if (!fault) {
		ruby->naming = naming;
		ruby->refused_ns = 0;
		ruby->prepared = true;
	} else if (read_global(ruby, space, memory, "rb_cThread")) { // Or else it has just exited.
		usp_ruby_refuse(ruby, fault);
	}
}

// The process names the file by the pid that it has in its own namespace.
static bool has_perf_map(pid_t pid)
{
	USP_CLEANUP(usp_freep)
	char *path = usp_format("/proc/%d/root/tmp/perf-%d.map", pid, usp_proc_own_id(pid));
	struct stat file;
	return lstat(path, &file) == 0 && S_ISREG(file.st_mode);
}

void usp_ruby_prepare(void *state, const struct usp_space *space, struct usp_memory *memory)
{
	struct usp_ruby *ruby = state;
	if (!ruby->prepared)
		find_naming(ruby, space, memory);
	if (has_perf_map(ruby->attachment.pid))
		ruby->perf_map = USP_RUBY_PERF_MAP_PRESENT;
}
