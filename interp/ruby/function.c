#include "function.h"

#include "gc.h"
#include "lines.h"

enum {
	MAX_NESTING = 256, // Of blocks in blocks.
	MAX_BODY_WORDS = 32,
	PATH_SIZE = 4096,
	ISEQ_TYPE_TOP = 0,
	ISEQ_TYPE_CLASS = 3,
	ISEQ_TYPE_COUNT = 9,
};

struct iseq {
	uint64_t addr;
	uint32_t type, size;
	bool old;
	uint64_t body[MAX_BODY_WORDS];
};

struct method {
	struct usp_ruby_object entry;
	uint64_t definition[USP_RUBY_DEFINITION_SERIAL / 8 + 1];
};

bool usp_ruby_method_slot(struct usp_memory *memory, const struct usp_ruby_control *control,
			  uint64_t *ret)
{
	// The three words that end at an environment pointer.
	struct {
		uint64_t slot, outer, flags;
	} env = { .outer = control->env };
	for (int depth = 0; depth < MAX_NESTING; depth++) {
		if (!usp_memory_read(memory, (env.outer & ~UINT64_C(3)) - 16, &env, sizeof(env)))
			return false;
		*ret = env.slot;
		if (env.flags & USP_RUBY_FLAG_LOCAL)
			return true;
	}
	return false;
}

uint64_t usp_ruby_method_in_slot(const struct usp_ruby_reader *reader, uint64_t slot)
{
	struct usp_ruby_object object;
	if (!usp_ruby_object(reader, slot, &object))
		return 0;
	if (usp_ruby_is_imemo(&object, USP_RUBY_IMEMO_SVAR))
		return object.words[USP_RUBY_SVAR_METHOD / 8];
	return usp_ruby_is_imemo(&object, USP_RUBY_IMEMO_METHOD) ? slot : 0;
}

static bool read_method(const struct usp_ruby_reader *reader, uint64_t addr, struct method *ret)
{
	return usp_ruby_object(reader, addr, &ret->entry) &&
	       usp_ruby_is_imemo(&ret->entry, USP_RUBY_IMEMO_METHOD) &&
	       usp_ruby_read(reader, ret->entry.words[USP_RUBY_METHOD_DEFINITION / 8],
			     ret->definition, sizeof(ret->definition));
}

static bool read_owner(const struct usp_ruby *ruby, const struct usp_ruby_reader *reader,
		       const struct method *method, char ret[USP_RUBY_NAME_SIZE])
{
	return usp_ruby_owner_prefix(reader, &ruby->naming,
				     method->entry.words[USP_RUBY_METHOD_OWNER / 8], ret);
}

// A definition has a serial number that is never reused, and keeps all its code alive. So these two
// pieces stand for everything else that was read.
static void witness_method(const struct usp_ruby_layout *layout, const struct method *method,
			   struct usp_ruby_description *description)
{
	const struct usp_ruby_object *entry = &method->entry;
	const size_t body = USP_RUBY_DEFINITION_BODY;
	struct usp_ruby_witness *witness = &description->witness;
	*witness = (struct usp_ruby_witness){ 0 };
	usp_ruby_witness_add(witness, entry->addr, entry->words, sizeof(entry->words));
	usp_ruby_witness_add(witness, entry->words[USP_RUBY_METHOD_DEFINITION / 8] + body,
			     &method->definition[body / 8], sizeof(method->definition) - body);
	description->old = usp_ruby_is_old(layout, entry);
}

static bool describe_c_method(const struct usp_ruby *ruby, const struct usp_ruby_reader *reader,
			      struct usp_ruby_description *description)
{
	struct method method;
	uint64_t ids;
	char name[2 * USP_RUBY_NAME_SIZE];
	if (!read_method(reader, description->method, &method) ||
	    !read_owner(ruby, reader, &method, name) ||
	    !usp_ruby_read(reader, ruby->naming.symbols_addr + USP_RUBY_SYMBOLS_IDS, &ids, 8) ||
	    !usp_ruby_id_name(reader, ids, method.definition[USP_RUBY_DEFINITION_ID / 8],
			      name + strlen(name)))
		return false;
	witness_method(reader->layout, &method, description);
	description->cacheable = method.entry.addr == description->method;
	description->function.addr = method.definition[USP_RUBY_DEFINITION_BODY / 8];
	description->function.code =
		usp_code_intern(ruby->attachment.codes,
				&(struct usp_code){ .language = USP_LANGUAGE_RUBY, .name = name });
	return description->function.code;
}

static bool read_iseq(const struct usp_ruby_reader *reader, uint64_t addr, struct iseq *ret)
{
	struct usp_ruby_object object;
	if (!usp_ruby_object(reader, addr, &object) ||
	    !usp_ruby_is_imemo(&object, USP_RUBY_IMEMO_ISEQ) ||
	    !usp_ruby_read(reader, object.words[USP_RUBY_ISEQ_BODY / 8], ret->body,
			   reader->layout->body_parent + 8))
		return false;
	ret->addr = object.addr;
	ret->old = usp_ruby_is_old(reader->layout, &object);
	ret->type = (uint32_t)ret->body[0];
	ret->size = ret->body[0] >> USP_RUBY_BODY_SIZE * 8;
	return ret->type < ISEQ_TYPE_COUNT;
}

// Replaces a block, a rescue clause or an eval by the method, class body or file that it lies in.
static bool find_enclosing(const struct usp_ruby_reader *reader, struct iseq *iseq,
			   bool *in_eval_ret)
{
	*in_eval_ret = false;
	for (int depth = 0; depth < MAX_NESTING; depth++) {
		uint64_t parent = iseq->body[reader->layout->body_parent / 8];
		if (!parent || iseq->type == USP_RUBY_ISEQ_TYPE_METHOD ||
		    iseq->type == USP_RUBY_ISEQ_TYPE_MAIN || iseq->type == ISEQ_TYPE_TOP ||
		    iseq->type == ISEQ_TYPE_CLASS)
			return true;
		*in_eval_ret |= iseq->type == USP_RUBY_ISEQ_TYPE_EVAL;
		if (!read_iseq(reader, parent, iseq))
			return false;
	}
	return false;
}

// Puts the owner into a label: "block in total" becomes "block in Cart#total".
static bool read_name(const struct usp_ruby_reader *reader, const struct iseq *iseq,
		      const char *owner, char ret[2 * USP_RUBY_NAME_SIZE])
{
	const struct usp_ruby_layout *layout = reader->layout;
	// An eval goes by the name of what it lies in. From 3.4 its own label is "<compiled>".
	struct iseq named = *iseq;
	for (int depth = 0;
	     named.type == USP_RUBY_ISEQ_TYPE_EVAL && named.body[layout->body_parent / 8]; depth++)
		if (depth == MAX_NESTING ||
		    !read_iseq(reader, named.body[layout->body_parent / 8], &named))
			return false;
	char base[USP_RUBY_NAME_SIZE];
	if (!usp_ruby_string(reader, named.body[layout->body_label / 8], ret, USP_RUBY_NAME_SIZE))
		return false;
	if (!owner[0])
		return true;
	if (!usp_ruby_string(reader, named.body[layout->body_base_label / 8], base, sizeof(base)))
		return false;
	if (usp_ends_with(ret, base))
		stpcpy(stpcpy(ret + strlen(ret) - strlen(base), owner), base);
	return true;
}

// The path is a String, or an Array of that and the real path.
static bool read_path(const struct usp_ruby_reader *reader, const struct iseq *iseq,
		      char ret[PATH_SIZE])
{
	uint64_t path = iseq->body[reader->layout->body_path / 8];
	return usp_ruby_string(reader, path, ret, PATH_SIZE) ||
	       (usp_ruby_element(reader, path, 0, &path) &&
		usp_ruby_string(reader, path, ret, PATH_SIZE));
}

static const struct usp_code *copy_code(const struct usp_ruby *ruby,
					const struct usp_ruby_reader *reader,
					const struct iseq *iseq, const char *owner,
					struct usp_buffer *scratch)
{
	const struct usp_ruby_layout *layout = reader->layout;
	const struct usp_ruby_line_source lines = {
		.entries_addr = iseq->body[layout->body_lines / 8],
		.index_addr = iseq->body[layout->body_line_index / 8],
		.entry_count = (uint32_t)iseq->body[layout->body_line_count / 8],
		.position_count = iseq->size,
	};
	int32_t first_line =
		(int32_t)(iseq->body[layout->body_first_line / 8] >> layout->first_line_is_fixnum);
	char name[2 * USP_RUBY_NAME_SIZE], path[PATH_SIZE];
	size_t start = scratch->size;
	const struct usp_code *code = NULL;
	if (read_name(reader, iseq, owner, name) && read_path(reader, iseq, path) &&
	    usp_ruby_copy_lines(reader, &lines, scratch))
		code = usp_code_intern(ruby->attachment.codes,
				       &(struct usp_code){ .language = USP_LANGUAGE_RUBY,
							   .first_line = USP_MAX(first_line, 0),
							   .name = name,
							   .file = path,
							   .extra = scratch->data + start,
							   .extra_size = scratch->size - start });
	scratch->size = start;
	return code;
}

// Before 3.3, YJIT makes a frame current while it still has the iseq of an earlier call.
static bool is_half_built(const struct usp_ruby_layout *layout, const struct iseq *iseq,
			  const struct method *method)
{
	bool defined_in_ruby = (method->definition[0] & 15) == 0; // VM_METHOD_TYPE_ISEQ.
	return usp_ruby_before(layout, 3, 3) && iseq->type == USP_RUBY_ISEQ_TYPE_METHOD &&
	       defined_in_ruby && method->definition[USP_RUBY_DEFINITION_BODY / 8] != iseq->addr;
}

static bool describe_iseq(const struct usp_ruby *ruby, const struct usp_hold *hold, uint64_t addr,
			  struct usp_ruby_description *description)
{
	struct usp_ruby_reader plain = usp_ruby_reader_of(ruby, hold->memory), noting = plain;
	noting.witness = &description->witness;
	struct iseq iseq;
	if (!read_iseq(&noting, addr, &iseq))
		return false;
	struct iseq enclosing = iseq;
	bool in_eval;
	if (!find_enclosing(&plain, &enclosing, &in_eval))
		return false;

	bool in_method = enclosing.type == USP_RUBY_ISEQ_TYPE_METHOD;
	struct method method = { 0 };
	char owner[USP_RUBY_NAME_SIZE] = "";
	if (!in_method)
		description->method = 0;
	if (description->method && (!read_method(&noting, description->method, &method) ||
				    is_half_built(plain.layout, &iseq, &method) ||
				    !read_owner(ruby, &noting, &method, owner)))
		return false;
	description->function = (struct usp_ruby_function){
		.code = copy_code(ruby, &noting, &iseq, owner, hold->scratch),
		.addr = iseq.body[USP_RUBY_BODY_ENCODED / 8],
		.position_count = iseq.size,
	};
	description->cacheable = !in_method || description->method;
	description->old =
		iseq.old && (!description->method || usp_ruby_is_old(plain.layout, &method.entry));
	// A class without a name may yet get one, and an eval is not kept alive by its method.
	if (description->method && owner[0] && !in_eval && iseq.addr == addr &&
	    method.entry.addr == description->method &&
	    method.definition[USP_RUBY_DEFINITION_BODY / 8] == enclosing.addr)
		witness_method(plain.layout, &method, description);
	return description->function.code;
}

bool usp_ruby_describe(const struct usp_ruby *ruby, const struct usp_hold *hold,
		       const struct usp_ruby_control *control, struct usp_ruby_description *ret)
{
	struct usp_ruby_reader reader = usp_ruby_reader_of(ruby, hold->memory);
	uint64_t slot;
	if (!usp_ruby_method_slot(hold->memory, control, &slot))
		return false;
	*ret = (struct usp_ruby_description){ .method = usp_ruby_method_in_slot(&reader, slot) };
	return control->iseq ? describe_iseq(ruby, hold, control->iseq, ret)
			     : describe_c_method(ruby, &reader, ret);
}
