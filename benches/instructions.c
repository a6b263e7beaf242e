/* Two ranks take turns on one thread, so that nobody spins, and callgrind counts windows of calls. */
#include <fishplate.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { WINDOW = 64, ROUNDS = 20 };

static fishplate_group *groups[2];
static fishplate_request requests[2][WINDOW];
static uint64_t words[2][WINDOW];

static void must(fishplate_status status) {
    if (status == FISHPLATE_OK) return;
    fprintf(stderr, "%s\n", fishplate_last_error());
    exit(1);
}

#define COUNT(name, times, body)              \
    do {                                      \
        CALLGRIND_ZERO_STATS;                 \
        for (int i = 0; i < times; i++) body; \
        CALLGRIND_DUMP_STATS_AT(name);        \
    } while (0)

static void join(void) {
    fishplate_unique_id id;
    fishplate_joining *joining[2];
    must(fishplate_unique_id_create(NULL, &id));
    for (uint32_t rank = 0; rank < 2; rank++)
        must(fishplate_start_join(NULL, &(fishplate_rendezvous){.id = &id, .rank = rank, .size = 2},
                                  &joining[rank]));
    for (int rank = 0; rank < 2; rank++) must(fishplate_joining_wait(joining[rank], &groups[rank]));
}

static void stream(void) {
    for (int i = 0; i < WINDOW; i++) must(fishplate_recv(groups[1], &words[1][i], 8, 0, 0, NULL, &requests[1][i]));
    for (int i = 0; i < WINDOW; i++) must(fishplate_send(groups[0], &words[0][i], 8, 1, 0, &requests[0][i]));
    for (int rank = 0; rank < 2; rank++)
        for (int i = 0; i < WINDOW; i++) must(fishplate_wait(groups[rank], requests[rank][i]));
}

static void pass(int from) {
    must(fishplate_send(groups[from], words[from], 8, !from, 0, NULL));
    must(fishplate_recv(groups[!from], words[!from], 8, from, 0, NULL, NULL));
}

static void allreduce(void) {
    must(fishplate_allreduce(groups[0], words[0], words[0], 1, FISHPLATE_U64, FISHPLATE_SUM, requests[0]));
    must(fishplate_allreduce(groups[1], words[1], words[1], 1, FISHPLATE_U64, FISHPLATE_SUM, NULL));
    must(fishplate_wait(groups[0], requests[0][0]));
}

int main(void) {
    alarm(300);
    join();
    for (int round = 0; round < ROUNDS; round++) {
        COUNT("message in a burst", 1, stream());
        COUNT("blocking message", WINDOW, pass(i % 2));
        COUNT("allreduce", WINDOW, allreduce());
    }
    for (int rank = 0; rank < 2; rank++) must(fishplate_leave(groups[rank]));
}
