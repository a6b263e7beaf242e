/* Null, stale and senseless arguments are errors, write no output, and leave the group usable. */
#include "check.h"

#include <math.h>

/* Each of these is given a null handle, and then a stale one. */

static void refuse_group(fishplate_group *g) {
    void *buffer = NULL;
    bool done = false;
    char name[64] = "";
    CHECK(fishplate_rank(g) == UINT32_MAX && fishplate_size(g) == 0 && !fishplate_group_domain(g));
    INVALID(fishplate_alloc(g, 8, &buffer));
    INVALID(fishplate_free(g, NULL));
    INVALID(fishplate_progress(g));
    INVALID(fishplate_test(g, 1, &done));
    INVALID(fishplate_cancel(g, 1));
    INVALID(fishplate_rail_to(g, 0, name, sizeof name));
    INVALID(fishplate_abort(g));
    INVALID(fishplate_leave(g));
    CHECK(!buffer && !done && !*name);
}

static void refuse_domain(fishplate_domain *domain) {
    void *buffer = NULL;
    bool flag = false;
    int number = 7;
    fishplate_registration *registration = NULL;
    fishplate_listen_comm *listener = NULL;
    fishplate_connecting *connecting = NULL;
    INVALID(fishplate_domain_alloc(domain, 8, &buffer));
    INVALID(fishplate_domain_free(domain, NULL));
    INVALID(fishplate_domain_register(domain, &number, sizeof number, &registration));
    INVALID(fishplate_domain_progress(domain));
    INVALID(fishplate_domain_test(domain, 1, &flag));
    INVALID(fishplate_domain_wait(domain, 1));
    INVALID(fishplate_domain_cancel(domain, 1));
    INVALID(fishplate_domain_set_deadline(domain, 1, 1));
    INVALID(fishplate_domain_on_complete(domain, 1, record, NULL));
    INVALID(fishplate_domain_descriptor(domain, &number));
    INVALID(fishplate_domain_arm(domain, &flag));
    INVALID(fishplate_domain_next_deadline(domain, &number));
    INVALID(fishplate_listen(domain, &listener));
    INVALID(fishplate_listen_at(domain, "127.0.0.1:0", &listener));
    INVALID(fishplate_connect_to(domain, getenv("FISHPLATE_ROOT"), &connecting));
    INVALID(fishplate_domain_destroy(domain));
    CHECK(!buffer && !flag && number == 7 && !registration && !listener && !connecting);
}

static void refuse_comms(fishplate_listen_comm *listener, fishplate_connecting *connecting,
                         fishplate_send_comm *sender, fishplate_recv_comm *receiver) {
    fishplate_listen_handle handle;
    fishplate_send_comm *new_sender = NULL;
    fishplate_recv_comm *new_receiver = NULL;
    uint16_t port;
    uint32_t id;
    bool ready;
    char name[64];
    INVALID(fishplate_listen_comm_handle(listener, &handle));
    INVALID(fishplate_listen_comm_port(listener, &port));
    INVALID(fishplate_accept(listener, &new_receiver));
    INVALID(fishplate_try_accept(listener, &new_receiver));
    INVALID(fishplate_listen_comm_recv(listener, NULL, 0, 0, NULL, NULL));
    INVALID(fishplate_listen_comm_close(listener));
    INVALID(fishplate_listen_comm_destroy(listener));
    INVALID(fishplate_connecting_test(connecting, &ready));
    INVALID(fishplate_connecting_set_deadline(connecting, 1));
    INVALID(fishplate_connecting_cancel(connecting));
    INVALID(fishplate_connecting_wait(connecting, &new_sender));
    INVALID(fishplate_send_comm_send(sender, NULL, 0, 0, NULL));
    INVALID(fishplate_send_comm_replies(sender, &new_receiver));
    INVALID(fishplate_send_comm_rail(sender, name, sizeof name));
    INVALID(fishplate_send_comm_close(sender));
    INVALID(fishplate_send_comm_destroy(sender));
    INVALID(fishplate_recv_comm_recv(receiver, NULL, 0, 0, NULL, NULL));
    INVALID(fishplate_recv_comm_replies(receiver, &new_sender));
    INVALID(fishplate_recv_comm_id(receiver, &id));
    INVALID(fishplate_recv_comm_rail(receiver, name, sizeof name));
    INVALID(fishplate_recv_comm_close(receiver));
    INVALID(fishplate_recv_comm_destroy(receiver));
    CHECK(!new_sender && !new_receiver);
}

static void refuse_request(fishplate_group *g, fishplate_request request) {
    fishplate_domain *domain = fishplate_group_domain(g);
    bool done;
    INVALID(fishplate_wait(g, request));
    INVALID(fishplate_test(g, request, &done));
    INVALID(fishplate_cancel(g, request));
    INVALID(fishplate_domain_set_deadline(domain, request, 1));
    INVALID(fishplate_domain_on_complete(domain, request, record, NULL));
}

static void misuse_requests(fishplate_group *g) {
    fishplate_domain *domain = fishplate_group_domain(g);
    fishplate_request consumed, successor;
    OK(fishplate_barrier(g, &consumed));
    OK(fishplate_wait(g, consumed));
    OK(fishplate_barrier(g, &successor));
    refuse_request(g, consumed);
    refuse_request(g, 0);
    refuse_request(g, UINT64_MAX);
    INVALID(fishplate_test(g, successor, NULL));
    INVALID(fishplate_domain_on_complete(domain, successor, NULL, NULL));
    INVALID(fishplate_domain_set_deadline(domain, successor, -1));
    INVALID(fishplate_domain_set_deadline(domain, successor, NAN));
    OK(fishplate_domain_set_deadline(domain, successor, INFINITY));
    OK(fishplate_wait(g, successor));
}

static void misuse_group(fishplate_group *g) {
    float data[4] = {0};
    fishplate_request request = 0;
    char name[64];
    void *buffer;
    INVALID(fishplate_send(g, data, 4, 2, 0, &request));
    ERROR_SAYS("rank 2");
    INVALID(fishplate_send(g, NULL, 4, 0, 0, &request));
    INVALID(fishplate_send(g, data, SIZE_MAX, 0, 0, &request));
    INVALID(fishplate_recv(g, data, 4, 2, 0, NULL, &request));
    INVALID(fishplate_recv(g, NULL, 4, 0, 0, NULL, &request));
    INVALID(fishplate_allreduce(g, data, data, 4, FISHPLATE_F64 + 1, FISHPLATE_SUM, &request));
    INVALID(fishplate_allreduce(g, data, data, 4, FISHPLATE_F32, (fishplate_op)-1, &request));
    INVALID(fishplate_allreduce(g, data, data, 4, FISHPLATE_F32, FISHPLATE_BIT_XOR, &request));
    INVALID(fishplate_allreduce(g, data, data + 1, 3, FISHPLATE_F32, FISHPLATE_SUM, &request));
    INVALID(fishplate_allreduce(g, data, NULL, 4, FISHPLATE_F32, FISHPLATE_SUM, &request));
    INVALID(fishplate_allreduce(g, data, data, SIZE_MAX, FISHPLATE_F32, FISHPLATE_SUM, &request));
    CHECK(request == 0);
    INVALID(fishplate_rail_to(g, 2, name, sizeof name));
    INVALID(fishplate_rail_to(g, 0, name, 0));
    INVALID(fishplate_rail_to(g, 0, NULL, 64));
    INVALID(fishplate_domain_destroy(fishplate_group_domain(g)));

    INVALID(fishplate_alloc(g, 8, NULL));
    fishplate_status status = fishplate_alloc(g, SIZE_MAX, &buffer);
    CHECK(status == FISHPLATE_INVALID_ARGUMENT || status == FISHPLATE_SYSTEM);
    OK(fishplate_alloc(g, 0, &buffer));
    OK(fishplate_free(g, buffer));
    INVALID(fishplate_free(g, buffer));
    INVALID(fishplate_free(g, data));
    OK(fishplate_free(g, NULL));
}

static void misuse_comms(void) {
    fishplate_domain *domain = NULL;
    INVALID(fishplate_domain_create(&(fishplate_settings){.rails = "udp"}, &domain));
    ERROR_SAYS("udp");
    INVALID(fishplate_domain_create(&(fishplate_settings){.timeout_seconds = -1}, &domain));
    INVALID(fishplate_domain_create(&(fishplate_settings){.job = "\xff"}, &domain));
    INVALID(fishplate_domain_create(NULL, NULL));
    CHECK(!domain);
    fishplate_settings settings = on_loopback();
    OK(fishplate_domain_create(&settings, &domain));

    fishplate_listen_handle handle = {{0}};
    fishplate_listen_comm *listener;
    fishplate_connecting *connecting;
    fishplate_send_comm *sender;
    fishplate_recv_comm *receiver;
    INVALID(fishplate_listen_at(domain, NULL, &listener));
    INVALID(fishplate_connect_to(domain, NULL, &connecting));
    INVALID(fishplate_connect(domain, NULL, &connecting));
    INVALID(fishplate_connect(domain, &handle, &connecting));
    OK(fishplate_listen(domain, &listener));
    OK(fishplate_listen_comm_handle(listener, &handle));
    OK(fishplate_connect(domain, &handle, &connecting));
    INVALID(fishplate_connecting_wait(connecting, NULL));
    OK(fishplate_connecting_wait(connecting, &sender));
    INVALID(fishplate_accept(listener, NULL));
    INVALID(fishplate_try_accept(listener, NULL));
    OK(fishplate_accept(listener, &receiver));

    OK(fishplate_send_comm_destroy(sender));
    OK(fishplate_recv_comm_destroy(receiver));
    OK(fishplate_listen_comm_destroy(listener));
    refuse_comms(listener, connecting, sender, receiver);

    /* Enough handles for their addresses to come round again. */
    for (int i = 0; i < 3000; i++) {
        fishplate_registration *registration;
        OK(fishplate_domain_register(domain, NULL, 0, &registration));
        OK(fishplate_deregister(registration));
        INVALID(fishplate_deregister(registration));
    }
    OK(fishplate_domain_destroy(domain));
    refuse_domain(domain);
}

int main(void) {
    refuse_group(NULL);
    refuse_domain(NULL);
    refuse_comms(NULL, NULL, NULL, NULL);
    INVALID(fishplate_join(NULL));
    INVALID(fishplate_deregister(NULL));
    INVALID(fishplate_send(NULL, NULL, 0, 0, 0, NULL));
    INVALID(fishplate_recv(NULL, NULL, 0, 0, 0, NULL, NULL));
    INVALID(fishplate_wait(NULL, 1));
    INVALID(fishplate_barrier(NULL, NULL));
    INVALID(fishplate_allreduce(NULL, NULL, NULL, 0, FISHPLATE_U8, FISHPLATE_SUM, NULL));
    ERROR_SAYS("`g` is null");

    fishplate_group *g;
    OK(fishplate_join(&g));
    fishplate_domain *groups_domain = fishplate_group_domain(g);
    /* On one rank only, so that a refused collective that still counted would put the ranks out of step. */
    if (fishplate_rank(g) == 0) misuse_group(g);
    misuse_requests(g);
    misuse_comms();
    check_usable(g);
    OK(fishplate_leave(g));
    refuse_group(g);
    refuse_domain(groups_domain);
    ERROR_SAYS("stale");
}
