/* Runs a Lua script N times, and prints how long that took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* From lua.h and its companions, so that this file compiles without them. */
struct lua_State *luaL_newstate(void);
void luaL_openlibs(struct lua_State *);
int luaL_loadstring(struct lua_State *, const char *);
int lua_pcallk(struct lua_State *, int, int, int, long, void *);

static const char script[] = "local function fib(n) return n < 2 and n or fib(n-1) + fib(n-2) end "
                             "local t = {} for i = 1, 300 do t[i] = i * 7919 % 1000 end "
                             "table.sort(t) assert(fib(13) == 233)";

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(int argc, char **argv) {
    struct lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    long start = 0;
    /* The first runs touch the code and the heap, and are not timed. */
    for (int run = -3; run < (argc > 1 ? atoi(argv[1]) : 0); run++) {
        if (run == 0) start = nanoseconds();
        if (luaL_loadstring(lua, script) || lua_pcallk(lua, 0, 0, 0, 0, NULL)) return 1;
    }
    printf("%ld ns\n", nanoseconds() - start);
    return 0;
}
