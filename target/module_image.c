// Modules from memory, where there is no file to open.
#include "module_private.h"

#include "target/live.h"
#include "target/proc.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/mman.h>

enum {
	MAX_IMAGE_SIZE = 256 << 20,
	MAX_IMAGE_PARTS = 32,
	CHUNK_SIZE = 64 << 10,
	COMPARED_CODE_SIZE = 4096,
};

struct usp_module *usp_module_of_vdso(void)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	if (!header)
		return NULL;
	// The section headers come last.
	return usp_module_of_bytes(header, header->e_shoff + header->e_shnum * header->e_shentsize,
				   "[vdso]");
}

static size_t read_target(const struct usp_mapping_report *report, uint64_t target_addr,
			  void *buffer, size_t size)
{
	struct usp_remote remote;
	USP_CLEANUP(usp_freep) struct usp_live *live = usp_alloc(sizeof(*live));
	usp_remote_init(&remote, report->pid);
	usp_live_init(live, &remote, report->tid ? report->tid : report->pid, LONG_MAX);
	size_t got = usp_memory_read_some(&live->memory, target_addr, buffer, size);
	usp_remote_deinit(&remote);
	return got;
}

enum usp_likeness usp_module_compare_with_memory(const struct usp_module *module,
						 const struct usp_mapping_report *report)
{
	const struct usp_module_state *state = usp_module_state(module);
	uint8_t ours[COMPARED_CODE_SIZE], theirs[COMPARED_CODE_SIZE];
	uint64_t target_addr = report->start;
	size_t size;
	if (state->build_id_elf_vaddr) {
		target_addr = usp_module_bias(module, report) + state->build_id_elf_vaddr;
		size = module->build_id.size;
		memcpy(ours, module->build_id.bytes, size);
	} else {
		size = usp_file_read(state->source_fd, report->file_off, ours, sizeof(ours));
	}
	if (!size || read_target(report, target_addr, theirs, size) != size)
		return USP_LIKENESS_UNKNOWN;
	return memcmp(ours, theirs, size) == 0 ? USP_LIKENESS_SAME : USP_LIKENESS_DIFFERENT;
}

struct image_part {
	uint64_t start, end, file_off;
	uint32_t device_major, device_minor;
	uint64_t inode;
};

// The run of mappings of one file that holds the reported one. Returns how many.
static size_t find_parts(const struct usp_mapping_report *report, const char *path,
			 struct image_part parts[MAX_IMAGE_PARTS])
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer maps = { 0 };
	size_t count = 0;
	bool found = false;
	usp_proc_read(&maps, "/proc/%d/maps", report->tid ? report->tid : report->pid);
	for (char *rest = (char *)usp_buffer_text(&maps), *line; (line = strsep(&rest, "\n"));) {
		struct image_part part;
		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64,
			   &part.start, &part.end, &part.file_off, &part.device_major,
			   &part.device_minor, &part.inode) != 6 ||
		    !part.inode)
			continue;
		if (count &&
		    (part.inode != parts[0].inode || part.device_major != parts[0].device_major ||
		     part.device_minor != parts[0].device_minor)) {
			if (found)
				break;
			count = 0;
		}
		if (count < MAX_IMAGE_PARTS)
			parts[count++] = part;
		if (part.start <= report->start && report->start < part.end)
			found = report->inode ? part.inode == report->inode
					      : strstr(line, usp_basename(path)) != NULL;
	}
	return found ? count : 0;
}

static bool copy_part(const struct usp_mapping_report *report, const struct image_part *part,
		      uint8_t *chunk, int fd)
{
	uint64_t size = part->end - part->start;
	if (part->file_off > MAX_IMAGE_SIZE || size > MAX_IMAGE_SIZE - part->file_off)
		return false;
	// A gap between segments cannot be read, nor can pages past the end of the file.
	size_t got = CHUNK_SIZE;
	for (uint64_t done = 0; done < size && got == CHUNK_SIZE; done += got) {
		got = read_target(report, part->start + done, chunk,
				  USP_MIN(size - done, CHUNK_SIZE));
		if (pwrite(fd, chunk, got, part->file_off + done) != (ssize_t)got)
			return false;
	}
	return true;
}

// glibc's loader adds the bias to the addresses in the dynamic table; musl's does not.
static void undo_relocation(struct usp_dynamic *dynamic, uint64_t bias)
{
	uint64_t *addresses[] = { &dynamic->symbols_elf_vaddr, &dynamic->strings_elf_vaddr,
				  &dynamic->gnu_hash_elf_vaddr, &dynamic->hash_elf_vaddr,
				  &dynamic->versions_elf_vaddr };
	for (size_t i = 0; i < USP_COUNT(addresses); i++)
		if (*addresses[i] >= bias)
			*addresses[i] -= bias;
}

struct usp_module *usp_module_of_memory(const struct usp_mapping_report *report, const char *path)
{
	struct image_part parts[MAX_IMAGE_PARTS];
	size_t count = find_parts(report, path, parts);
	Elf64_Ehdr header;
	if (!count ||
	    read_target(report, parts[0].start, &header, sizeof(header)) != sizeof(header))
		return NULL;
	if (parts[0].file_off || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return usp_module_create_unreadable(path, NULL);

	int fd = memfd_create("unspool-image", MFD_CLOEXEC);
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE);
	bool copied = fd >= 0;
	// Backwards, so that of two views of one page the earlier, which is not written to, wins.
	while (copied && count--)
		copied = copy_part(report, &parts[count], chunk, fd);
	// No loader maps the section headers. The process must not have gone, or unmapped the file,
	// meanwhile.
	if (!copied || !usp_elf_file_drop_sections(fd) || !find_parts(report, path, parts)) {
		usp_closep(&fd);
		return NULL;
	}
	struct usp_module *module = usp_module_adopt(fd, path);
	undo_relocation(&usp_module_state(module)->dynamic, usp_module_bias(module, report));
	return module;
}
