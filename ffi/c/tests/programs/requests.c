/* Callbacks, deadlines, cancellation and abort. */
#include "check.h"

static fishplate_group *g;
static fishplate_domain *domain;
static uint32_t peer;

enum { NEVER_SENT = 99, ROUNDS = 100 };

static struct {
    int calls;
    char byte;
    fishplate_received received;
} chain;

static void continue_chain(void *context, fishplate_status status);

static void receive_link(void) {
    fishplate_request request;
    chain.received = (fishplate_received){0, 99};
    OK(fishplate_recv(g, &chain.byte, 1, peer, 1, &chain.received, &request));
    OK(fishplate_domain_on_complete(domain, request, continue_chain, &chain));
}

static void continue_chain(void *context, fishplate_status status) {
    CHECK(context == &chain && status == (chain.calls % 2 ? FISHPLATE_TRUNCATED : FISHPLATE_OK));
    CHECK(chain.received.bytes == 1 && chain.received.from == peer && chain.byte == chain.calls);
    if (++chain.calls < ROUNDS) receive_link();
}

static void callbacks_start_further_receives(void) {
    receive_link();
    for (char round = 0; round < ROUNDS; round++) {
        char message[2] = {round, 0};
        OK(fishplate_send(g, message, 1 + (size_t)round % 2, peer, 1, NULL));
    }
    while (chain.calls < ROUNDS) OK(fishplate_progress(g));
}

/* These stand in for glibc's, in the library too. */
static _Thread_local size_t allocations;
void *__libc_malloc(size_t bytes), *__libc_calloc(size_t count, size_t bytes), *__libc_realloc(void *old, size_t bytes);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

static void callbacks_allocate_nothing(void) {
    size_t before = allocations;
    CHECK(before > 0);
    outcome seen = {0};
    for (int round = 0; round < ROUNDS; round++) {
        fishplate_request request;
        OK(fishplate_recv(g, NULL, 0, peer, 4, NULL, &request));
        OK(fishplate_domain_on_complete(domain, request, record, &seen));
        OK(fishplate_send(g, NULL, 0, peer, 4, NULL));
    }
    while (seen.calls < ROUNDS) OK(fishplate_progress(g));
    CHECK(seen.status == FISHPLATE_OK && allocations == before);
}

static void a_cancelled_request_calls_back_once(void) {
    outcome seen = {0}, second = {0};
    fishplate_received received = {7, 7};
    fishplate_request request;
    OK(fishplate_recv(g, NULL, 0, peer, NEVER_SENT, &received, &request));
    OK(fishplate_domain_on_complete(domain, request, record, &seen));
    INVALID(fishplate_domain_on_complete(domain, request, record, &second));
    INVALID(fishplate_wait(g, request));
    OK(fishplate_domain_cancel(domain, request));
    for (int i = 0; i < 10; i++) OK(fishplate_domain_progress(domain));
    CHECK(seen.calls == 1 && seen.status == FISHPLATE_CANCELLED && second.calls == 0 && received.bytes == 7);
}

static void a_deadline_names_the_peer(void) {
    fishplate_request request;
    OK(fishplate_recv(g, NULL, 0, peer, NEVER_SENT, NULL, &request));
    OK(fishplate_domain_set_deadline(domain, request, 0.01));
    GIVES(FISHPLATE_TIMED_OUT, fishplate_domain_wait(domain, request));
    ERROR_SAYS(peer ? "rank 1" : "rank 0");
}

static void *cancel_later(void *request) {
    CHECK(strcmp(fishplate_last_error(), "") == 0);
    let_other_thread_block();
    OK(fishplate_cancel(g, *(fishplate_request *)request));
    return NULL;
}

static void another_thread_cancels_a_wait(void) {
    char *data = calloc(LARGE, 1);
    fishplate_request request;
    OK(fishplate_send(g, data, LARGE, peer, 2, &request));
    pthread_t thread = start_thread(cancel_later, &request);
    GIVES(FISHPLATE_CANCELLED, fishplate_wait(g, request));
    pthread_join(thread, NULL);
    free(data);
}

static void *abort_later(void *unused) {
    let_other_thread_block();
    OK(fishplate_abort(g));
    return unused;
}

static void another_thread_aborts_a_barrier(void) {
    if (fishplate_rank(g) == 0) {
        OK(fishplate_recv(g, NULL, 0, peer, 3, NULL, NULL));
        pthread_t thread = start_thread(abort_later, NULL);
        GIVES(FISHPLATE_CANCELLED, fishplate_barrier(g, NULL));
        pthread_join(thread, NULL);
    } else {
        OK(fishplate_send(g, NULL, 0, peer, 3, NULL));
        CHECK(fishplate_recv(g, NULL, 0, peer, NEVER_SENT, NULL, NULL) != FISHPLATE_OK);
        ERROR_SAYS("rank 0");
    }
}

int main(void) {
    OK(fishplate_join(&g));
    domain = fishplate_group_domain(g);
    peer = 1 - fishplate_rank(g);
    callbacks_start_further_receives();
    callbacks_allocate_nothing();
    a_cancelled_request_calls_back_once();
    a_deadline_names_the_peer();
    another_thread_cancels_a_wait();
    check_usable(g);
    another_thread_aborts_a_barrier();
    OK(fishplate_leave(g));
    CHECK(chain.calls == ROUNDS);
}
