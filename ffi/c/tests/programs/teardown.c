/* Ends domains, groups and comms that have work pending, some of it in the library's own buffers. */
#include "check.h"

#include <arpa/inet.h>

static fishplate_group *world;

static void *cancel_later(void *connecting) {
    let_other_thread_block();
    OK(fishplate_connecting_cancel(connecting));
    return NULL;
}

static void give_up_connecting_to_a_silent_socket(void) {
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof bound;
    int silent = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(silent, (struct sockaddr *)&bound, length) == 0 && listen(silent, 8) == 0);
    CHECK(getsockname(silent, (struct sockaddr *)&bound, &length) == 0);
    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%u", ntohs(bound.sin_port));

    fishplate_domain *domain;
    fishplate_connecting *late, *unwanted;
    fishplate_send_comm *comm;
    OK(fishplate_domain_create(NULL, &domain));
    OK(fishplate_connect_to(domain, address, &late));
    OK(fishplate_connect_to(domain, address, &unwanted));
    OK(fishplate_domain_destroy(domain));
    OK(fishplate_connecting_set_deadline(late, 0.01));
    GIVES(FISHPLATE_TIMED_OUT, fishplate_connecting_wait(late, &comm));
    pthread_t thread = start_thread(cancel_later, unwanted);
    GIVES(FISHPLATE_CANCELLED, fishplate_connecting_wait(unwanted, &comm));
    pthread_join(thread, NULL);
    close(silent);
}

/* The buffer must outlast its domain's handle, and the second message may be under way when the comm ends. */
static void receive_after_the_domains_handle_has_ended(fishplate_domain *domain) {
    fishplate_listen_comm *listener;
    fishplate_listen_handle handle;
    fishplate_recv_comm *comm;
    OK(fishplate_listen(domain, &listener));
    OK(fishplate_listen_comm_handle(listener, &handle));
    share_from_rank_0(world, &handle, sizeof handle);
    OK(fishplate_accept(listener, &comm));

    char *buffer;
    outcome racing = {0}, unmatched = {0};
    fishplate_request request;
    OK(fishplate_domain_alloc(domain, 2 * LARGE, (void **)&buffer));
    OK(fishplate_recv_comm_recv(comm, buffer + LARGE, LARGE, 1, NULL, &request));
    OK(fishplate_domain_on_complete(domain, request, record, &racing));
    OK(fishplate_listen_comm_recv(listener, NULL, 0, 2, NULL, &request));
    OK(fishplate_domain_on_complete(domain, request, record, &unmatched));
    OK(fishplate_domain_destroy(domain));
    OK(fishplate_recv_comm_recv(comm, buffer, LARGE, 0, NULL, NULL));
    CHECK(buffer[0] == 'x' && buffer[LARGE - 1] == 'x');
    OK(fishplate_recv_comm_destroy(comm));
    OK(fishplate_listen_comm_destroy(listener));
    CHECK(racing.calls == 1 && unmatched.calls == 1 && unmatched.status == FISHPLATE_CANCELLED);
}

static void send_to_a_vanishing_receiver(fishplate_domain *domain) {
    fishplate_listen_handle handle;
    fishplate_connecting *connecting;
    fishplate_send_comm *comm;
    share_from_rank_0(world, &handle, sizeof handle);
    OK(fishplate_connect(domain, &handle, &connecting));
    OK(fishplate_connecting_wait(connecting, &comm));
    void *buffer;
    OK(fishplate_domain_alloc(domain, LARGE, &buffer));
    memset(buffer, 'x', LARGE);
    for (uint64_t tag = 0; tag < 2; tag++) {
        /* Either may see the receiver go before it has heard that the message arrived. */
        fishplate_status status = fishplate_send_comm_send(comm, buffer, LARGE, tag, NULL);
        CHECK(status == FISHPLATE_OK || status == FISHPLATE_CLOSED || status == FISHPLATE_PEER_FAILED);
    }
    OK(fishplate_domain_destroy(domain));
    OK(fishplate_send_comm_destroy(comm));
}

/* Rank 0 leaves with requests that rank 1 never matches. `domain` is null, or outlives the group. */
static void leave_with_requests_pending(fishplate_domain *domain) {
    fishplate_group *g;
    OK(fishplate_join_on(domain, NULL, &g));
    if (fishplate_rank(g) == 1) {
        OK(fishplate_barrier(world, NULL));
        OK(fishplate_leave(g));
        return;
    }
    char *buffer;
    fishplate_request requests[3];
    outcome seen[3] = {{0}};
    OK(fishplate_alloc(g, 3 * LARGE, (void **)&buffer));
    OK(fishplate_allreduce(g, buffer, buffer, LARGE, FISHPLATE_U8, FISHPLATE_SUM, &requests[0]));
    OK(fishplate_send(g, buffer + LARGE, LARGE, 1, 0, &requests[1]));
    OK(fishplate_recv(g, buffer + 2 * LARGE, LARGE, 1, 0, NULL, &requests[2]));
    for (int i = 0; i < 3; i++)
        OK(fishplate_domain_on_complete(fishplate_group_domain(g), requests[i], record, &seen[i]));
    OK(fishplate_leave(g));
    for (int i = 0; i < 3; i++) CHECK(seen[i].calls == 1 && seen[i].status == FISHPLATE_CANCELLED);
    OK(fishplate_barrier(world, NULL));
}

int main(void) {
    fishplate_settings settings = on_loopback();
    fishplate_domain *domain;
    OK(fishplate_join(&world));
    OK(fishplate_domain_create(&settings, &domain));
    give_up_connecting_to_a_silent_socket();
    OK(fishplate_barrier(world, NULL));
    leave_with_requests_pending(NULL);
    leave_with_requests_pending(domain);
    if (fishplate_rank(world) == 0) receive_after_the_domains_handle_has_ended(domain);
    else send_to_a_vanishing_receiver(domain);
    OK(fishplate_leave(world));
}
