// All that is known about unwinding one module, shared by every thread.
#pragma once

#include "flow.h"

enum usp_question {
	USP_ASK_TABLES, // The rule that the file's own tables give.
	USP_ASK_CODE, // The rule that its instructions give.
	USP_ASK_RETURNS_HERE, // Any kind but USP_RULE_NONE if this can be a return address.
};

struct usp_query {
	uint64_t elf_vaddr; // Of the frame's pc.
	bool interrupted;
	enum usp_question question;
};

// Tells queries about one module apart.
static inline uint64_t usp_query_key(struct usp_query query)
{
	return query.elf_vaddr << 3 | query.question << 1 | query.interrupted;
}

// `graph` is NULL during a hold. Only then can it fail, if the answer would take long.
bool usp_tables_answer(struct usp_module *module, struct usp_query query,
		       struct usp_flow_graph *graph, struct usp_rule *ret);
