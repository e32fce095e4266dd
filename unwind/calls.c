#include "calls.h"

#include "fragile.h"
#include "tables.h"

enum {
	// Then they are forgotten.
	SITES_MAX = 6000,
	BODIES_MAX = 1500,
	EXITS_MAX = 8,
	FUNCTIONS_MAX = 24, // That one call can reach.
	BODY_SIZE_MAX = 6 << 10,
	UNLISTED_BODY_SIZE_MAX = 1 << 10,
	// To decode takes about a microsecond for each instruction, while a thread is held.
	BUDGET = 768,
	STUB_INSTRUCTIONS_MAX = 5,
};

// What a function does other than call. In the cache, the addresses are the file's.
struct usp_body {
	uint64_t start, end;
	bool makes_system_call, is_fragile, switches_stack, is_open, is_partial;
	unsigned exit_count;
	struct usp_call
		exits[EXITS_MAX]; // Tail calls, and the parts that a compiler has set aside.
};

void usp_call_cache_deinit(struct usp_call_cache *cache)
{
	usp_map_deinit(&cache->sites);
	usp_map_deinit(&cache->bounds);
	usp_map_deinit(&cache->body_indexes);
	free(cache->bodies.items);
}

static uint64_t key_of(const struct usp_mapping *mapping, uint64_t target_addr)
{
	return mapping->module->id << 36 ^ (target_addr - mapping->bias);
}

// A read that failed, as of a process that has gone, gives an answer that must not be remembered.
static bool is_readable(const struct usp_call_reader *reader, uint64_t addr)
{
	uint8_t byte;
	return usp_memory_read(reader->request->memory, addr, &byte, sizeof(byte));
}

static struct usp_instruction decode(struct usp_call_reader *reader, uint64_t addr)
{
	reader->spent++;
	return usp_decode(reader->decoder, reader->request->arch, reader->request->memory, addr);
}

static struct usp_call read_call(struct usp_call_reader *reader, uint64_t return_addr)
{
	const struct usp_unwind_request *request = reader->request;
	uint8_t bytes[USP_CALL_SIZE_MAX];
	struct usp_call call = { USP_CALL_NONE, 0 };
	if (!usp_memory_read(request->memory, return_addr - sizeof(bytes), bytes, sizeof(bytes)))
		return call;
	bool is_linked = false, is_call;
	if (request->arch == &usp_arch_arm64)
		is_call = usp_arm64_call_before(bytes, return_addr, &call.target_addr);
	else
		is_call = usp_x86_call_before(bytes, return_addr, &call.target_addr, &is_linked);
	// The bytes before a short, computed call can look like a direct one.
	if (is_call)
		call.kind = is_linked					       ? USP_CALL_LINKED
			    : usp_space_find(request->space, call.target_addr) ? USP_CALL_DIRECT
									       : USP_CALL_COMPUTED;
	return call;
}

struct usp_call usp_call_before(struct usp_call_reader *reader, const struct usp_mapping *mapping,
				uint64_t return_addr)
{
	// Generated code may change.
	if (!mapping->module)
		return read_call(reader, return_addr);
	struct usp_map *sites = &reader->cache->sites;
	const struct usp_map_entry *known = usp_map_find(sites, key_of(mapping, return_addr));
	if (known)
		return (struct usp_call){ (uint8_t)known->number,
					  return_addr + ((int64_t)known->number >> 8) };
	struct usp_call call = read_call(reader, return_addr);
	if (sites->count == SITES_MAX)
		usp_map_clear(sites);
	if (is_readable(reader, return_addr - 1))
		usp_map_put(sites, key_of(mapping, return_addr))->number =
			(call.target_addr - return_addr) << 8 | call.kind;
	return call;
}

static void add_exit(struct usp_body *body, enum usp_call_kind kind, uint64_t target_addr)
{
	for (size_t i = 0; i < body->exit_count; i++)
		if (body->exits[i].target_addr == target_addr)
			return;
	if (body->exit_count == EXITS_MAX)
		body->is_partial = true;
	else
		body->exits[body->exit_count++] = (struct usp_call){ kind, target_addr };
}

static bool find_bounds(const struct usp_mapping *mapping, uint64_t addr, uint64_t *start_ret,
			uint64_t *end_ret)
{
	if (!mapping->module || !usp_module_slot(mapping->module, USP_MODULE_SLOT_UNWIND) ||
	    !usp_unwind_function(mapping->module, addr - mapping->bias, start_ret, end_ret))
		return false;
	*start_ret += mapping->bias;
	*end_ret += mapping->bias;
	return true;
}

bool usp_call_may_be_pointer(const struct usp_mapping *mapping, uint64_t return_addr)
{
	uint64_t start, end;
	return find_bounds(mapping, return_addr, &start, &end) && start == return_addr;
}

// A jump from inside a frame is a switch, or leads to another part of the same function.
static bool has_frame_at(const struct usp_call_reader *reader, const struct usp_mapping *mapping,
			 uint64_t addr)
{
	const struct usp_arch *arch = reader->request->arch;
	const struct usp_query query = { addr - mapping->bias, true, USP_ASK_TABLES };
	const int32_t pushed = arch->link_reg == USP_REG_COUNT ? sizeof(uint64_t) : 0;
	struct usp_rule rule;
	return mapping->module && usp_tables_answer(mapping->module, query, NULL, &rule) &&
	       rule.kind == USP_RULE_OFFSETS &&
	       (rule.cfa_reg != arch->sp_reg || rule.cfa_offset != pushed);
}

static void add_linked_exit(struct usp_body *body, const struct usp_instruction *jump)
{
	if (jump->target)
		add_exit(body, USP_CALL_LINKED, jump->target);
	else
		body->is_open = true;
}

// One FDE covers all the stubs of a PLT, but a call reaches only its own.
static bool read_stub(struct usp_call_reader *reader, uint64_t entry_addr, struct usp_body *ret)
{
	uint64_t addr = entry_addr;
	for (int i = 0; i < STUB_INSTRUCTIONS_MAX; i++) {
		struct usp_instruction instruction = decode(reader, addr);
		addr += instruction.size;
		if (instruction.flow == USP_FLOW_LINKED_JUMP) {
			*ret = (struct usp_body){ .start = entry_addr, .end = addr };
			add_linked_exit(ret, &instruction);
			return true;
		}
		if (instruction.flow != USP_FLOW_NEXT)
			break;
	}
	return false;
}

static void add_jump(struct usp_call_reader *reader, const struct usp_mapping *mapping,
		     uint64_t addr, uint64_t target_addr, struct usp_body *body)
{
	uint64_t end;
	// Many jumps lead into the same cold part.
	if (has_frame_at(reader, mapping, addr))
		find_bounds(mapping, target_addr, &target_addr, &end);
	add_exit(body, USP_CALL_DIRECT, target_addr);
}

static bool ends_block(enum usp_flow flow)
{
	return flow != USP_FLOW_NEXT && flow != USP_FLOW_PADDING && flow != USP_FLOW_SYSCALL &&
	       flow != USP_FLOW_CALL && flow != USP_FLOW_BRANCH;
}

// Without an FDE, a function ends where no branch leads further.
static void sweep(struct usp_call_reader *reader, const struct usp_mapping *mapping, bool is_listed,
		  struct usp_body *body)
{
	uint64_t addr = body->start, furthest = is_listed ? body->end : 0;
	struct usp_constants constants = { 0 };
	while (addr < body->end) {
		struct usp_instruction instruction = decode(reader, addr);
		enum usp_flow flow = instruction.flow;
		if (reader->request->arch == &usp_arch_x86_64) {
			body->is_fragile |= usp_x86_is_fragile_call(&instruction, &constants);
			body->switches_stack |= usp_x86_switches_stack(&instruction);
			usp_x86_follow_constants(&constants, &instruction, reader->request->memory,
						 addr);
		}
		bool is_inside = instruction.target - body->start < body->end - body->start;
		if (flow == USP_FLOW_BRANCH && is_inside)
			furthest = USP_MAX(furthest, instruction.target);
		else if (flow == USP_FLOW_SYSCALL)
			body->makes_system_call = true;
		else if (flow == USP_FLOW_LINKED_JUMP)
			add_linked_exit(body, &instruction);
		else if (flow == USP_FLOW_COMPUTED_JUMP)
			body->is_open |= !has_frame_at(reader, mapping, addr);
		else if ((flow == USP_FLOW_JUMP || flow == USP_FLOW_BRANCH) &&
			 (!is_inside || (!is_listed && instruction.target > addr)))
			add_jump(reader, mapping, addr, instruction.target, body);
		addr += instruction.size;
		if (ends_block(flow) && addr > furthest) {
			body->end = addr;
			return;
		}
	}
	body->is_partial |= !is_listed;
}

static struct usp_body read_body(struct usp_call_reader *reader, const struct usp_mapping *mapping,
				 uint64_t entry_addr)
{
	struct usp_body body = { .start = entry_addr, .end = entry_addr + UNLISTED_BODY_SIZE_MAX };
	if (read_stub(reader, entry_addr, &body))
		return body;
	bool is_listed = find_bounds(mapping, entry_addr, &body.start, &body.end);
	if (body.end - body.start > BODY_SIZE_MAX)
		body.is_partial = true;
	else
		sweep(reader, mapping, is_listed, &body);
	return body;
}

static struct usp_body moved(struct usp_body body, uint64_t distance)
{
	body.start += distance;
	body.end += distance;
	for (size_t i = 0; i < body.exit_count; i++)
		body.exits[i].target_addr += distance;
	return body;
}

static struct usp_body body_at(struct usp_call_reader *reader, uint64_t entry_addr)
{
	static const struct usp_body unknown = { .is_partial = true };
	const struct usp_mapping *mapping = usp_space_find(reader->request->space, entry_addr);
	// Generated code keeps to no convention, and could not be cached.
	if (!mapping || !mapping->module)
		return unknown;
	struct usp_call_cache *cache = reader->cache;
	uint64_t key = key_of(mapping, entry_addr);
	const struct usp_map_entry *known = usp_map_find(&cache->body_indexes, key);
	if (known)
		return moved(cache->bodies.items[known->number], mapping->bias);
	if (reader->spent > BUDGET) {
		reader->gave_up = true;
		return unknown;
	}
	struct usp_body body = read_body(reader, mapping, entry_addr);
	if (cache->bodies.count == BODIES_MAX) {
		usp_map_clear(&cache->body_indexes);
		cache->bodies.count = 0;
	}
	// The file's tables, which give the bounds, may be yet to be loaded.
	if (usp_module_slot(mapping->module, USP_MODULE_SLOT_UNWIND) &&
	    is_readable(reader, body.end - 1)) {
		usp_map_put(&cache->body_indexes, key)->number = cache->bodies.count;
		*usp_vector_add(&cache->bodies) = moved(body, -mapping->bias);
	}
	return body;
}

struct entries {
	uint64_t addrs[FUNCTIONS_MAX];
	size_t count;
};

static void add_entry(const struct usp_call_reader *reader, struct usp_call call,
		      struct entries *entries, struct usp_call_reach *reach)
{
	uint64_t addr = call.target_addr;
	if (call.kind == USP_CALL_COMPUTED ||
	    (call.kind == USP_CALL_LINKED &&
	     !usp_memory_u64(reader->request->memory, addr, &addr))) {
		reach->is_open = true;
		return;
	}
	for (size_t i = 0; i < entries->count; i++)
		if (entries->addrs[i] == addr)
			return;
	if (entries->count == FUNCTIONS_MAX)
		reach->is_partial = true;
	else
		entries->addrs[entries->count++] = addr;
}

static bool is_same_function(const struct usp_call_reader *reader, uint64_t entry_addr,
			     uint64_t wanted_addr)
{
	const struct usp_mapping *mapping = usp_space_find(reader->request->space, entry_addr);
	if (!mapping || !mapping->module)
		return false;
	struct usp_map *bounds = &reader->cache->bounds;
	const struct usp_map_entry *known = usp_map_find(bounds, key_of(mapping, entry_addr));
	if (known)
		return wanted_addr - (entry_addr - (known->number >> 32)) < (uint32_t)known->number;
	uint64_t start, end;
	if (!find_bounds(mapping, entry_addr, &start, &end) || end - start > UINT32_MAX)
		return false;
	if (bounds->count == SITES_MAX)
		usp_map_clear(bounds);
	usp_map_put(bounds, key_of(mapping, entry_addr))->number =
		(entry_addr - start) << 32 | (end - start);
	return wanted_addr - start < end - start;
}

struct usp_call_reach usp_call_follow(struct usp_call_reader *reader, struct usp_call call,
				      uint64_t wanted_addr)
{
	struct usp_call_reach reach = { 0 };
	struct entries entries = { .count = 0 };
	add_entry(reader, call, &entries, &reach);
	for (size_t i = 0; i < entries.count && !reach.includes_wanted; i++) {
		// Nearly every call leads straight to its frame, and that needs no decoding.
		if (wanted_addr && is_same_function(reader, entries.addrs[i], wanted_addr)) {
			reach.includes_wanted = true;
			break;
		}
		struct usp_body body = body_at(reader, entries.addrs[i]);
		reach.includes_wanted = wanted_addr - body.start < body.end - body.start;
		reach.is_open |= body.is_open;
		reach.is_partial |= body.is_partial;
		reach.is_fragile |= body.is_fragile;
		reach.switches_stack |= body.switches_stack;
		if (body.makes_system_call) {
			reach.system_callers++;
			reach.system_caller_addr = entries.addrs[i];
		}
		for (size_t next = 0; next < body.exit_count; next++)
			add_entry(reader, body.exits[next], &entries, &reach);
	}
	return reach;
}
