/* Sums the ranks' numbers.
 *
 *   cc allreduce.c $(pkg-config --cflags --libs fishplate) -o allreduce
 *   fishplate run -n 4 -- ./allreduce
 */
#include <fishplate.h>
#include <stdio.h>

static int fail(void) {
    fprintf(stderr, "%s\n", fishplate_last_error());
    return 1;
}

int main(void) {
    fishplate_group *g;
    if (fishplate_join(&g)) return fail();
    uint32_t rank = fishplate_rank(g), sum;
    if (fishplate_allreduce(g, &rank, &sum, 1, FISHPLATE_U32, FISHPLATE_SUM, NULL)) return fail();
    printf("rank %u of %u: the sum is %u\n", rank, fishplate_size(g), sum);
    return fishplate_leave(g) ? fail() : 0;
}
