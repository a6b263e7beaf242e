/* Subgroups by colour and by list, and what becomes of handles and buffers whichever group ends first. */
#include "world.h"

/* `members` are the ranks in `g`, in the subgroup's order. */
static void check_members(fishplate_group *subgroup, const uint32_t *members, uint32_t count) {
    uint32_t seen[RANKS_MAX];
    CHECK(fishplate_size(subgroup) == count && members[fishplate_rank(subgroup)] == rank);
    OK(fishplate_allgather(subgroup, &rank, seen, 1, FISHPLATE_U32, NULL));
    CHECK(memcmp(seen, members, count * sizeof *seen) == 0);
    for (uint32_t r = 0; r < count; r++) CHECK(fishplate_hosts(subgroup)[r] == 0);
    OK(fishplate_barrier(subgroup, NULL));
    OK(fishplate_leave(subgroup));
}

static void split_by_parity_backwards(void) {
    uint32_t members[RANKS_MAX], count = 0;
    for (uint32_t r = size; r-- > 0;)
        if (r % 2 == rank % 2) members[count++] = r;
    fishplate_group *by_colour, *by_list;
    OK(fishplate_split(g, rank % 2, INT64_MIN + size - rank, &by_colour));
    OK(fishplate_subgroup(g, members, count, &by_list));
    check_members(by_colour, members, count);
    check_members(by_list, members, count);
}

static void leave_rank_0_out(void) {
    const uint32_t others[RANKS_MAX] = {1, 2, 3, 4, 5, 6, 7};
    fishplate_group *subgroups[] = {g, g, g};
    OK(fishplate_split(g, rank ? 0 : FISHPLATE_NO_COLOUR, 0, &subgroups[0]));
    OK(fishplate_subgroup(g, others, size - 1, &subgroups[1]));
    OK(fishplate_subgroup(g, rank ? others : NULL, rank ? size - 1 : 0, &subgroups[2]));
    for (size_t i = 0; i < LENGTH(subgroups); i++) {
        if (rank) check_members(subgroups[i], others, size - 1);
        else CHECK(!subgroups[i]);
    }
}

static void misuse(void) {
    fishplate_group *subgroup = NULL;
    INVALID(fishplate_split(NULL, 0, 0, &subgroup));
    INVALID(fishplate_split(g, 0, 0, NULL));
    INVALID(fishplate_subgroup(NULL, &rank, 1, &subgroup));
    INVALID(fishplate_subgroup(g, &rank, 1, NULL));
    INVALID(fishplate_subgroup(g, NULL, 1, &subgroup));
    INVALID(fishplate_subgroup(g, &size, 1, &subgroup));
    INVALID(fishplate_subgroup(g, (uint32_t[]){0, 0}, 2, &subgroup));
    CHECK(!subgroup);
}

enum { COUNT = 100000 };

static void sum_in(fishplate_group *group, uint32_t *buffer) {
    for (uint32_t i = 0; i < COUNT; i++) buffer[i] = i;
    OK(fishplate_allreduce(group, buffer, buffer, COUNT, FISHPLATE_U32, FISHPLATE_SUM, NULL));
    for (uint32_t i = 0; i < COUNT; i++) CHECK(buffer[i] == i * fishplate_size(group));
    OK(fishplate_barrier(group, NULL));
}

static uint32_t *alloc_in(fishplate_group *group) {
    void *buffer;
    OK(fishplate_alloc(group, COUNT * sizeof(uint32_t), &buffer));
    return buffer;
}

/* Each group uses the other's buffers. Then one ends, and the survivor's buffers and the domain's go on. */
static void outlive(fishplate_group *survivor, fishplate_group *leaver) {
    fishplate_domain *leavers_domain = fishplate_group_domain(leaver);
    uint32_t *survivors = alloc_in(survivor), *leavers = alloc_in(leaver), *domains;
    OK(fishplate_domain_alloc(leavers_domain, COUNT * sizeof *domains, (void **)&domains));
    sum_in(leaver, survivors);
    sum_in(survivor, leavers);
    INVALID(fishplate_free(survivor, leavers));

    uint32_t ranks = 1;
    fishplate_request pending;
    OK(fishplate_allreduce(survivor, &ranks, &ranks, 1, FISHPLATE_U32, FISHPLATE_SUM, &pending));
    OK(fishplate_leave(leaver));
    INVALID(fishplate_domain_progress(leavers_domain));
    INVALID(fishplate_failure(leaver));
    INVALID(fishplate_split(leaver, 0, 0, &leaver));
    CHECK(!fishplate_hosts(leaver));
    OK(fishplate_wait(survivor, pending));
    CHECK(ranks == size);

    sum_in(survivor, survivors);
    sum_in(survivor, domains);
    OK(fishplate_free(survivor, survivors));
    OK(fishplate_domain_free(fishplate_group_domain(survivor), domains));
}

int main(void) {
    join_world();
    misuse();
    split_by_parity_backwards();
    leave_rank_0_out();

    fishplate_group *child;
    OK(fishplate_split(g, 0, -(int64_t)rank, &child));
    outlive(g, child);
    OK(fishplate_split(g, 0, 0, &child));
    outlive(child, g);
    g = child;
    split_by_parity_backwards();
    leave_world();
}
