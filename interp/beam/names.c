// Atoms, strings and the names of functions.
#include "node.h"

#include "base/hash.h"
#include "base/text.h"

enum {
	ATOMS_PER_SEGMENT = 1024,
	// Indexes of words in an Atom.
	ATOM_INDEX = 2,
	ATOM_LENGTH = 3,
	ATOM_TEXT = 4,
	BINARY_HEADER_SIZE = 16,
	MAX_FILE_CHARACTERS = 4096,
};

bool usp_beam_atom_copy(const struct usp_beam_layout *layout, struct usp_memory *memory,
			uint64_t atom, char ret[USP_BEAM_ATOM_SIZE])
{
	uint64_t index = atom >> 6, segment, addr, fields[ATOM_TEXT + 1];
	if (!usp_beam_is_atom(atom) || index > INT32_MAX ||
	    !usp_memory_u64(memory,
			    layout->atom_segments_addr + index / ATOMS_PER_SEGMENT * USP_BEAM_WORD,
			    &segment) ||
	    !usp_memory_u64(memory, segment + index % ATOMS_PER_SEGMENT * USP_BEAM_WORD, &addr) ||
	    !usp_beam_read_words(memory, addr, fields, USP_COUNT(fields)) ||
	    (uint32_t)fields[ATOM_INDEX] != index)
		return false;
	uint16_t size = fields[ATOM_LENGTH];
	uint64_t text_addr = layout->atom_text_is_binary
				     ? usp_beam_untag(fields[ATOM_TEXT]) + BINARY_HEADER_SIZE
				     : fields[ATOM_TEXT];
	if (size >= USP_BEAM_ATOM_SIZE || !usp_memory_read(memory, text_addr, ret, size))
		return false;
	for (char *nul = ret; (nul = memchr(nul, '\0', ret + size - nul));)
		*nul = '?';
	ret[size] = '\0';
	return true;
}

// Atoms are never freed or changed.
const char *usp_beam_atom_text(struct usp_beam_node *node, struct usp_memory *memory, uint64_t atom)
{
	uint64_t kept;
	if (usp_memo_get(&node->atoms, atom, &kept))
		return (const char *)(uintptr_t)kept;
	char copy[USP_BEAM_ATOM_SIZE];
	if (!usp_beam_atom_copy(node->layout, memory, atom, copy))
		return NULL;
	const char *text = usp_code_intern_text(node->attachment.codes, copy);
	if (text)
		usp_memo_put(&node->atoms, atom, &(uint64_t){ (uintptr_t)text });
	return text;
}

static bool append_string(struct usp_memory *memory, uint64_t list, struct usp_buffer *text)
{
	for (size_t left = MAX_FILE_CHARACTERS; left && list != USP_BEAM_NIL; left--) {
		uint64_t cell[2];
		if (!usp_beam_is_list(list) ||
		    !usp_beam_read_words(memory, usp_beam_untag(list), cell, 2) ||
		    (cell[0] & 0xf) != 0xf)
			return false;
		usp_utf8_append(text, cell[0] >> 4);
		list = cell[1];
	}
	return true;
}

const char *usp_beam_without_elixir(const char *atom_text)
{
	static const char prefix[] = "Elixir.";
	return usp_starts_with(atom_text, prefix) ? atom_text + strlen(prefix) : atom_text;
}

const struct usp_code *usp_beam_function_code(struct usp_beam_node *node, struct usp_memory *memory,
					      const uint64_t *mfa, uint64_t file,
					      uint32_t first_line)
{
	const char *module = usp_beam_atom_text(node, memory, mfa[0]);
	const char *function = usp_beam_atom_text(node, memory, mfa[1]);
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer path = { 0 };
	if (!module || !function || !append_string(memory, file, &path))
		return NULL;
	const char *shown = usp_beam_without_elixir(module);
	char name[2 * USP_BEAM_ATOM_SIZE + 8];
	snprintf(name, sizeof(name), "%s%c%s/%u", shown, shown == module ? ':' : '.', function,
		 (uint8_t)mfa[2]);
	const struct usp_code code = {
		.language = USP_LANGUAGE_BEAM,
		.first_line = first_line,
		.name = name,
		.file = usp_buffer_text(&path),
	};
	return usp_code_intern(node->attachment.codes, &code);
}

const struct usp_code *usp_beam_call_code(struct usp_beam_node *node, struct usp_memory *memory,
					  const uint64_t *mfa)
{
	uint64_t wanted[1 + USP_BEAM_MFA_WORDS] = { mfa[0], mfa[1], (uint8_t)mfa[2] };
	uint64_t kept[USP_COUNT(wanted)];
	const size_t mfa_size = USP_BEAM_MFA_WORDS * sizeof(*wanted);
	uint64_t key = usp_hash_bytes(wanted, mfa_size) | 1;
	if (usp_memo_get(&node->calls, key, kept) && memcmp(kept, wanted, mfa_size) == 0)
		return (const struct usp_code *)(uintptr_t)kept[USP_BEAM_MFA_WORDS];
	const struct usp_code *code = usp_beam_function_code(node, memory, mfa, USP_BEAM_NIL, 0);
	wanted[USP_BEAM_MFA_WORDS] = (uintptr_t)code;
	if (code)
		usp_memo_put(&node->calls, key, wanted);
	return code;
}
