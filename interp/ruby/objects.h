// Reading Ruby objects. Each function checks the type first, and returns false on any mismatch.
#pragma once

#include "layout.h"
#include "target/memory.h"

enum {
	USP_RUBY_NAME_SIZE = 512, // Longer names are cut.
	USP_RUBY_WITNESS_PIECES = 16,
	USP_RUBY_WITNESS_PIECE_SIZE = 512,
	USP_RUBY_MAX_CLASS_FIELDS = 128,
};

// The memory from which something was worked out. While it reads the same, the result holds.
struct usp_ruby_witness {
	uint64_t hash;
	uint64_t count; // Above USP_RUBY_WITNESS_PIECES, the witness is of no use.
	struct {
		uint64_t addr : 52, size : 12;
	} pieces[USP_RUBY_WITNESS_PIECES];
};

// Only the start of a long piece counts.
void usp_ruby_witness_add(struct usp_ruby_witness *witness, uint64_t addr, const void *bytes,
			  size_t size);

struct usp_ruby_reader {
	const struct usp_ruby_layout *layout;
	struct usp_memory *memory;
	struct usp_ruby_witness *witness; // Notes every read. May be NULL.
};

// The smallest slot of the heap.
struct usp_ruby_object {
	uint64_t addr; // Its new place, if compaction has just moved it.
	uint64_t words[5];
};

// How one process names its methods and classes.
struct usp_ruby_naming {
	uint64_t symbols_addr; // ruby_global_symbols.
	uint64_t shapes_addr; // Only in 3.2.
	uint64_t path_key, attached_key; // Of the class fields with its name and its one instance.
};

// The key is an ID before 3.3, when these were instance variables, and an offset since.
struct usp_ruby_class_field {
	uint64_t key, value;
};

static inline bool usp_ruby_is_pointer(uint64_t value)
{
	return value % 8 == 0 && value >= 4096 && value >> 52 == 0;
}

static inline bool usp_ruby_before(const struct usp_ruby_layout *layout, int major, int minor)
{
	return layout->major != major ? layout->major < major : layout->minor < minor;
}

static inline bool usp_ruby_is_imemo(const struct usp_ruby_object *object, enum usp_ruby_imemo type)
{
	return (object->words[0] & USP_RUBY_TYPE_MASK) == USP_RUBY_TYPE_IMEMO &&
	       (object->words[0] >> 12 & 15) == type;
}

bool usp_ruby_read(const struct usp_ruby_reader *reader, uint64_t addr, void *buffer, size_t size);
bool usp_ruby_object(const struct usp_ruby_reader *reader, uint64_t value,
		     struct usp_ruby_object *ret);
// Cuts the text to fit, and ends it with a NUL.
bool usp_ruby_string(const struct usp_ruby_reader *reader, uint64_t value, char *ret, size_t size);
bool usp_ruby_element(const struct usp_ruby_reader *reader, uint64_t array, uint64_t index,
		      uint64_t *ret);
// `ids` is the member of ruby_global_symbols.
bool usp_ruby_id_name(const struct usp_ruby_reader *reader, uint64_t ids, uint64_t id,
		      char ret[USP_RUBY_NAME_SIZE]);
bool usp_ruby_class_fields(const struct usp_ruby_reader *reader, uint64_t shapes_addr,
			   const struct usp_ruby_object *class,
			   struct usp_ruby_class_field ret[USP_RUBY_MAX_CLASS_FIELDS],
			   size_t *count_ret);
// What comes before the name of a method of `owner`: "Cart#", "Cart.", or "" if it has no name.
bool usp_ruby_owner_prefix(const struct usp_ruby_reader *reader,
			   const struct usp_ruby_naming *naming, uint64_t owner,
			   char ret[USP_RUBY_NAME_SIZE]);
