#include "dwarf_names.h"

#include "dwarf_index.h"

#include "base/intern.h"
#include "base/sort.h"

#include <dwarf.h>

enum {
	MAX_TEXT_SIZE = 8192,
	MAX_LINKS = 16, // From a copy of a function to its declaration.
};

struct usp_dwarf_names {
	const struct usp_module *module, *file;
	struct usp_module *shared_file; // Of the entries that dwz moved out, or NULL.
	struct usp_dwarf_image image, shared_image;
	struct usp_dwarf_index index;
	struct usp_dwarf_scopes scopes;
	// Nothing that is handed out may point into an image, whose file can shrink.
	struct usp_intern texts;
	struct usp_map functions; // From an entry's address to a struct usp_symbol in `arena`.
	struct usp_map children; // From an entry's address to a struct children.
	struct usp_arena arena;
	struct usp_buffer scratch;
	bool spoiled;
};

struct children {
	Dwarf_Off *items;
	size_t count, capacity;
};

static bool load_image(struct usp_dwarf_image *image, const struct usp_module *file)
{
	struct usp_dwarf_source source;
	return usp_dwarf_source_describe(file, false, &source) &&
	       usp_dwarf_image_init(image, &source);
}

struct usp_dwarf_names *usp_dwarf_names_create(const struct usp_debug_dirs *dirs,
					       const struct usp_module *module,
					       const struct usp_module *file)
{
	struct usp_dwarf_names *names = usp_zalloc(1, sizeof(*names));
	names->module = module;
	names->file = file;
	names->shared_file = usp_debug_file_find_shared(dirs, module, file);
	usp_dwarf_image_guard_begin();
	if (load_image(&names->image, file) && names->shared_file &&
	    load_image(&names->shared_image, names->shared_file))
		dwarf_setalt(names->image.dwarf, names->shared_image.dwarf);
	usp_dwarf_index_init(&names->index, &names->image, dirs, module);
	if (usp_dwarf_image_guard_end() && names->image.dwarf)
		return names;
	usp_dwarf_names_destroy(names);
	return NULL;
}

void usp_dwarf_names_destroy(struct usp_dwarf_names *names)
{
	if (!names)
		return;
	usp_dwarf_index_deinit(&names->index);
	usp_dwarf_image_deinit(&names->image);
	usp_dwarf_image_deinit(&names->shared_image);
	usp_module_unref(names->shared_file);
	usp_map_each (entry, &names->children) {
		struct children *children = entry->pointer;
		free(children->items);
		free(children);
	}
	usp_map_deinit(&names->children);
	usp_intern_deinit(&names->texts);
	usp_map_deinit(&names->functions);
	usp_arena_deinit(&names->arena);
	usp_buffer_deinit(&names->scratch);
	free(names);
}

size_t usp_dwarf_names_size(const struct usp_dwarf_names *names)
{
	return names->image.size + names->shared_image.size + names->index.splits.copied_size;
}

static const char *keep(struct usp_dwarf_names *names, const char *text)
{
	return usp_intern_bytes(&names->texts,
				usp_intern_add(&names->texts, text, strnlen(text, MAX_TEXT_SIZE)));
}

static bool number_of(Dwarf_Die *entry, unsigned attribute_name, Dwarf_Word *ret)
{
	Dwarf_Attribute attribute;
	return dwarf_formudata(dwarf_attr(entry, attribute_name, &attribute), ret) == 0;
}

// libdw 0.188 looks for the target of these two forms in the wrong file.
static bool follow_to_supplement(const Dwarf_Attribute *attribute, Dwarf_Die *ret)
{
	Dwarf *supplement = dwarf_getalt(dwarf_cu_getdwarf(attribute->cu));
	Dwarf_Off offset = 0;
	memcpy(&offset, attribute->valp, attribute->form == DW_FORM_ref_sup4 ? 4 : 8);
	return supplement && dwarf_offdie(supplement, offset, ret);
}

static bool follow(Dwarf_Die *entry, unsigned attribute_name)
{
	Dwarf_Attribute attribute;
	Dwarf_Die target;
	if (!dwarf_attr(entry, attribute_name, &attribute) ||
	    !(attribute.form == DW_FORM_ref_sup4 || attribute.form == DW_FORM_ref_sup8
		      ? follow_to_supplement(&attribute, &target)
		      : dwarf_formref_die(&attribute, &target) != NULL))
		return false;
	*entry = target;
	return true;
}

static bool step_to_origin(Dwarf_Die *entry)
{
	return follow(entry, DW_AT_abstract_origin) || follow(entry, DW_AT_specification);
}

static Dwarf_Attribute *inherited(Dwarf_Die entry, unsigned attribute_name, Dwarf_Attribute *ret)
{
	for (size_t i = 0; i < MAX_LINKS; i++) {
		if (dwarf_attr(&entry, attribute_name, ret))
			return ret;
		if (!step_to_origin(&entry))
			break;
	}
	return NULL;
}

static const char *text_of(const Dwarf_Die *entry, unsigned attribute_name)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(inherited(*entry, attribute_name, &attribute));
}

static const struct children *children_of(struct usp_dwarf_names *names, Dwarf_Die *scope)
{
	struct usp_map_entry *known = usp_map_put(&names->children, (uintptr_t)scope->addr);
	if (known->pointer)
		return known->pointer;
	struct children *children = known->pointer = usp_zalloc(1, sizeof(*children));
	Dwarf_Die child;
	for (int status = dwarf_child(scope, &child); status == 0 && --names->index.budget >= 0;
	     status = dwarf_siblingof(&child, &child))
		*usp_vector_add(children) = dwarf_dieoffset(&child);
	return children;
}

// Entries do not point to their parents, but each lies before its parent's next sibling.
static bool step_towards(struct usp_dwarf_names *names, Dwarf_Die *scope, Dwarf_Die *entry)
{
	const struct children *children = children_of(names, scope);
	Dwarf_Off offset = dwarf_dieoffset(entry);
	size_t started = usp_vector_count_up_to(children, offset);
	return started && children->items[started - 1] < offset &&
	       dwarf_offdie(dwarf_cu_getdwarf(scope->cu), children->items[started - 1], scope);
}

static bool is_plain_c(Dwarf_Die *unit)
{
	int language = dwarf_srclang(unit);
	return language == DW_LANG_C || language == DW_LANG_C89 || language == DW_LANG_C99 ||
	       language == DW_LANG_C11;
}

// gcc gives no linkage name to what is private to a C++ file, so this spells out its scopes.
static void append_scoped_name(struct usp_dwarf_names *names, Dwarf_Die entry, const char *name,
			       unsigned depth)
{
	struct usp_buffer *text = &names->scratch;
	for (size_t i = 0; i < MAX_LINKS && step_to_origin(&entry); i++)
		continue;
	Dwarf_Die scope;
	size_t start = text->size;
	bool is_scoped = dwarf_diecu(&entry, &scope, NULL, NULL) && !is_plain_c(&scope);
	for (size_t i = 0; is_scoped && i < MAX_LINKS && step_towards(names, &scope, &entry); i++) {
		int tag = dwarf_tag(&scope);
		const char *part = text_of(&scope, DW_AT_name);
		if (tag == DW_TAG_lexical_block)
			continue;
		if (!part)
			part = tag == DW_TAG_namespace		     ? "(anonymous namespace)"
			       : usp_starts_with(name, "operator()") ? "{lambda}"
								     : "{unnamed type}";
		// A method is defined outside its class, and a lambda in it needs the class too.
		if (tag == DW_TAG_subprogram && text->size == start && !depth)
			append_scoped_name(names, scope, part, depth + 1);
		else
			usp_buffer_append(text, part, strnlen(part, MAX_TEXT_SIZE));
		usp_buffer_append(text, "::", 2);
	}
	usp_buffer_append(text, name, strnlen(name, MAX_TEXT_SIZE));
}

static struct usp_symbol describe(struct usp_dwarf_names *names, struct usp_demangler *demangler,
				  Dwarf_Die *entry)
{
	struct usp_symbol symbol = { 0 };
	Dwarf_Attribute attribute;
	Dwarf_Word line;
	if (dwarf_formudata(inherited(*entry, DW_AT_decl_line, &attribute), &line) == 0)
		symbol.first_line = line;
	const char *linkage_name = text_of(entry, DW_AT_linkage_name),
		   *name = text_of(entry, DW_AT_name);
	if (!linkage_name)
		linkage_name = text_of(entry, DW_AT_MIPS_linkage_name);
	// In C, a linkage name is an internal alias such as __GI_memcpy.
	if (linkage_name && (!name || usp_is_mangled(linkage_name))) {
		symbol.system_name = keep(names, linkage_name);
		symbol.name = keep(names, usp_demangle(demangler, symbol.system_name));
	} else if (name && *name) {
		names->scratch.size = 0;
		append_scoped_name(names, *entry, name, 0);
		symbol.name = symbol.system_name = keep(names, usp_buffer_text(&names->scratch));
	}
	return symbol;
}

static struct usp_symbol function_of(struct usp_dwarf_names *names, struct usp_demangler *demangler,
				     Dwarf_Die call)
{
	follow(&call, DW_AT_abstract_origin);
	struct usp_map_entry *known = usp_map_put(&names->functions, (uintptr_t)call.addr);
	if (!known->pointer) {
		struct usp_symbol symbol = describe(names, demangler, &call);
		known->pointer = usp_arena_copy(&names->arena, &symbol, sizeof(symbol));
	}
	return *(const struct usp_symbol *)known->pointer;
}

// A part that starts at the root replaces those before it.
static void append_path(struct usp_buffer *path, const char *part)
{
	if (!part)
		return;
	if (part[0] == '/')
		path->size = 0;
	if (path->size) {
		usp_buffer_append(path, "/", 1);
		part += usp_starts_with(part, "./") ? 2 : 0;
	}
	usp_buffer_append(path, part, strnlen(part, MAX_TEXT_SIZE));
}

static const char *path_of(struct usp_dwarf_names *names, uint64_t index)
{
	struct usp_source_file file = usp_line_table_file(names->scopes.lines, index);
	if (!file.name)
		return NULL;
	Dwarf_Attribute attribute;
	const char *base =
		dwarf_formstring(dwarf_attr(&names->scopes.unit, DW_AT_comp_dir, &attribute));
	names->scratch.size = 0;
	// Reproducible builds give a relative one, which the folder then repeats.
	append_path(&names->scratch, base && base[0] == '/' ? base : NULL);
	append_path(&names->scratch, file.folder);
	append_path(&names->scratch, file.name);
	return keep(names, usp_buffer_text(&names->scratch));
}

struct place {
	const char *file;
	uint32_t line;
};

static struct place place_of_address(struct usp_dwarf_names *names, uint64_t elf_vaddr,
				     uint32_t function_line)
{
	uint32_t file, line;
	if (!usp_line_table_find(names->scopes.lines, elf_vaddr, function_line, &file, &line))
		return (struct place){ 0 };
	return (struct place){ path_of(names, file), line };
}

static struct place place_of_call(struct usp_dwarf_names *names, Dwarf_Die *call)
{
	Dwarf_Word file, line;
	if (!number_of(call, DW_AT_call_file, &file) || !number_of(call, DW_AT_call_line, &line))
		return (struct place){ 0 };
	return (struct place){ path_of(names, file), line };
}

static void list_calls(struct usp_dwarf_names *names, struct usp_demangler *demangler,
		       uint64_t elf_vaddr, struct usp_symbol_list *list)
{
	struct usp_dwarf_scopes *scopes = &names->scopes;
	if (!usp_dwarf_index_find(&names->index, elf_vaddr, scopes))
		return;
	struct place place = place_of_address(
		names, elf_vaddr,
		scopes->count ? function_of(names, demangler, scopes->calls[0]).first_line : 0);
	if (!scopes->count)
		*usp_vector_add(list) =
			(struct usp_symbol){ .file = place.file, .line = place.line };
	for (size_t i = scopes->count; i-- > 0;) {
		struct usp_symbol symbol = function_of(names, demangler, scopes->calls[i]);
		symbol.file = place.file;
		symbol.line = place.line;
		// An inlined call whose name is in a missing file is left to its caller's line.
		if (symbol.name || !i)
			*usp_vector_add(list) = symbol;
		if (i)
			place = place_of_call(names, &scopes->calls[i]);
	}
}

static bool files_are_intact(const struct usp_dwarf_names *names)
{
	const struct usp_module *package = names->index.splits.package;
	return usp_module_intact(names->file) && (!package || usp_module_intact(package)) &&
	       (!names->shared_file || usp_module_intact(names->shared_file));
}

void usp_dwarf_names_find(struct usp_dwarf_names *names, struct usp_demangler *demangler,
			  uint64_t elf_vaddr, struct usp_symbol_list *list)
{
	if (names->spoiled)
		return;
	usp_dwarf_image_guard_begin();
	list_calls(names, demangler, elf_vaddr, list);
	names->spoiled = !usp_dwarf_image_guard_end();
	names->spoiled |= !files_are_intact(names);
	if (names->index.budget < 0) {
		usp_module_complain(names->module, "its DWARF is damaged or too large");
		names->spoiled = true;
	}
	if (names->spoiled)
		list->count = 0;
}
