/* Five functions that take 50, 20, 15, 10 and 5% of the time. The argument is the percentage that
   is added to the fourth. They take turns, as the parts of a real program do. */
#include <stdlib.h>

static unsigned long state = 1;

#define WORK(name)                                            \
    __attribute__((noipa)) void name(long steps) {            \
        unsigned long x = state;                              \
        while (steps--) x = x * 6364136223846793005UL + (x >> 7); \
        state = x;                                            \
    }

WORK(hottest)
WORK(second)
WORK(third)
WORK(planted)
WORK(coldest)

int main(int argc, char **argv) {
    long added = argc > 1 ? atol(argv[1]) : 0;
    for (int turn = 0; turn < 1000; turn++) {
        hottest(10000);
        second(4000);
        third(3000);
        planted(20 * (100 + added));
        coldest(1000);
    }
    return state == 0;
}
