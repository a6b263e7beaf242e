#include "operations.h"

#include "link.h"

#include <string.h>

enum { WINDOW = LINK_PENDING_MAX };

/* Small whole numbers, so that a sum is exact in any order. The shift keeps a chunk that lands a
 * power of two away from its place from passing. Both loops below vectorise, which keeps them to
 * some nanoseconds at the sizes where they are timed. */
static inline int32_t pattern(uint32_t index, uint32_t stamp) {
    return (int32_t)((index + (index >> 12) + stamp) & 0xfff);
}

static inline void fill(const struct call *call, size_t count) {
    float *in = call->in;
    uint32_t stamp = call->stamp;
    int32_t rank = call->rank;
    for (uint32_t i = 0; i < (uint32_t)count; i++) in[i] = (float)(pattern(i, stamp) + rank);
}

static inline bool holds(const struct call *call, size_t count, int32_t scale, int32_t offset) {
    int wrong = 0;
    for (uint32_t i = 0; i < (uint32_t)count; i++)
        wrong |= call->out[i] != (float)(pattern(i, call->stamp) * scale + offset);
    return !wrong;
}

static void rewrite_message(const struct call *call) { fill(call, call->count); }

static void rate_rewrite(const struct call *call) {
    if (call->rank == 0) fill(call, WINDOW * call->count);
}

/* As osu_mbw_mr: a window of non-blocking messages, then an acknowledgement. */
static void rate_run(const struct call *call) {
    size_t count = call->count, bytes = count * sizeof(float);
    uint32_t acknowledgement = 0;
    if (call->rank == 0) {
        for (size_t i = 0; i < WINDOW; i++) link_start_send(call->in + i * count, bytes, 1);
        link_wait_all();
        link_recv(&acknowledgement, sizeof acknowledgement, 1);
    } else {
        for (size_t i = 0; i < WINDOW; i++) link_start_recv(call->out + i * count, bytes, 0);
        link_wait_all();
        link_send(&acknowledgement, sizeof acknowledgement, 0);
    }
}

static bool rate_is_right(const struct call *call) {
    return call->rank == 0 || holds(call, WINDOW * call->count, 1, 0);
}

static void pingpong_run(const struct call *call) {
    size_t bytes = call->count * sizeof(float);
    if (call->rank == 0) link_send(call->in, bytes, 1);
    link_recv(call->out, bytes, !call->rank);
    if (call->rank == 1) link_send(call->in, bytes, 0);
}

static bool pingpong_is_right(const struct call *call) {
    return holds(call, call->count, 1, !call->rank);
}

static void barrier_run(const struct call *call) {
    (void)call;
    link_barrier();
}

static void allreduce_run(const struct call *call) {
    link_allreduce(call->in, call->out, call->count);
}

static bool allreduce_is_right(const struct call *call) {
    return holds(call, call->count, call->ranks, call->ranks * (call->ranks - 1) / 2);
}

static const struct operation operations[] = {
    {"rate", true, WINDOW, WINDOW, rate_rewrite, rate_run, rate_is_right},
    {"pingpong", true, 1, 2, rewrite_message, pingpong_run, pingpong_is_right},
    {"barrier", false, 0, 1, NULL, barrier_run, NULL},
    {"allreduce", false, 1, 1, rewrite_message, allreduce_run, allreduce_is_right},
};

const struct operation *operation_named(const char *name) {
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        if (strcmp(operations[i].name, name) == 0) return &operations[i];
    return NULL;
}
