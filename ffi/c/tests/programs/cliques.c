/* Two processes with two devices each, and a thread for each device. */
#include "world.h"

#include <stdatomic.h>

enum { DEVICES = 2, FIRST_ORDINAL = 4, ALL = 4 };

/* Process p has the devices 10 p and 10 p + 1. */
static const uint64_t everyone[ALL] = {11, 0, 10, 1};
static fishplate_clique_cache *cache;
static fishplate_clique *cliques[DEVICES];
static atomic_int ids_given;

static uint64_t global_id(uint32_t device) { return 10 * rank + device; }

/* `context` is the world, or null for a clique within this process. */
static int give_id(void *context, const uint64_t *global_ids, uint32_t count, fishplate_unique_id *id) {
    fishplate_settings settings = on_loopback();
    CHECK(!context || (count == ALL && memcmp(global_ids, everyone, sizeof everyone) == 0));
    ids_given++;
    if (!context || rank == 0) OK(fishplate_unique_id_create(&settings, id));
    return context ? fishplate_broadcast(context, id, sizeof *id, FISHPLATE_U8, 0, NULL) : 0;
}

/* Writes no id, and returns what `context` points to. */
static int give_no_id(void *context, const uint64_t *global_ids, uint32_t count, fishplate_unique_id *id) {
    (void)global_ids, (void)count, (void)id;
    return *(int *)context;
}

static fishplate_group *group_of(fishplate_clique *clique, uint32_t device) {
    fishplate_group *group;
    OK(fishplate_clique_group(clique, FIRST_ORDINAL + device, &group));
    return group;
}

static void *acquire_and_gather(void *argument) {
    uint32_t device = (uint32_t)(uintptr_t)argument;
    OK(fishplate_clique_acquire(cache, everyone, ALL, give_id, g, &cliques[device]));
    fishplate_group *group = group_of(cliques[device], device);
    uint64_t own = global_id(device), *seen;
    OK(fishplate_alloc(group, sizeof everyone, (void **)&seen));
    OK(fishplate_allgather(group, &own, seen, 1, FISHPLATE_U64, NULL));
    CHECK(memcmp(seen, everyone, sizeof everyone) == 0);
    return NULL;
}

static void all_threads_share_one_clique(void) {
    pthread_t threads[DEVICES];
    ids_given = 0;
    for (uintptr_t device = 0; device < DEVICES; device++)
        threads[device] = start_thread(acquire_and_gather, (void *)device);
    for (int device = 0; device < DEVICES; device++) pthread_join(threads[device], NULL);
    CHECK(ids_given == 1 && group_of(cliques[0], 1) == group_of(cliques[1], 1));
    OK(fishplate_clique_failure(cliques[0]));
    OK(fishplate_barrier(g, NULL));
}

static size_t live_count(void) {
    size_t count;
    OK(fishplate_clique_cache_list(cache, NULL, 0, &count));
    return count;
}

static void refuse_clique(fishplate_clique *clique) {
    INVALID(fishplate_clique_group(clique, FIRST_ORDINAL, &(fishplate_group *){NULL}));
    INVALID(fishplate_clique_ids(clique, &(const uint64_t *){NULL}, &(uint32_t){0}));
    INVALID(fishplate_clique_failure(clique));
    INVALID(fishplate_clique_abort(clique));
    INVALID(fishplate_clique_release(clique));
}

static void the_last_user_ends_the_groups(void) {
    fishplate_group *group = group_of(cliques[0], 0);
    INVALID(fishplate_leave(group));
    ERROR_SAYS("clique");
    OK(fishplate_clique_release(cliques[0]));
    refuse_clique(cliques[0]);
    CHECK(fishplate_size(group) == ALL);
    OK(fishplate_clique_release(cliques[1]));
    CHECK(fishplate_size(group) == 0 && live_count() == 0);
    OK(fishplate_barrier(g, NULL));
}

static void a_failed_callback_leaves_nothing_and_a_good_one_is_listed(void) {
    const uint64_t alone = global_id(1), *ids;
    fishplate_clique *clique = NULL, *listed[2] = {NULL, NULL};
    GIVES(FISHPLATE_CANCELLED, fishplate_clique_acquire(cache, &alone, 1, give_no_id, &(int){42}, &clique));
    ERROR_SAYS("returned 42");
    INVALID(fishplate_clique_acquire(cache, &alone, 1, give_no_id, &(int){0}, &clique));
    CHECK(!clique && live_count() == 1);

    OK(fishplate_clique_acquire(cache, &alone, 1, give_id, NULL, &clique));
    INVALID(fishplate_clique_group(clique, FIRST_ORDINAL, &(fishplate_group *){NULL}));
    size_t count;
    uint32_t length;
    OK(fishplate_clique_cache_list(cache, listed, 1, &count));
    CHECK(count == 2 && !listed[1] && group_of(listed[0], 1) == group_of(clique, 1));
    OK(fishplate_clique_release(clique));
    OK(fishplate_clique_ids(listed[0], &ids, &length));
    CHECK(length == 1 && ids[0] == alone);
    check_usable(group_of(listed[0], 1));
    OK(fishplate_clique_release(listed[0]));
    CHECK(live_count() == 1);
    OK(fishplate_barrier(g, NULL));
}

static void an_aborted_clique_is_made_again_and_outlives_the_cache(void) {
    const uint64_t alone = global_id(0);
    fishplate_clique *aborted, *fresh;
    OK(fishplate_clique_acquire(cache, &alone, 1, give_id, NULL, &aborted));
    OK(fishplate_clique_abort(aborted));
    GIVES(FISHPLATE_CANCELLED, fishplate_clique_failure(aborted));
    CHECK(live_count() == 0);
    OK(fishplate_clique_acquire(cache, &alone, 1, give_id, NULL, &fresh));
    OK(fishplate_clique_release(aborted));

    uint32_t *buffer;
    fishplate_domain *domain = fishplate_clique_cache_domain(cache, FIRST_ORDINAL);
    OK(fishplate_domain_alloc(domain, sizeof *buffer, (void **)&buffer));
    INVALID(fishplate_domain_destroy(domain));
    OK(fishplate_clique_cache_destroy(cache));
    INVALID(fishplate_domain_progress(domain));
    OK(fishplate_allgather(group_of(fresh, 0), &size, buffer, 1, FISHPLATE_U32, NULL));
    CHECK(*buffer == size);
    OK(fishplate_domain_free(fishplate_group_domain(group_of(fresh, 0)), buffer));
    OK(fishplate_clique_release(fresh));
}

static void refuse_cache(fishplate_clique_cache *refused) {
    INVALID(fishplate_clique_acquire(refused, everyone, ALL, give_id, g, &(fishplate_clique *){NULL}));
    INVALID(fishplate_clique_cache_list(refused, NULL, 0, &(size_t){0}));
    INVALID(fishplate_clique_cache_destroy(refused));
    CHECK(!fishplate_clique_cache_domain(refused, FIRST_ORDINAL));
}

static void misuse(void) {
    const fishplate_device twice[] = {{0, 0}, {0, 1}};
    fishplate_clique_cache *other = NULL;
    fishplate_clique *clique = NULL;
    INVALID(fishplate_clique_cache_create(NULL, NULL, 1, 0, &other));
    INVALID(fishplate_clique_cache_create(NULL, twice, 0, 0, &other));
    INVALID(fishplate_clique_cache_create(NULL, twice, 2, 0, &other));
    INVALID(fishplate_clique_cache_create(NULL, twice, 1, -1, &other));
    INVALID(fishplate_clique_cache_create(NULL, twice, 1, 0, NULL));
    INVALID(fishplate_clique_acquire(cache, NULL, 1, give_id, g, &clique));
    INVALID(fishplate_clique_acquire(cache, everyone, 0, give_id, g, &clique));
    INVALID(fishplate_clique_acquire(cache, &(uint64_t){99}, 1, give_id, g, &clique));
    INVALID(fishplate_clique_acquire(cache, everyone, ALL, NULL, g, &clique));
    INVALID(fishplate_clique_acquire(cache, everyone, ALL, give_id, g, NULL));
    INVALID(fishplate_clique_cache_list(cache, NULL, 1, &(size_t){0}));
    INVALID(fishplate_clique_cache_list(cache, &clique, 1, NULL));
    CHECK(!other && !clique && ids_given == 0 && !fishplate_clique_cache_domain(cache, 0));
    refuse_cache(NULL);
    refuse_clique(NULL);
}

int main(void) {
    join_world();
    CHECK(size * DEVICES == ALL);
    const fishplate_device devices[DEVICES] = {{FIRST_ORDINAL, global_id(0)}, {FIRST_ORDINAL + 1, global_id(1)}};
    fishplate_settings settings = on_loopback();
    OK(fishplate_clique_cache_create(&settings, devices, DEVICES, 30, &cache));
    misuse();
    all_threads_share_one_clique();
    a_failed_callback_leaves_nothing_and_a_good_one_is_listed();
    the_last_user_ends_the_groups();
    all_threads_share_one_clique();
    the_last_user_ends_the_groups();
    an_aborted_clique_is_made_again_and_outlives_the_cache();
    refuse_cache(cache);
    leave_world();
}
