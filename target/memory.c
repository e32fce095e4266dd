#include "target/memory.h"

bool usp_memory_read_pieces(struct usp_memory *memory, const struct usp_piece *pieces, size_t count)
{
	if (memory->read_pieces)
		return memory->read_pieces(memory, pieces, count);
	for (size_t i = 0; i < count; i++)
		if (!usp_memory_read(memory, pieces[i].addr, pieces[i].buffer, pieces[i].size))
			return false;
	return true;
}
