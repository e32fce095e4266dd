// Embeds LuaJIT, with a Lua state for each of two threads. Each runs the chunk in its argument.
#include <luajit-2.1/lauxlib.h>
#include <luajit-2.1/lualib.h>
#include <pthread.h>

static void *run_state(void *source)
{
	lua_State *state = luaL_newstate();
	luaL_openlibs(state);
	if (luaL_dostring(state, source))
		return (void *)lua_tostring(state, -1);
	lua_close(state);
	return NULL;
}

int main(int count, char **arguments)
{
	pthread_t thread;
	void *errors[2];
	if (count != 3 || pthread_create(&thread, NULL, run_state, arguments[1]))
		return 2;
	errors[0] = run_state(arguments[2]);
	pthread_join(thread, &errors[1]);
	for (int i = 0; i < 2; i++) {
		if (errors[i])
			fprintf(stderr, "%s\n", (const char *)errors[i]);
	}
	return errors[0] || errors[1];
}
