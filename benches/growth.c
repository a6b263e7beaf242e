/* One kind of work, at one scale: `growth WORK COUNT`, under a launcher.
 *
 * Rank 0 prints the processor time of all ranks for one of the COUNT items, in nanoseconds, and then the memory and
 * the peers of the rank that is nearest to its budget. */
#include <fishplate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1 << 10, MIB = 1 << 20, ROUNDS = 3, CALLS = 2000, PROBES = 100 };

static fishplate_group *g;
static uint32_t rank, size;
static size_t count, callers_bytes;

static void check(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "growth: %s\n", otherwise);
    exit(1);
}

static void must(fishplate_status status) { check(status == FISHPLATE_OK, fishplate_last_error()); }

/* Resident until the end, so that it can be told from the library's memory. */
static void *buffer(size_t bytes) {
    void *memory = malloc(bytes);
    check(memory, "out of memory");
    callers_bytes += bytes;
    return memset(memory, 1, bytes);
}

static double processor_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static double sum(double value) {
    must(fishplate_allreduce(g, &value, &value, 1, FISHPLATE_F64, FISHPLATE_SUM, NULL));
    return value;
}

/* The cheapest of a few rounds, for each of `items`. */
static double cost(void (*round)(void), size_t items) {
    double least = 1e300;
    for (int i = 0; i < ROUNDS; i++) {
        must(fishplate_barrier(g, NULL));
        double start = processor_ns();
        round();
        double used = sum(processor_ns() - start);
        least = used < least ? used : least;
    }
    return least / items;
}

/* Bytes and ranks */

static uint8_t *in, *out;

static void exchange(size_t bytes, uint32_t distance) {
    fishplate_request sent;
    must(fishplate_send(g, in, bytes, (rank + distance) % size, 0, &sent));
    must(fishplate_recv(g, out, bytes, (rank + size - distance) % size, 0, NULL, NULL));
    must(fishplate_wait(g, sent));
}

static void move_bytes(void) {
    exchange(count, 1);
    must(fishplate_allreduce(g, in, out, count, FISHPLATE_U8, FISHPLATE_SUM, NULL));
    check(out[count - 1] == (uint8_t)size, "a sum is wrong");
    must(fishplate_broadcast(g, out, count, FISHPLATE_U8, 0, NULL));
    must(fishplate_alltoall(g, in, out, count / size, FISHPLATE_U8, NULL));
}

static double bytes(void) {
    in = buffer(count), out = buffer(count);
    return cost(move_bytes, count);
}

static double joining(void) {
    must(fishplate_barrier(g, NULL));
    return sum(processor_ns()) / size;
}

static void short_allreduces(void) {
    for (int i = 0; i < 10; i++) check(sum(1) == size, "a sum is wrong");
}

static double ranks(void) { return cost(short_allreduces, 10 * size); }

/* Every rank sends every other more than it may store, and only then receives. Long messages follow. */
static double flood(void) {
    enum { MESSAGES = 80, BYTES = 8 * KIB };
    in = buffer(MIB), out = buffer(MIB);
    fishplate_request *sends = buffer(size * MESSAGES * sizeof *sends);
    size_t sent = 0;
    for (uint32_t distance = 1; distance < size; distance++) exchange(8, distance);
    for (uint32_t distance = 1; distance < size; distance++)
        for (int i = 0; i < MESSAGES; i++) must(fishplate_send(g, in, BYTES, (rank + distance) % size, 1, &sends[sent++]));
    must(fishplate_barrier(g, NULL));
    for (size_t i = 0; i < sent; i++) must(fishplate_recv(g, out, BYTES, FISHPLATE_ANY_RANK, 1, NULL, NULL));
    for (size_t i = 0; i < sent; i++) must(fishplate_wait(g, sends[i]));
    must(fishplate_allreduce(g, in, out, MIB, FISHPLATE_U8, FISHPLATE_SUM, NULL));
    return 0;
}

/* Requests. Rank 0 sends to rank 1. */

static fishplate_request *requests;
static uint64_t *words;
static uint32_t source;
static bool has_tags;

static void prepare_requests(void) {
    requests = buffer(count * sizeof *requests), words = buffer(count * sizeof *words);
}

static void start_receives(void) {
    for (size_t i = 0; i < count; i++) must(fishplate_recv(g, &words[i], 8, source, has_tags ? i : 0, NULL, &requests[i]));
}

/* The last tag first, which is the worst order for a list. */
static void start_sends(void) {
    for (size_t i = 0; i < count; i++) {
        words[i] = has_tags ? count - 1 - i : i;
        must(fishplate_send(g, &words[i], 8, 1, has_tags ? words[i] : 0, &requests[i]));
    }
}

static void finish_requests(void) {
    for (size_t i = 0; i < count; i++) must(fishplate_wait(g, requests[i]));
    for (size_t i = 0; rank == 1 && i < count; i++) check(words[i] == i, "a message is wrong");
}

static void receive_first(void) {
    if (rank == 1) start_receives();
    must(fishplate_barrier(g, NULL));
    if (rank == 0) start_sends();
    finish_requests();
}

/* The last message gets past all others only once they have arrived. */
static void send_first(void) {
    if (rank == 0) start_sends();
    must(rank == 0 ? fishplate_send(g, NULL, 0, 1, count, NULL) : fishplate_recv(g, NULL, 0, 0, count, NULL, NULL));
    if (rank == 1) start_receives();
    finish_requests();
}

static double messages(void (*round)(void), bool with_tags, uint32_t from) {
    has_tags = with_tags, source = from;
    prepare_requests();
    return cost(round, count);
}

static double posted(void) { return messages(receive_first, false, 0); }
static double posted_tags(void) { return messages(receive_first, true, 0); }
static double posted_any(void) { return messages(receive_first, true, FISHPLATE_ANY_RANK); }
static double unexpected(void) { return messages(send_first, false, 0); }
static double unexpected_tags(void) { return messages(send_first, true, 0); }
static double unexpected_any(void) { return messages(send_first, true, FISHPLATE_ANY_RANK); }

static void queue_collectives(void) {
    for (size_t i = 0; i < count; i++) {
        words[i] = i;
        must(fishplate_allreduce(g, &words[i], &words[i], 1, FISHPLATE_U64, FISHPLATE_MAX, &requests[i]));
    }
    finish_requests();
}

static double collectives(void) { return messages(queue_collectives, false, 0); }

/* Buffers and groups. Each is probed while COUNT others are there. */

static void use_buffers(void) {
    for (int i = 0; i < PROBES; i++) {
        must(fishplate_alloc(g, 16 * KIB, (void **)&in));
        exchange(16 * KIB, 1);
        must(fishplate_free(g, in));
    }
}

/* Between any two live buffers lies a gap that is too small. */
static double buffers(void) {
    void **live = buffer(2 * count * sizeof *live);
    out = buffer(16 * KIB);
    for (size_t i = 0; i < 2 * count; i++) must(fishplate_alloc(g, 4 * KIB, &live[i]));
    for (size_t i = 0; i < count; i++) must(fishplate_free(g, live[2 * i]));
    return cost(use_buffers, PROBES);
}

static fishplate_group *new_group(void) {
    fishplate_group *part;
    must(fishplate_split(g, 0, 0, &part));
    must(fishplate_barrier(part, NULL));
    return part;
}

static void add_groups(size_t groups) {
    for (size_t i = 0; i < groups; i++) new_group();
}

static void make_and_free_groups(void) {
    for (int i = 0; i < PROBES; i++) must(fishplate_leave(new_group()));
}

static void keep_busy(void) {
    for (int i = 0; i < CALLS; i++) exchange(8, 1), sum(1);
}

static double busy(void) {
    in = buffer(8), out = buffer(8);
    return cost(keep_busy, CALLS);
}

static void post_in_vain(void) {
    prepare_requests();
    for (size_t i = 0; i < count; i++) must(fishplate_recv(g, &words[i], 8, !rank, 1 + i, NULL, &requests[i]));
}

static double groups(void) { return add_groups(count), cost(make_and_free_groups, PROBES); }
static double busy_among_groups(void) { return add_groups(count), busy(); }
static double busy_among_receives(void) { return post_in_vain(), busy(); }

/* What rank 0 uses in each second of a barrier that the other rank is late for. */
static double waiting(void) {
    enum { SECONDS = 2 };
    add_groups(count / 100);
    post_in_vain();
    must(fishplate_barrier(g, NULL));
    double start = processor_ns();
    if (rank == 1) sleep(SECONDS);
    must(fishplate_barrier(g, NULL));
    return (processor_ns() - start) / SECONDS;
}

/* Memory */

static double kibibytes(const char *file, const char *field) {
    char text[8192] = {0};
    FILE *stream = fopen(file, "r");
    check(stream && fread(text, 1, sizeof text - 1, stream) && strstr(text, field), file);
    fclose(stream);
    return atof(strstr(text, field) + strlen(field));
}

/* At its peak. A page that several ranks share is divided among them. */
static double own_mebibytes(void) {
    double returned = kibibytes("/proc/self/status", "VmHWM:") - kibibytes("/proc/self/status", "VmRSS:");
    return (kibibytes("/proc/self/smaps_rollup", "Pss:") + returned) / KIB - (double)callers_bytes / MIB;
}

static int peers(void) {
    int connected = 0;
    char rail[96];
    for (uint32_t other = 0; other < size; other++)
        connected += other != rank && !fishplate_rail_to(g, other, rail, sizeof rail) && rail[0];
    return connected;
}

static void report(double nanoseconds) {
    struct { double mebibytes, peers; } own = {own_mebibytes(), peers()}, all[size], *worst = all;
    must(fishplate_gather(g, &own, all, 2, FISHPLATE_F64, 0, NULL));
    must(fishplate_barrier(g, NULL));
    if (rank != 0) return;
    for (uint32_t i = 0; i < size; i++)
        if (all[i].mebibytes - all[i].peers > worst->mebibytes - worst->peers) worst = &all[i];
    printf("%g %g %g\n", nanoseconds, worst->mebibytes, worst->peers);
}

#define WORK(function) {#function, function}

static const struct { const char *name; double (*run)(void); } works[] = {
    WORK(bytes), WORK(joining), WORK(ranks), WORK(flood), WORK(posted), WORK(posted_tags), WORK(posted_any),
    WORK(unexpected), WORK(unexpected_tags), WORK(unexpected_any), WORK(collectives), WORK(buffers), WORK(groups),
    WORK(busy_among_groups), WORK(busy_among_receives), WORK(waiting),
};

int main(int argc, char **argv) {
    check(argc == 3 && (count = atol(argv[2])) > 0, "usage: growth WORK COUNT");
    for (size_t i = 0; i < sizeof works / sizeof *works; i++) {
        if (strcmp(works[i].name, argv[1])) continue;
        alarm(300);
        must(fishplate_join(&g));
        rank = fishplate_rank(g), size = fishplate_size(g);
        report(works[i].run());
        must(fishplate_leave(g));
        return 0;
    }
    check(false, "there is no such work");
}
