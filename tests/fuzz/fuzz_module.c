// An ELF file, from its headers to the names of its code. A second ELF file after it is its .dwp.
#include "fuzz.h"

#include "symbolize/symbolize.h"
#include "target/module_file.h"

#include <sys/mman.h>

enum {
	ADDRESSES_PER_SEGMENT = 64,
};

static char folder[] = "/tmp/unspool-fuzz-XXXXXX", *package_path;

static void remove_folder(void)
{
	unlink(package_path);
	rmdir(folder);
}

static void offer_package(const uint8_t *data, size_t size)
{
	static int fd;
	if (!package_path) {
		fd = memfd_create("package", 0);
		USP_CLEANUP(usp_freep) char *target = usp_format("/proc/self/fd/%d", fd);
		package_path = usp_format("%s/module.dwp", mkdtemp(folder));
		if (symlink(target, package_path) != 0 || atexit(remove_folder) != 0)
			abort();
	}
	const uint8_t *package = size ? memmem(data + 1, size - 1, ELFMAG, SELFMAG) : NULL;
	if (ftruncate(fd, 0) != 0 || (package && pwrite(fd, package, data + size - package, 0) < 0))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const debug_dirs[] = { folder };
	offer_package(data, size);
	USP_CLEANUP(usp_module_unrefp)
	struct usp_module *module = usp_module_of_bytes(data, size, "/nonexistent/module");
	if (!module)
		return 0;
	uint64_t elf_vaddr, extent;
	usp_module_symbol(module, "main", &elf_vaddr, &extent);
	usp_module_section(module, ".text", &elf_vaddr, &extent);
	struct usp_symbolizer *symbolizer =
		usp_symbolizer_create(debug_dirs, USP_COUNT(debug_dirs));
	for (size_t i = 0; i < USP_MIN(module->segment_count, 16); i++) {
		const struct usp_segment *segment = &module->segments[i];
		for (size_t part = 0; segment->flags & PF_X && part < ADDRESSES_PER_SEGMENT; part++)
			usp_symbolize(symbolizer, module,
				      segment->elf_vaddr +
					      segment->memory_size / ADDRESSES_PER_SEGMENT * part,
				      USP_DETAIL_LINES);
	}
	usp_symbolizer_destroy(symbolizer);
	return 0;
}
