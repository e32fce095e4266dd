#include "row.h"

#include <dwarf.h>

enum {
	REMEMBERED_MAX = 4,
	OPERAND_MASK = 0x3f, // Three instructions have one in their own byte.
	FACTOR_MAX = 16,
	NUMBER_MAX = INT32_MAX / FACTOR_MAX,
};

struct machine {
	const struct usp_row_basis *basis;
	struct usp_cursor program;
	uint64_t location;
	struct usp_row *row;
	struct usp_row remembered[REMEMBERED_MAX];
	size_t remembered_count;
};

static inline bool read_number(struct machine *machine, int32_t *ret)
{
	uint64_t number;
	if (!usp_cursor_uleb(&machine->program, &number) || number > NUMBER_MAX)
		return false;
	*ret = number;
	return true;
}

static bool read_signed(struct machine *machine, int32_t *ret)
{
	int64_t number;
	if (!usp_cursor_sleb(&machine->program, &number) || number > NUMBER_MAX ||
	    number < -NUMBER_MAX)
		return false;
	*ret = number;
	return true;
}

static inline bool advance(struct machine *machine, size_t size)
{
	uint32_t delta = 0;
	if (!usp_cursor_copy(&machine->program, &delta, size))
		return false;
	machine->location += delta * machine->basis->code_factor;
	return true;
}

// Vector registers have no column here.
static bool save(struct machine *machine, int32_t column, int32_t factored_offset)
{
	if (column < USP_REG_COUNT) {
		machine->row->saved |= UINT32_C(1) << column;
		machine->row->offsets[column] = factored_offset * machine->basis->data_factor;
	}
	return true;
}

static bool restore(struct machine *machine, int32_t column)
{
	const struct usp_row *initial = &machine->basis->initial;
	if (column < USP_REG_COUNT) {
		uint32_t bit = UINT32_C(1) << column;
		machine->row->saved = (machine->row->saved & ~bit) | (initial->saved & bit);
		machine->row->offsets[column] = initial->offsets[column];
	}
	return true;
}

static bool read_cfa_register(struct machine *machine)
{
	int32_t reg;
	if (!read_number(machine, &reg) || reg >= USP_REG_COUNT)
		return false;
	machine->row->cfa_reg = reg;
	return true;
}

static bool run_instruction(struct machine *machine, uint8_t opcode)
{
	struct usp_row *row = machine->row;
	int32_t column, number;
	switch (opcode & ~OPERAND_MASK) {
	case DW_CFA_advance_loc:
		machine->location += (opcode & OPERAND_MASK) * machine->basis->code_factor;
		return true;
	case DW_CFA_offset:
		return read_number(machine, &number) &&
		       save(machine, opcode & OPERAND_MASK, number);
	case DW_CFA_restore:
		return restore(machine, opcode & OPERAND_MASK);
	default:
		break;
	}
	switch (opcode) {
	case DW_CFA_nop:
		return true;
	case DW_CFA_advance_loc1:
		return advance(machine, 1);
	case DW_CFA_advance_loc2:
		return advance(machine, 2);
	case DW_CFA_advance_loc4:
		return advance(machine, 4);
	case DW_CFA_def_cfa:
		return read_cfa_register(machine) && read_number(machine, &row->cfa_offset);
	case DW_CFA_def_cfa_register:
		return row->cfa_reg != USP_REG_COUNT && read_cfa_register(machine);
	case DW_CFA_def_cfa_offset:
		return row->cfa_reg != USP_REG_COUNT && read_number(machine, &row->cfa_offset);
	case DW_CFA_offset_extended:
		return read_number(machine, &column) && read_number(machine, &number) &&
		       save(machine, column, number);
	case DW_CFA_offset_extended_sf:
		return read_number(machine, &column) && read_signed(machine, &number) &&
		       save(machine, column, number);
	case DW_CFA_restore_extended:
		return read_number(machine, &column) && restore(machine, column);
	case DW_CFA_remember_state:
		if (machine->remembered_count == REMEMBERED_MAX)
			return false;
		machine->remembered[machine->remembered_count++] = *row;
		return true;
	case DW_CFA_restore_state:
		if (!machine->remembered_count)
			return false;
		*row = machine->remembered[--machine->remembered_count];
		return true;
	case DW_CFA_GNU_args_size:
		return read_number(machine, &number);
	case DW_CFA_AARCH64_negate_ra_state: // Every return address loses its signature anyway.
		return machine->basis->is_arm64;
	default:
		return false;
	}
}

bool usp_row_find(const struct usp_row_basis *basis, struct usp_cursor program, uint64_t distance,
		  struct usp_row *ret)
{
	struct machine machine;
	machine.basis = basis;
	machine.program = program;
	machine.location = machine.remembered_count = 0;
	machine.row = ret;
	*ret = basis->initial;
	for (uint8_t opcode;
	     machine.location <= distance && usp_cursor_u8(&machine.program, &opcode);) {
		if (!run_instruction(&machine, opcode))
			return false;
	}
	return ret->cfa_reg != USP_REG_COUNT;
}

bool usp_row_basis_init(struct usp_row_basis *basis, const struct usp_arch *arch,
			const Dwarf_CIE *cie)
{
	struct usp_row initial;
	*basis = (struct usp_row_basis){
		.code_factor = cie->code_alignment_factor,
		.data_factor = cie->data_alignment_factor,
		.return_column = cie->return_address_register,
		.is_arm64 = arch == &usp_arch_arm64,
		.initial.cfa_reg = USP_REG_COUNT,
	};
	// Other letters mark a signal frame, or are unknown.
	if (cie->augmentation[strspn(cie->augmentation, "zLPR")] ||
	    cie->code_alignment_factor > FACTOR_MAX || cie->data_alignment_factor > FACTOR_MAX ||
	    cie->data_alignment_factor < -FACTOR_MAX ||
	    cie->return_address_register >= USP_REG_COUNT ||
	    cie->initial_instructions > cie->initial_instructions_end)
		return false;
	struct usp_cursor program = { cie->initial_instructions, cie->initial_instructions_end };
	if (!usp_row_find(basis, program, 0, &initial))
		return false;
	basis->initial = initial;
	return true;
}
