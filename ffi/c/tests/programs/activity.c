/* Rank 0 finds its own group, which is the only one in its network namespace, and the other rank waiting for it. */
#include "world.h"

static bool is_awaited(void) {
    fishplate_activity activity;
    fishplate_report *report;
    OK(fishplate_report_activity(&activity, &report));
    CHECK(activity.group_count == 1 && activity.groups->rank_count == 2 && activity.groups->origin == activity.groups->id);
    const fishplate_rank_activity *own = &activity.groups->ranks[0], *other = &activity.groups->ranks[1];
    CHECK(own->process == (uint32_t)getpid() && own->state == FISHPLATE_STATE_COMPUTING && !own->failure);
    CHECK(strstr(own->last_collective, "allreduce") && !own->operation && own->rail_count > 0 && *own->rails->name);
    const bool is_waiting = other->state == FISHPLATE_STATE_WAITING && strstr(other->operation, "barrier");
    if (is_waiting) CHECK(other->stalled_seconds > 0 && strstr(activity.groups->obstacle, "rank 0"));
    OK(fishplate_report_destroy(report));
    return is_waiting;
}

int main(void) {
    join_world();
    check_usable(g);
    while (rank == 0 && !is_awaited()) usleep(50000);
    OK(fishplate_barrier(g, NULL));
    leave_world();
}
