// Prints what the symbolizer makes of each hexadecimal address on standard input, so that tests can
// check every address of a file and not only those that a sample happens to hit.
//
//     name_addresses FILE [DEBUG_DIR]...   a line of tab-separated NAME|FILE|LINE, innermost first
//     name_addresses --perf-map PID        a line with the name
#include "symbolize/symbolize.h"

#include <inttypes.h>

static void print_notice(const char *message)
{
	fprintf(stderr, "%s\n", message);
}

static int name_in_perf_map(pid_t pid)
{
	struct usp_perf_map *map = usp_perf_map_create(pid, false);
	for (uint64_t addr; scanf("%" SCNx64, &addr) == 1;) {
		usp_perf_map_refresh(map);
		USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
		const char *name = usp_perf_map_find(map, addr, &text);
		puts(name ? name : "");
	}
	usp_perf_map_destroy(map);
	return 0;
}

static int name_in_file(const char *path, const char *const *debug_dirs, size_t debug_dir_count)
{
	struct usp_module *module;
	struct usp_error *error = usp_module_open(path, &module);
	if (error) {
		print_notice(error->message);
		usp_error_destroy(error);
		return 1;
	}
	struct usp_symbolizer *symbolizer = usp_symbolizer_create(debug_dirs, debug_dir_count);
	for (uint64_t addr; scanf("%" SCNx64, &addr) == 1;) {
		struct usp_symbols symbols =
			usp_symbolize(symbolizer, module, addr, USP_DETAIL_LINES);
		for (size_t i = 0; i < symbols.count; i++) {
			const struct usp_symbol *symbol = &symbols.items[i];
			printf("%s%s|%s|%u", i ? "\t" : "", symbol->name,
			       symbol->file ? symbol->file : "", symbol->line);
		}
		putchar('\n');
	}
	usp_symbolizer_destroy(symbolizer);
	usp_module_unref(module);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 2;
	setlinebuf(stdout);
	usp_notice_set_handler(print_notice);
	if (argc == 3 && strcmp(argv[1], "--perf-map") == 0)
		return name_in_perf_map(atoi(argv[2]));
	return name_in_file(argv[1], (const char *const *)argv + 2, argc - 2);
}
