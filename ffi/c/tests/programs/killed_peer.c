/* Sends to a killed peer with default signal handling. It forks that peer, since a launcher would end the job. */
#include "check.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

typedef struct {
    void (*handlers[NSIG])(int);
    bool is_blocked[NSIG];
} signal_state;

static void read_signal_state(signal_state *state) {
    sigset_t mask;
    memset(state, 0, sizeof *state);
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0) state->handlers[number] = action.sa_handler;
        state->is_blocked[number] = sigismember(&mask, number) == 1;
    }
}

int main(void) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    signal_state before, after;
    read_signal_state(&before);

    int ends[2];
    CHECK(pipe(ends) == 0);
    pid_t peer = fork();
    CHECK(peer >= 0);
    fishplate_settings settings = on_loopback();
    fishplate_unique_id id;
    if (peer) {
        OK(fishplate_unique_id_create(&settings, &id));
        CHECK(write(ends[1], &id, sizeof id) == sizeof id);
    } else {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        CHECK(read(ends[0], &id, sizeof id) == sizeof id);
    }
    fishplate_domain *domain;
    fishplate_group *g;
    fishplate_rendezvous rendezvous = {.id = &id, .rank = peer ? 0 : 1, .size = 2};
    OK(fishplate_domain_create(&settings, &domain));
    OK(fishplate_join_on(domain, &rendezvous, &g));
    if (!peer) {
        OK(fishplate_send(g, NULL, 0, 0, 0, NULL));
        for (;;) pause();
    }
    OK(fishplate_recv(g, NULL, 0, 1, 0, NULL, NULL));
    CHECK(kill(peer, SIGKILL) == 0 && waitpid(peer, NULL, 0) == peer);

    /* Short sends succeed until the news arrives, or their credit runs out. */
    char *data = calloc(LARGE, 1);
    fishplate_status status = FISHPLATE_OK;
    for (int i = 0; i < 100000 && status == FISHPLATE_OK; i++) status = fishplate_send(g, data, 1000, 1, 0, NULL);
    GIVES(FISHPLATE_PEER_FAILED, status);
    ERROR_SAYS("rank 1");
    GIVES(FISHPLATE_PEER_FAILED, fishplate_send(g, data, LARGE, 1, 0, NULL));
    OK(fishplate_leave(g));
    OK(fishplate_domain_destroy(domain));
    free(data);

    read_signal_state(&after);
    CHECK(memcmp(before.handlers, after.handlers, sizeof before.handlers) == 0);
    CHECK(memcmp(before.is_blocked, after.is_blocked, sizeof before.is_blocked) == 0);
}
