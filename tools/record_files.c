#include "profile/output.h"
#include "record.h"

static void forget_paths(struct usp_record_files *files)
{
	usp_vector_each (path, &files->paths)
		free(*path);
	files->paths.count = 0;
}

void usp_record_files_deinit(struct usp_record_files *files)
{
	forget_paths(files);
	free(files->paths.items);
}

struct usp_error *usp_record_files_begin(struct usp_record_files *files)
{
	// Names have whole seconds, and two periods must never share one.
	time_t now = time(NULL);
	files->start = USP_MAX(now, files->start + 1);
	forget_paths(files);
	struct usp_error *first_error = NULL;
	usp_vector_each (pattern, &files->options->outputs) {
		char *path;
		struct usp_error *error = usp_naming_expand(&files->options->naming, *pattern,
							    files->pid, files->start, &path);
		if (!error) {
			*usp_vector_add(&files->paths) = path;
			error = usp_naming_create_folders(*pattern, path);
			error = error ? error : usp_output_check(path);
		}
		if (first_error)
			usp_error_destroy(error);
		else
			first_error = error;
	}
	return first_error;
}

static bool takes_checkpoints(const char *path)
{
	return usp_ends_with(path, ".pb.gz") && !usp_output_is_stream(path);
}

bool usp_record_files_want_checkpoints(const struct usp_record_files *files)
{
	usp_vector_each (path, &files->paths)
		if (takes_checkpoints(*path))
			return true;
	return false;
}

bool usp_record_files_write(const struct usp_record_files *files, const struct usp_profile *profile,
			    bool checkpoint, struct usp_buffer *written)
{
	bool complete = true;
	usp_vector_each (path, &files->paths) {
		if (checkpoint && !takes_checkpoints(*path))
			continue;
		struct usp_error *error = usp_output_write(*path, profile);
		complete &= !error;
		if (error && checkpoint) {
			usp_notice("%s; the recording goes on", error->message);
			usp_error_destroy(error);
		} else if (error) {
			usp_fail(error);
		} else if (written) {
			usp_buffer_printf(written, "%s%s", written->size ? ", " : "", *path);
		}
	}
	return complete;
}
