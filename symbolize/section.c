#include "section.h"

#include <endian.h>
#include <libdeflate.h>
#include <lzma.h>
#include <zstd.h>

enum {
	ELF_COMPRESS_ZSTD = 2, // ELFCOMPRESS_ZSTD, which glibc has had only since 2.37.
	CHUNK_SIZE = 128 << 10,
	// Debug data shrinks to a third or a tenth. Much more than that is a bomb.
	MAX_RATIO = 200,
	SIZE_OF_ANY_RATIO = 16 << 20,
	MAX_INFLATED_SIZE = INT32_MAX,
	MAX_MINI_DEBUG_INFO_SIZE = 128 << 20,
};

static bool read_compression_header(int fd, bool is_zdebug, struct usp_section *section)
{
	union {
		Elf64_Chdr standard;
		uint8_t gnu[12]; // "ZLIB" and the size, high byte first.
	} header;
	size_t size = is_zdebug ? sizeof(header.gnu) : sizeof(header.standard);
	if (section->stored_size < size ||
	    usp_file_read(fd, section->file_off, &header, size) != size)
		return false;
	section->file_off += size;
	section->stored_size -= size;
	section->compression = USP_COMPRESSION_ZLIB;
	if (is_zdebug) {
		memcpy(&section->size, header.gnu + 4, sizeof(section->size));
		section->size = be64toh(section->size);
		return memcmp(header.gnu, "ZLIB", 4) == 0;
	}
	section->size = header.standard.ch_size;
	if (header.standard.ch_type == ELF_COMPRESS_ZSTD)
		section->compression = USP_COMPRESSION_ZSTD;
	return header.standard.ch_type == ELFCOMPRESS_ZLIB ||
	       header.standard.ch_type == ELF_COMPRESS_ZSTD;
}

bool usp_section_describe(const struct usp_module *file, const Elf64_Shdr *header, bool is_zdebug,
			  struct usp_section *ret)
{
	const struct usp_module_file *bytes = usp_module_file(file);
	*ret = (struct usp_section){ USP_COMPRESSION_NONE, header->sh_offset, header->sh_size,
				     header->sh_size };
	if (header->sh_type == SHT_NOBITS || header->sh_offset > bytes->size ||
	    header->sh_size > bytes->size - header->sh_offset)
		return false;
	if (!is_zdebug && !(header->sh_flags & SHF_COMPRESSED))
		return true;
	return read_compression_header(bytes->fd, is_zdebug, ret) &&
	       ret->size <= MAX_INFLATED_SIZE &&
	       (ret->size <= SIZE_OF_ANY_RATIO || ret->size / MAX_RATIO <= ret->stored_size);
}

// Gives the next piece of the stored data, and 0 at its end.
static size_t next_chunk(int fd, struct usp_section *rest, uint8_t *chunk)
{
	size_t got =
		usp_file_read(fd, rest->file_off, chunk, USP_MIN(rest->stored_size, CHUNK_SIZE));
	rest->file_off += got;
	rest->stored_size -= got;
	return got;
}

// libdeflate is three times as fast as zlib, but takes its input in one piece.
static bool inflate_zlib(int fd, const struct usp_section *section, void *buffer)
{
	size_t size = USP_MIN(section->stored_size, section->size + section->size / 8 + CHUNK_SIZE);
	USP_CLEANUP(usp_freep) void *packed = usp_alloc(size);
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	size = usp_file_read(fd, section->file_off, packed, size);
	bool done =
		inflater && libdeflate_zlib_decompress(inflater, packed, size, buffer,
						       section->size, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(inflater);
	return done;
}

static bool inflate_zstd(int fd, struct usp_section rest, void *buffer)
{
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE);
	ZSTD_DStream *stream = ZSTD_createDStream();
	ZSTD_outBuffer out = { buffer, rest.size, 0 };
	ZSTD_inBuffer in = { chunk, 0, 0 };
	for (bool moved = stream; moved && out.pos < out.size;) {
		if (in.pos == in.size)
			in = (ZSTD_inBuffer){ chunk, next_chunk(fd, &rest, chunk), 0 };
		size_t before = in.pos + out.pos;
		moved = !ZSTD_isError(ZSTD_decompressStream(stream, &out, &in)) &&
			in.pos + out.pos > before;
	}
	ZSTD_freeDStream(stream);
	return out.pos == out.size;
}

bool usp_section_read(const struct usp_module *file, const struct usp_section *section,
		      void *buffer)
{
	int fd = usp_module_file(file)->fd;
	if (section->compression == USP_COMPRESSION_NONE)
		return usp_file_read(fd, section->file_off, buffer, section->size) == section->size;
	return section->compression == USP_COMPRESSION_ZLIB ? inflate_zlib(fd, section, buffer)
							    : inflate_zstd(fd, *section, buffer);
}

bool usp_section_append(const struct usp_module *file, const Elf64_Shdr *header, size_t max_size,
			struct usp_buffer *buffer)
{
	struct usp_section section;
	size_t size = buffer->size;
	if (!usp_section_describe(file, header, false, &section) || size > max_size ||
	    section.size > max_size - size)
		return false;
	if (!section.size ||
	    usp_section_read(file, &section, usp_buffer_extend(buffer, section.size)))
		return true;
	buffer->size = size;
	return false;
}

static bool inflate_xz(const struct usp_buffer *packed, struct usp_buffer *ret)
{
	lzma_stream stream = { .next_in = packed->data, .avail_in = packed->size };
	lzma_ret status = lzma_stream_decoder(&stream, MAX_MINI_DEBUG_INFO_SIZE, 0);
	while (status == LZMA_OK && ret->size < MAX_MINI_DEBUG_INFO_SIZE) {
		stream.next_out = usp_buffer_extend(ret, CHUNK_SIZE);
		stream.avail_out = CHUNK_SIZE;
		status = lzma_code(&stream, LZMA_FINISH);
		ret->size -= stream.avail_out;
	}
	lzma_end(&stream);
	return status == LZMA_STREAM_END;
}

struct usp_module *usp_section_open_mini_debug_info(const struct usp_module *file, Elf *elf)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer packed = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer image = { 0 };
	Elf64_Shdr header;
	if (!usp_elf_section(elf, ".gnu_debugdata", &header))
		return NULL;
	if (usp_section_append(file, &header, MAX_MINI_DEBUG_INFO_SIZE, &packed) &&
	    inflate_xz(&packed, &image))
		return usp_module_of_bytes(image.data, image.size, file->path);
	usp_module_complain(file, "its .gnu_debugdata is damaged or too large");
	return NULL;
}
