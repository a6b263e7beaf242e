/* Forming groups by unique id and at a root, on given and fresh domains, blocking and not. */
#include "check.h"

static fishplate_group *world;
static uint32_t rank, size;

static fishplate_unique_id fresh_id(void) {
    fishplate_settings settings = on_loopback();
    fishplate_unique_id id;
    _Static_assert(sizeof id == 128, "an id fits where NCCL's does");
    if (rank == 0) OK(fishplate_unique_id_create(&settings, &id));
    share_from_rank_0(world, &id, sizeof id);
    return id;
}

static void two_groups_share_a_domain_that_they_outlive(void) {
    fishplate_settings settings = on_loopback();
    fishplate_domain *domain;
    OK(fishplate_domain_create(&settings, &domain));
    fishplate_unique_id newer_id = fresh_id(), older_id = fresh_id();
    fishplate_rendezvous forwards = {.id = &newer_id, .rank = rank, .size = size};
    fishplate_rendezvous backwards = {.id = &older_id, .rank = size - 1 - rank, .size = size};

    fishplate_group *newer, *older;
    fishplate_joining *joining;
    OK(fishplate_start_join(domain, &backwards, &joining));
    for (bool ready = false; !ready; usleep(1000)) OK(fishplate_joining_test(joining, &ready));
    INVALID(fishplate_joining_wait(joining, NULL));
    OK(fishplate_joining_wait(joining, &older));
    INVALID(fishplate_joining_wait(joining, &older));
    INVALID(fishplate_joining_cancel(joining));
    OK(fishplate_join_on(domain, &forwards, &newer));
    CHECK(fishplate_rank(newer) == rank && fishplate_rank(older) == size - 1 - rank);

    void *buffer;
    OK(fishplate_alloc(newer, 8, &buffer));
    INVALID(fishplate_free(older, buffer));
    OK(fishplate_domain_destroy(domain));
    /* Ranks connect on first use, which comes here after the newer group's ports have closed. */
    OK(fishplate_leave(newer));
    OK(fishplate_barrier(world, NULL));
    check_usable(older);
    OK(fishplate_leave(older));
}

static void settings_in_code_beat_the_environment(void) {
    fishplate_settings settings = {.rails = "tcp:lo", .secret = "open sesame", .job = "second"};
    fishplate_domain *domain;
    fishplate_group *g;
    fishplate_rendezvous at_root = {.root = getenv("FISHPLATE_ROOT"), .rank = rank, .size = size};
    OK(fishplate_domain_create(&settings, &domain));
    OK(fishplate_join_on(domain, &at_root, &g));
    check_usable(g);
    char rail[64] = "";
    if (rank == 1) {
        OK(fishplate_recv(g, NULL, 0, 0, 0, NULL, NULL));
        OK(fishplate_rail_to(g, 0, rail, sizeof rail));
        CHECK(strncmp(rail, "tcp", 3) == 0);
    } else if (rank == 0) {
        OK(fishplate_send(g, NULL, 0, 1, 0, NULL));
    }
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_leave(g));
    OK(fishplate_domain_destroy(domain));
}

static void *cancel_later(void *joining) {
    let_other_thread_block();
    OK(fishplate_joining_cancel(joining));
    return NULL;
}

static void a_lonely_join_is_cancelled_or_times_out(void) {
    fishplate_rendezvous lonely = {.root = getenv("FISHPLATE_ROOT"), .rank = 0, .size = 2};
    fishplate_joining *joining;
    fishplate_group *g = NULL;
    bool ready;
    OK(fishplate_start_join(NULL, &lonely, &joining));
    OK(fishplate_joining_test(joining, &ready));
    pthread_t thread = start_thread(cancel_later, joining);
    GIVES(FISHPLATE_CANCELLED, fishplate_joining_wait(joining, &g));
    pthread_join(thread, NULL);

    fishplate_domain *domain;
    OK(fishplate_domain_create(&(fishplate_settings){.timeout_seconds = 0.05}, &domain));
    GIVES(FISHPLATE_TIMED_OUT, fishplate_join_on(domain, &lonely, &g));
    OK(fishplate_domain_destroy(domain));
    INVALID(fishplate_join_on(domain, &lonely, &g));
    CHECK(!ready && !g);
}

static void a_senseless_rendezvous_is_refused(void) {
    fishplate_unique_id blank = {{0}};
    const char *root = "127.0.0.1:1";
    fishplate_group *g;
    INVALID(fishplate_join_on(NULL, &((fishplate_rendezvous){.size = 1}), &g));
    INVALID(fishplate_join_on(NULL, &((fishplate_rendezvous){.id = &blank, .size = 1}), &g));
    INVALID(fishplate_join_on(NULL, &((fishplate_rendezvous){.id = &blank, .root = root, .size = 1}), &g));
    INVALID(fishplate_join_on(NULL, &((fishplate_rendezvous){.root = root, .rank = 1, .size = 1}), &g));
    INVALID(fishplate_unique_id_create(NULL, NULL));
    INVALID(fishplate_start_join(NULL, NULL, NULL));
    INVALID(fishplate_joining_test(NULL, &(bool){false}));
    INVALID(fishplate_joining_cancel(NULL));
    INVALID(fishplate_joining_wait(NULL, &g));
}

int main(void) {
    fishplate_joining *joining;
    OK(fishplate_start_join(NULL, NULL, &joining));
    OK(fishplate_joining_wait(joining, &world));
    rank = fishplate_rank(world), size = fishplate_size(world);
    two_groups_share_a_domain_that_they_outlive();
    settings_in_code_beat_the_environment();
    if (rank == 0) a_lonely_join_is_cancelled_or_times_out();
    a_senseless_rendezvous_is_refused();
    OK(fishplate_leave(world));
}
