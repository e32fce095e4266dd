// Damages a working node, before it is probed or between samples. The input is a series of
// commands, since random bytes would never pass for a node.
#include "../beam/fake_node.h"
#include "base/cursor.h"
#include "fuzz.h"

enum {
	PREPARE,
	SAMPLE,
	PUT_BYTES,
	PUT_POINTER,
	PUT_ATOM,
	SET_REGISTER,
	MOVE_PC,
	COMMAND_COUNT,
};

static void run(struct fake_node *fake, struct usp_regs *regs, struct usp_cursor *cur,
		uint8_t command, uint16_t place, uint16_t value)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	size_t offset = place % (FAKE_SIZE - 32), word_offset = offset - offset % 8;
	switch (command % COMMAND_COUNT) {
	case PREPARE:
		fake_prepare(fake);
		break;
	case SAMPLE:
		fake_sample(fake, regs, value % 2, &text);
		break;
	case PUT_BYTES:
		usp_cursor_copy(cur, fake->bytes + offset, value % 32);
		break;
	case PUT_POINTER:
		FAKE_PUT(fake, word_offset, FAKE_AT(value % FAKE_SIZE));
		break;
	case PUT_ATOM:
		FAKE_PUT(fake, word_offset, FAKE_ATOM(value % 16));
		break;
	case SET_REGISTER:
		usp_regs_set(regs, place % USP_REG_COUNT,
			     value < FAKE_SIZE ? FAKE_AT(value) : FAKE_THREAD(value % 3) - 64);
		break;
	default:
		regs->pc = FAKE_AT(offset);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct usp_cursor cur = usp_cursor_of(data, size);
	uint8_t command;
	if (!usp_cursor_u8(&cur, &command))
		return 0;
	struct fake_node *fake = fake_node_create(command % 2 ? &usp_arch_arm64 : &usp_arch_x86_64);
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0), FAKE_HEND - 64);
	FAKE_PUT(fake, FAKE_HEND - 32, FAKE_AT(FAKE_ENTRY(1) + 8), FAKE_AT(FAKE_ENTRY(2) + 8));
	if (command & 2)
		fake_prepare(fake);
	uint16_t place, value;
	for (size_t left = 64; left && usp_cursor_u8(&cur, &command) &&
			       usp_cursor_u16(&cur, &place) && usp_cursor_u16(&cur, &value);
	     left--)
		run(fake, &regs, &cur, command, place, value);
	run(fake, &regs, &cur, SAMPLE, 0, 1);
	fake_node_destroy(fake);
	return 0;
}
