// `jit MEMORY SECONDS` runs a loop in memory that no ELF file holds. It writes its perf map at the
// last moment, as JITs with buffered output do, and prints the path.
#include "burn.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Each sets up a frame and counts its argument down.
#ifdef __x86_64__
static const unsigned char loop[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
				      0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
#else
static const unsigned loop[] = { 0xa9bf7bfd, 0x910003fd, 0xf1000400,
				 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0 };
#endif

static char *map_code(const char *memory)
{
	int fd = -1;
	if (strcmp(memory, "memfd") == 0)
		fd = memfd_create("code", 0);
	else if (strcmp(memory, "file") == 0)
		fd = open("code", O_RDWR | O_CREAT, 0600);
	if (fd >= 0 && ftruncate(fd, 4096) != 0)
		exit(1);
	int flags = strcmp(memory, "private") == 0 ? MAP_PRIVATE : MAP_SHARED;
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  fd < 0 ? flags | MAP_ANONYMOUS : flags, fd, 0);
	if (code == MAP_FAILED)
		exit(1);
	memcpy(code, loop, sizeof(loop));
	__builtin___clear_cache(code, code + sizeof(loop));
	return code;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	char *code = map_code(argv[1]), path[32];
	while (thread_seconds() < strtod(argv[2], NULL))
		((void (*)(long))code)(3000000);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	if (!map)
		return 1;
	fprintf(map, "%p %zx count down\n", code, sizeof(loop));
	puts(path);
	return fclose(map);
}
