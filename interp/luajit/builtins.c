// Names the built-in functions. A function holds only an id, and the ids differ between builds, but
// each build carries the descriptions from which it registers its libraries (lj_lib_register).
#include "base/cursor.h"
#include "layout.h"

enum {
	HEADER_SIZE = 3, // The first function's id, and two sizes.
	DESCRIPTION_MAX = 2048,

	LENGTH_MASK = 0x3f,
	TAG_STRING = 0xc0, // Below it, a function with a name of that length.
	TAG_LUA = 0xf9,
	TAG_NUMBER = 0xfb,
	TAG_COPY = 0xfc,
	TAG_SKIP_ID = 0xfe,
	TAG_END = 0xff,
};

// A description does not hold its library's name, so it is told by its first entries.
static const struct {
	const char *prefix, *start;
} libraries[] = {
	{ "", "Fassert\303nil" },
	{ "coroutine.", "\6status\7running" },
	{ "math.", "Cabs\205floor" },
	{ "bit.", "EtobitDbnot" },
	{ "string.", "\371\3len" },
	{ "table.", "\371\10foreachi" },
	{ "file:", "\5close\4read\5write\5flush\4seek" },
	{ "io.", "\374\2\300\372\4open" },
	{ "os.", "\7execute\6remove" },
	{ "debug.", "\13getregistry" },
	{ "jit.", "\2on\3off" },
	{ "jit.util.", "\10funcinfo" },
	{ "jit.profile.", "\5start\4stop" },
	{ "ffi.", "\7__index\12__newindex\4__eq" },
	{ "ffi.C.", "\7__index\12__newindex\4__gc" },
	{ "callback:", "\4free\3set" },
	{ "ffi.", "\4cdef\3new" },
	{ "buffer:", "\4free\5reset" },
	{ "buffer.", "\374\2\300\372\3new" },
};

// Stripped bytecode, which here has no constants but numbers (lj_bcread_proto).
static bool skip_prototype(struct usp_cursor *cur)
{
	uint8_t upvalues;
	uint64_t objects, numbers, instructions, number;
	if (!usp_cursor_skip(cur, 3) || !usp_cursor_u8(cur, &upvalues) ||
	    !usp_cursor_uleb(cur, &objects) || objects || !usp_cursor_uleb(cur, &numbers) ||
	    !usp_cursor_uleb(cur, &instructions) ||
	    !usp_cursor_skip(cur, (uint32_t)instructions * (uint64_t)LJ_INSTRUCTION + 2 * upvalues))
		return false;
	for (; numbers; numbers--) {
		// The low bit says that a second half follows.
		if (!usp_cursor_uleb(cur, &number) ||
		    (number & 1 && !usp_cursor_uleb(cur, &number)))
			return false;
	}
	return true;
}

// NULL if the name is empty or cut off.
static char *read_name(struct usp_cursor *cur, const char *prefix, unsigned length)
{
	struct usp_cursor name;
	if (!length || !usp_cursor_split(cur, length, &name))
		return NULL;
	return usp_format("%s%.*s", prefix, (int)length, (const char *)name.next);
}

static bool read_lua_function(struct usp_luajit_layout *layout, struct usp_cursor *cur,
			      const char *prefix)
{
	uint8_t length;
	char *name = usp_cursor_u8(cur, &length) ? read_name(cur, prefix, length) : NULL;
	if (name)
		*usp_vector_add(&layout->lua_builtins) = name;
	return name && skip_prototype(cur);
}

static size_t operand_size(uint8_t tag)
{
	if (tag < TAG_LUA)
		return tag & LENGTH_MASK;
	return tag == TAG_NUMBER ? sizeof(double) : tag == TAG_COPY;
}

static void read_library(struct usp_luajit_layout *layout, struct usp_cursor cur,
			 const char *prefix, unsigned id)
{
	uint8_t tag;
	while (id < USP_LUAJIT_BUILTIN_IDS && usp_cursor_u8(&cur, &tag) && tag != TAG_END) {
		if (tag < TAG_STRING) {
			free(layout->builtins[id]);
			layout->builtins[id++] = read_name(&cur, prefix, tag & LENGTH_MASK);
		} else if (tag == TAG_SKIP_ID) {
			id++;
		} else if (tag == TAG_LUA ? !read_lua_function(layout, &cur, prefix)
					  : !usp_cursor_skip(&cur, operand_size(tag))) {
			return;
		}
	}
}

void usp_luajit_name_builtins(struct usp_luajit_layout *layout, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; size > HEADER_SIZE && i < USP_COUNT(libraries); i++) {
		const char *start = libraries[i].start;
		const uint8_t *found =
			memmem(bytes + HEADER_SIZE, size - HEADER_SIZE, start, strlen(start));
		if (!found)
			continue;
		size_t left = USP_MIN(size - (found - bytes), DESCRIPTION_MAX);
		read_library(layout, usp_cursor_of(found, left), libraries[i].prefix,
			     found[-HEADER_SIZE]);
	}
}
