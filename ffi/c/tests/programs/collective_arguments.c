/* Wrong arguments to collectives are refused before anything is sent, and overlaps never give a wrong result. */
#include "world.h"

#define TYPE FISHPLATE_U32
#define SUM FISHPLATE_SUM

static const size_t ones[RANKS_MAX] = {1, 1, 1, 1, 1, 1, 1, 1};
static const int32_t selves[RANKS_MAX] = {0, 1, 2, 3, 4, 5, 6, 7};
static uint32_t input[RANKS_MAX], output[RANKS_MAX];

/* Something is wrong with each call of these three, whose other arguments are sound. */

static void refuse_rooted(fishplate_group *group, void *in, void *out, fishplate_type type, uint32_t root,
                          fishplate_request *request) {
    INVALID(fishplate_broadcast(group, in && out ? out : NULL, 1, type, root, request));
    INVALID(fishplate_reduce(group, in, out, 1, type, SUM, root, request));
    INVALID(fishplate_gather(group, in, out, 1, type, root, request));
    INVALID(fishplate_scatter(group, in, out, 1, type, root, request));
    INVALID(fishplate_gatherv(group, in, 1, out, ones, NULL, type, root, request));
    INVALID(fishplate_scatterv(group, in, ones, NULL, out, 1, type, root, request));
}

static void refuse_all(fishplate_group *group, void *in, void *out, fishplate_type type, fishplate_request *request) {
    refuse_rooted(group, in, out, type, rank, request);
    INVALID(fishplate_allreduce(group, in, out, 1, type, SUM, request));
    INVALID(fishplate_allgather(group, in, out, 1, type, request));
    INVALID(fishplate_reduce_scatter(group, in, out, 1, type, SUM, request));
    INVALID(fishplate_alltoall(group, in, out, 1, type, request));
    INVALID(fishplate_permute(group, in, out, 1, type, selves, request));
    INVALID(fishplate_allgatherv(group, in, out, ones, NULL, type, request));
    INVALID(fishplate_reduce_scatterv(group, in, out, ones, type, SUM, request));
    INVALID(fishplate_alltoallv(group, in, ones, NULL, out, ones, NULL, type, request));
}

static void refuse_output_lists(const size_t *counts, const size_t *offsets, fishplate_request *request) {
    INVALID(fishplate_allgatherv(g, input, output, counts, offsets, TYPE, request));
    INVALID(fishplate_gatherv(g, input, 1, output, counts, offsets, TYPE, rank, request));
    INVALID(fishplate_alltoallv(g, input, ones, NULL, output, counts, offsets, TYPE, request));
}

static void misuse_lists(fishplate_request *request) {
    const size_t huge[RANKS_MAX] = {1, SIZE_MAX}, zeros[RANKS_MAX] = {0};
    refuse_output_lists(NULL, NULL, request);
    ERROR_SAYS("`out_counts` is null");
    refuse_output_lists(huge, NULL, request);
    refuse_output_lists(ones, huge, request);
    refuse_output_lists(ones, zeros, request);
    ERROR_SAYS("overlap");
    INVALID(fishplate_reduce_scatterv(g, input, output, NULL, TYPE, SUM, request));
    INVALID(fishplate_reduce_scatterv(g, input, output, huge, TYPE, SUM, request));
    INVALID(fishplate_scatterv(g, input, NULL, NULL, output, 1, TYPE, rank, request));
    INVALID(fishplate_scatterv(g, input, ones, huge, output, 1, TYPE, rank, request));
    INVALID(fishplate_alltoallv(g, input, NULL, NULL, output, ones, NULL, TYPE, request));
    ERROR_SAYS("`in_counts` is null");
}

static void misuse_counts_and_reductions(fishplate_request *request) {
    const size_t counts[] = {SIZE_MAX, SIZE_MAX / size + 1, SIZE_MAX / sizeof *input + 1};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        INVALID(fishplate_broadcast(g, output, counts[i], TYPE, 0, request));
        INVALID(fishplate_allgather(g, input, output, counts[i], TYPE, request));
        INVALID(fishplate_alltoall(g, input, output, counts[i], TYPE, request));
        INVALID(fishplate_reduce_scatter(g, input, output, counts[i], TYPE, SUM, request));
    }
    INVALID(fishplate_reduce(g, input, output, 1, FISHPLATE_F32, FISHPLATE_BIT_OR, 0, request));
    INVALID(fishplate_reduce_scatter(g, input, output, 1, FISHPLATE_F32, FISHPLATE_BIT_OR, request));
    INVALID(fishplate_reduce_scatterv(g, input, output, ones, TYPE, FISHPLATE_BIT_XOR + 1, request));
}

/* Only the last rank's entry is wrong, so the whole list must be read. */
static void refuse_target(int32_t target, const char *cause, fishplate_request *request) {
    int32_t targets[RANKS_MAX];
    memcpy(targets, selves, sizeof targets);
    targets[size - 1] = target;
    INVALID(fishplate_permute(g, input, output, 1, TYPE, targets, request));
    ERROR_SAYS(cause);
}

static void misuse(fishplate_request *request) {
    refuse_all(NULL, input, output, TYPE, request);
    refuse_all(g, NULL, output, TYPE, request);
    refuse_all(g, input, NULL, TYPE, request);
    refuse_all(g, input, output, FISHPLATE_F64 + 1, request);
    refuse_rooted(g, input, output, TYPE, size, request);
    refuse_rooted(g, input, output, TYPE, UINT32_MAX, request);
    misuse_lists(request);
    misuse_counts_and_reductions(request);
    refuse_target(1, "rank 1", request);
    refuse_target((int32_t)size, "rank 3", request);
    refuse_target(INT32_MAX, "2147483647", request);
    refuse_target(-2, "-2", request);
    refuse_target(INT32_MIN, "-2147483648", request);
    INVALID(fishplate_permute(g, input, output, 1, TYPE, NULL, request));
    ERROR_SAYS("`targets` is null");
}

static void misuse_broadcast_bytes(void) {
    void *copy = input;
    size_t bytes = 7;
    INVALID(fishplate_broadcast_bytes(NULL, input, 1, rank, &copy, &bytes));
    INVALID(fishplate_broadcast_bytes(g, NULL, 1, rank, &copy, &bytes));
    INVALID(fishplate_broadcast_bytes(g, input, SIZE_MAX, rank, &copy, &bytes));
    INVALID(fishplate_broadcast_bytes(g, input, 1, size, &copy, &bytes));
    INVALID(fishplate_broadcast_bytes(g, input, 1, rank, NULL, &bytes));
    INVALID(fishplate_broadcast_bytes(g, input, 1, rank, &copy, NULL));
    CHECK(copy == input && bytes == 7);
}

/* `out` lies `shift` elements after `in`. */
static void exchange_with_overlap(size_t count, ptrdiff_t shift) {
    size_t length = count * size;
    uint32_t *memory = malloc(3 * length * sizeof *memory), *in = memory + length, *out = in + shift;
    for (size_t i = 0; i < length; i++) in[i] = (uint32_t)(rank * length + i);
    fishplate_status status = fishplate_alltoall(g, in, out, count, TYPE, NULL);
    if (shift != 0 && status == FISHPLATE_INVALID_ARGUMENT) {
        ERROR_SAYS("overlap");
    } else {
        OK(status);
        for (size_t i = 0; i < length; i++) CHECK(out[i] == i / count * length + rank * count + i % count);
    }
    free(memory);
}

static void nobody_sends(void) {
    int32_t targets[RANKS_MAX];
    memset(targets, -1, sizeof targets);
    uint32_t data = 7;
    OK(fishplate_permute(g, &data, &data, 1, TYPE, targets, NULL));
    CHECK(data == 0);
}

/* Rank 1 sends one element less than rank 0 expects. That ends the group, so it is one of its own. */
static void disagree_on_a_count(void) {
    fishplate_group *doomed;
    OK(fishplate_split(g, 0, 0, &doomed));
    OK(fishplate_barrier(g, NULL));
    fishplate_status status = fishplate_gatherv(doomed, input, rank != 1, output, ones, NULL, TYPE, 0, NULL);
    CHECK(status == FISHPLATE_MISMATCH || (rank != 0 && status == FISHPLATE_OK));
    GIVES(FISHPLATE_MISMATCH, fishplate_barrier(doomed, NULL));
    OK(fishplate_leave(doomed));
}

int main(void) {
    join_world();
    CHECK(size == 3);
    /* On one rank only, so that a refused collective that still counted would put the ranks out of step. */
    if (rank == 0) {
        fishplate_request request = 0;
        misuse(NULL);
        misuse(&request);
        CHECK(request == 0);
        misuse_broadcast_bytes();
    }
    OK(fishplate_failure(g));
    check_usable(g);
    nobody_sends();
    disagree_on_a_count();
    for (ptrdiff_t count = 2; count <= 200000; count *= 100) {
        const ptrdiff_t shifts[] = {0, 1, -1, count, -count, count * size - 1};
        for (size_t i = 0; i < LENGTH(shifts); i++) exchange_with_overlap((size_t)count, shifts[i]);
    }
    leave_world();
    refuse_all(g, input, output, TYPE, NULL);
    ERROR_SAYS("stale");
}
