#include "match.h"

#include "copy.h"
#include "frame.h"
#include "kernel_claim.h"

#include <ctype.h>

#define HEX_DIGITS "0123456789abcdef"

enum {
	IN_BEFORE = 1 << 0,
	IN_AFTER = 1 << 1,
	REBUILT = 1 << 2,
};

struct module {
	const char *build_id;
	unsigned traits;
};

struct builds {
	struct usp_intern module_names; // An id is an index into `modules`.
	USP_VECTOR(struct module) modules;
	const char *old_program, *new_program; // NULL unless each profile has just one.
	struct usp_intern processes; // The values of the label `comm`, as they are after renaming.
};

struct side {
	struct usp_copy copy;
	const struct builds *builds;
	struct usp_buffer name;
};

// The size of "libz.so" in "libz.so.1.2.13".
static size_t unversioned_size(const char *name, size_t size)
{
	const char *version = memmem(name, size, ".so.", strlen(".so."));
	return version ? version - name + strlen(".so") : size;
}

static void note_modules(struct builds *builds, const struct usp_profile *profile, unsigned side)
{
	for (uint32_t id = 0; id < usp_intern_count(&profile->mappings); id++) {
		const struct usp_profile_mapping *mapping = usp_profile_mapping(profile, id);
		const char *name = usp_basename(usp_profile_string(profile, mapping->file));
		const char *build_id = usp_profile_string(profile, mapping->build_id);
		uint32_t index = usp_intern_add(&builds->module_names, name,
						unversioned_size(name, strlen(name)));
		if (index >= builds->modules.count)
			*usp_vector_add(&builds->modules) = (struct module){ build_id, 0 };
		struct module *module = &builds->modules.items[index];
		module->traits |= side;
		if (!*build_id || strcmp(module->build_id, build_id) != 0)
			module->traits |= REBUILT;
	}
}

// In folded stacks, that is the first frame.
static const char *program_of(const struct usp_profile *profile,
			      const struct usp_profile_sample *sample)
{
	const char *name = usp_profile_label(profile, sample, "comm");
	if (name || !sample->depth)
		return name;
	struct usp_location root =
		usp_profile_location(profile, sample->locations[sample->depth - 1]);
	uint32_t function = root.lines[root.line_count - 1].function;
	return usp_profile_string(profile, usp_profile_function(profile, function)->name);
}

static const char *only_program(const struct usp_profile *profile)
{
	const char *only = NULL;
	bool has_caller = false;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		const char *name = program_of(profile, &sample);
		if (!name || (only && only != name))
			return NULL;
		only = name;
		has_caller |= sample.depth > 1 || usp_profile_label(profile, &sample, "comm");
	}
	return has_caller ? only : NULL;
}

static bool is_hex_to_end(const char *text)
{
	return *text && !text[strspn(text, HEX_DIGITS)];
}

static const char *renamed(const struct builds *builds, const char *name)
{
	bool is_old = builds->old_program && builds->new_program &&
		      strcmp(name, builds->old_program) == 0;
	return is_old ? builds->new_program : name;
}

static void note_processes(struct builds *builds, const struct usp_profile *profile)
{
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		const char *name = usp_profile_label(profile, &sample, "comm");
		if (name)
			usp_intern_add_text(&builds->processes, renamed(builds, name));
	}
}

// An offset means the same in both profiles only if the file is known to be the same.
static void drop_offset(const struct builds *builds, struct usp_buffer *name)
{
	const char *text = usp_buffer_text(name), *plus = strrchr(text, '+');
	if (usp_starts_with(text, "0x") && is_hex_to_end(text + 2)) {
		name->size = 0;
		usp_buffer_printf(name, USP_UNKNOWN);
	} else if (plus && usp_starts_with(plus, "+0x") && is_hex_to_end(plus + 3)) {
		size_t size = unversioned_size(text, plus - text);
		uint32_t index;
		if (usp_intern_find(&builds->module_names, text, size, &index) &&
		    builds->modules.items[index].traits == (IN_BEFORE | IN_AFTER))
			return;
		USP_CLEANUP(usp_freep) char *module = usp_strndup(text, size);
		name->size = 0;
		usp_buffer_printf(name, "%s", renamed(builds, module));
	}
}

// What follows the prefix, a number and the suffix; or NULL if the text does not start so.
static const char *after_number(const char *text, const char *prefix, const char *suffix)
{
	if (!usp_starts_with(text, prefix))
		return NULL;
	const char *start = text + strlen(prefix),
		   *end = start + strspn(start, HEX_DIGITS "ABCDEFx");
	return end > start && usp_starts_with(end, suffix) ? end + strlen(suffix) : NULL;
}

// py-spy writes "0x7f0012 (libz.so.1)", "thread (12): worker" and "process 12:COMMAND", and
// austin "T0:12" for a thread.
static void drop_numbers_of_run(struct usp_buffer *name)
{
	const char *text = usp_buffer_text(name), *rest;
	USP_CLEANUP(usp_freep) char *kept = NULL;
	if ((rest = after_number(text, "0x", " (")) && usp_ends_with(rest, ")"))
		kept = usp_strndup(rest, unversioned_size(rest, strlen(rest) - 1));
	else if ((rest = after_number(text, "thread (", ")")))
		kept = usp_format("thread%s", rest);
	else if ((rest = after_number(text, "process ", ":")))
		kept = usp_format("process %s", rest);
	else if ((rest = after_number(text, "T", ":")) && is_hex_to_end(rest))
		kept = usp_strdup("thread");
	else
		return;
	name->size = 0;
	usp_buffer_printf(name, "%s", kept);
}

// Compilers name the pieces and variants of a function after it, and number them anew each time.
static void drop_compiler_suffix(struct usp_buffer *name)
{
	static const char *const numbered[] = {
		".constprop.", ".isra.", ".part.", ".cold.", ".lto_priv.", ".llvm.", ".__uniq.",
	};
	enum { RUST_HASH_SIZE = 16 };
	for (size_t i = 0; i < USP_COUNT(numbered); i++) {
		const char *text = usp_buffer_text(name), *found = strstr(text, numbered[i]);
		if (found && found > text && isdigit((unsigned char)found[strlen(numbered[i])]))
			name->size = found - text;
	}
	const char *text = usp_buffer_text(name), *clone = strstr(text, " [clone ");
	size_t hash_size = strlen("::h") + RUST_HASH_SIZE;
	if (clone)
		name->size = clone - text;
	else if (usp_ends_with(text, ".cold"))
		name->size -= strlen(".cold");
	else if (name->size > hash_size && usp_starts_with(text + name->size - hash_size, "::h") &&
		 is_hex_to_end(text + name->size - RUST_HASH_SIZE))
		name->size -= hash_size;
}

static bool match_function(struct usp_copy *copy, struct usp_function *function)
{
	struct side *side = USP_CONTAINER_OF(copy, struct side, copy);
	struct usp_buffer *name = &side->name;
	name->size = 0;
	usp_buffer_printf(name, "%s", usp_profile_string(copy->to, function->name));
	usp_frame_drop_line(name);
	const char *file = "";
	if (usp_language_is_interpreted(function->language)) {
		file = usp_basename(usp_profile_string(copy->to, function->file));
	} else {
		drop_offset(side->builds, name);
		drop_numbers_of_run(name);
		drop_compiler_suffix(name);
	}
	function->name = usp_profile_add_string(copy->to, usp_buffer_text(name));
	function->file = usp_profile_add_string(copy->to, file);
	function->system_name = function->first_line = 0;
	return true;
}

static void match_location(struct usp_copy *copy, struct usp_location *location)
{
	bool is_system = usp_is_system_library(copy->from, location);
	location->address = 0;
	location->mapping = USP_NO_ID;
	usp_vector_each (line, &copy->lines) {
		line->line = 0;
		if (!is_system)
			continue;
		struct usp_function function = *usp_profile_function(copy->to, line->function);
		function.in_system_library = true;
		line->function = usp_profile_add_function(copy->to, &function);
	}
}

// Only the root, since a program is often named after one of its functions.
static void rename_root(struct side *side)
{
	struct usp_copy *copy = &side->copy;
	uint32_t *root = &copy->stack.items[copy->stack.count - 1];
	struct usp_location location = usp_profile_location(copy->to, *root);
	struct usp_function function = *usp_profile_function(copy->to, location.lines[0].function);
	const char *name = usp_profile_string(copy->to, function.name);
	if (location.line_count > 1 || renamed(side->builds, name) == name)
		return;
	function.name = usp_profile_add_string(copy->to, side->builds->new_program);
	struct usp_line line = { .function = usp_profile_add_function(copy->to, &function) };
	location.lines = &line;
	*root = usp_profile_add_location(copy->to, &location);
}

// Beside pprof, where the process is a label, folded stacks must not have it as a frame.
static uint32_t take_process_from_root(struct side *side)
{
	struct usp_copy *copy = &side->copy;
	struct usp_location root =
		usp_profile_location(copy->to, copy->stack.items[copy->stack.count - 1]);
	uint32_t id = usp_profile_function(copy->to, root.lines[0].function)->name, index;
	const char *name = usp_profile_string(copy->to, id);
	if (root.line_count > 1 ||
	    !usp_intern_find(&side->builds->processes, name, strlen(name), &index))
		return 0;
	copy->stack.count--;
	return id;
}

static struct usp_profile *copy_side(const struct builds *builds, const struct usp_profile *from)
{
	struct usp_profile *to = usp_profile_create();
	struct side side = {
		.copy = { .to = to,
			  .from = from,
			  .edit_location = match_location,
			  .edit_function = match_function },
		.builds = builds,
	};
	usp_copy_init(&side.copy);
	usp_copy_header(&side.copy);
	struct usp_label *process = usp_vector_add(&side.copy.labels);
	process->key = usp_profile_add_string(to, "comm");
	for (uint32_t id = 0; id < usp_profile_sample_count(from); id++) {
		struct usp_profile_sample sample = usp_profile_sample(from, id);
		const char *name = usp_profile_label(from, &sample, "comm");
		process->value = name ? usp_profile_add_string(to, renamed(builds, name)) : 0;
		usp_copy_stack(&side.copy, &sample);
		if (!name && sample.depth) {
			rename_root(&side);
			process->value = take_process_from_root(&side);
		}
		usp_copy_add(&side.copy, sample.values);
	}
	usp_copy_deinit(&side.copy);
	usp_buffer_deinit(&side.name);
	return to;
}

void usp_match_builds(const struct usp_profile *before, const struct usp_profile *after,
		      struct usp_profile **before_ret, struct usp_profile **after_ret)
{
	struct builds builds = { .old_program = only_program(before),
				 .new_program = only_program(after) };
	note_modules(&builds, before, IN_BEFORE);
	note_modules(&builds, after, IN_AFTER);
	note_processes(&builds, before);
	note_processes(&builds, after);
	*before_ret = copy_side(&builds, before);
	builds.old_program = NULL;
	*after_ret = copy_side(&builds, after);
	usp_intern_deinit(&builds.processes);
	usp_intern_deinit(&builds.module_names);
	free(builds.modules.items);
}
