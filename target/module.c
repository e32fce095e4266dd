// A module's life, and its bytes.
#include "module_private.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>

enum {
	// A file this young is somebody's work in progress, and `cp` may overwrite it in place.
	PRESERVE_AGE_SECONDS = 24 * 60 * 60,
	PRESERVE_FILE_MAX = 8 << 20,
	PRESERVE_TOTAL_MAX = 32 << 20,
	REPAIR_TOTAL_MAX = 256 << 20,
};

static atomic_uint_fast64_t last_id;
static atomic_size_t preserved_size;

struct usp_build_id_text usp_build_id_format(const struct usp_build_id *id)
{
	struct usp_build_id_text text = { "" };
	for (size_t i = 0; i < id->size; i++)
		snprintf(text.hex + 2 * i, 3, "%02x", id->bytes[i]);
	return text;
}

struct usp_module *usp_module_create_unreadable(const char *path, const struct usp_build_id *id)
{
	struct usp_module_state *state = usp_zalloc(1, sizeof(*state));
	state->module.id = ++last_id;
	state->module.path = usp_strdup(path);
	state->module.name = usp_basename(state->module.path);
	if (id)
		state->module.build_id = *id;
	state->file = (struct usp_module_file){ .fd = -1, .root_fd = -1, .folder_fd = -1 };
	state->source_fd = -1;
	state->refs = 1;
	return &state->module;
}

struct usp_module *usp_module_adopt(int fd, const char *path)
{
	struct usp_module *module = usp_module_create_unreadable(path, NULL);
	struct usp_module_state *state = usp_module_state(module);
	state->source_fd = fd;
	if (fstat(fd, &state->source_status) != 0)
		return module;
	state->file.fd = fd;
	state->file.size = state->source_status.st_size;
	state->file.owner = state->source_status.st_uid;
	usp_module_parse(state);
	if (!module->readable)
		state->file.fd = -1;
	return module;
}

struct usp_module *usp_module_of_bytes(const void *bytes, size_t size, const char *path)
{
	int fd = memfd_create("unspool-image", MFD_CLOEXEC);
	if (fd >= 0 && write(fd, bytes, size) == (ssize_t)size)
		return usp_module_adopt(fd, path);
	usp_closep(&fd);
	return NULL;
}

struct usp_error *usp_module_open(const char *path, struct usp_module **ret)
{
	struct stat status;
	int fd = usp_file_open(AT_FDCWD, path, USP_LINKS_FOLLOWED, &status);
	if (fd < 0)
		return usp_error_os(errno, "cannot open %s", path);
	USP_CLEANUP(usp_module_unrefp) struct usp_module *module = usp_module_adopt(fd, path);
	if (!module->readable)
		return usp_error_format("cannot read %s: it is not a sound ELF file", path);
	*ret = usp_module_ref(module);
	return NULL;
}

struct usp_module *usp_module_ref(struct usp_module *module)
{
	usp_module_state(module)->refs++;
	return module;
}

static bool is_preserved(const struct usp_module_state *state)
{
	return state->file.fd >= 0 && state->file.fd != state->source_fd;
}

void usp_module_unref(struct usp_module *module)
{
	if (!module)
		return;
	struct usp_module_state *state = usp_module_state(module);
	if (--state->refs)
		return;
	for (size_t i = 0; i < USP_MODULE_SLOT_COUNT; i++) {
		struct usp_module_slot_value *slot = state->slots[i];
		if (slot && slot->destroy)
			slot->destroy(slot->value);
		free(slot);
	}
	if (is_preserved(state)) {
		preserved_size -= state->file.size;
		close(state->file.fd);
	}
	usp_closep(&state->source_fd);
	usp_closep(&state->file.root_fd);
	usp_closep(&state->file.folder_fd);
	free((void *)module->segments);
	free((void *)module->path);
	free(state);
}

enum usp_source_state usp_module_source_state(const struct usp_module *module)
{
	const struct usp_module_state *state = usp_module_state(module);
	const struct stat *then = &state->source_status;
	struct stat now;
	// Not the change time, which moves when the file is deleted or renamed.
	if (fstat(state->source_fd, &now) != 0 || now.st_size != then->st_size ||
	    now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
	    now.st_mtim.tv_nsec != then->st_mtim.tv_nsec)
		return USP_SOURCE_WRITTEN;
	return then->st_nlink && !now.st_nlink ? USP_SOURCE_UNLINKED : USP_SOURCE_UNCHANGED;
}

static bool may_be_rebuilt(const struct usp_module_state *state)
{
	return state->source_status.st_nlink &&
	       state->source_status.st_mtim.tv_sec >= time(NULL) - PRESERVE_AGE_SECONDS;
}

static uint64_t loaded_size(const struct usp_module *module)
{
	uint64_t size = 0;
	for (size_t i = 0; i < module->segment_count; i++)
		size = USP_MAX(size, module->segments[i].file_off + module->segments[i].file_size);
	return USP_MIN(size, usp_module_file(module)->size);
}

void usp_module_preserve(struct usp_module *module)
{
	struct usp_module_state *state = usp_module_state(module);
	bool repair = state->file.sections_damaged;
	size_t size = repair ? loaded_size(module) : state->file.size;
	if (preserved_size + size > (repair ? REPAIR_TOTAL_MAX : PRESERVE_TOTAL_MAX) ||
	    (!repair && (size > PRESERVE_FILE_MAX || !may_be_rebuilt(state))))
		return;
	int copy_fd = memfd_create("unspool-copy", MFD_CLOEXEC);
	off_t offset = 0;
	if (copy_fd < 0 || sendfile(copy_fd, state->source_fd, &offset, size) != (ssize_t)size ||
	    usp_module_source_state(module) == USP_SOURCE_WRITTEN ||
	    (repair && !usp_elf_file_drop_sections(copy_fd))) {
		usp_closep(&copy_fd);
		return;
	}
	preserved_size += size;
	state->file.fd = copy_fd;
	state->file.size = size;
}

// After `touch`, or a copy of the same build over it.
static bool holds_same_build(const struct usp_module_state *state)
{
	struct stat now;
	uint64_t elf_vaddr;
	struct usp_build_id id =
		usp_module_read_build_id(&state->module, state->source_fd, &elf_vaddr);
	return id.size && usp_build_id_equal(&id, &state->module.build_id) &&
	       fstat(state->source_fd, &now) == 0 && (uint64_t)now.st_size == state->file.size;
}

bool usp_module_intact(const struct usp_module *module)
{
	struct usp_module_state *state = usp_module_state(module);
	if (!module->readable || state->overwritten)
		return false;
	if (is_preserved(state) || usp_module_source_state(module) != USP_SOURCE_WRITTEN ||
	    holds_same_build(state))
		return true;
	state->overwritten = true;
	usp_module_complain(module, "it was overwritten after it was mapped");
	return false;
}

void usp_module_complain(const struct usp_module *module, const char *fault)
{
	if (!atomic_exchange(&usp_module_state(module)->complained, true))
		usp_notice("names may be missing for %s: %s", module->path, fault);
}

const struct usp_module_file *usp_module_file(const struct usp_module *module)
{
	return &usp_module_state(module)->file;
}

static void start_libelf(void)
{
	elf_version(EV_CURRENT);
}

Elf *usp_module_open_elf(const struct usp_module *module)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_libelf);
	// A file can change and keep its size, its time and its build id.
	if (!usp_module_intact(module) || !usp_module_sections_are_sound(module))
		return NULL;
	return elf_begin(usp_module_file(module)->fd, ELF_C_READ, NULL);
}

size_t usp_module_read(const struct usp_module *module, uint64_t elf_vaddr, void *buffer,
		       size_t size)
{
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		uint64_t offset = elf_vaddr - segment->elf_vaddr;
		if (segment->type != PT_LOAD || offset >= segment->file_size)
			continue;
		size_t got = usp_file_read(usp_module_file(module)->fd, segment->file_off + offset,
					   buffer, USP_MIN(size, segment->file_size - offset));
		return usp_module_intact(module) ? got : 0;
	}
	return 0;
}

void *usp_module_slot(const struct usp_module *module, enum usp_module_slot slot)
{
	// Acquire: pairs with the exchange that published the value.
	const struct usp_module_slot_value *held =
		atomic_load_explicit(&usp_module_state(module)->slots[slot], memory_order_acquire);
	return held ? held->value : NULL;
}

void *usp_module_fill_slot(struct usp_module *module, enum usp_module_slot slot, void *value,
			   void (*destroy)(void *value))
{
	struct usp_module_slot_value *ours = usp_alloc(sizeof(*ours)), *theirs = NULL;
	*ours = (struct usp_module_slot_value){ value, destroy };
	if (atomic_compare_exchange_strong(&usp_module_state(module)->slots[slot], &theirs, ours))
		return value;
	free(ours);
	if (destroy)
		destroy(value);
	return theirs->value;
}
