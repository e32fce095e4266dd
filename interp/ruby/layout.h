// Where CRuby keeps things. tools/layouts/ruby.py checks the constants against a source release
// and prints its struct usp_ruby_layout.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Byte offsets.
enum {
	// rb_execution_context_t: one for each fiber.
	USP_RUBY_EC_STACK = 0,
	USP_RUBY_EC_STACK_WORDS = 8,
	USP_RUBY_EC_FRAME = 16,
	USP_RUBY_EC_TAG = 24,
	USP_RUBY_EC_THREAD = 48,
	// rb_thread_t.
	USP_RUBY_THREAD_RACTOR = 24,
	USP_RUBY_THREAD_VM = 32,
	// rb_control_frame_t.
	USP_RUBY_FRAME_PC = 0,
	USP_RUBY_FRAME_ISEQ = 16,
	USP_RUBY_FRAME_ENV = 32,
	// rb_iseq_t, an instruction sequence, and its rb_iseq_constant_body, which starts with a
	// type.
	USP_RUBY_ISEQ_BODY = 16,
	USP_RUBY_BODY_SIZE = 4,
	USP_RUBY_BODY_ENCODED = 8,
	// rb_method_entry_t and its rb_method_definition_t.
	USP_RUBY_METHOD_DEFINITION = 16,
	USP_RUBY_METHOD_OWNER = 32,
	USP_RUBY_DEFINITION_BODY = 8,
	USP_RUBY_DEFINITION_ID = 32,
	USP_RUBY_DEFINITION_SERIAL = 40,
	// vm_svar, which takes the method entry's place in a method that has set $~ or $_.
	USP_RUBY_SVAR_METHOD = 8,
	// RString and RArray.
	USP_RUBY_STRING_POINTER = 24,
	USP_RUBY_ARRAY_POINTER = 32,
	// rb_symbols_t, which starts with a 32-bit count (symbol.h).
	USP_RUBY_SYMBOLS_IDS = 16,
};

// In the first word of an object.
enum {
	USP_RUBY_TYPE_MASK = 0x1f,
	USP_RUBY_TYPE_CLASS = 0x02,
	USP_RUBY_TYPE_MODULE = 0x03,
	USP_RUBY_TYPE_STRING = 0x05,
	USP_RUBY_TYPE_ARRAY = 0x07,
	USP_RUBY_TYPE_IMEMO = 0x1a,
	USP_RUBY_TYPE_MOVED = 0x1e,
	USP_RUBY_STRING_OUTSIDE = 0x2000,
	USP_RUBY_ARRAY_INLINE = 0x2000,
	USP_RUBY_ARRAY_LENGTH_SHIFT = 15,
};

enum usp_ruby_imemo {
	USP_RUBY_IMEMO_SVAR = 2,
	USP_RUBY_IMEMO_METHOD = 6,
	USP_RUBY_IMEMO_ISEQ = 7,
};

enum {
	USP_RUBY_ISEQ_TYPE_METHOD = 1,
	USP_RUBY_ISEQ_TYPE_BLOCK = 2,
	USP_RUBY_ISEQ_TYPE_EVAL = 6,
	USP_RUBY_ISEQ_TYPE_MAIN = 7,
};

// In the word that a frame's environment pointer points to.
enum {
	USP_RUBY_KIND_MASK = 0x7fff0001,
	USP_RUBY_KIND_METHOD = 0x11110001,
	USP_RUBY_KIND_BLOCK = 0x22220001,
	USP_RUBY_KIND_CLASS = 0x33330001,
	USP_RUBY_KIND_TOP = 0x44440001,
	USP_RUBY_KIND_CFUNC = 0x55550001,
	USP_RUBY_KIND_IFUNC = 0x66660001,
	USP_RUBY_KIND_EVAL = 0x77770001,
	USP_RUBY_KIND_RESCUE = 0x78880001,
	USP_RUBY_KIND_DUMMY = 0x79990001,
	USP_RUBY_FLAG_FINISH = 0x20, // The outermost frame of one call of rb_vm_exec.
	USP_RUBY_FLAG_LOCAL = 0x02, // No environment encloses this one.
};

enum {
	// Patch releases add members to the large structs, so a late member is sought this far
	// around.
	USP_RUBY_DRIFT_WORDS = 4
};

// What differs by minor version or architecture.
struct usp_ruby_layout {
	uint16_t machine, major, minor;
	uint16_t frame_size, ec_stack_start;
	uint16_t thread_ec, thread_name;
	uint16_t ractor_running_ec, vm_lock_owner;
	uint16_t body_path, body_base_label, body_label, body_first_line;
	bool first_line_is_fixnum;
	uint16_t body_lines, body_line_count, body_line_index, body_parent;
	uint16_t line_entry_size;
	uint16_t inline_string;
	uint32_t inline_array_length_mask, singleton_flag, old_flags, last_operator_id;
};
