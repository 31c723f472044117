// Adds up a matrix by rows, or with an argument by columns: the same work, with another use of the cache.
#include <stdio.h>

enum { SIDE = 1024, PASSES = 60 };
static volatile int matrix[SIDE][SIDE];

int main(int argc, char **argv) {
    long sum = 0, by_columns = argc > 1;
    for (int pass = 0; pass < PASSES; pass++)
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++) sum += by_columns ? matrix[j][i]++ : matrix[i][j]++;
    printf("%ld\n", sum);
}
