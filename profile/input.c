#include "source.h"

#include <inttypes.h>

enum { HEAD_SIZE = 64 * 1024 };

static bool head_is(struct usp_cursor head, const char *start)
{
	return usp_cursor_left(&head) >= strlen(start) && !memcmp(head.next, start, strlen(start));
}

// What a user may well have named by mistake, with the remedy.
static const char *mistaken_kind(struct usp_cursor head)
{
	static const struct {
		const char *start, *kind;
	} kinds[] = {
		{ "PERFILE2", "it is a gzipped perf.data: gunzip it first" },
		{ "\177ELF", "it is a program, not a profile: 'unspool record' makes one" },
		{ "<!DOCTYPE", "it is a page, which cannot be read back: use the .pb.gz file" },
		{ "<!doctype", "it is a page, which cannot be read back: use the .pb.gz file" },
		{ "<?xml", "it is a picture, which cannot be read back: use the .pb.gz file" },
		{ "<svg", "it is a picture, which cannot be read back: use the .pb.gz file" },
		{ "{\"", "it is JSON; only pprof, folded stacks and perf.data can be read" },
		{ "\x28\xb5\x2f\xfd", "it is compressed with zstd: unpack it first" },
		{ "\3757zXZ", "it is compressed with xz: unpack it first" },
		{ "PK\3\4", "it is a zip archive: unpack it first" },
	};
	for (size_t i = 0; i < USP_COUNT(kinds); i++) {
		if (head_is(head, kinds[i].start))
			return kinds[i].kind;
	}
	return NULL;
}

struct usp_error *usp_input_read(const struct usp_input *input, struct usp_profile **ret)
{
	USP_CLEANUP(usp_source_deinit) struct usp_source source;
	usp_source_init(&source, input);
	usp_source_want(&source, HEAD_SIZE);
	struct usp_cursor head = source.window;
	usp_cursor_split(&(struct usp_cursor){ head.next, head.end }, HEAD_SIZE, &head);
	bool is_pprof = usp_pprof_recognise(head);
	const char *mistake = mistaken_kind(head);
	*ret = NULL;
	if (input->optional && !is_pprof && (mistake || !usp_folded_recognise(head)))
		return NULL;
	if (!usp_cursor_left(&head) && !source.error) {
		// Only folded stacks have no header, so a recording without samples leaves no
		// bytes.
		if (!usp_ends_with(input->name, ".folded"))
			return usp_error_format("%s: it is empty", input->name);
		usp_notice("%s is empty", input->name);
	}

	struct usp_profile *profile = usp_profile_create();
	uint64_t line = 0;
	struct usp_error *error = is_pprof ? usp_pprof_read(&source, profile)
					   : usp_folded_read(&source, profile, &line);
	if (!error && !source.error) {
		*ret = profile;
		return NULL;
	}
	usp_profile_destroy(profile);
	if (source.error || mistake) {
		usp_error_destroy(error);
		return usp_error_format("%s: %s", input->name,
					source.error ? source.error->message : mistake);
	}
	return line ? usp_error_wrap(error, "%s:%" PRIu64, input->name, line)
		    : usp_error_wrap(error, "%s", input->name);
}
