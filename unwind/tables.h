// All that is known about unwinding one module, shared by every thread.
#pragma once

#include "rule.h"

enum usp_question {
	USP_ASK_CFI, // The rule that the file's own tables give.
	USP_ASK_CODE, // The rule that its instructions give.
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

// False only during a hold, if the answer would take long.
bool usp_tables_answer(struct usp_module *module, struct usp_query query, bool in_hold,
		       struct usp_rule *ret);
