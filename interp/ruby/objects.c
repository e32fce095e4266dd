#include "objects.h"

#include "base/hash.h"

enum {
	// Word indexes: the length in RString and RArray, and the destination in RMoved (gc.c).
	LENGTH_WORD = 2,
	DESTINATION_WORD = 2,
	INLINE_ARRAY = 16,
	// symbol.c keeps a String and a Symbol for each ID, in Arrays of this many pairs.
	IDS_PER_ARRAY = 512,
	ID_SCOPE_BITS = 4,
	// From 3.3, a class and its rb_classext_t fill a slot of this size.
	CLASS_WORDS = 20,
	MAX_SHAPE_DEPTH = 2048,
};

void usp_ruby_witness_add(struct usp_ruby_witness *witness, uint64_t addr, const void *bytes,
			  size_t size)
{
	size = USP_MIN(size, (size_t)USP_RUBY_WITNESS_PIECE_SIZE);
	if (witness->count < USP_RUBY_WITNESS_PIECES) {
		witness->pieces[witness->count].addr = addr;
		witness->pieces[witness->count].size = size;
	}
	witness->count++;
	witness->hash = usp_hash_mix(witness->hash, usp_hash_bytes(bytes, size));
}

bool usp_ruby_read(const struct usp_ruby_reader *reader, uint64_t addr, void *buffer, size_t size)
{
	if (!usp_memory_read(reader->memory, addr, buffer, size))
		return false;
	if (reader->witness && size)
		usp_ruby_witness_add(reader->witness, addr, buffer, size);
	return true;
}

static unsigned type_of(const struct usp_ruby_object *object)
{
	return object->words[0] & USP_RUBY_TYPE_MASK;
}

static bool read_slot(const struct usp_ruby_reader *reader, uint64_t addr,
		      struct usp_ruby_object *ret)
{
	ret->addr = addr;
	return usp_ruby_is_pointer(addr) &&
	       usp_ruby_read(reader, addr, ret->words, sizeof(ret->words));
}

bool usp_ruby_object(const struct usp_ruby_reader *reader, uint64_t value,
		     struct usp_ruby_object *ret)
{
	if (!read_slot(reader, value, ret))
		return false;
	return type_of(ret) != USP_RUBY_TYPE_MOVED ||
	       read_slot(reader, ret->words[DESTINATION_WORD], ret);
}

bool usp_ruby_string(const struct usp_ruby_reader *reader, uint64_t value, char *ret, size_t size)
{
	struct usp_ruby_object string;
	if (!usp_ruby_object(reader, value, &string) || type_of(&string) != USP_RUBY_TYPE_STRING)
		return false;
	uint64_t length = string.words[LENGTH_WORD];
	uint64_t addr = string.addr + reader->layout->inline_string;
	if (string.words[0] & USP_RUBY_STRING_OUTSIDE)
		addr = string.words[USP_RUBY_STRING_POINTER / 8];
	else if (usp_ruby_before(reader->layout, 3, 2))
		length = string.words[0] >> 14 & 31; // RSTRING_EMBED_LEN_MASK.
	length = USP_MIN(length, size - 1);
	ret[length] = '\0';
	return usp_ruby_read(reader, addr, ret, length);
}

bool usp_ruby_element(const struct usp_ruby_reader *reader, uint64_t array, uint64_t index,
		      uint64_t *ret)
{
	struct usp_ruby_object head;
	if (!usp_ruby_object(reader, array, &head) || type_of(&head) != USP_RUBY_TYPE_ARRAY)
		return false;
	uint64_t length = head.words[LENGTH_WORD], addr = head.words[USP_RUBY_ARRAY_POINTER / 8];
	if (head.words[0] & USP_RUBY_ARRAY_INLINE) {
		length = (head.words[0] & reader->layout->inline_array_length_mask) >>
			 USP_RUBY_ARRAY_LENGTH_SHIFT;
		addr = head.addr + INLINE_ARRAY;
	}
	return index < length && usp_ruby_read(reader, addr + index * 8, ret, sizeof(*ret));
}

bool usp_ruby_id_name(const struct usp_ruby_reader *reader, uint64_t ids, uint64_t id,
		      char ret[USP_RUBY_NAME_SIZE])
{
	uint64_t serial = id > reader->layout->last_operator_id ? id >> ID_SCOPE_BITS : id;
	uint64_t pairs, string;
	return usp_ruby_element(reader, ids, serial / IDS_PER_ARRAY, &pairs) &&
	       usp_ruby_element(reader, pairs, serial % IDS_PER_ARRAY * 2, &string) &&
	       usp_ruby_string(reader, string, ret, USP_RUBY_NAME_SIZE);
}

// 3.1: RClass.ptr leads to rb_classext_t.iv_tbl, an st_table.
static bool fields_in_table(const struct usp_ruby_reader *reader,
			    const struct usp_ruby_object *class, struct usp_ruby_class_field *ret,
			    size_t *count_ret)
{
	struct {
		uint64_t head[4], start, bound, entries;
	} table;
	struct {
		uint64_t hash, key, value;
	} entries[USP_RUBY_MAX_CLASS_FIELDS];
	uint64_t table_addr;
	if (!usp_ruby_read(reader, class->words[3] + 8, &table_addr, sizeof(table_addr)))
		return false;
	if (!table_addr)
		return true;
	if (!usp_ruby_read(reader, table_addr, &table, sizeof(table)))
		return false;
	size_t count = USP_MIN(table.bound - table.start, USP_COUNT(entries));
	if (!usp_ruby_read(reader, table.entries + table.start * sizeof(entries[0]), entries,
			   count * sizeof(entries[0])))
		return false;
	for (size_t i = 0; i < count; i++)
		if (entries[i].hash != UINT64_MAX) // That marks a deleted entry.
			ret[(*count_ret)++] =
				(struct usp_ruby_class_field){ entries[i].key, entries[i].value };
	return true;
}

// 3.2: the values are in rb_classext_t.iv_ptr, and their names in a chain of rb_shape_t.
static bool fields_by_shape(const struct usp_ruby_reader *reader, uint64_t shapes_addr,
			    const struct usp_ruby_object *class, struct usp_ruby_class_field *ret,
			    size_t *count_ret)
{
	const uint8_t root = 0, variable = 1; // enum shape_type.
	struct {
		uint64_t edges, name;
		uint32_t next_index, capacity;
		uint8_t type, size_pool;
		uint32_t parent_id;
	} shape = { .parent_id = class->words[0] >> 32 };
	for (int depth = 0; depth < MAX_SHAPE_DEPTH; depth++) {
		if (!usp_ruby_read(reader, shapes_addr + shape.parent_id * sizeof(shape), &shape,
				   sizeof(shape)))
			return false;
		if (shape.type == root)
			return true;
		uint32_t index = shape.next_index - 1;
		if (shape.type != variable || index >= USP_RUBY_MAX_CLASS_FIELDS)
			continue;
		if (*count_ret == USP_RUBY_MAX_CLASS_FIELDS)
			return false;
		struct usp_ruby_class_field *field = &ret[(*count_ret)++];
		field->key = shape.name;
		if (!usp_ruby_read(reader, class->words[4] + index * 8, &field->value, 8))
			return false;
	}
	return false;
}

bool usp_ruby_class_fields(const struct usp_ruby_reader *reader, uint64_t shapes_addr,
			   const struct usp_ruby_object *class,
			   struct usp_ruby_class_field ret[USP_RUBY_MAX_CLASS_FIELDS],
			   size_t *count_ret)
{
	*count_ret = 0;
	if (usp_ruby_before(reader->layout, 3, 2))
		return fields_in_table(reader, class, ret, count_ret);
	if (usp_ruby_before(reader->layout, 3, 3))
		return fields_by_shape(reader, shapes_addr, class, ret, count_ret);
	uint64_t words[CLASS_WORDS];
	if (!usp_ruby_read(reader, class->addr, words, sizeof(words)))
		return false;
	for (size_t i = 2; i < CLASS_WORDS; i++)
		ret[(*count_ret)++] = (struct usp_ruby_class_field){ i * 8, words[i] };
	return true;
}

// Gives 0 if the class has no such field.
static bool class_field(const struct usp_ruby_reader *reader, const struct usp_ruby_naming *naming,
			const struct usp_ruby_object *class, uint64_t key, uint64_t *ret)
{
	struct usp_ruby_class_field fields[USP_RUBY_MAX_CLASS_FIELDS];
	size_t count;
	if (!usp_ruby_class_fields(reader, naming->shapes_addr, class, fields, &count))
		return false;
	*ret = 0;
	for (size_t i = 0; i < count; i++)
		if (fields[i].key == key)
			*ret = fields[i].value;
	return true;
}

static bool is_namespace(const struct usp_ruby_object *object)
{
	return type_of(object) == USP_RUBY_TYPE_CLASS || type_of(object) == USP_RUBY_TYPE_MODULE;
}

bool usp_ruby_owner_prefix(const struct usp_ruby_reader *reader,
			   const struct usp_ruby_naming *naming, uint64_t owner,
			   char ret[USP_RUBY_NAME_SIZE])
{
	struct usp_ruby_object class;
	uint64_t attached, path;
	ret[0] = '\0';
	if (!usp_ruby_object(reader, owner, &class) || !is_namespace(&class))
		return false;
	bool singleton = type_of(&class) == USP_RUBY_TYPE_CLASS &&
			 class.words[0] & reader->layout->singleton_flag;
	if (singleton) {
		if (!class_field(reader, naming, &class, naming->attached_key, &attached))
			return false;
		if (!usp_ruby_is_pointer(attached))
			return true;
		if (!usp_ruby_object(reader, attached, &class))
			return false;
		if (!is_namespace(&class))
			return true;
	}
	if (!class_field(reader, naming, &class, naming->path_key, &path))
		return false;
	if (!usp_ruby_is_pointer(path))
		return true;
	if (!usp_ruby_string(reader, path, ret, USP_RUBY_NAME_SIZE - 1))
		return false;
	// A name such as "#<Module:0x7f...>::Cart" is temporary, and differs from run to run.
	if (ret[0] == '#')
		ret[0] = '\0';
	else
		memcpy(ret + strlen(ret), singleton ? "." : "#", 2);
	return true;
}
