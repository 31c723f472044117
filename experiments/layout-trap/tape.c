/* A machine with one tape and one-letter instructions, which multiplies by counting.
 *
 * -DUNUSED=N adds a function of N stores that nothing calls. The work and the output stay the same,
 * and the machine's code moves.
 */
#include <stdio.h>

#ifndef UNUSED
#define UNUSED 0
#endif

#if UNUSED
void never_called(volatile int *sink) {
#pragma GCC unroll 64
    for (int i = 0; i < UNUSED; i++) *sink = i;
}
#endif

enum { RIGHT, LEFT, UP, DOWN, AGAIN, HALT };

/* Counts the first cell down, and for each step adds 2 to the second. */
unsigned char program[] = {DOWN, RIGHT, UP, UP, LEFT, AGAIN, HALT};

__attribute__((noinline)) void execute(unsigned *cell) {
    for (const unsigned char *next = program;;) {
        switch (*next++) {
        case RIGHT: cell++; break;
        case LEFT: cell--; break;
        case UP: ++*cell; break;
        case DOWN: --*cell; break;
        case AGAIN:
            if (*cell) next = program;
            break;
        case HALT: return;
        }
    }
}

int main(void) {
    unsigned tape[2] = {400000, 0};
    execute(tape);
    printf("%u\n", tape[1]);
    return 0;
}
