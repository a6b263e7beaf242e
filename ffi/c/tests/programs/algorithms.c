/* Choosing algorithms by name, and reading the plan of a broadcast. */
#include "world.h"

#define NONE FISHPLATE_NO_POSITION

static void run_each_allreduce(void) {
    char name[64], last[64];
    size_t index = 0;
    for (; OK(fishplate_algorithm_name("allreduce", index, name, sizeof name)), *name; index++) {
        if (is_tcp_only() && strcmp(name, "shared") == 0) {
            INVALID(fishplate_set_algorithm(g, "allreduce", name));
            continue;
        }
        OK(fishplate_set_algorithm(g, "allreduce", name));
        check_usable(g);
        OK(fishplate_last_algorithm(g, last, sizeof last));
        CHECK(strcmp(last, name) == 0);
    }
    CHECK(index >= 3);

    OK(fishplate_set_algorithm(g, "allreduce", "ring"));
    OK(fishplate_set_algorithm(g, "allreduce", NULL));
    check_usable(g);
    OK(fishplate_last_algorithm(g, last, sizeof last));
    CHECK(*last && strcmp(last, "ring") != 0);
}

static void misuse_names(void) {
    char name[64];
    INVALID(fishplate_set_algorithm(NULL, "allreduce", "ring"));
    INVALID(fishplate_set_algorithm(g, NULL, "ring"));
    INVALID(fishplate_set_algorithm(g, "scan", "ring"));
    ERROR_SAYS("scan");
    INVALID(fishplate_set_algorithm(g, "allreduce", "spiral"));
    ERROR_SAYS("spiral");
    INVALID(fishplate_set_algorithm(g, "permute", "ring"));
    INVALID(fishplate_last_algorithm(NULL, name, sizeof name));
    INVALID(fishplate_last_algorithm(g, name, 1));
    INVALID(fishplate_algorithm_name("scan", 0, name, sizeof name));
    INVALID(fishplate_algorithm_name("allreduce", 0, NULL, 0));
}

static void check_node(const fishplate_broadcast_plan *plan, uint32_t index, uint32_t of,
                       fishplate_tree_node expected) {
    fishplate_tree_node node;
    OK(fishplate_broadcast_plan_node(plan, index, of, &node));
    CHECK(node.position == expected.position && node.parent == expected.parent);
    CHECK(node.child_count == expected.child_count);
    CHECK(memcmp(node.children, expected.children, node.child_count * sizeof *node.children) == 0);
}

static void refuse_plan(fishplate_broadcast_plan *plan) {
    INVALID(fishplate_broadcast_plan_count(plan, &(uint32_t){0}));
    INVALID(fishplate_broadcast_plan_subdivision(plan, 0, &(fishplate_subdivision){0}));
    INVALID(fishplate_broadcast_plan_node(plan, 0, 0, &(fishplate_tree_node){0}));
    INVALID(fishplate_broadcast_plan_destroy(plan));
}

static void plan_for_uneven_hosts(void) {
    const uint32_t hosts[] = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3};
    const uint32_t leaders[] = {0, 4, 9, 14}, sizes[] = {4, 4, 4, 6, 8}, sources[] = {2, 0, 0, 1, 0};
    fishplate_broadcast_plan *plan;
    INVALID(fishplate_broadcast_plan_create(hosts, LENGTH(hosts), LENGTH(hosts), &plan));
    INVALID(fishplate_broadcast_plan_create(NULL, 1, 0, &plan));
    INVALID(fishplate_broadcast_plan_create(NULL, 0, 0, &plan));
    OK(fishplate_broadcast_plan_create(hosts, LENGTH(hosts), 9, &plan));

    uint32_t count;
    fishplate_subdivision subdivision;
    OK(fishplate_broadcast_plan_count(plan, &count));
    CHECK(count == LENGTH(sources));
    for (uint32_t i = 0; i < count; i++) {
        OK(fishplate_broadcast_plan_subdivision(plan, i, &subdivision));
        CHECK(subdivision.size == sizes[i] && subdivision.source == sources[i]);
        if (i == 0) CHECK(memcmp(subdivision.ranks, leaders, sizeof leaders) == 0);
    }
    INVALID(fishplate_broadcast_plan_subdivision(plan, count, &subdivision));
    check_node(plan, 0, 5, (fishplate_tree_node){NONE, NONE, 0, {0}});
    check_node(plan, 0, 0, (fishplate_tree_node){0, 2, 1, {3}});
    check_node(plan, 4, 15, (fishplate_tree_node){1, 0, 2, {3, 4}});
    OK(fishplate_broadcast_plan_destroy(plan));
    refuse_plan(plan);
    refuse_plan(NULL);
}

static void plan_with_the_most_children(void) {
    fishplate_broadcast_plan *plan;
    OK(fishplate_broadcast_plan_create((uint32_t[8]){0}, 8, 2, &plan));
    check_node(plan, 0, 2, (fishplate_tree_node){2, NONE, FISHPLATE_CHILDREN_MAX, {0, 1, 6, 7}});
    OK(fishplate_broadcast_plan_destroy(plan));
}

int main(void) {
    plan_for_uneven_hosts();
    plan_with_the_most_children();
    join_world();
    run_each_allreduce();
    if (rank == 0) misuse_names();

    fishplate_broadcast_plan *plan;
    fishplate_subdivision all;
    INVALID(fishplate_group_broadcast_plan(NULL, 0, &plan));
    INVALID(fishplate_group_broadcast_plan(g, size, &plan));
    OK(fishplate_group_broadcast_plan(g, 1, &plan));
    leave_world();
    OK(fishplate_broadcast_plan_subdivision(plan, 0, &all));
    CHECK(all.size == size && all.source == 1);
    OK(fishplate_broadcast_plan_destroy(plan));
}
