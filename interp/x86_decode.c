#include "interp/x86_decode.h"

#include "base/cursor.h"

// What follows each opcode (Intel SDM volume 2, appendix A):
//   .  nothing              m  ModRM            b  8 bits      B  ModRM and 8 bits
//   z  16 or 32 bits        Z  ModRM and z      w  16 bits     v  16, 32 or 64 bits
//   t, T  ModRM, and for `test` b or z          a  an address  x  not an instruction
static const char one_byte_forms[] = "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "xxxxxxxxxxxxxxxx"
				     "................"
				     "xxxmxxxxzZbB...."
				     "bbbbbbbbbbbbbbbb"
				     "BZxBmmmmmmmmmmmm"
				     "..........x....."
				     "aaaa....bz......"
				     "bbbbbbbbvvvvvvvv"
				     "BBw.xxBZx.w..bx."
				     "mmmmxxx.mmmmmmmm"
				     "bbbbbbbbzzxb...."
				     "x.xx..tT......mm";
static const char two_byte_forms[] = "mmmmx.....x.xmxx"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmxxxxmmmmmmmm"
				     "......x.xxxxxxxx"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "BBBBmmm.mmmmmmmm"
				     "zzzzzzzzzzzzzzzz"
				     "mmmmmmmmmmmmmmmm"
				     "...mBmxx...mBmmm"
				     "mmmmmmmmmmBmmmmm"
				     "mmBmBBBm........"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm";

enum {
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8,
};

struct decoder {
	struct usp_cursor cur;
	uint8_t rex;
	struct usp_x86_instruction *out;
};

static bool read_signed(struct usp_cursor *cur, size_t size, int32_t *ret)
{
	uint64_t value = 0;
	if (!usp_cursor_copy(cur, &value, size))
		return false;
	*ret = size == 1 ? (int8_t)value : (int32_t)value;
	return true;
}

static bool read_vector_opcode(struct decoder *decoder, uint8_t escape)
{
	static const uint8_t prefixes[] = { 0, 0x66, 0xf3, 0xf2 };
	struct usp_x86_instruction *out = decoder->out;
	uint8_t first, second, third, opcode, map = 1;
	if (!usp_cursor_u8(&decoder->cur, &first))
		return false;
	if (escape == 0xc5) {
		second = first;
		decoder->rex = first & 0x80 ? 0 : REX_R;
	} else {
		if (!usp_cursor_u8(&decoder->cur, &second))
			return false;
		decoder->rex = (uint8_t)~first >> 5 | (second & 0x80 ? REX_W : 0);
		map = first & 7;
	}
	out->prefix = prefixes[second & 3];
	out->vector_size = second & 4 ? 32 : 16;
	if (escape == 0x62) {
		if (!usp_cursor_u8(&decoder->cur, &third))
			return false;
		out->evex = true;
		out->vector_size = 16 << (third >> 5 & 3);
	}
	if (map < 1 || map > 3 || !usp_cursor_u8(&decoder->cur, &opcode))
		return false;
	out->opcode = map << 8 | opcode;
	return true;
}

static bool read_opcode(struct decoder *decoder)
{
	struct usp_x86_instruction *out = decoder->out;
	uint8_t byte;
	for (;;) {
		if (!usp_cursor_u8(&decoder->cur, &byte))
			return false;
		if (byte == 0x66 || byte == 0xf2 || byte == 0xf3)
			out->prefix = byte;
		else if ((byte & 0xf0) == 0x40)
			decoder->rex = byte;
		else if ((byte & 0xe7) != 0x26 && (byte & 0xfc) != 0x64 && byte != 0xf0)
			break;
	}
	if (byte == 0xc4 || byte == 0xc5 || byte == 0x62)
		return read_vector_opcode(decoder, byte);
	out->opcode = byte;
	if (byte != 0x0f)
		return true;
	if (!usp_cursor_u8(&decoder->cur, &byte))
		return false;
	out->opcode = USP_X86_MAP_0F | byte;
	if (byte != 0x38 && byte != 0x3a)
		return true;
	unsigned map = byte == 0x38 ? USP_X86_MAP_0F38 : USP_X86_MAP_0F3A;
	if (!usp_cursor_u8(&decoder->cur, &byte))
		return false;
	out->opcode = map | byte;
	return true;
}

static uint8_t extended(const struct decoder *decoder, uint8_t field, uint8_t rex_bit)
{
	return (field & 7) | (decoder->rex & rex_bit ? 8 : 0);
}

static bool read_operand(struct decoder *decoder)
{
	struct usp_x86_instruction *out = decoder->out;
	uint8_t modrm;
	if (!usp_cursor_u8(&decoder->cur, &modrm))
		return false;
	uint8_t mode = modrm >> 6, base = modrm;
	out->reg = extended(decoder, modrm >> 3, REX_R);
	if (mode == 3) {
		out->rm = extended(decoder, modrm, REX_B);
		return true;
	}
	if ((modrm & 7) == 4) {
		if (!usp_cursor_u8(&decoder->cur, &base))
			return false;
		uint8_t index = extended(decoder, base >> 3, REX_X);
		out->index = index == 4 ? USP_X86_NO_REG : index;
	}
	bool baseless = mode == 0 && (base & 7) == 5;
	out->base = baseless ? USP_X86_NO_REG : extended(decoder, base, REX_B);
	out->displacement_size = mode == 1 ? 1 : mode == 2 || baseless ? 4 : 0;
	return read_signed(&decoder->cur, out->displacement_size, &out->displacement);
}

static char form_of(uint16_t opcode)
{
	if (opcode >= USP_X86_MAP_0F38)
		return opcode >= USP_X86_MAP_0F3A ? 'B' : 'm';
	return (opcode >= USP_X86_MAP_0F ? two_byte_forms : one_byte_forms)[opcode & 0xff];
}

static size_t immediate_size(char form, const struct usp_x86_instruction *out)
{
	size_t word = out->prefix == 0x66 && !out->wide ? 2 : 4;
	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'z':
	case 'Z':
		return word;
	case 'v':
		return out->wide ? 8 : word;
	case 'a':
		return 8;
	case 't':
		return (out->reg & 7) < 2;
	case 'T':
		return (out->reg & 7) < 2 ? word : 0;
	default:
		return 0;
	}
}

bool usp_x86_decode(const uint8_t *bytes, size_t size, struct usp_x86_instruction *ret)
{
	*ret = (struct usp_x86_instruction){ .vector_size = 16 };
	ret->reg = ret->rm = ret->base = ret->index = USP_X86_NO_REG;
	struct decoder decoder = { usp_cursor_of(bytes, USP_MIN(size, (size_t)USP_X86_MAX_SIZE)), 0,
				   ret };
	if (!read_opcode(&decoder))
		return false;
	ret->wide = decoder.rex & REX_W;
	char form = form_of(ret->opcode);
	bool has_operand = form == 'm' || (form >= 'A' && form <= 'Z') || form == 't';
	if (form == 'x' || (has_operand && !read_operand(&decoder)) ||
	    !read_signed(&decoder.cur, immediate_size(form, ret), &ret->immediate))
		return false;
	ret->size = decoder.cur.next - bytes;
	return true;
}
