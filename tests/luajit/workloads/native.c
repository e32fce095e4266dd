// The C side of the workloads: leaves for the FFI, and a Lua module that calls back into Lua.
#include <luajit-2.1/lauxlib.h>
#include <luajit-2.1/lualib.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define KEPT __attribute__((noipa))

// Each has a frame and uses the registers in which the interpreter keeps its state.
#if defined(__x86_64__)
#define CLOBBER() \
	__asm__ volatile("xor %%ebx, %%ebx; xor %%ebp, %%ebp; xor %%r14d, %%r14d" :: \
				 : "rbx", "rbp", "r14")
#else
#define CLOBBER() __asm__ volatile("mov x19, 0; mov x21, 0; mov x22, 0" ::: "x19", "x21", "x22")
#endif

#define LEAF(name, factor) \
	KEPT int name(int rounds) \
	{ \
		volatile unsigned sum = 0; \
		CLOBBER(); \
		while (rounds--) \
			sum = sum * (factor) + 1; \
		return sum & 1; \
	}
LEAF(leaf_a, 3)
LEAF(leaf_b, 5)

KEPT int call_back(int (*callback)(int), int argument)
{
	return callback(argument) + 1;
}

KEPT static int c_call(lua_State *state)
{
	lua_call(state, lua_gettop(state) - 1, 0);
	return 0;
}

KEPT static int c_resume(lua_State *state)
{
	lua_State *coroutine = lua_newthread(state);
	lua_pushvalue(state, 1);
	lua_xmove(state, coroutine, 1);
	return lua_resume(coroutine, 0) ? luaL_error(state, "%s", lua_tostring(coroutine, -1)) : 0;
}

// Runs a chunk in a Lua state of its own.
KEPT static int c_other_state(lua_State *state)
{
	size_t size;
	const char *source = luaL_checklstring(state, 1, &size);
	lua_State *other = luaL_newstate();
	luaL_openlibs(other);
	int failed =
		luaL_loadbuffer(other, source, size, "@other.lua") || lua_pcall(other, 0, 0, 0);
	lua_close(other);
	return failed ? luaL_error(state, "the other state failed") : 0;
}

// Damages one word at a time: with noise, with a small number, or with its own address, which
// links a chain in a circle.
KEPT static int c_vandalise(lua_State *state)
{
	enum {
		BASE = 4, // Indexes of words in lua_State and GCfunc.
		STACK = 7,
		CFRAME = 10,
		BYTECODE = 4,
		PROTO_WORDS = 13,
	};
	uint64_t **thread = (uint64_t **)state, **function = (uint64_t **)lua_topointer(state, 1);
	const struct {
		volatile uint64_t *words;
		long count;
	} regions[] = {
		{ (uint64_t *)thread, CFRAME + 1 },
		{ thread[STACK], thread[BASE] - thread[STACK] },
		{ (uint64_t *)((uintptr_t)thread[CFRAME] & ~(uintptr_t)3), 10 },
		{ (uint64_t *)function, BYTECODE + 1 },
		{ function[BYTECODE] - PROTO_WORDS, 2 * PROTO_WORDS },
	};
	clock_t end = clock() + (clock_t)(lua_tonumber(state, 2) * CLOCKS_PER_SEC);
	for (unsigned round = 0; clock() < end; round++) {
		size_t region = round % (sizeof(regions) / sizeof(regions[0]));
		volatile uint64_t *word = regions[region].words + random() % regions[region].count;
		uint64_t kept = *word;
		const uint64_t damage[] = { random() * random(), random() % 64, (uintptr_t)word,
					    kept ^ UINT64_C(1) << random() % 64 };
		*word = damage[random() % 4];
		leaf_b(20000);
		*word = kept;
	}
	return 0;
}

int luaopen_native(lua_State *state)
{
	static const luaL_Reg functions[] = {
		{ "call", c_call },
		{ "resume", c_resume },
		{ "other_state", c_other_state },
		{ "vandalise", c_vandalise },
		{ NULL, NULL },
	};
	lua_newtable(state);
	luaL_register(state, NULL, functions);
	return 1;
}
