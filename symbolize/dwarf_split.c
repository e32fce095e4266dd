#include "dwarf_split.h"

#include "dwarf_package.h"

#include <dwarf.h>

enum {
	MAX_UNITS = 4096, // Each takes a few of the 65,530 mappings that a process may have.
	MAX_COPIED_SIZE = INT32_MAX,
	// In usp_dwarf_split_ranges, other values of `next` are a place in the lists plus this.
	RANGES_DONE = 1,
	RANGES_BIAS = 2,
};

void usp_dwarf_splits_deinit(struct usp_dwarf_splits *splits)
{
	for (struct usp_dwarf_split *split = splits->first, *next; split; split = next) {
		next = split->next;
		usp_dwarf_image_deinit(&split->image);
		free(split);
	}
	usp_module_unref(splits->package);
}

struct quest {
	uint64_t unit_id;
	struct usp_dwarf_split *split;
};

static bool take_unit(const struct quest *quest, const struct usp_dwarf_source *source)
{
	struct usp_dwarf_split *split = quest->split;
	if (!usp_dwarf_image_init(&split->image, source))
		return false;
	uint8_t type, address_size;
	uint64_t id;
	// Units of types may come first.
	for (Dwarf_CU *unit = NULL;
	     dwarf_get_units(split->image.dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0;)
		if (dwarf_cu_info(unit, &split->version, &type, &split->unit, NULL, &id,
				  &address_size, &split->offset_size) == 0 &&
		    type == DW_UT_split_compile && id == quest->unit_id &&
		    address_size == sizeof(uint64_t) && usp_module_intact(source->file))
			return true;
	usp_dwarf_image_deinit(&split->image);
	return false;
}

// A copy, so that a thousand units do not take a thousand descriptors.
static bool take_unit_of_file(void *quest, const struct usp_module *file)
{
	struct usp_dwarf_source source;
	if (!usp_dwarf_source_describe(file, true, &source))
		return false;
	source.copy_all = true;
	return take_unit(quest, &source);
}

static bool is_package(void *source, const struct usp_module *file)
{
	return usp_debug_file_has(file, "debug_cu_index") &&
	       usp_dwarf_source_describe(file, true, source);
}

static bool take_unit_of_package(struct usp_dwarf_splits *splits, const struct quest *quest)
{
	if (!splits->package_sought) {
		USP_CLEANUP(usp_freep)
		char *name = usp_format("%s.dwp", usp_basename(splits->module->path));
		splits->package = usp_debug_file_find_part(splits->dirs, splits->module, NULL, name,
							   is_package, &splits->package_source);
	}
	splits->package_sought = true;
	struct usp_dwarf_source source = splits->package_source;
	return splits->package && usp_dwarf_package_narrow(&source, quest->unit_id) &&
	       take_unit(quest, &source);
}

static const char *text_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(dwarf_attr(entry, name, &attribute));
}

static bool take_unit_of_own_file(const struct usp_dwarf_splits *splits, Dwarf_Die *skeleton,
				  struct quest *quest)
{
	const char *name =
		text_of(skeleton, DW_AT_dwo_name) ?: text_of(skeleton, DW_AT_GNU_dwo_name);
	USP_CLEANUP(usp_module_unrefp)
	struct usp_module *file = name ? usp_debug_file_find_part(splits->dirs, splits->module,
								  text_of(skeleton, DW_AT_comp_dir),
								  name, take_unit_of_file, quest)
				       : NULL;
	return file;
}

// libdw would check an offset against a section that may be in the other half.
static bool read_offset(const struct usp_dwarf_split *split, const Dwarf_Attribute *attribute,
			uint64_t *ret)
{
	*ret = 0;
	if (!attribute || attribute->form != DW_FORM_sec_offset)
		return false;
	memcpy(ret, attribute->valp, USP_MIN(split->offset_size, sizeof(*ret)));
	return true;
}

// Empty if the base lies past the end.
static struct usp_cursor from_base(const struct usp_dwarf_split *split, struct usp_cursor section,
				   Dwarf_Die *skeleton, unsigned name)
{
	Dwarf_Attribute attribute;
	uint64_t base;
	read_offset(split, dwarf_attr(skeleton, name, &attribute), &base);
	usp_cursor_skip(&section, USP_MIN(base, usp_cursor_left(&section)));
	return section;
}

static void join(struct usp_dwarf_split *split, const struct usp_dwarf_image *skeletons,
		 Dwarf_Die *skeleton)
{
	if (dwarf_lowpc(skeleton, &split->base_elf_vaddr) != 0)
		split->base_elf_vaddr = 0;
	split->addresses = from_base(split, skeletons->sections[USP_DWARF_ADDR], skeleton,
				     split->version < 5 ? DW_AT_GNU_addr_base : DW_AT_addr_base);
	split->range_lists = split->version < 5
				     ? from_base(split, skeletons->sections[USP_DWARF_RANGES],
						 skeleton, DW_AT_GNU_ranges_base)
				     : split->image.sections[USP_DWARF_RNGLISTS];
}

const struct usp_dwarf_split *usp_dwarf_splits_load(struct usp_dwarf_splits *splits,
						    Dwarf_Die *skeleton)
{
	struct quest quest = { 0 };
	Dwarf_Attribute attribute;
	uint8_t type;
	if (dwarf_cu_info(skeleton->cu, NULL, &type, NULL, NULL, &quest.unit_id, NULL, NULL) != 0 ||
	    (type != DW_UT_skeleton &&
	     dwarf_formudata(dwarf_attr(skeleton, DW_AT_GNU_dwo_id, &attribute), &quest.unit_id)))
		return NULL;
	if (splits->count == MAX_UNITS || splits->copied_size > MAX_COPIED_SIZE) {
		usp_module_complain(splits->module, "its DWARF is damaged or too large");
		return NULL;
	}
	struct usp_dwarf_split *split = quest.split = usp_zalloc(1, sizeof(*split));
	if (!take_unit_of_package(splits, &quest) &&
	    !take_unit_of_own_file(splits, skeleton, &quest)) {
		usp_module_complain(splits->module,
				    "a .dwo or .dwp file is missing, or is of another build");
		free(split);
		return NULL;
	}
	join(split, splits->skeletons, skeleton);
	split->next = splits->first;
	splits->first = split;
	splits->count++;
	splits->copied_size += split->image.copied_size;
	return split;
}

static bool address_at(const struct usp_dwarf_split *split, uint64_t index, Dwarf_Addr *ret)
{
	return index <= UINT32_MAX &&
	       usp_cursor_u64_at(split->addresses, index * sizeof(*ret), ret);
}

static bool is_address_index(unsigned form)
{
	return form == DW_FORM_GNU_addr_index || form == DW_FORM_addrx ||
	       (form >= DW_FORM_addrx1 && form <= DW_FORM_addrx4);
}

// The value is an address if its form says so, and otherwise a distance from `origin`.
static bool read_bound(const struct usp_dwarf_split *split, Dwarf_Attribute *attribute,
		       Dwarf_Addr origin, Dwarf_Addr *ret)
{
	Dwarf_Word value;
	if (!attribute || dwarf_formudata(attribute, &value) != 0)
		return false;
	*ret = origin + value;
	return !is_address_index(attribute->form) || address_at(split, value, ret);
}

static bool find_list(const struct usp_dwarf_split *split, Dwarf_Die *entry, uint64_t *offset_ret)
{
	Dwarf_Attribute attribute;
	Dwarf_Word index;
	if (!dwarf_attr(entry, DW_AT_ranges, &attribute))
		return false;
	if (attribute.form != DW_FORM_rnglistx)
		return read_offset(split, &attribute, offset_ret);
	// After the header comes a table of offsets, which count from there.
	size_t header_size = split->offset_size == sizeof(uint32_t) ? 12 : 20;
	struct usp_cursor table = split->range_lists;
	*offset_ret = 0;
	if (dwarf_formudata(&attribute, &index) != 0 || index > UINT32_MAX ||
	    !usp_cursor_skip(&table, header_size + index * split->offset_size) ||
	    !usp_cursor_copy(&table, offset_ret, USP_MIN(split->offset_size, sizeof(*offset_ret))))
		return false;
	*offset_ret += header_size;
	return true;
}

static bool read_indexed(const struct usp_dwarf_split *split, struct usp_cursor *list,
			 Dwarf_Addr *ret)
{
	uint64_t index;
	return usp_cursor_uleb(list, &index) && address_at(split, index, ret);
}

// An item that only sets the base gives an empty range, here and below.
static bool read_old_item(struct usp_cursor *list, Dwarf_Addr *base, Dwarf_Addr *start_ret,
			  Dwarf_Addr *end_ret)
{
	if (!usp_cursor_u64(list, start_ret) || !usp_cursor_u64(list, end_ret) ||
	    (!*start_ret && !*end_ret))
		return false;
	if (*start_ret == UINT64_MAX) {
		*base = *start_ret = *end_ret;
	} else {
		*start_ret += *base;
		*end_ret += *base;
	}
	return true;
}

// A .dwo is never relocated, so it holds none of the kinds that spell out an address.
static bool read_item(const struct usp_dwarf_split *split, struct usp_cursor *list,
		      Dwarf_Addr *base, Dwarf_Addr *start_ret, Dwarf_Addr *end_ret)
{
	uint8_t kind = DW_RLE_end_of_list;
	*start_ret = *end_ret = 0;
	usp_cursor_u8(list, &kind);
	switch (kind) {
	case DW_RLE_base_addressx:
		return read_indexed(split, list, base);
	case DW_RLE_startx_endx:
		return read_indexed(split, list, start_ret) && read_indexed(split, list, end_ret);
	case DW_RLE_startx_length:
		if (!read_indexed(split, list, start_ret) || !usp_cursor_uleb(list, end_ret))
			return false;
		*end_ret += *start_ret;
		return true;
	case DW_RLE_offset_pair:
		if (!usp_cursor_uleb(list, start_ret) || !usp_cursor_uleb(list, end_ret))
			return false;
		*start_ret += *base;
		*end_ret += *base;
		return true;
	default:
		return false;
	}
}

ptrdiff_t usp_dwarf_split_ranges(const struct usp_dwarf_split *split, Dwarf_Die *entry,
				 ptrdiff_t next, Dwarf_Addr *base, Dwarf_Addr *start_ret,
				 Dwarf_Addr *end_ret)
{
	Dwarf_Attribute attribute;
	uint64_t offset = next - RANGES_BIAS;
	if (next == RANGES_DONE)
		return 0;
	if (!next) {
		if (read_bound(split, dwarf_attr(entry, DW_AT_low_pc, &attribute), 0, start_ret) &&
		    read_bound(split, dwarf_attr(entry, DW_AT_high_pc, &attribute), *start_ret,
			       end_ret))
			return RANGES_DONE;
		*base = split->base_elf_vaddr;
		if (!find_list(split, entry, &offset))
			return 0;
	}
	struct usp_cursor list = split->range_lists;
	if (!usp_cursor_skip(&list, offset) ||
	    !(split->version < 5 ? read_old_item(&list, base, start_ret, end_ret)
				 : read_item(split, &list, base, start_ret, end_ret)))
		return 0;
	return list.next - split->range_lists.next + RANGES_BIAS;
}
