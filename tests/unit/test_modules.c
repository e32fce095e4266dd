// Finding modules, on copies of this very program, and the symbols of a kernel.
#include "check.h"

#include "symbolize/symbolize.h"
#include "target/module_cache.h"
#include "target/module_file.h"
#include "target/proc.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/sendfile.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

static char folder[] = "/tmp/unspool-modules-XXXXXX";

static struct usp_mapping resolve_own(struct usp_module_cache *cache, const void *code)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer maps = { 0 };
	CHECK(usp_proc_read(&maps, "/proc/self/maps"));
	struct usp_mapping_report report = { .pid = getpid() };
	char *rest = (char *)usp_buffer_text(&maps);
	do
		CHECK(usp_proc_next_mapping(&rest, &report));
	while ((uintptr_t)code - report.start >= report.end - report.start);
	return usp_module_cache_resolve(cache, &report);
}

static void test_exports_agree_with_the_loader(void)
{
	struct usp_module_cache *cache = usp_module_cache_create(&(struct usp_module_search){ 0 });
	void *libc = dlopen("libc.so.6", RTLD_LAZY);
	struct usp_mapping mapping = resolve_own(cache, dlsym(libc, "abort"));
	const char *const exported[] = { "abort", "qsort", "getenv", "fopen", "mkdtemp" };
	uint64_t elf_vaddr;
	for (size_t i = 0; i < USP_COUNT(exported); i++) {
		CHECK(usp_module_export(mapping.module, exported[i], &elf_vaddr, NULL));
		CHECK_EQ(elf_vaddr + mapping.bias, dlsym(libc, exported[i]));
	}
	CHECK(!usp_module_export(mapping.module, "abor", &elf_vaddr, NULL));
	CHECK(!usp_module_export(mapping.module, "_dl_argv", &elf_vaddr, NULL)); // It imports that.
	mapping = resolve_own(cache, resolve_own);
	CHECK(usp_module_symbol(mapping.module, "folder", &elf_vaddr, NULL));
	CHECK_EQ(elf_vaddr + mapping.bias, folder);
	usp_module_cache_destroy(cache);
}

// The report of a process that mapped a new copy and is gone.
static struct usp_mapping_report copy_self(const char *path)
{
	USP_CLEANUP(usp_closep) int from = open("/proc/self/exe", O_RDONLY);
	USP_CLEANUP(usp_closep) int to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	struct stat status;
	CHECK(sendfile(to, from, NULL, INT32_MAX) > 0 && fstat(to, &status) == 0);
	return (struct usp_mapping_report){ .pid = INT32_MAX,
					    .start = 0x10000,
					    .end = 0x11000,
					    .path = path,
					    .device_major = major(status.st_dev),
					    .device_minor = minor(status.st_dev),
					    .inode = status.st_ino };
}

static bool is_found(const struct usp_module_search *search,
		     const struct usp_mapping_report *report)
{
	struct usp_module_cache *cache = usp_module_cache_create(search);
	bool readable = usp_module_cache_resolve(cache, report).module->readable;
	usp_module_cache_destroy(cache);
	return readable;
}

static void test_identity_must_match(const char *path)
{
	const struct usp_module_search live = { 0 };
	struct usp_mapping_report report = copy_self(path);
	CHECK(is_found(&live, &report));
	report.time_ns = 1;
	CHECK(!is_found(&live, &report));
	report.time_ns = 0;
	report.inode++;
	CHECK(!is_found(&live, &report));

	struct usp_module *self;
	CHECK_OK(usp_module_open(path, &self));
	report.build_id = self->build_id;
	usp_module_unref(self);
	CHECK(is_found(&live, &report));

	const char *dirs[] = { folder };
	const struct usp_module_search by_dir = { true, NULL, dirs, 1 },
				       by_root = { true, folder, NULL, 0 };
	report.path = "/copy";
	CHECK(!is_found(&live, &report) && is_found(&by_dir, &report) &&
	      is_found(&by_root, &report));
	report.build_id.bytes[0]++;
	CHECK(!is_found(&by_dir, &report) && !is_found(&by_root, &report));

	report.path = path;
	CHECK(unlink(path) == 0 && mkfifo(path, 0600) == 0);
	CHECK(!is_found(&live, &report));
	unlink(path);
}

// A process whose root is our folder has a stranger's file where we have ours.
static void test_a_users_file_does_not_stand_for_anothers(const char *path)
{
	enum { STRANGER = 65534 };
	USP_CLEANUP(usp_freep) char *outer = usp_format("%s/tmp", folder);
	USP_CLEANUP(usp_freep) char *inner = usp_format("%s%s", folder, folder);
	USP_CLEANUP(usp_freep) char *fake = usp_format("%s%s", folder, path);
	CHECK(mkdir(outer, 0700) == 0 && mkdir(inner, 0700) == 0);
	copy_self(fake);
	CHECK(chown(fake, STRANGER, STRANGER) == 0);
	struct usp_mapping_report ours = copy_self(path);
	struct usp_module *self;
	CHECK_OK(usp_module_open(path, &self));
	ours.build_id = self->build_id;
	usp_module_unref(self);
	struct usp_mapping_report theirs = ours;
	ours.pid = getpid();
	theirs.pid = fork();
	if (!theirs.pid)
		_exit(chroot(folder) || raise(SIGSTOP));
	int status;
	CHECK(waitpid(theirs.pid, &status, WUNTRACED) == theirs.pid && WIFSTOPPED(status));

	struct usp_module_cache *cache = usp_module_cache_create(&(struct usp_module_search){ 0 });
	const struct usp_module *first = usp_module_cache_resolve(cache, &theirs).module;
	const struct usp_module *second = usp_module_cache_resolve(cache, &ours).module;
	bool are_kept = usp_module_cache_resolve(cache, &theirs).module == first &&
			usp_module_cache_resolve(cache, &ours).module == second;
	CHECK(kill(theirs.pid, SIGKILL) == 0 && wait(NULL) == theirs.pid && are_kept);
	CHECK_EQ(usp_module_file(first)->owner, STRANGER);
	CHECK_EQ(usp_module_file(second)->owner, 0);
	usp_module_cache_destroy(cache);
	CHECK(!unlink(path) && !unlink(fake) && !rmdir(inner) && !rmdir(outer));
}

static void test_headers_damaged_later_never_reach_libelf(const char *path)
{
	struct usp_module *module;
	copy_self(path);
	CHECK_OK(usp_module_open(path, &module));
	USP_CLEANUP(usp_closep) int fd = open(path, O_WRONLY);
	const uint16_t count = 0; // It says that the real one is in the first section header.
	CHECK(pwrite(fd, &count, sizeof(count), offsetof(Elf64_Ehdr, e_shnum)) == sizeof(count));
	CHECK(usp_module_intact(module) && !usp_module_open_elf(module));
	usp_module_unref(module);
	unlink(path);
}

static size_t count_descriptors(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	size_t count = 0;
	while (descriptors && readdir(descriptors))
		count++;
	CHECK(descriptors && closedir(descriptors) == 0);
	return count;
}

static void test_trim_closes_what_is_not_held(const char *path)
{
	struct usp_module_cache *cache = usp_module_cache_create(&(struct usp_module_search){ 0 });
	struct usp_mapping_report first = copy_self(path);
	struct usp_module *held = usp_module_ref(usp_module_cache_resolve(cache, &first).module);
	size_t before = count_descriptors();
	for (int i = 0; i < 10; i++) {
		unlink(path);
		struct usp_mapping_report report = copy_self(path);
		CHECK(usp_module_cache_resolve(cache, &report).module->id > held->id);
	}
	CHECK(count_descriptors() >= before + 10);
	usp_module_cache_trim(cache);
	usp_module_cache_trim(cache);
	CHECK_EQ(count_descriptors(), before);
	CHECK(usp_module_cache_resolve(cache, &first).module == held);
	usp_module_unref(held);
	usp_module_cache_destroy(cache);
	unlink(path);
}

static void test_kernel_symbols(const char *path)
{
	FILE *file = fopen(path, "w");
	CHECK(file &&
	      fputs("ffff1000 T _stext\nffff1000 T __irqentry_text_start\n"
		    "ffff1000 T first\nffff1100 t second.isra.0\nffff1200 T _etext\n"
		    "ffff2000 D data\nffff3000 t third\t[ext4]\n",
		    file) > 0 &&
	      fclose(file) == 0);
	struct usp_symbolizer *symbolizer = usp_symbolizer_create(NULL, 0);
	usp_symbolizer_use_kallsyms(symbolizer, path);
	CHECK_TEXT(usp_symbolize_kernel(symbolizer, 0xffff10ff), "first");
	CHECK_TEXT(usp_symbolize_kernel(symbolizer, 0xffff1100), "second");
	CHECK_TEXT(usp_symbolize_kernel(symbolizer, 0xffff3010), "third");
	const uint64_t nameless[] = { 0xffff0fff, 0xffff1200, 0xffff2000, 0x1ffff3000 };
	for (size_t i = 0; i < USP_COUNT(nameless); i++)
		CHECK(!usp_symbolize_kernel(symbolizer, nameless[i]));
	usp_symbolizer_destroy(symbolizer);
	unlink(path);
}

int main(void)
{
	CHECK(mkdtemp(folder));
	USP_CLEANUP(usp_freep) char *path = usp_format("%s/copy", folder);
	test_exports_agree_with_the_loader();
	test_identity_must_match(path);
	if (!geteuid())
		test_a_users_file_does_not_stand_for_anothers(path);
	test_headers_damaged_later_never_reach_libelf(path);
	test_trim_closes_what_is_not_held(path);
	test_kernel_symbols(path);
	return rmdir(folder) != 0;
}
