// What a long recording takes from a budget comes back.
#include "check.h"
#include "interp/code.h"
#include "unwind/unwind.h"

#include <dlfcn.h>

static void test_tables_are_loaded_ahead_however_many_came_before(void)
{
	for (uint64_t loaded = 0, elf_vaddr, size; loaded < 16 << 20; loaded += size) {

		Dl_info library;
		CHECK(dladdr(stdout, &library));
		struct usp_module *module;
		CHECK_OK(usp_module_open(library.dli_fname, &module));
		CHECK(usp_module_section(module, ".eh_frame", &elf_vaddr, &size));
		usp_unwind_load_ahead(module);
		CHECK(usp_module_slot(module, USP_MODULE_SLOT_UNWIND));
		usp_module_unref(module);
	}
}

static struct usp_code_table *table_of(size_t mib)
{
	static const char lines[64 << 10];
	struct usp_code_table *table = usp_code_table_create();
	struct usp_code code = { .name = "f", .extra = lines, .extra_size = sizeof(lines) };
	for (; code.first_line < (mib << 20) / sizeof(lines); code.first_line++)
		CHECK(usp_code_intern(table, &code));
	return table;
}

static void test_code_tables_are_full_sooner_while_others_are_large(void)
{
	struct usp_code_table *small = table_of(1);
	CHECK(!usp_code_table_is_full(small) && !usp_code_tables_may_be_full());
	struct usp_code_table *large = table_of(30);
	CHECK(usp_code_table_is_full(large) && usp_code_table_is_full(small));
	usp_code_table_unref(large);
	CHECK(!usp_code_table_is_full(small) && !usp_code_tables_may_be_full());
	usp_code_table_unref(small);
}

int main(void)
{
	test_tables_are_loaded_ahead_however_many_came_before();
	test_code_tables_are_full_sooner_while_others_are_large();
	return 0;
}
