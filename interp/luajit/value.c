#include "value.h"

// lj_obj.h, and CLibrary in lj_clib.h.
enum {
	TYPE_CDATA = 10,
	TYPE_TABLE = 11,
	TYPE_USERDATA = 12,

	FUNCTION_ENVIRONMENT = 16,
	FUNCTION_UPVALUES = 40,
	UPVALUE_CLOSED = 10,
	UPVALUE_IMMUTABLE = 11,
	UPVALUE_VALUE = 32,
	UPVALUE_SIZE = 40,
	STRING_ID = 12,
	TABLE_NODES = 40,
	TABLE_MASK = 52,
	NODE_SIZE = 24,
	USERDATA_KIND = 10,
	KIND_LIBRARY = 2,
	LIBRARY_CACHE = 56,
	CDATA_PAYLOAD = 16,
};

enum {
	COLLISIONS_MAX = 16,
	STEPS_MAX = 4, // As in ffi.C.read, or a copy of a local.
	SEARCH_MAX = 256,
};

static bool read_upvalue(struct usp_memory *memory, uint64_t function_addr, uint64_t index,
			 uint64_t *ret)
{
	uint8_t bytes[UPVALUE_SIZE];
	uint64_t addr;
	// A trace may keep the new value of an open one in a register.
	return usp_memory_u64(memory, function_addr + FUNCTION_UPVALUES + 8 * index, &addr) &&
	       usp_memory_read(memory, addr, bytes, sizeof(bytes)) &&
	       (bytes[UPVALUE_CLOSED] || bytes[UPVALUE_IMMUTABLE]) &&
	       usp_memory_u64(memory, usp_luajit_field(bytes, UPVALUE_VALUE, 8), ret);
}

static bool look_up(struct usp_memory *memory, uint64_t table_addr, uint64_t string_addr,
		    uint64_t *ret)
{
	uint32_t id, mask;
	struct {
		uint64_t value, key, next;
	} node;
	if (!usp_memory_u32(memory, string_addr + STRING_ID, &id) ||
	    !usp_memory_u32(memory, table_addr + TABLE_MASK, &mask) ||
	    !usp_memory_u64(memory, table_addr + TABLE_NODES, &node.next))
		return false;
	node.next += (uint64_t)(id & mask) * NODE_SIZE;
	for (int i = 0; i < COLLISIONS_MAX && node.next; i++) {
		if (!usp_memory_read(memory, node.next, &node, sizeof(node)))
			break;
		*ret = node.value;
		if (usp_luajit_untagged(node.key) == string_addr)
			return true;
	}
	return false;
}

// An FFI library keeps the symbols that it has found in a table.
static bool find_table(struct usp_memory *memory, uint64_t value, uint64_t *ret)
{
	uint8_t kind;
	*ret = usp_luajit_untagged(value);
	if (!usp_luajit_has_tag(value, TYPE_USERDATA))
		return usp_luajit_has_tag(value, TYPE_TABLE);
	return usp_memory_read(memory, *ret + USERDATA_KIND, &kind, 1) && kind == KIND_LIBRARY &&
	       usp_memory_u64(memory, *ret + LIBRARY_CACHE, ret);
}

// A slot that nothing in the sweep has written.
static bool read_local(struct usp_memory *memory, const struct usp_luajit_scope *scope,
		       unsigned slot, uint64_t *ret)
{
	return scope->snapshot &&
	       !usp_luajit_snapshot_holds(scope->snapshot, LJ_FRAME_SIZE / LJ_SLOT + slot) &&
	       usp_memory_u64(memory, scope->base + (uint64_t)slot * LJ_SLOT, ret);
}

// What was loaded before one of these may no longer be where it came from.
static bool is_store(unsigned op)
{
	return (op >= LJ_OP_USETV && op < LJ_OP_UCLO) || op == LJ_OP_GSET ||
	       (op >= LJ_OP_TSETV && op < LJ_OP_CALLM);
}

// Follows a slot's loads back to an upvalue, the globals or a local. Returns how many keys lead on
// from `*ret`, the last of them first, or -1.
static int find_origin(struct usp_memory *memory, const struct usp_luajit_scope *scope,
		       const struct usp_luajit_site *site, uint64_t *keys, uint64_t *ret)
{
	const struct usp_luajit_proto *proto = &scope->frame->proto;
	uint64_t function_addr = usp_luajit_untagged(scope->frame->function);
	uint32_t start = USP_MAX(scope->sweep->start, 1), at = site->position;
	bool wrapped = at < start;
	unsigned slot = site->slot;
	int count = 0;
	for (int steps = 0; steps < SEARCH_MAX && count < STEPS_MAX; steps++) {
		struct usp_luajit_instruction load;
		if (at == start && !wrapped)
			return read_local(memory, scope, slot, ret) ? count : -1;
		if (at <= 1 || !usp_luajit_proto_instruction(memory, proto, --at, &load) ||
		    is_store(load.op))
			break;
		if (!usp_luajit_may_write(load, slot))
			continue;
		if (at < site->straight_from)
			break;
		if (load.op == LJ_OP_UGET)
			return function_addr && read_upvalue(memory, function_addr, load.d, ret)
				       ? count
				       : -1;
		if (load.op == LJ_OP_GGET) {
			bool found =
				function_addr &&
				usp_luajit_proto_constant(memory, proto, load.d, &keys[count]) &&
				usp_memory_u64(memory, function_addr + FUNCTION_ENVIRONMENT, ret);
			*ret |= ~(uint64_t)TYPE_TABLE << LJ_TAG_SHIFT;
			return found ? count + 1 : -1;
		}
		if (load.op != LJ_OP_MOV &&
		    (load.op != LJ_OP_TGETS ||
		     !usp_luajit_proto_constant(memory, proto, load.d & UINT8_MAX, &keys[count++])))
			break;
		slot = load.op == LJ_OP_MOV ? load.d : load.d >> 8;
	}
	return -1;
}

bool usp_luajit_value_called(struct usp_memory *memory, const struct usp_luajit_scope *scope,
			     const struct usp_luajit_site *site, uint64_t *ret)
{
	uint64_t keys[STEPS_MAX], table_addr;
	*ret = 0;
	int count = find_origin(memory, scope, site, keys, ret);
	for (; count > 0; count--) {
		if (!find_table(memory, *ret, &table_addr) ||
		    !look_up(memory, table_addr, keys[count - 1], ret))
			return false;
	}
	return count == 0;
}

bool usp_luajit_value_foreign(struct usp_memory *memory, uint64_t value, uint64_t *ret)
{
	return usp_luajit_has_tag(value, TYPE_CDATA) &&
	       usp_memory_u64(memory, usp_luajit_untagged(value) + CDATA_PAYLOAD, ret);
}
