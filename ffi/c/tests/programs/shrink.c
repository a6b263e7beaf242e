/* Rank 0 ends without leaving, and the others shrink. Then they leave out a rank that lives. */
#include "world.h"

static void check_parent_ranks(fishplate_group *group, uint32_t first, uint32_t count) {
    CHECK(fishplate_size(group) == count);
    for (uint32_t i = 0; i < count; i++) CHECK(fishplate_parent_ranks(group)[i] == first + i);
    check_usable(group);
    OK(fishplate_barrier(group, NULL));
}

int main(void) {
    join_world();
    CHECK(fishplate_parent_ranks(NULL) == NULL);
    fishplate_group *rest, *fewer;
    INVALID(fishplate_shrink(NULL, NULL, &rest));
    INVALID(fishplate_shrink(g, NULL, NULL));
    INVALID(fishplate_shrink(g, &(fishplate_shrink_options){.without_count = 1}, &rest));
    INVALID(fishplate_shrink(g, &(fishplate_shrink_options){.without = &size, .without_count = 1}, &rest));
    INVALID(fishplate_shrink(g, &(fishplate_shrink_options){.wait_seconds = -1}, &rest));

    /* Rank 0 goes once all have joined. Its status keeps the launcher from ending the job. */
    if (rank == 0) {
        for (uint32_t from = 1; from < size; from++) OK(fishplate_recv(g, NULL, 0, from, 0, NULL, NULL));
        _exit(0);
    }
    OK(fishplate_send(g, NULL, 0, 0, 0, NULL));
    CHECK(fishplate_barrier(g, NULL) != FISHPLATE_OK);
    ERROR_SAYS("rank 0");
    OK(fishplate_shrink(g, NULL, &rest));
    INVALID(fishplate_shrink(g, NULL, &fewer));
    OK(fishplate_leave(g));
    check_parent_ranks(rest, 1, size - 1);

    uint32_t last = size - 2;
    if (fishplate_rank(rest) == last) {
        GIVES(FISHPLATE_REFUSED, fishplate_shrink(rest, NULL, &fewer));
        ERROR_SAYS("left out");
    } else {
        fishplate_shrink_options options = {.without = &last, .without_count = 1, .wait_seconds = 50};
        OK(fishplate_shrink(rest, &options, &fewer));
        check_parent_ranks(fewer, 0, last);
        OK(fishplate_leave(fewer));
    }
    OK(fishplate_leave(rest));
}
