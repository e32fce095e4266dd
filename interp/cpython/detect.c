// Recognises an interpreter's file, its version and its layout.
#include "cpython.h"

enum {
	RODATA_MAX = 64 << 20,
	// An interpreter has more initialised data than this.
	DATA_SIZE_MIN = 128 << 10,
	RELEASE_CANDIDATE = 0xc,
	FINAL_RELEASE = 0xf,
	// How every version of _Py_DebugOffsets starts.
	DESCRIPTION_VERSION = 8,
	DESCRIPTION_FREE_THREADED = 16,
};

const char *const usp_py_symbol_names[USP_PY_SYMBOL_COUNT] = {
	[USP_PY_RUNTIME] = "_PyRuntime",
	[USP_PY_CODE_TYPE] = "PyCode_Type",
	[USP_PY_STRING_TYPE] = "PyUnicode_Type",
};

struct version {
	unsigned major, minor, micro, level, serial;
	bool free_threaded;
};

static bool read_word(const struct usp_module *module, uint64_t elf_vaddr, uint64_t *ret)
{
	return usp_module_read(module, elf_vaddr, ret, sizeof(*ret)) == sizeof(*ret);
}

// A program may link the interpreter in and export none of it. Few others are worth a scan.
static bool may_hide_interpreter(const struct usp_module *module)
{
	bool has_loader = false, is_dynamic = false, has_data = false;
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		has_loader |= segment->type == PT_INTERP;
		is_dynamic |= segment->type == PT_DYNAMIC;
		has_data |= segment->type == PT_LOAD && segment->flags & PF_W &&
			    segment->file_size >= DATA_SIZE_MIN;
	}
	return has_data && (has_loader || !is_dynamic);
}

static bool find_eval(const struct usp_module *module, uint64_t *elf_vaddr_ret, uint64_t *size_ret)
{
	const char *name = "_PyEval_EvalFrameDefault";
	return may_hide_interpreter(module)
		       ? usp_module_symbol(module, name, elf_vaddr_ret, size_ret)
		       : usp_module_export(module, name, elf_vaddr_ret, size_ret);
}

// The number in the first string that ends with `prefix`, digits, and at most a "+".
static bool find_number(const struct usp_buffer *strings, const char *prefix, unsigned *ret)
{
	const char *next = (const char *)strings->data, *end = next + strings->size;
	while ((next = memmem(next, end - next, prefix, strlen(prefix)))) {
		next += strlen(prefix);
		size_t digits = strspn(next, "0123456789");
		if (digits && digits <= 2 && (!next[digits] || next[digits] == '+')) {
			*ret = strtoul(next, NULL, 10);
			return true;
		}
	}
	return false;
}

// Before 3.11 the version is only in strings: "cpython-39" and "3.9.23".
static bool version_from_strings(const struct usp_module *module, struct version *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer strings = { 0 };
	uint64_t elf_vaddr, size;
	if (!usp_module_section(module, ".rodata", &elf_vaddr, &size) || size > RODATA_MAX)
		return false;
	void *room = usp_buffer_extend(&strings, size);
	strings.size = usp_module_read(module, elf_vaddr, room, size);
	usp_buffer_text(&strings);
	*ret = (struct version){ .major = 3, .level = FINAL_RELEASE };
	if (!find_number(&strings, "cpython-3", &ret->minor))
		return false;
	char prefix[16];
	snprintf(prefix, sizeof(prefix), "3.%u.", ret->minor);
	find_number(&strings, prefix, &ret->micro);
	return true;
}

static bool read_version(const struct usp_module *module, uint64_t runtime, struct version *ret)
{
	uint64_t elf_vaddr, hex, cookie, free_threaded = 0;
	if (read_word(module, runtime, &cookie) && memcmp(&cookie, "xdebugpy", 8) == 0) {
		if (!read_word(module, runtime + DESCRIPTION_VERSION, &hex) ||
		    !read_word(module, runtime + DESCRIPTION_FREE_THREADED, &free_threaded))
			return false;
	} else if (!usp_module_symbol(module, "Py_Version", &elf_vaddr, NULL) ||
		   !read_word(module, elf_vaddr, &hex)) {
		return version_from_strings(module, ret);
	}
	*ret = (struct version){ hex >> 24 & 0xff, hex >> 16 & 0xff, hex >> 8 & 0xff,
				 hex >> 4 & 0xf,   hex & 0xf,	     free_threaded };
	return true;
}

static void format_label(const struct version *version, struct usp_py_facts *facts)
{
	static const char *const levels[16] = { [0xa] = "a", [0xb] = "b", [0xc] = "rc" };
	char suffix[8] = "";
	if (levels[version->level])
		snprintf(suffix, sizeof(suffix), "%s%u", levels[version->level], version->serial);
	snprintf(facts->label, sizeof(facts->label), "CPython %u.%u.%u%s%s", version->major,
		 version->minor, version->micro, suffix, version->free_threaded ? "t" : "");
}

static const struct usp_py_table *find_table(const struct usp_module *module,
					     const struct version *version)
{
	// Layouts still change between betas.
	if (version->major != 3 || version->level < RELEASE_CANDIDATE || module->is_32_bit)
		return NULL;
	for (size_t i = 0; i < usp_py_table_count; i++) {
		const struct usp_py_table *table = &usp_py_tables[i];
		if (table->minor == version->minor && table->machine == module->machine &&
		    table->free_threaded == version->free_threaded)
			return table;
	}
	return NULL;
}

static bool type_has_size(const struct usp_module *module, const struct usp_py_layout *layout,
			  uint64_t type, uint64_t size)
{
	uint64_t actual;
	return read_word(module, type + layout->type_basic_size, &actual) && actual == size;
}

// The file's own types say how large their objects are.
static bool layout_fits(const struct usp_module *module, const struct usp_py_facts *facts)
{
	const struct usp_py_layout *layout = &facts->layout;
	uint64_t frame_type;
	if (layout->frame_object_size &&
	    (!usp_module_symbol(module, "PyFrame_Type", &frame_type, NULL) ||
	     !type_has_size(module, layout, frame_type, layout->frame_object_size)))
		return false;
	return type_has_size(module, layout, facts->symbols[USP_PY_CODE_TYPE], layout->code_size) &&
	       type_has_size(module, layout, facts->symbols[USP_PY_STRING_TYPE],
			     layout->string_size);
}

static bool load_layout(const struct usp_module *module, struct usp_py_facts *facts)
{
	struct version version;
	bool has_symbols = true;
	for (size_t i = 0; i < USP_PY_SYMBOL_COUNT; i++)
		has_symbols &=
			usp_module_symbol(module, usp_py_symbol_names[i], &facts->symbols[i], NULL);
	uint64_t runtime = facts->symbols[USP_PY_RUNTIME];
	if (!read_version(module, runtime, &version)) {
		usp_notice("cannot tell which CPython %s is: showing native frames only",
			   module->path);
		return false;
	}
	facts->minor = version.minor;
	format_label(&version, facts);
	const struct usp_py_table *table = find_table(module, &version);
	if (!table) {
		usp_notice("%s (%s) is not supported: showing native frames only", facts->label,
			   module->path);
		return false;
	}
	if (!has_symbols || !usp_py_layout_load(table, module, runtime, &facts->layout) ||
	    !layout_fits(module, facts)) {
		usp_notice("%s (%s) is not laid out as that version should be: "
			   "showing native frames only",
			   facts->label, module->path);
		return false;
	}
	return true;
}

void *usp_py_detect(struct usp_module *module)
{
	struct usp_py_facts facts = { 0 };
	uint64_t eval, eval_size;
	if (!find_eval(module, &eval, &eval_size)) {
		if (usp_module_export(module, "PyEval_EvalFrameEx", &eval, NULL))
			usp_notice(
				"CPython before 3.6 (%s) is not supported: showing native frames only",
				module->path);
		return NULL;
	}
	if (!load_layout(module, &facts))
		return NULL;
	usp_py_find_functions(module, eval, eval_size, &facts);
	return memcpy(usp_alloc(sizeof(facts)), &facts, sizeof(facts));
}
