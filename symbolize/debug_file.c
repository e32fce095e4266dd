// The places are those of "Separate Debug Files" in GDB's manual.
#include "debug_file.h"

#include "section.h"

#include "base/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"
#define MAX_CHECKSUMMED_SIZE (UINT64_C(8) << 30)

enum {
	CHUNK_SIZE = 128 << 10,
	SUPPLEMENT_NAME_OFFSET = 3,
};

// Who can put a file in a place.
enum keeper {
	KEEPER_USER,
	KEEPER_TARGET, // The module's own folder.
	KEEPER_TARGET_SYSTEM, // Inside its root, where links by build id are the custom.
};

struct hunt {
	const struct usp_debug_dirs *dirs;
	const struct usp_module *module;
	struct usp_build_id build_id;
	bool has_checksum;
	uint32_t checksum;
	usp_debug_file_test *test; // If set, it alone decides.
	void *context;
	struct usp_module *found;
	struct usp_module *symbols_only;
};

bool usp_debug_file_has(const struct usp_module *file, const char *section_name)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	USP_CLEANUP(usp_freep) char *plain = usp_format(".%s", section_name);
	USP_CLEANUP(usp_freep) char *packed = usp_format(".z%s", section_name);
	Elf64_Shdr header;
	return usp_elf_section(elf, plain, &header) || usp_elf_section(elf, packed, &header);
}

static bool has_checksum(const struct usp_module *file, uint32_t wanted)
{
	const struct usp_module_file *bytes = usp_module_file(file);
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE);
	uint32_t checksum = 0;
	if (bytes->size > MAX_CHECKSUMMED_SIZE)
		return false;
	for (uint64_t offset = 0; offset < bytes->size; offset += CHUNK_SIZE)
		checksum = libdeflate_crc32(checksum, chunk,
					    usp_file_read(bytes->fd, offset, chunk, CHUNK_SIZE));
	return checksum == wanted;
}

// Every kind of link has a file's name, which in .debug_sup follows a version and a flag.
// Leaves `rest` after it.
static const char *read_link(const struct usp_module *file, const char *section_name,
			     size_t name_offset, struct usp_buffer *link, struct usp_cursor *rest)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	Elf64_Shdr header;
	const char *name;
	if (!usp_elf_section(elf, section_name, &header) ||
	    !usp_section_append(file, &header, PATH_MAX, link))
		return NULL;
	*rest = usp_cursor_of(link->data, link->size);
	return usp_cursor_skip(rest, name_offset) && usp_cursor_text(rest, &name) ? name : NULL;
}

static bool read_id(struct usp_cursor *cur, uint64_t size, struct usp_build_id *ret)
{
	if (size > USP_BUILD_ID_MAX || !usp_cursor_copy(cur, ret->bytes, size))
		return false;
	ret->size = size;
	return true;
}

// DWARF 5's form of .gnu_debugaltlink (section 7.3.6). The shared file has one too, without a name.
static const char *read_supplement_link(const struct usp_module *file, struct usp_buffer *link,
					struct usp_build_id *id_ret)
{
	struct usp_cursor rest;
	uint64_t size;
	const char *name = read_link(file, ".debug_sup", SUPPLEMENT_NAME_OFFSET, link, &rest);
	return name && usp_cursor_uleb(&rest, &size) && read_id(&rest, size, id_ret) ? name : NULL;
}

static struct usp_build_id id_of(const struct usp_module *file)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer link = { 0 };
	struct usp_build_id id = { 0 };
	const char *name = file->build_id.size ? NULL : read_supplement_link(file, &link, &id);
	return name && !*name ? id : file->build_id;
}

static bool is_same_build(const struct hunt *hunt, const struct usp_module *file)
{
	struct usp_build_id id = id_of(file);
	if (hunt->build_id.size && id.size)
		return usp_build_id_equal(&hunt->build_id, &id);
	return hunt->has_checksum && has_checksum(file, hunt->checksum);
}

static bool consider(struct hunt *hunt, int fd, const char *path)
{
	USP_CLEANUP(usp_module_unrefp) struct usp_module *file = usp_module_adopt(fd, path);
	if (file->readable && hunt->test)
		hunt->found = hunt->test(hunt->context, file) ? usp_module_ref(file) : NULL;
	else if (!file->readable)
		usp_notice("ignoring debug file %s: it is not a sound ELF file", path);
	else if (!is_same_build(hunt, file))
		usp_notice("ignoring debug file %s: it is of another build than %s", path,
			   hunt->module->path);
	// dwz may find nothing but strings to share.
	else if (usp_debug_file_has(file, "debug_info") || usp_debug_file_has(file, "debug_str"))
		hunt->found = usp_module_ref(file);
	else if (!hunt->symbols_only && usp_debug_file_has(file, "symtab"))
		hunt->symbols_only = usp_module_ref(file);
	return hunt->found;
}

// Root could be made to read, and to put in a profile, what the target may not see.
static bool is_targets_to_offer(const struct hunt *hunt, const struct stat *status)
{
	return status->st_uid == usp_module_file(hunt->module)->owner ||
	       (!status->st_uid && status->st_mode & S_IROTH);
}

USP_PRINTF(4)
static bool try_path(struct hunt *hunt, enum keeper keeper, int root_fd, const char *format, ...)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&text, format, args);
	va_end(args);
	const char *path = usp_buffer_text(&text);
	bool wary = keeper != KEEPER_USER && !geteuid();
	struct stat status;
	int fd = usp_file_open(
		root_fd, path,
		wary && keeper == KEEPER_TARGET ? USP_LINKS_REFUSED : USP_LINKS_FOLLOWED, &status);
	// perf's cache has a folder under each file's name.
	if (fd < 0 && (errno == ELOOP || (errno == EINVAL && !S_ISDIR(status.st_mode))))
		usp_notice("ignoring debug file %s: it is not a regular file", path);
	if (fd < 0)
		return false;
	if (!wary || is_targets_to_offer(hunt, &status))
		return consider(hunt, fd, path);
	usp_notice("ignoring debug file %s: it belongs to another user", path);
	close(fd);
	return false;
}

// `path` starts with a slash, here and below.
static bool try_system(struct hunt *hunt, const char *path)
{
	int root_fd = usp_module_file(hunt->module)->root_fd;
	return (root_fd >= 0 &&
		try_path(hunt, KEEPER_TARGET_SYSTEM, root_fd, SYSTEM_DEBUG_DIR "%s", path)) ||
	       try_path(hunt, KEEPER_USER, AT_FDCWD, SYSTEM_DEBUG_DIR "%s", path);
}

static bool try_user_dirs(struct hunt *hunt, const char *path)
{
	for (size_t i = 0; i < hunt->dirs->count; i++)
		if (try_path(hunt, KEEPER_USER, AT_FDCWD, "%s%s", hunt->dirs->items[i], path))
			return true;
	return false;
}

static bool try_build_id(struct hunt *hunt)
{
	if (!hunt->build_id.size)
		return false;
	struct usp_build_id_text id = usp_build_id_format(&hunt->build_id);
	USP_CLEANUP(usp_freep)
	char *path = usp_format("/.build-id/%.2s/%s.debug", id.hex, id.hex + 2);
	USP_CLEANUP(usp_freep) char *perf_cache = usp_perf_cache_folder();
	return try_user_dirs(hunt, path) || try_system(hunt, path) ||
	       try_path(hunt, KEEPER_USER, AT_FDCWD, "%s/.build-id/%.2s/%s/debug", perf_cache,
			id.hex, id.hex + 2);
}

static bool try_beside_module(struct hunt *hunt, const char *folder, const char *subfolder,
			      const char *name)
{
	int folder_fd = usp_module_file(hunt->module)->folder_fd;
	return (folder_fd >= 0 &&
		try_path(hunt, KEEPER_TARGET, folder_fd, "%s%s", subfolder, name)) ||
	       try_path(hunt, KEEPER_TARGET, AT_FDCWD, "%s%s%s", folder, subfolder, name);
}

static char *folder_of(const char *path)
{
	return usp_strndup(path, usp_basename(path) - path);
}

static bool try_name_in_dirs(struct hunt *hunt, const char *name, const char *suffix)
{
	USP_CLEANUP(usp_freep) char *folder = folder_of(hunt->module->path);
	USP_CLEANUP(usp_freep) char *flat = usp_format("/%s%s", name, suffix);
	USP_CLEANUP(usp_freep)
	char *mirrored = usp_format("/%s%s%s", folder + (*folder == '/'), name, suffix);
	return try_user_dirs(hunt, flat) || try_user_dirs(hunt, mirrored) ||
	       try_system(hunt, mirrored);
}

static bool try_debug_link(struct hunt *hunt)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer link = { 0 };
	USP_CLEANUP(usp_freep) char *folder = folder_of(hunt->module->path);
	struct usp_cursor rest;
	const char *name = read_link(hunt->module, ".gnu_debuglink", 0, &link, &rest);
	if (!name || !*name || strchr(name, '/') ||
	    !usp_cursor_skip(&rest, -(strlen(name) + 1) % 4) ||
	    !usp_cursor_u32(&rest, &hunt->checksum))
		return false;
	hunt->has_checksum = true;
	return (strcmp(name, usp_basename(hunt->module->path)) != 0 &&
		try_beside_module(hunt, folder, "", name)) ||
	       try_beside_module(hunt, folder, ".debug/", name) || try_name_in_dirs(hunt, name, "");
}

// A --debug-dir may simply hold the unstripped files.
static bool try_module_name(struct hunt *hunt)
{
	const char *name = usp_basename(hunt->module->path);
	return hunt->build_id.size &&
	       (try_name_in_dirs(hunt, name, ".debug") || try_name_in_dirs(hunt, name, ""));
}

static bool try_debuginfod(struct hunt *hunt)
{
	int fd = usp_debuginfod_fetch(&hunt->build_id, USP_DEBUGINFOD_DEBUG_FILE);
	USP_CLEANUP(usp_freep) char *name = usp_format("%s from debuginfod", hunt->module->path);
	return fd >= 0 && consider(hunt, fd, name);
}

struct usp_module *usp_debug_file_find(const struct usp_debug_dirs *dirs,
				       const struct usp_module *module)
{
	struct hunt hunt = { .dirs = dirs, .module = module, .build_id = module->build_id };
	if (!try_build_id(&hunt) && !try_debug_link(&hunt) && !try_module_name(&hunt) &&
	    !try_debuginfod(&hunt))
		return hunt.symbols_only;
	usp_module_unref(hunt.symbols_only);
	return hunt.found;
}

static bool try_absolute_path(struct hunt *hunt, const char *path)
{
	int root_fd = usp_module_file(hunt->module)->root_fd;
	return (root_fd >= 0 && try_path(hunt, KEEPER_TARGET_SYSTEM, root_fd, "%s", path)) ||
	       try_path(hunt, KEEPER_TARGET, AT_FDCWD, "%s", path);
}

static bool try_shared_path(struct hunt *hunt, const struct usp_module *file, const char *path)
{
	if (usp_starts_with(path, SYSTEM_DEBUG_DIR "/")) {
		path += strlen(SYSTEM_DEBUG_DIR);
		return try_user_dirs(hunt, path) || try_system(hunt, path);
	}
	if (path[0] == '/')
		return try_absolute_path(hunt, path);
	// A relative path starts from where the file really is, not from a link to it.
	USP_CLEANUP(usp_freep) char *real_path = realpath(file->path, NULL);
	USP_CLEANUP(usp_freep) char *folder = folder_of(real_path ? real_path : file->path);
	int root_fd = usp_module_file(hunt->module)->root_fd;
	return (root_fd >= 0 &&
		try_path(hunt, KEEPER_TARGET_SYSTEM, root_fd, "%s%s", folder, path)) ||
	       try_beside_module(hunt, folder, "", path);
}

struct usp_module *usp_debug_file_find_shared(const struct usp_debug_dirs *dirs,
					      const struct usp_module *module,
					      const struct usp_module *file)
{
	struct hunt hunt = { .dirs = dirs, .module = module };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer link = { 0 };
	struct usp_cursor rest;
	const char *path = read_link(file, ".gnu_debugaltlink", 0, &link, &rest);
	if (path)
		read_id(&rest, usp_cursor_left(&rest), &hunt.build_id);
	else if (!link.size)
		path = read_supplement_link(file, &link, &hunt.build_id);
	if (!path || !*path)
		return NULL;
	if (!try_build_id(&hunt) && !try_shared_path(&hunt, file, path) &&
	    !try_name_in_dirs(&hunt, usp_basename(path), "") && !try_debuginfod(&hunt))
		usp_module_complain(module, "the file of DWARF that it shares is missing");
	usp_module_unref(hunt.symbols_only);
	return hunt.found;
}

struct usp_module *usp_debug_file_find_part(const struct usp_debug_dirs *dirs,
					    const struct usp_module *module, const char *folder,
					    const char *name, usp_debug_file_test *test,
					    void *context)
{
	struct hunt hunt = { .dirs = dirs, .module = module, .test = test, .context = context };
	USP_CLEANUP(usp_freep) char *module_folder = folder_of(module->path);
	USP_CLEANUP(usp_freep)
	char *path = folder && name[0] != '/'
			     ? usp_format("%.*s/%.*s", PATH_MAX, folder, PATH_MAX, name)
			     : usp_strndup(name, PATH_MAX);
	const char *file_name = usp_basename(path);
	if (!(path[0] == '/' ? try_absolute_path(&hunt, path)
			     : try_beside_module(&hunt, module_folder, "", path)) &&
	    (file_name == path || !try_beside_module(&hunt, module_folder, "", file_name)))
		try_name_in_dirs(&hunt, file_name, "");
	return hunt.found;
}
