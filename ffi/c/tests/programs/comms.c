/* A server and two clients on domains of their own. The group only carries the address to them. */
#include "check.h"

enum { HELLO, BULK, REPLY, NEVER_SENT };

static fishplate_group *g;
static fishplate_domain *domain;
static struct {
    fishplate_listen_handle handle;
    char text[32];
} address;

static void *close_later(void *listener) {
    let_other_thread_block();
    OK(fishplate_listen_comm_close(listener));
    return NULL;
}

static void serve_client(fishplate_recv_comm *comm, uint32_t client) {
    char rail[64], *bulk;
    OK(fishplate_recv_comm_rail(comm, rail, sizeof rail));
    check_rail(rail);
    OK(fishplate_domain_alloc(domain, LARGE, (void **)&bulk));
    fishplate_request request;
    fishplate_received received;
    OK(fishplate_recv_comm_recv(comm, bulk, LARGE, BULK, &received, &request));
    for (bool done = false; !done;) OK(fishplate_domain_test(domain, request, &done));
    CHECK(received.bytes == LARGE);
    for (size_t i = 0; i < LARGE; i++) CHECK(bulk[i] == (char)client);
    OK(fishplate_domain_free(domain, bulk));

    fishplate_send_comm *replies;
    OK(fishplate_recv_comm_replies(comm, &replies));
    OK(fishplate_send_comm_send(replies, "thanks", 7, REPLY, NULL));
    OK(fishplate_send_comm_destroy(replies));
    GIVES(FISHPLATE_CLOSED, fishplate_recv_comm_recv(comm, NULL, 0, NEVER_SENT, NULL, NULL));
    OK(fishplate_recv_comm_close(comm));
    OK(fishplate_recv_comm_destroy(comm));
}

static void serve(void) {
    fishplate_listen_comm *listener;
    fishplate_recv_comm *comms[2], *extra;
    uint16_t port;
    OK(fishplate_listen_at(domain, "127.0.0.1:0", &listener));
    OK(fishplate_listen_comm_handle(listener, &address.handle));
    OK(fishplate_listen_comm_port(listener, &port));
    snprintf(address.text, sizeof address.text, "127.0.0.1:%u", port);
    OK(fishplate_try_accept(listener, &comms[1]));
    CHECK(!comms[1]);
    share_from_rank_0(g, &address, sizeof address);
    OK(fishplate_accept(listener, &comms[0]));
    while (!comms[1]) OK(fishplate_try_accept(listener, &comms[1]));

    uint32_t first_id, clients[2];
    OK(fishplate_recv_comm_id(comms[0], &first_id));
    for (int i = 0; i < 2; i++) {
        uint32_t client;
        fishplate_received received;
        OK(fishplate_listen_comm_recv(listener, &client, sizeof client, HELLO, &received, NULL));
        clients[received.from != first_id] = client;
    }

    pthread_t thread = start_thread(close_later, listener);
    GIVES(FISHPLATE_CANCELLED, fishplate_accept(listener, &extra));
    pthread_join(thread, NULL);
    OK(fishplate_listen_comm_destroy(listener));
    for (int i = 0; i < 2; i++) serve_client(comms[i], clients[i]);
}

static void be_refused_for_another_secret(void) {
    fishplate_settings settings = on_loopback();
    settings.secret = "another";
    fishplate_domain *stranger;
    fishplate_connecting *connecting;
    fishplate_send_comm *comm = NULL;
    OK(fishplate_domain_create(&settings, &stranger));
    OK(fishplate_connect_to(stranger, address.text, &connecting));
    GIVES(FISHPLATE_REFUSED, fishplate_connecting_wait(connecting, &comm));
    CHECK(!comm);
    OK(fishplate_domain_destroy(stranger));
}

static void be_client(uint32_t rank) {
    share_from_rank_0(g, &address, sizeof address);
    be_refused_for_another_secret();
    fishplate_connecting *connecting;
    fishplate_send_comm *comm;
    OK(rank == 1 ? fishplate_connect(domain, &address.handle, &connecting)
                 : fishplate_connect_to(domain, address.text, &connecting));
    for (bool ready = false; !ready;) OK(fishplate_connecting_test(connecting, &ready));
    OK(fishplate_connecting_wait(connecting, &comm));
    char rail[64], reply[7], *bulk = memset(malloc(LARGE), (int)rank, LARGE);
    OK(fishplate_send_comm_rail(comm, rail, sizeof rail));
    check_rail(rail);
    OK(fishplate_send_comm_send(comm, &rank, sizeof rank, HELLO, NULL));

    fishplate_registration *registration;
    fishplate_request request;
    OK(fishplate_domain_register(domain, bulk, LARGE, &registration));
    OK(fishplate_send_comm_send(comm, bulk, LARGE, BULK, &request));
    OK(fishplate_domain_wait(domain, request));
    OK(fishplate_deregister(registration));
    free(bulk);

    fishplate_recv_comm *replies;
    OK(fishplate_send_comm_replies(comm, &replies));
    OK(fishplate_recv_comm_recv(replies, reply, sizeof reply, REPLY, NULL, NULL));
    CHECK(strcmp(reply, "thanks") == 0);
    OK(fishplate_recv_comm_recv(replies, NULL, 0, NEVER_SENT, NULL, &request));
    OK(fishplate_send_comm_close(comm));
    GIVES(FISHPLATE_CANCELLED, fishplate_domain_wait(domain, request));
    OK(fishplate_recv_comm_destroy(replies));
    OK(fishplate_send_comm_destroy(comm));
}

int main(void) {
    fishplate_settings settings = on_loopback();
    OK(fishplate_join(&g));
    OK(fishplate_domain_create(&settings, &domain));
    if (fishplate_rank(g) == 0) serve();
    else be_client(fishplate_rank(g));
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_domain_destroy(domain));
    OK(fishplate_leave(g));
}
