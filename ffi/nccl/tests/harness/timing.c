/* Times any plugin that has version 11, in the pattern of a ring of two ranks: on each channel, both send at once. */
#include <sched.h>

#include "harness.h"

enum { CHANNELS = 2, STEPS = 4, SLOT = MIB, BATCHES = 7 };

typedef struct {
    area out, in;
    void *sends[STEPS], *recvs[STEPS];
    int posted, received, sent, confirmed;
} channel;

/* Returns whether anything moved. A step is sent once the one `depth` before it has arrived. */
static bool advance(channel *it, size_t size, int steps, int depth) {
    int before = it->posted + it->received + it->sent + it->confirmed;
    if (it->posted < steps && it->posted < it->received + STEPS)
        it->posted += !!(it->recvs[it->posted % STEPS] = start_recv(it->in, it->posted % STEPS * SLOT, SLOT, 0));
    if (it->sent < steps && it->sent < it->confirmed + STEPS && it->sent < it->received + depth) {
        *(int *)(it->out.at + it->sent % STEPS * SLOT) = it->sent;
        it->sent += !!(it->sends[it->sent % STEPS] = start_send(it->out, it->sent % STEPS * SLOT, size, 0));
    }
    if (it->confirmed < it->sent) it->confirmed += is_done(it->sends[it->confirmed % STEPS], NULL);
    if (it->received < it->posted && is_done(it->recvs[it->received % STEPS], NULL)) {
        CHECK(*(int *)(it->in.at + it->received % STEPS * SLOT) == it->received);
        it->received++;
    }
    return before != it->posted + it->received + it->sent + it->confirmed;
}

static double seconds_a_step(channel *all, size_t size, int depth) {
    int steps = size <= 16 * KIB ? 2000 : 64 * MIB / size;
    for (channel *it = all; it < all + CHANNELS; it++) it->posted = it->received = it->sent = it->confirmed = 0;
    double start = now();
    for (bool is_over = false; !is_over;) {
        bool has_moved = false;
        is_over = true;
        for (channel *it = all; it < all + CHANNELS; it++) {
            has_moved |= advance(it, size, steps, depth);
            is_over &= it->received == steps && it->confirmed == steps;
        }
        if (!has_moved) sched_yield();
    }
    return (now() - start) / steps;
}

static int compare(const void *first, const void *second) {
    return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

static double median(channel *all, size_t size, int depth) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) times[batch] = seconds_a_step(all, size, depth);
    qsort(times, BATCHES, sizeof *times, compare);
    return times[BATCHES / 2];
}

void case_timing(void) {
    static const size_t sizes[] = {16, KIB, 16 * KIB, 128 * KIB, 512 * KIB, MIB};
    void *context;
    channel all[CHANNELS];
    load(plugin_path, 11);
    OK(init(&context, -1));
    for (channel *it = all; it < all + CHANNELS; it++) {
        duplex link = open_duplex(context, 0);
        *it = (channel){.out = new_area(link.send, STEPS * SLOT), .in = new_area(link.recv, STEPS * SLOT)};
        fill(it->out, 0, it->out.size, side);
    }
    if (side == 0) {
        printf("%s on %s, %d channels\n", net->name, properties_of(0).name, CHANNELS);
        printf("%10s %18s %26s\n", "bytes", "us a lone step", "GB/s each way, pipelined");
    }
    for (int index = 0; index < COUNT(sizes); index++) {
        double lone = median(all, sizes[index], 1), pipelined = median(all, sizes[index], STEPS);
        if (side == 0)
            printf("%10zu %18.2f %26.3f\n", sizes[index], lone * 1e6, CHANNELS * sizes[index] / pipelined * 1e-9);
    }
    meet(0);
    for (channel *it = all; it < all + CHANNELS; it++) {
        free_area(it->out);
        free_area(it->in);
        close_duplex((duplex){it->out.comm, it->in.comm});
    }
    finalize(context);
}
