/* The launcher's group, for the programs that test collectives. */
#ifndef WORLD_H
#define WORLD_H

#include "check.h"

enum { RANKS_MAX = 8 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static fishplate_group *g;
static uint32_t rank, size;

static inline void join_world(void) {
    OK(fishplate_join(&g));
    rank = fishplate_rank(g), size = fishplate_size(g);
    CHECK(size <= RANKS_MAX);
}

static inline void leave_world(void) {
    check_usable(g);
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_leave(g));
}

#endif
