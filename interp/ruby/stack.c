#include "stack.h"

#include "base/cursor.h"

enum {
	// A generous guess at what frames keep on the stack of values. The rest is read on demand.
	VALUE_BYTES_PER_FRAME = 96,
	SPARE_VALUE_BYTES = 512,
	ENV_WORDS_BEFORE = 2,
};

static size_t read_through(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_ruby_stack *stack = USP_CONTAINER_OF(memory, struct usp_ruby_stack, memory);
	for (size_t i = 0; i < stack->escaped_count; i++) {
		const struct usp_ruby_env_copy *env = &stack->escaped[i];
		uint64_t offset = addr - env->addr;
		if (offset < sizeof(env->words) && size <= sizeof(env->words) - offset) {
			memcpy(buffer, (const uint8_t *)env->words + offset, size);
			return size;
		}
	}
	return usp_memory_read_some(stack->live, addr, buffer, size);
}

static bool read_pieces_through(struct usp_memory *memory, const struct usp_piece *pieces,
				size_t count)
{
	struct usp_ruby_stack *stack = USP_CONTAINER_OF(memory, struct usp_ruby_stack, memory);
	return usp_memory_read_pieces(stack->live, pieces, count);
}

static bool read_escaped(struct usp_ruby_stack *stack, const struct usp_ruby_thread *thread,
			 struct usp_cursor frames, size_t frame_size)
{
	struct usp_piece pieces[USP_RUBY_STACK_ESCAPED];
	size_t count = 0;
	uint64_t env;
	for (size_t offset = USP_RUBY_FRAME_ENV;
	     count < USP_COUNT(pieces) && usp_cursor_u64_at(frames, offset, &env);
	     offset += frame_size) {
		if (env >= thread->values && env < thread->frames_end)
			continue;
		struct usp_ruby_env_copy *copy = &stack->escaped[count];
		copy->addr = env - ENV_WORDS_BEFORE * 8;
		pieces[count++] =
			(struct usp_piece){ copy->addr, copy->words, sizeof(copy->words) };
	}
	stack->escaped_count = count;
	return usp_memory_read_pieces(stack->live, pieces, count);
}

bool usp_ruby_stack_read(struct usp_ruby_stack *stack, struct usp_memory *live,
			 const struct usp_ruby_thread *thread, size_t frame_size, size_t count,
			 uint8_t *frames)
{
	size_t values_size =
		USP_MIN(count * VALUE_BYTES_PER_FRAME + SPARE_VALUE_BYTES, sizeof(stack->values));
	values_size = USP_MIN(values_size, thread->top_frame - thread->values);
	stack->live = live;
	stack->memory = (struct usp_memory){ .read = read_through,
					     .read_pieces = read_pieces_through,
					     .slice_addr = thread->values,
					     .slice = stack->values,
					     .slice_size = values_size };
	const struct usp_piece pieces[] = { { thread->top_frame, frames, count * frame_size },
					    { thread->values, stack->values, values_size } };
	return usp_memory_read_pieces(live, pieces, USP_COUNT(pieces)) &&
	       read_escaped(stack, thread, usp_cursor_of(frames, count * frame_size), frame_size);
}
