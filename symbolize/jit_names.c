#include "jit_names.h"

#include <ctype.h>

enum {
	MAX_LINE_SIZE = 4096, // The rest of a name is dropped.
	MAX_RANGES = 4 << 20,
	MAX_NAMES_SIZE = 256 << 20,
	MIN_RECENT_TO_SETTLE = 4096,
	MIN_SIZE_TO_SWEEP = 1 << 20,
};

void usp_jit_names_deinit(struct usp_jit_names *names)
{
	usp_intern_deinit(&names->names);
	free(names->settled.items);
	free(names->recent.items);
	usp_buffer_deinit(&names->line);
}

static void add_part(struct usp_jit_ranges *ranges, const struct usp_jit_range *range,
		     uint64_t start, uint64_t end)
{
	start = USP_MAX(start, range->start);
	end = USP_MIN(end, range->end);
	if (start < end)
		*usp_vector_add(ranges) = (struct usp_jit_range){ start, end, range->name };
}

// Consumes two sorted and disjoint lists.
static struct usp_jit_ranges overlay(struct usp_jit_ranges older, struct usp_jit_ranges newer)
{
	struct usp_jit_ranges both = { 0 };
	uint64_t covered = 0;
	size_t next = 0;
	usp_vector_reserve(&both, older.count + newer.count);
	usp_vector_each (range, &newer) {
		for (; next < older.count; next++) {
			add_part(&both, &older.items[next], covered, range->start);
			if (older.items[next].end > range->end)
				break;
		}
		*usp_vector_add(&both) = *range;
		covered = range->end;
	}
	for (; next < older.count; next++)
		add_part(&both, &older.items[next], covered, UINT64_MAX);
	free(older.items);
	free(newer.items);
	return both;
}

// A merge sort in which a later range covers an earlier one.
static struct usp_jit_ranges flatten(const struct usp_jit_range *ranges, size_t count)
{
	size_t in_order = 1, half = count / 2;
	while (in_order < count && ranges[in_order - 1].end <= ranges[in_order].start)
		in_order++;
	if (in_order < count)
		return overlay(flatten(ranges, half), flatten(ranges + half, count - half));
	struct usp_jit_ranges copy = { usp_resize(NULL, count, sizeof(*ranges)), count, count };
	memcpy(copy.items, ranges, count * sizeof(*ranges));
	return copy;
}

static void sweep_names(struct usp_jit_names *names)
{
	struct usp_intern kept = { 0 };
	usp_vector_each (range, &names->settled)
		range->name = usp_intern_bytes(&kept, usp_intern_add_text(&kept, range->name));
	usp_intern_deinit(&names->names);
	names->names = kept;
	names->size_in_use = kept.arena.total_size;
}

static void settle(struct usp_jit_names *names)
{
	if (!names->recent.count)
		return;
	names->settled = overlay(names->settled, flatten(names->recent.items, names->recent.count));
	free(names->recent.items);
	names->recent = (struct usp_jit_ranges){ 0 };
	if (names->names.arena.total_size > 2 * names->size_in_use + MIN_SIZE_TO_SWEEP)
		sweep_names(names);
}

static bool parse_number(const char **text, uint64_t *ret)
{
	const char *start = *text + strspn(*text, " \t");
	if (start[0] == '0' && tolower((uint8_t)start[1]) == 'x')
		start += 2;
	*ret = 0;
	for (*text = start; isxdigit((uint8_t) * *text); ++*text) {
		int digit = tolower((uint8_t) * *text);
		if (*ret >> 60)
			return false;
		*ret = *ret << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
	}
	return *text > start && isblank((uint8_t) * *text);
}

static void take_line(struct usp_jit_names *names)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	struct usp_buffer *line = &names->line;
	while (line->size && isblank(line->data[line->size - 1]))
		line->size--;
	const char *text = usp_buffer_text(line);
	line->size = 0;
	if (usp_starts_with(text, byte_order_mark))
		text += strlen(byte_order_mark);
	uint64_t start, size;
	if (!*text)
		return;
	if (!parse_number(&text, &start) || !parse_number(&text, &size) || size > ~start) {
		names->bad_lines++;
		return;
	}
	if (!size)
		return;
	uint32_t name = usp_intern_add_text(&names->names, text + strspn(text, " \t"));
	*usp_vector_add(&names->recent) =
		(struct usp_jit_range){ start, start + size,
					usp_intern_bytes(&names->names, name) };
	// So that a JIT which reuses its memory for days costs no more than what is there now.
	if (names->recent.count >= USP_MAX(names->settled.count, MIN_RECENT_TO_SETTLE))
		settle(names);
	names->full = names->settled.count + names->recent.count >= MAX_RANGES ||
		      names->names.arena.total_size >= MAX_NAMES_SIZE;
}

void usp_jit_names_feed(struct usp_jit_names *names, const char *bytes, size_t size)
{
	for (size_t start = 0, end; start < size && !names->full; start = end + 1) {
		for (end = start; end < size && bytes[end] != '\n' && bytes[end] != '\r';)
			end++;
		// A file that was emptied under its writer goes on after a hole.
		while (start < end && !bytes[start])
			start++;
		usp_buffer_append(&names->line, bytes + start,
				  USP_MIN(end - start, MAX_LINE_SIZE - names->line.size));
		if (end < size)
			take_line(names);
	}
}

static int compare_with_range(const void *key, const void *item)
{
	uint64_t target_addr = *(const uint64_t *)key;
	const struct usp_jit_range *range = item;
	return target_addr < range->start ? -1 : target_addr >= range->end;
}

const char *usp_jit_names_find(struct usp_jit_names *names, uint64_t target_addr)
{
	settle(names);
	if (!names->settled.count)
		return NULL;
	const struct usp_jit_range *range =
		bsearch(&target_addr, names->settled.items, names->settled.count, sizeof(*range),
			compare_with_range);
	return range ? range->name : NULL;
}
