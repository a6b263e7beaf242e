/* A link goes down under traffic, and comes back. Both sides have the interfaces rail0 and rail1. */
#include <sched.h>

#include "harness.h"

enum { MESSAGE = MIB, WORDS = MESSAGE / 8, PATIENCE_SECONDS = 90 };

/* Side 1 gets a network namespace of its own. Slow links keep data in flight for the fault to hit. */
void make_two_hosts(int child) {
    if (side == 1) CHECK(unshare(CLONE_NEWNET) == 0);
    meet(0);
    for (int rail = 0; rail < 2 && side == 0; rail++)
        shell("ip link add rail%d type veth peer rail%d netns %d", rail, rail, child);
    meet(0);
    for (int rail = 0; rail < 2; rail++)
        shell("r=rail%d; ip link set lo up && ip address add 198.18.%d.%d/24 dev $r && ip link set $r mtu 9000 up &&"
              " tc qdisc add dev $r root tbf rate 200mbit burst 128k latency 100ms",
              rail, rail, side + 1);
    meet(0);
}

static long bytes_sent(int rail) {
    FILE *file = fopen("/proc/net/dev", "r");
    char line[512];
    long bytes = -1, found;
    for (int number; fgets(line, sizeof line, file);)
        if (sscanf(line, " rail%d: %*d %*d %*d %*d %*d %*d %*d %*d %ld", &number, &found) == 2 && number == rail)
            bytes = found;
    fclose(file);
    CHECK(bytes >= 0);
    return bytes;
}

typedef struct {
    area out, in;
    uint64_t round;
    /* An RDMA write that has landed unacknowledged is made again, with the same bytes. */
    bool lands_once;
} flow;

/* Like a kernel that watches flags, this takes words as they land. It wipes them, so one that came twice would show. */
static void receive_watching(flow *it, void *request, uint64_t seed) {
    volatile uint64_t *words = (uint64_t *)it->in.bytes;
    size_t taken = 0;
    for (bool has_ended = false; !has_ended; sched_yield()) {
        has_ended = is_done(request, NULL);
        while (taken < WORDS && words[taken] == pattern_word(seed, taken)) words[taken++] = 0;
    }
    CHECK(taken == WORDS);
    for (size_t word = 0; word < WORDS; word++) CHECK(words[word] == 0);
}

/* One message each way. Side 0 runs `command` while they are under way. */
static void run_round(flow *it, const char *command) {
    uint64_t seed = 2 * it->round++;
    fill(it->out, 0, MESSAGE, seed + side);
    uint64_t waits = gpu_waits();
    void *recv = start_recv(it->in, 0, MESSAGE, 0), *send = start_send(it->out, 0, MESSAGE, 0);
    if (command && side == 0) shell("%s", command);
    if (it->lands_once) receive_watching(it, recv, seed + 1 - side);
    else OK(await(recv, NULL)), CHECK(holds(it->in, 0, MESSAGE, seed + 1 - side));
    OK(await(send, NULL));
    CHECK(gpu_waits() == waits);
}

static void run_until_carried_by(flow *it, int rail) {
    long before = bytes_sent(rail);
    for (double start = now(); !holds_on_both(bytes_sent(rail) > before + MESSAGE / 2); run_round(it, NULL))
        CHECK(now() < start + PATIENCE_SECONDS);
}

static void fail_over(flow *it, int rail) {
    char command[64];
    int failures = logged(LOG_WARN, "its work has moved");
    run_until_carried_by(it, rail);
    sprintf(command, "ip link set rail%d down", rail);
    run_round(it, command);
    for (double start = now(); !holds_on_both(logged(LOG_WARN, "its work has moved") > failures); run_round(it, NULL))
        CHECK(now() < start + PATIENCE_SECONDS);
    run_until_carried_by(it, 1 - rail);
    sprintf(command, "ip link set rail%d up", rail);
    run_round(it, command);
    run_until_carried_by(it, rail);
}

static void survive(const int *rails, int count) {
    void *context;
    load(plugin_path, 12);
    OK(init(&context, -1));
    duplex link = open_duplex(context, 0);
    flow it = {new_area(link.send, MESSAGE), new_area(link.recv, MESSAGE), 0, properties_of(0).port == 0};
    for (int index = 0; index < count; index++) fail_over(&it, rails[index]);
    free_area(it.out);
    free_area(it.in);
    close_duplex(link);
    finalize(context);
}

void case_outage(void) { survive((int[]){1, 0}, 2); }

/* For rails that have RDMA on rail1 alone, so that GPU memory has to go through TCP meanwhile. */
void case_gpu_outage(void) {
    start_gpu();
    uses_gpu = true;
    survive((int[]){1}, 1);
    CHECK(gpu_count("bytes up") > 0 && gpu_count("bytes down") > 0);
}
