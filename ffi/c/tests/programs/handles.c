/* Makes a stale handle of each type, for the calls that ../surface writes from the header. */
#include "check.h"

static struct {
    fishplate_broadcast_plan *fishplate_broadcast_plan;
    fishplate_clique *fishplate_clique;
    fishplate_clique_cache *fishplate_clique_cache;
    fishplate_connecting *fishplate_connecting;
    fishplate_domain *fishplate_domain;
    fishplate_group *fishplate_group;
    fishplate_joining *fishplate_joining;
    fishplate_listen_comm *fishplate_listen_comm;
    fishplate_pool *fishplate_pool;
    fishplate_recv_comm *fishplate_recv_comm;
    fishplate_reducer *fishplate_reducer;
    fishplate_region *fishplate_region;
    fishplate_registration *fishplate_registration;
    fishplate_remote *fishplate_remote;
    fishplate_report *fishplate_report;
    fishplate_send_comm *fishplate_send_comm;
} stale, live;

static fishplate_listen_handle handle;
static fishplate_region_key key;
static const char zeros[1024];
static _Alignas(16) char output[sizeof zeros];

static void *scratch(void) { return output; }

/* A function that is never called, or the number 0. */
#define SOME(type) _Generic((type)0, uint32_t: 0, uint64_t: 0, default: (type)(uintptr_t)abort)

#define REFUSED(call, text)                                                                                            \
    INVALID(call);                                                                                                     \
    check_at(strstr(fishplate_last_error(), text) && memcmp(output, zeros, sizeof zeros) == 0,                         \
             #call " must say that it " text ", and write nothing", __FILE__, __LINE__)

static int make_id(void *settings, const uint64_t *ids, uint32_t size, fishplate_unique_id *id) {
    (void)ids, (void)size;
    return fishplate_unique_id_create(settings, id);
}

static void make_stale_handles(void) {
    fishplate_settings settings = on_loopback();
    fishplate_survey survey;
    OK(fishplate_domain_create(&settings, &stale.fishplate_domain));
    fishplate_domain *domain = stale.fishplate_domain;
    OK(fishplate_start_join(domain, NULL, &stale.fishplate_joining));
    OK(fishplate_joining_wait(stale.fishplate_joining, &stale.fishplate_group));
    OK(fishplate_group_broadcast_plan(stale.fishplate_group, 0, &stale.fishplate_broadcast_plan));
    OK(fishplate_listen(domain, &stale.fishplate_listen_comm));
    OK(fishplate_listen_comm_handle(stale.fishplate_listen_comm, &handle));
    OK(fishplate_connect(domain, &handle, &stale.fishplate_connecting));
    OK(fishplate_connecting_wait(stale.fishplate_connecting, &stale.fishplate_send_comm));
    OK(fishplate_accept(stale.fishplate_listen_comm, &stale.fishplate_recv_comm));
    OK(fishplate_domain_register(domain, output, sizeof output, &stale.fishplate_registration));
    OK(fishplate_domain_expose(domain, output, sizeof output, &key, &stale.fishplate_region));
    OK(fishplate_group_remote(stale.fishplate_group, 0, &key, &stale.fishplate_remote));
    OK(fishplate_pool_create(domain, 1, 1, NULL, &stale.fishplate_pool));
    OK(fishplate_reducer_create(1, 1, SOME(fishplate_combine), NULL, &stale.fishplate_reducer));
    OK(fishplate_report_survey(&settings, &survey, &stale.fishplate_report));
    OK(fishplate_clique_cache_create(&settings, &(fishplate_device){0, 0}, 1, 0, &stale.fishplate_clique_cache));
    OK(fishplate_clique_acquire(stale.fishplate_clique_cache, &(uint64_t){0}, 1, make_id, &settings,
                                &stale.fishplate_clique));

    OK(fishplate_domain_destroy(domain));
    OK(fishplate_leave(stale.fishplate_group));
    OK(fishplate_broadcast_plan_destroy(stale.fishplate_broadcast_plan));
    OK(fishplate_listen_comm_destroy(stale.fishplate_listen_comm));
    OK(fishplate_send_comm_destroy(stale.fishplate_send_comm));
    OK(fishplate_recv_comm_destroy(stale.fishplate_recv_comm));
    OK(fishplate_deregister(stale.fishplate_registration));
    OK(fishplate_withdraw(stale.fishplate_region));
    OK(fishplate_remote_destroy(stale.fishplate_remote));
    OK(fishplate_pool_destroy(stale.fishplate_pool));
    OK(fishplate_reducer_destroy(stale.fishplate_reducer));
    OK(fishplate_report_destroy(stale.fishplate_report));
    OK(fishplate_clique_cache_destroy(stale.fishplate_clique_cache));
    OK(fishplate_clique_release(stale.fishplate_clique));
}

/* The first request of each domain would otherwise have the same number. */
static void pass_a_request_to_another_domain(void) {
    fishplate_group *groups[2];
    fishplate_request requests[2];
    for (int i = 0; i < 2; i++) {
        OK(fishplate_join(&groups[i]));
        OK(fishplate_recv(groups[i], NULL, 0, 0, 0, NULL, &requests[i]));
    }
    INVALID(fishplate_cancel(groups[0], requests[1]));
    INVALID(fishplate_wait(groups[1], requests[0]));
    for (int i = 0; i < 2; i++) OK(fishplate_leave(groups[i]));
}

static void *abort_until_left(void *g) {
    while (fishplate_abort(g) == FISHPLATE_OK) INVALID(fishplate_cancel(g, 0));
    ERROR_SAYS("stale");
    return NULL;
}

static void abort_while_leaving(void) {
    for (int round = 0; round < 10; round++) {
        fishplate_group *g;
        OK(fishplate_join(&g));
        pthread_t watchdog = start_thread(abort_until_left, g);
        while (fishplate_failure(g) == FISHPLATE_OK) sched_yield();
        OK(fishplate_leave(g));
        pthread_join(watchdog, NULL);
    }
}

int main(void) {
    make_stale_handles();
    OK(fishplate_join(&live.fishplate_group));
    OK(fishplate_reducer_create(1, 1, SOME(fishplate_combine), NULL, &live.fishplate_reducer));
#include "calls.inc"
    check_usable(live.fishplate_group);
    OK(fishplate_reducer_destroy(live.fishplate_reducer));
    OK(fishplate_leave(live.fishplate_group));
    pass_a_request_to_another_domain();
    abort_while_leaving();
}
