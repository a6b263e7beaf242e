/* Allreduces and a deadline, driven by nothing but the program's own epoll loop. */
#include "check.h"

#include <sys/epoll.h>

static fishplate_domain *domain;
static int epoll, sleeps;

static fishplate_status run_loop(fishplate_request request) {
    outcome seen = {0};
    OK(fishplate_domain_on_complete(domain, request, record, &seen));
    for (;;) {
        OK(fishplate_domain_progress(domain));
        if (seen.calls) return seen.status;
        bool may_sleep;
        OK(fishplate_domain_arm(domain, &may_sleep));
        if (!may_sleep) continue;
        int timeout_ms;
        OK(fishplate_domain_next_deadline(domain, &timeout_ms));
        struct epoll_event event;
        epoll_wait(epoll, &event, 1, timeout_ms);
        sleeps++;
    }
}

static void allreduce(fishplate_group *g, float *data, size_t count) {
    uint32_t rank = fishplate_rank(g), size = fishplate_size(g);
    for (size_t i = 0; i < count; i++) data[i] = (float)(i % 100 + rank);
    fishplate_request request;
    OK(fishplate_allreduce(g, data, data, count, FISHPLATE_F32, FISHPLATE_SUM, &request));
    OK(run_loop(request));
    for (size_t i = 0; i < count; i++) CHECK(data[i] == (float)(i % 100 * size + size * (size - 1) / 2));
}

int main(void) {
    fishplate_group *g;
    OK(fishplate_join(&g));
    domain = fishplate_group_domain(g);
    int descriptor;
    OK(fishplate_domain_descriptor(domain, &descriptor));
    epoll = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}) == 0);

    float *private = malloc(LARGE), *shared;
    OK(fishplate_alloc(g, LARGE, (void **)&shared));
    for (size_t count = 1; count <= LARGE / sizeof(float); count *= 4) {
        allreduce(g, private, count);
        allreduce(g, shared, count);
    }

    /* A receive from this rank, so that no peer's leaving can end it. */
    fishplate_request request;
    OK(fishplate_recv(g, NULL, 0, fishplate_rank(g), 0, NULL, &request));
    OK(fishplate_domain_set_deadline(domain, request, 0.05));
    GIVES(FISHPLATE_TIMED_OUT, run_loop(request));
    CHECK(sleeps > 0);
    OK(fishplate_leave(g));
    free(private);
}
