#include "profile/output.h"

#include "formats.h"

static const struct format {
	const char *ending, *name;
	struct usp_error *(*write)(FILE *file, const struct usp_profile *profile);
	bool wants_timeline;
} formats[USP_FORMAT_COUNT] = {
	[USP_FORMAT_PPROF] = { ".pb.gz", "pprof", usp_pprof_write, false },
	[USP_FORMAT_FOLDED] = { ".folded", "folded", usp_folded_write, false },
	[USP_FORMAT_SVG] = { ".svg", "svg", usp_svg_write, false },
	[USP_FORMAT_HTML] = { ".html", "html", usp_html_write, false },
	[USP_FORMAT_SPEEDSCOPE] = { ".speedscope.json", "speedscope", usp_speedscope_write, true },
	[USP_FORMAT_FIREFOX] = { ".firefox.json", "firefox", usp_firefox_write, true },
};

struct usp_error *usp_format_from_path(const char *path, enum usp_format *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer list = { 0 };
	for (*ret = 0; *ret < USP_FORMAT_COUNT; ++*ret) {
		if (usp_ends_with(path, formats[*ret].ending))
			return NULL;
		usp_buffer_printf(&list, "%s%s", *ret ? ", " : "", formats[*ret].ending);
	}
	return usp_error_format("cannot tell the format of '%s': use one of the endings %s", path,
				usp_buffer_text(&list));
}

struct usp_error *usp_format_from_name(const char *name, enum usp_format *ret)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer list = { 0 };
	for (*ret = 0; *ret < USP_FORMAT_COUNT; ++*ret) {
		if (strcmp(name, formats[*ret].name) == 0 ||
		    strcmp(name + (*name == '.'), formats[*ret].ending + 1) == 0)
			return NULL;
		usp_buffer_printf(&list, "%s%s", *ret ? ", " : "", formats[*ret].name);
	}
	return usp_error_format("unknown format '%s': use one of %s", name, usp_buffer_text(&list));
}

bool usp_format_wants_timeline(enum usp_format format)
{
	return formats[format].wants_timeline;
}

struct usp_error *usp_format_write(enum usp_format format, FILE *file,
				   const struct usp_profile *profile)
{
	return formats[format].write(file, profile);
}

struct usp_error *usp_output_check(const char *path)
{
	enum usp_format format;
	struct usp_error *error = usp_format_from_path(path, &format);
	return error ? error : usp_file_check(path);
}

struct output {
	enum usp_format format;
	const struct usp_profile *profile;
};

static struct usp_error *write_output(FILE *file, const void *context)
{
	const struct output *output = context;
	return usp_format_write(output->format, file, output->profile);
}

struct usp_error *usp_output_write(const char *path, const struct usp_profile *profile)
{
	struct output output = { .profile = profile };
	struct usp_error *error = usp_format_from_path(path, &output.format);
	return error ? error : usp_file_replace(path, write_output, &output);
}
