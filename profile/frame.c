#include "frame.h"

#include <ctype.h>

enum { MAX_LINE_DIGITS = 9 };

bool usp_is_marker_name(const char *name)
{
	return strcmp(name, USP_TRUNCATED) == 0 || strcmp(name, USP_UNVERIFIED) == 0 ||
	       strcmp(name, USP_UNSAMPLED) == 0 || strcmp(name, USP_KERNEL) == 0;
}

enum usp_language usp_language_of_file(const char *file)
{
	static const struct {
		const char *start, *end;
		enum usp_language language;
	} patterns[] = {
		{ "", ".py", USP_LANGUAGE_PYTHON },	  { "", ".pyw", USP_LANGUAGE_PYTHON },
		{ "<frozen ", ">", USP_LANGUAGE_PYTHON }, { "<string>", "", USP_LANGUAGE_PYTHON },
		{ "<stdin>", "", USP_LANGUAGE_PYTHON },	  { "", ".rb", USP_LANGUAGE_RUBY },
		{ "", ".rake", USP_LANGUAGE_RUBY },	  { "", ".ru", USP_LANGUAGE_RUBY },
		{ "", ".erb", USP_LANGUAGE_RUBY },	  { "<internal:", ">", USP_LANGUAGE_RUBY },
		{ "", ".lua", USP_LANGUAGE_LUA },	  { "", ".erl", USP_LANGUAGE_BEAM },
		{ "", ".hrl", USP_LANGUAGE_BEAM },	  { "", ".ex", USP_LANGUAGE_BEAM },
		{ "", ".exs", USP_LANGUAGE_BEAM },
	};
	for (size_t i = 0; i < USP_COUNT(patterns); i++) {
		if (usp_starts_with(file, patterns[i].start) &&
		    usp_ends_with(file, patterns[i].end))
			return patterns[i].language;
	}
	return USP_LANGUAGE_NATIVE;
}

// The colon of a ":LINE" that stops just before `end`, or NULL.
static char *find_line(const char *start, char *end)
{
	char *digits = end;
	while (digits > start && isdigit((unsigned char)digits[-1]))
		digits--;
	if (digits == end || digits == start || digits[-1] != ':' || *digits == '0' ||
	    end - digits > MAX_LINE_DIGITS)
		return NULL;
	return digits - 1;
}

// The space before the parentheses that end the text, or NULL. A file's name may have its own.
static char *find_place(char *text)
{
	if (!usp_ends_with(text, ")"))
		return NULL;
	size_t depth = 0;
	for (char *at = text + strlen(text) - 1; at > text + 1; at--) {
		depth += *at == ')';
		if (*at == '(' && !--depth)
			return at[-1] == ' ' ? at - 1 : NULL;
	}
	return NULL;
}

// austin writes "shop.py:Cart.total:12".
static bool is_austins(const char *text)
{
	return !strstr(text, "::") &&
	       (strstr(text, ".py:") || strstr(text, "<frozen ") || strstr(text, "<string>:"));
}

void usp_frame_drop_line(struct usp_buffer *name)
{
	char *text = (char *)usp_buffer_text(name);
	bool has_place = find_place(text);
	if (!has_place && !strstr(text, " - ") && !is_austins(text))
		return;
	const char *colon = find_line(text, text + name->size - has_place);
	if (!colon)
		return;
	name->size = colon - text;
	usp_buffer_append(name, ")", has_place);
}

static bool parse_interpreted(struct usp_profile *profile, const char *text,
			      struct usp_function *function, uint32_t *line_ret)
{
	USP_CLEANUP(usp_freep) char *name = usp_strdup(text);
	char *place = find_place(name);
	if (!place)
		return false;
	char *file = place + 2, *end = name + strlen(name) - 1;
	char *colon = find_line(file, end);
	*place = *(colon ? colon : end) = '\0';
	function->language = usp_language_of_file(file);
	if (function->language == USP_LANGUAGE_NATIVE)
		return false;
	function->name = usp_profile_add_string(profile, name);
	function->file = usp_profile_add_string(profile, file);
	*line_ret = colon ? strtoul(colon + 1, NULL, 10) : 0;
	return true;
}

static enum usp_language language_of_name(const char *name)
{
	if (usp_is_marker_name(name))
		return USP_LANGUAGE_MARKER;
	if (usp_ends_with(name, "_[k]") && name[strlen("_[k]")])
		return USP_LANGUAGE_KERNEL;
	if (usp_ends_with(name, "_[j]"))
		return USP_LANGUAGE_JIT;
	// "Array#each", and rbspy's "total - shop.rb:12".
	if ((isupper((unsigned char)*name) && name[strcspn(name, "#{( ")] == '#') ||
	    (strstr(name, " - ") && strstr(name, ".rb:")))
		return USP_LANGUAGE_RUBY;
	return is_austins(name) ? USP_LANGUAGE_PYTHON : USP_LANGUAGE_NATIVE;
}

struct usp_line usp_frame_parse(struct usp_profile *profile, const char *text)
{
	struct usp_function function = { 0 };
	struct usp_line line = { 0 };
	if (!parse_interpreted(profile, text, &function, &line.line)) {
		function.language = language_of_name(text);
		size_t suffix_size = function.language == USP_LANGUAGE_KERNEL ? strlen("_[k]") : 0;
		function.name = usp_intern_add(&profile->strings, text, strlen(text) - suffix_size);
	}
	line.function = usp_profile_add_function(profile, &function);
	return line;
}
