#include "cfi.h"

#include "throw.h"

#include <dwarf.h>
#include <gelf.h>

enum {
	SECTION_SIZE_MAX = 256 << 20,
	EXPRESSIONS_SIZE_MAX = 4 << 20,
	OFFSET_OPS_MAX = 3, // What dwarf_frame_register may write.
};

static Elf_Scn *find_section(Elf *elf, const char *name, GElf_Shdr *header_ret)
{
	size_t names;
	if (elf_getshdrstrndx(elf, &names) != 0)
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *found = gelf_getshdr(section, header_ret)
					    ? elf_strptr(elf, names, header_ret->sh_name)
					    : NULL;
		if (found && strcmp(found, name) == 0 && header_ret->sh_type != SHT_NOBITS &&
		    header_ret->sh_size <= SECTION_SIZE_MAX)
			return section;
	}
	return NULL;
}

// Without section headers, only .eh_frame_hdr says where .eh_frame starts.
static bool locate_eh_frame(const struct usp_module *module, uint64_t *elf_vaddr_ret)
{
	enum { POINTER_OFFSET = 4 };
	for (size_t i = 0; i < module->segment_count; i++) {
		uint8_t head[POINTER_OFFSET + sizeof(uint64_t)];
		uint64_t start = module->segments[i].elf_vaddr;
		if (module->segments[i].type != PT_GNU_EH_FRAME)
			continue;
		struct usp_cursor cur =
			usp_cursor_of(head, usp_module_read(module, start, head, sizeof(head)));
		return usp_cursor_skip(&cur, POINTER_OFFSET) &&
		       usp_read_encoded_pointer(&cur, head[1], start + POINTER_OFFSET,
						elf_vaddr_ret);
	}
	return false;
}

static void index_eh_frame_segment(struct usp_cfi *cfi, const struct usp_module *module)
{
	uint64_t start;
	if (!locate_eh_frame(module, &start))
		return;
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		uint64_t offset = start - segment->elf_vaddr;
		if (segment->type != PT_LOAD || offset >= segment->file_size)
			continue;
		size_t size = USP_MIN(segment->file_size - offset, SECTION_SIZE_MAX);
		Elf_Data data = { .d_buf = cfi->segment_copy = usp_alloc(size) };
		data.d_size = usp_module_read(module, start, data.d_buf, size);
		usp_fde_index_add(&cfi->index, cfi->arch, &data, start, false);
		return;
	}
}

// Without a search table, libdw reads entries until one fits. Asking for an address that none
// has makes it read them all now, and not during a hold.
static void read_all_entries(Dwarf_CFI *table)
{
	Dwarf_Frame *frame;
	if (dwarf_cfi_addrframe(table, UINT64_MAX, &frame) == 0)
		free(frame);
}

static void load_eh_frame(struct usp_cfi *cfi, const struct usp_module *module)
{
	cfi->eh_frame = dwarf_getcfi_elf(cfi->elf);
	if (!cfi->eh_frame)
		return;
	GElf_Shdr header;
	Elf_Scn *section = find_section(cfi->elf, ".eh_frame", &header);
	Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
	if (data && data->d_buf)
		usp_fde_index_add(&cfi->index, cfi->arch, data, header.sh_addr, false);
	else
		index_eh_frame_segment(cfi, module);
	read_all_entries(cfi->eh_frame);
}

// libdw reads and inflates every debug section that it sees. Ours is a private handle, so the
// others can be struck from its copy of the headers.
static void hide_other_debug_sections(Elf *elf, const Elf_Scn *kept)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (section != kept && gelf_getshdr(section, &header) &&
		    header.sh_type == SHT_PROGBITS && !(header.sh_flags & SHF_ALLOC)) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
		}
	}
}

static void load_debug_frame(struct usp_cfi *cfi)
{
	GElf_Shdr header;
	GElf_Chdr packed;
	Elf_Scn *section = find_section(cfi->elf, ".debug_frame", &header);
	if (!section || (gelf_getchdr(section, &packed) && packed.ch_size > SECTION_SIZE_MAX))
		return;
	hide_other_debug_sections(cfi->elf, section);
	cfi->dwarf = dwarf_begin_elf(cfi->elf, DWARF_C_READ, NULL);
	cfi->debug_frame = cfi->dwarf ? dwarf_getcfi(cfi->dwarf) : NULL;
	Elf_Data *data = cfi->debug_frame ? elf_getdata(section, NULL) : NULL;
	if (!data || !data->d_buf)
		return;
	usp_fde_index_add(&cfi->index, cfi->arch, data, 0, true);
	read_all_entries(cfi->debug_frame);
}

void usp_cfi_init(struct usp_cfi *cfi, const struct usp_module *module, const struct usp_arch *arch,
		  bool wants_debug_frame)
{
	*cfi = (struct usp_cfi){ .arch = arch, .elf = usp_module_open_elf(module) };
	if (!cfi->elf)
		return;
	load_eh_frame(cfi, module);
	if (wants_debug_frame)
		load_debug_frame(cfi);
}

void usp_cfi_deinit(struct usp_cfi *cfi)
{
	usp_intern_deinit(&cfi->expressions);
	usp_fde_index_deinit(&cfi->index);
	free(cfi->segment_copy);
	dwarf_cfi_end(cfi->eh_frame);
	dwarf_end(cfi->dwarf);
	elf_end(cfi->elf);
}

// One register's rule in a row. With no operations, it is undefined or unchanged.
struct column {
	Dwarf_Op storage[OFFSET_OPS_MAX], *ops;
	size_t count;
};

struct row {
	Dwarf_Frame *frame;
	struct column cfa, return_address;
};

static bool read_column(Dwarf_Frame *frame, int reg, struct column *ret)
{
	memset(ret, 0, sizeof(*ret));
	return dwarf_frame_register(frame, reg, ret->storage, &ret->ops, &ret->count) == 0;
}

static bool is_slot(const struct column *column, int64_t *offset_ret)
{
	if (!column->count || column->count > 2 || column->ops[0].atom != DW_OP_call_frame_cfa)
		return false;
	*offset_ret = column->count == 2 ? column->ops[1].number : 0;
	return column->count == 1 || column->ops[1].atom == DW_OP_plus_uconst;
}

static bool is_register(const struct column *column)
{
	return column->count == 1 && column->ops[0].atom == DW_OP_regx &&
	       column->ops[0].number < USP_REG_COUNT;
}

// libdw gives the stack pointer this rule unless the file has another.
static bool is_cfa_itself(const struct column *column)
{
	return column->count == 2 && column->ops[0].atom == DW_OP_call_frame_cfa &&
	       column->ops[1].atom == DW_OP_stack_value;
}

// Needs the rule's CFA and return address.
static bool add_slots(const struct usp_arch *arch, const struct usp_row *row, struct usp_rule *rule)
{
	// glibc's resolver on arm64 leaves out of its frame the two words that the PLT pushed.
	if (arch == &usp_arch_arm64 && rule->return_offset == 8 &&
	    rule->cfa_offset < INT32_MAX - 16) {
		rule->cfa_offset += 16;
		rule->return_offset -= 16;
		return true;
	}
	for (uint32_t left = row->saved & arch->callee_saved; left; left &= left - 1) {
		if (!usp_rule_add_slot(rule, __builtin_ctz(left),
				       row->offsets[__builtin_ctz(left)]))
			return false;
	}
	usp_throw_adjust_rule(arch, row->saved, rule);
	return true;
}

static unsigned column_count(const struct usp_arch *arch)
{
	return arch == &usp_arch_x86_64 ? USP_X86_R15 + 1 : USP_REG_COUNT;
}

static bool fill_offsets(const struct usp_arch *arch, const struct row *row, struct usp_rule *rule)
{
	const Dwarf_Op *cfa = row->cfa.ops;
	int64_t offset = 0;
	if (row->cfa.count != 1 || cfa->atom != DW_OP_bregx || cfa->number >= USP_REG_COUNT ||
	    (int64_t)cfa->number2 != (int32_t)cfa->number2)
		return false;
	rule->cfa_reg = cfa->number;
	rule->cfa_offset = cfa->number2;
	rule->return_reg = USP_REG_COUNT;
	if (is_register(&row->return_address))
		rule->return_reg = row->return_address.ops[0].number;
	else if (!is_slot(&row->return_address, &offset) || offset != (int32_t)offset)
		return false;
	rule->return_offset = offset;

	struct usp_row slots = { 0 };
	for (unsigned reg = 0; reg < column_count(arch); reg++) {
		struct column column;
		if (!read_column(row->frame, reg, &column))
			return false;
		// libdw calls rbx undefined where the file says nothing, so take that as unchanged.
		if (!column.count || (reg == arch->sp_reg && is_cfa_itself(&column)))
			continue;
		if (reg != arch->sp_reg && is_slot(&column, &offset) && offset == (int32_t)offset) {
			slots.saved |= UINT32_C(1) << reg;
			slots.offsets[reg] = offset;
		} else if (reg == arch->sp_reg || arch->callee_saved >> reg & 1) {
			return false;
		}
	}
	return add_slots(arch, &slots, rule);
}

static const void *keep_bytes(struct usp_cfi *cfi, const void *bytes, size_t size)
{
	return usp_intern_bytes(&cfi->expressions, usp_intern_add(&cfi->expressions, bytes, size));
}

static struct usp_expression keep_expression(struct usp_cfi *cfi, const struct column *column)
{
	// Field by field, so that equal expressions have equal padding.
	USP_CLEANUP(usp_freep) Dwarf_Op *ops = usp_zalloc(column->count, sizeof(*ops));
	for (size_t i = 0; i < column->count; i++) {
		ops[i].atom = column->ops[i].atom;
		ops[i].number = column->ops[i].number;
		ops[i].number2 = column->ops[i].number2;
		ops[i].offset = column->ops[i].offset;
	}
	return (struct usp_expression){ keep_bytes(cfi, ops, column->count * sizeof(*ops)),
					column->count };
}

static void add_register_rule(struct usp_cfi *cfi, struct usp_rule_expressions *rule, unsigned reg,
			      const struct column *column)
{
	struct usp_register_rule *added = &rule->registers[rule->count++];
	added->expression = keep_expression(cfi, column);
	added->reg = reg;
	added->is_address =
		!is_register(column) && column->ops[column->count - 1].atom != DW_OP_stack_value;
}

static const struct usp_rule_expressions *keep_expressions(struct usp_cfi *cfi,
							   const struct row *row)
{
	USP_CLEANUP(usp_freep)
	struct usp_rule_expressions *rule =
		usp_zalloc(1, sizeof(*rule) + (USP_REG_COUNT + 1) * sizeof(*rule->registers));
	rule->cfa = keep_expression(cfi, &row->cfa);
	add_register_rule(cfi, rule, USP_RETURN_COLUMN, &row->return_address);
	for (unsigned reg = 0; reg < column_count(cfi->arch); reg++) {
		struct column column;
		if (read_column(row->frame, reg, &column) && column.count)
			add_register_rule(cfi, rule, reg, &column);
	}
	return keep_bytes(cfi, rule, sizeof(*rule) + rule->count * sizeof(*rule->registers));
}

static enum usp_rule_kind translate(struct usp_cfi *cfi, Dwarf_Frame *frame, struct usp_rule *rule)
{
	struct row row = { .frame = frame };
	struct column *return_address = &row.return_address;
	bool is_signal;
	int return_reg = dwarf_frame_info(frame, NULL, NULL, &is_signal);
	if (return_reg < 0 || !read_column(frame, return_reg, return_address))
		return USP_RULE_NONE;
	if (!return_address->count) {
		if (return_address->ops)
			return USP_RULE_ROOT; // Undefined: DWARF 5, section 6.4.4.
		return_address->storage[0] = (Dwarf_Op){ .atom = DW_OP_regx, .number = return_reg };
		return_address->ops = return_address->storage;
		return_address->count = 1;
	}
	if (dwarf_frame_cfa(frame, &row.cfa.ops, &row.cfa.count) != 0 || !row.cfa.count)
		return USP_RULE_NONE;
	if (is_signal)
		rule->flags = USP_RULE_SIGNAL | USP_RULE_TRAMPOLINE;
	if (fill_offsets(cfi->arch, &row, rule))
		return USP_RULE_OFFSETS;
	if (cfi->expressions.arena.total_size > EXPRESSIONS_SIZE_MAX)
		return USP_RULE_NONE;
	rule->expressions = keep_expressions(cfi, &row);
	return USP_RULE_EXPRESSIONS;
}

struct usp_rule usp_cfi_rule_by_libdw(struct usp_cfi *cfi, const struct usp_fde *fde,
				      uint64_t elf_vaddr)
{
	struct usp_rule rule = { .function = fde->start };
	Dwarf_Frame *frame;
	if (dwarf_cfi_addrframe(fde->in_debug_frame ? cfi->debug_frame : cfi->eh_frame, elf_vaddr,
				&frame) == 0) {
		rule.kind = translate(cfi, frame, &rule);
		free(frame);
	}
	return rule;
}

struct usp_rule usp_cfi_rule(struct usp_cfi *cfi, const struct usp_fde *fde, uint64_t elf_vaddr)
{
	const struct usp_arch *arch = cfi->arch;
	struct usp_row row;
	unsigned column;
	if (!usp_fde_index_row(&cfi->index, fde, elf_vaddr, &row, &column) ||
	    row.saved >> arch->sp_reg & 1)
		return usp_cfi_rule_by_libdw(cfi, fde, elf_vaddr);
	bool is_in_slot = row.saved >> column & 1;
	struct usp_rule rule = {
		.function = fde->start,
		.kind = USP_RULE_OFFSETS,
		.cfa_reg = row.cfa_reg,
		.cfa_offset = row.cfa_offset,
		.return_reg = is_in_slot ? USP_REG_COUNT : column,
		.return_offset = is_in_slot ? row.offsets[column] : 0,
	};
	return (is_in_slot || column == arch->link_reg) && add_slots(arch, &row, &rule)
		       ? rule
		       : usp_cfi_rule_by_libdw(cfi, fde, elf_vaddr);
}
