/* Users' reducers, over a struct that is large and strictly aligned, and over one of an odd size. */
#include "world.h"

typedef struct {
    _Alignas(128) uint64_t sum;
    uint32_t best, best_rank;
} tally;

static int context_of_tallies;

static int combine_tallies(void *context, void *accumulator, const void *other, size_t count) {
    CHECK(context == &context_of_tallies && ((uintptr_t)accumulator | (uintptr_t)other) % _Alignof(tally) == 0);
    tally *into = accumulator;
    const tally *from = other;
    for (size_t i = 0; i < count; i++) {
        into[i].sum += from[i].sum;
        if (from[i].best > into[i].best) into[i].best = from[i].best, into[i].best_rank = from[i].best_rank;
    }
    return 0;
}

static fishplate_reducer *tally_reducer(void) {
    fishplate_reducer *reducer;
    OK(fishplate_reducer_create(sizeof(tally), _Alignof(tally), combine_tallies, &context_of_tallies, &reducer));
    return reducer;
}

/* Element i is best on rank i % size. */
static tally *fresh_tallies(size_t count) {
    tally *tallies = aligned_alloc(_Alignof(tally), (count + 1) * sizeof(tally));
    /* To valgrind, unset padding would leave shared memory unset whatever a peer writes there later. */
    memset(tallies, 0, count * sizeof(tally));
    for (size_t i = 0; i < count; i++)
        tallies[i].sum = i + rank, tallies[i].best = i % size == rank ? 9 : 1, tallies[i].best_rank = rank;
    return tallies;
}

static void check_tallies(const tally *tallies, size_t first, size_t count) {
    for (size_t i = first; i < first + count; i++, tallies++)
        CHECK(tallies->sum == i * size + size * (size - 1) / 2 && tallies->best_rank == i % size);
}

static void finish(const fishplate_request *request) {
    if (request) OK(fishplate_wait(g, *request));
}

static void reduce_tallies(size_t count, fishplate_request *request) {
    fishplate_reducer *reducer = tally_reducer();
    tally *in = fresh_tallies(count * size), *out = fresh_tallies(count);
    OK(fishplate_reduce_with(g, in, rank == size - 1 ? out : NULL, count, reducer, size - 1, request));
    finish(request);
    if (rank == size - 1) check_tallies(out, 0, count);

    OK(fishplate_reduce_scatter_with(g, in, out, count, reducer, request));
    finish(request);
    check_tallies(out, rank * count, count);

    size_t counts[RANKS_MAX], first = 0;
    for (uint32_t r = 0; r < size; r++) counts[r] = count / (r + 1), first += r < rank ? counts[r] : 0;
    OK(fishplate_reduce_scatterv_with(g, in, out, counts, reducer, request));
    finish(request);
    check_tallies(out, first, counts[rank]);

    OK(fishplate_allreduce_with(g, in, in, count, reducer, request));
    /* A collective that has started does without the handle. */
    OK(fishplate_reducer_destroy(reducer));
    finish(request);
    check_tallies(in, 0, count);
    free(in), free(out);
}

static void reduce_a_tally_that_is_not_aligned(void) {
    fishplate_reducer *reducer = tally_reducer();
    tally *aligned = fresh_tallies(1);
    void *moved = memmove((char *)aligned + 1, aligned, sizeof(tally));
    OK(fishplate_allreduce_with(g, moved, moved, 1, reducer, NULL));
    check_tallies(memmove(aligned, moved, sizeof(tally)), 0, 1);
    OK(fishplate_reducer_destroy(reducer));
    free(aligned);
}

/* Fails if it has a context. */
static int add_triples(void *context, void *accumulator, const void *other, size_t count) {
    for (size_t i = 0; i < 3 * count; i++) ((uint8_t *)accumulator)[i] += ((const uint8_t *)other)[i];
    return context ? 42 : 0;
}

static void reduce_triples(void) {
    static uint8_t data[3 * 50001];
    fishplate_reducer *reducer;
    OK(fishplate_reducer_create(3, 1, add_triples, NULL, &reducer));
    for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)i;
    OK(fishplate_allreduce_with(g, data, data, sizeof data / 3, reducer, NULL));
    for (size_t i = 0; i < sizeof data; i++) CHECK(data[i] == (uint8_t)(i * size));
    OK(fishplate_reducer_destroy(reducer));
}

static void refuse_reducer(fishplate_reducer *reducer, void *data) {
    const size_t counts[RANKS_MAX] = {1};
    INVALID(fishplate_allreduce_with(g, data, data, 1, reducer, NULL));
    INVALID(fishplate_reduce_with(g, data, data, 1, reducer, 0, NULL));
    INVALID(fishplate_reduce_scatter_with(g, data, data, 1, reducer, NULL));
    INVALID(fishplate_reduce_scatterv_with(g, data, data, counts, reducer, NULL));
}

static void misuse(void) {
    fishplate_reducer *reducer = NULL;
    INVALID(fishplate_reducer_create(0, 1, add_triples, NULL, &reducer));
    INVALID(fishplate_reducer_create(3, 0, add_triples, NULL, &reducer));
    INVALID(fishplate_reducer_create(3, 3, add_triples, NULL, &reducer));
    INVALID(fishplate_reducer_create(3, 2, add_triples, NULL, &reducer));
    INVALID(fishplate_reducer_create(3, 1, NULL, NULL, &reducer));
    INVALID(fishplate_reducer_create(3, 1, add_triples, NULL, NULL));
    CHECK(!reducer);
    INVALID(fishplate_reducer_destroy(NULL));

    tally *data = fresh_tallies(size);
    refuse_reducer(NULL, data);
    reducer = tally_reducer();
    OK(fishplate_reducer_destroy(reducer));
    refuse_reducer(reducer, data);
    ERROR_SAYS("stale");
    INVALID(fishplate_reducer_destroy(reducer));
    free(data);
}

static void a_failing_reducer_fails_every_rank(void) {
    uint8_t data[3] = {0};
    fishplate_reducer *reducer;
    OK(fishplate_reducer_create(3, 1, add_triples, data, &reducer));
    GIVES(FISHPLATE_REDUCER_FAILED, fishplate_allreduce_with(g, data, data, 1, reducer, NULL));
    CHECK(strstr(fishplate_last_error(), "returned 42") || strstr(fishplate_last_error(), "rank "));
    GIVES(FISHPLATE_REDUCER_FAILED, fishplate_failure(g));
    GIVES(FISHPLATE_REDUCER_FAILED, fishplate_barrier(g, NULL));
    OK(fishplate_reducer_destroy(reducer));
}

int main(void) {
    join_world();
    if (rank == 0) misuse();
    const size_t counts[] = {0, 1, 7, 3001};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        reduce_tallies(counts[i], NULL);
        reduce_tallies(counts[i], &(fishplate_request){0});
    }
    reduce_a_tally_that_is_not_aligned();
    reduce_triples();
    /* A second group, since the failure could overtake a rank that is still ending its last collective. */
    fishplate_group *world = g;
    OK(fishplate_split(world, 0, 0, &g));
    OK(fishplate_barrier(world, NULL));
    if (size > 1) a_failing_reducer_fails_every_rank();
    OK(fishplate_leave(g));
    g = world;
    leave_world();
}
