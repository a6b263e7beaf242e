#include "operations.h"

#include <string.h>

enum { WINDOW = LINK_PENDING_MAX };

static inline void fill(const struct call *call, char *in, size_t count, int32_t offset) {
    struct values values = {call->stamp, 1, offset};
    if (call->element->type == LINK_F32) fill_f32(in, count, values);
    else call->element->fill(in, count, values);
}

static inline bool holds(const struct call *call, const char *out, size_t count, int32_t scale,
                         int32_t offset) {
    struct values values = {call->stamp, scale, offset};
    return call->element->type == LINK_F32 ? holds_f32(out, count, values)
                                           : call->element->holds(out, count, values);
}

static inline char *share_of(const struct call *call, char *buffer, int rank) {
    return element_at(call, buffer, (size_t)rank * call->share);
}

static inline bool holds_message(const struct call *call, size_t count, int from) {
    return holds(call, call->out, count, 1, from);
}

/* The sum over all ranks of the pattern plus the rank plus `offset`. */
static inline bool holds_sum(const struct call *call, size_t count, int32_t offset) {
    int32_t ranks = call->ranks;
    return holds(call, call->out, count, ranks, ranks * offset + ranks * (ranks - 1) / 2);
}

/* Each share is marked with its sender and its receiver, so that one in the wrong place fails. */
static inline int32_t mark(const struct call *call, int from, int to) {
    return from + to * call->ranks;
}

static inline bool holds_shares(const struct call *call, int to) {
    bool right = true;
    for (int from = 0; from < call->ranks; from++)
        right &= holds(call, share_of(call, call->out, from), call->share, 1, mark(call, from, to));
    return right;
}

static void rewrite_message(const struct call *call) {
    fill(call, call->in, call->count, call->rank);
}

static void rewrite_own_share(const struct call *call) {
    fill(call, call->in, call->share, mark(call, call->rank, 0));
}

static void rewrite_shares(const struct call *call) {
    for (int to = 0; to < call->ranks; to++)
        fill(call, share_of(call, call->in, to), call->share, mark(call, call->rank, to));
}

static void rate_rewrite(const struct call *call) {
    if (call->rank == 0) fill(call, call->in, WINDOW * call->count, 0);
}

/* As osu_mbw_mr: a window of non-blocking messages, then an acknowledgement. */
static void rate_run(const struct call *call) {
    size_t bytes = call->count * call->element->bytes;
    uint32_t acknowledgement = 0;
    if (call->rank == 0) {
        for (size_t i = 0; i < WINDOW; i++) link_start_send(call->in + i * bytes, bytes, 1);
        link_wait_all();
        link_recv(&acknowledgement, sizeof acknowledgement, 1);
    } else {
        for (size_t i = 0; i < WINDOW; i++) link_start_recv(call->out + i * bytes, bytes, 0);
        link_wait_all();
        link_send(&acknowledgement, sizeof acknowledgement, 0);
    }
}

static bool rate_is_right(const struct call *call) {
    return call->rank == 0 || holds_message(call, WINDOW * call->count, 0);
}

static void pingpong_run(const struct call *call) {
    size_t bytes = call->count * call->element->bytes;
    if (call->rank == 0) link_send(call->in, bytes, 1);
    link_recv(call->out, bytes, !call->rank);
    if (call->rank == 1) link_send(call->in, bytes, 0);
}

static bool pingpong_is_right(const struct call *call) {
    return holds_message(call, call->count, !call->rank);
}

static void barrier_run(const struct call *call) {
    (void)call;
    link_barrier();
}

static void allreduce_run(const struct call *call) {
    link_allreduce(call->in, call->out, call->count);
}

static bool allreduce_is_right(const struct call *call) { return holds_sum(call, call->count, 0); }

static void broadcast_rewrite(const struct call *call) {
    if (call->rank == 0) rewrite_message(call);
}

static void broadcast_run(const struct call *call) {
    link_broadcast(call->rank == 0 ? call->in : call->out, call->count);
}

static bool broadcast_is_right(const struct call *call) {
    return call->rank == 0 || holds_message(call, call->count, 0);
}

static void reduce_run(const struct call *call) { link_reduce(call->in, call->out, call->count); }

static bool reduce_is_right(const struct call *call) {
    return call->rank != 0 || allreduce_is_right(call);
}

static void allgather_run(const struct call *call) {
    link_allgather(call->in, call->out, call->share);
}

static bool allgather_is_right(const struct call *call) { return holds_shares(call, 0); }

/* With the usual marks, a sum over the most ranks would be too large to be exact. */
static void reduce_scatter_rewrite(const struct call *call) {
    for (int to = 0; to < call->ranks; to++)
        fill(call, share_of(call, call->in, to), call->share, call->rank + to);
}

static void reduce_scatter_run(const struct call *call) {
    link_reduce_scatter(call->in, call->out, call->share);
}

static bool reduce_scatter_is_right(const struct call *call) {
    return holds_sum(call, call->share, call->rank);
}

static void alltoall_run(const struct call *call) {
    link_alltoall(call->in, call->out, call->share);
}

static bool alltoall_is_right(const struct call *call) { return holds_shares(call, call->rank); }

static void gather_run(const struct call *call) { link_gather(call->in, call->out, call->share); }

static bool gather_is_right(const struct call *call) {
    return call->rank != 0 || holds_shares(call, 0);
}

static void scatter_rewrite(const struct call *call) {
    if (call->rank == 0) rewrite_shares(call);
}

static void scatter_run(const struct call *call) { link_scatter(call->in, call->out, call->share); }

static bool scatter_is_right(const struct call *call) {
    return holds(call, call->out, call->share, 1, mark(call, 0, call->rank));
}

static void permute_run(const struct call *call) { link_permute(call->in, call->out, call->count); }

static bool permute_is_right(const struct call *call) {
    return holds_message(call, call->count, (call->rank ? call->rank : call->ranks) - 1);
}

/* A floor, which involves no contender. */
static void memcpy_run(const struct call *call) {
    if (call->rank == 0) memcpy(call->out, call->in, call->count * call->element->bytes);
}

static bool memcpy_is_right(const struct call *call) {
    return call->rank != 0 || holds_message(call, call->count, 0);
}

static const struct operation operations[] = {
    {"memcpy", true, 1, 1, broadcast_rewrite, memcpy_run, memcpy_is_right, NEVER_IN_PLACE},
    {"rate", true, WINDOW, WINDOW, rate_rewrite, rate_run, rate_is_right, NEVER_IN_PLACE},
    {"pingpong", true, 1, 2, rewrite_message, pingpong_run, pingpong_is_right, NEVER_IN_PLACE},
    {"barrier", false, 0, 1, NULL, barrier_run, NULL, NEVER_IN_PLACE},
    {"allreduce", false, 1, 1, rewrite_message, allreduce_run, allreduce_is_right, IN_IS_OUT},
    {"broadcast", false, 1, 1, broadcast_rewrite, broadcast_run, broadcast_is_right, NEVER_IN_PLACE},
    {"reduce", false, 1, 1, rewrite_message, reduce_run, reduce_is_right, IN_IS_OUT},
    {"allgather", false, 1, 1, rewrite_own_share, allgather_run, allgather_is_right, IN_IS_OWN_SHARE},
    {"reduce_scatter", false, 1, 1, reduce_scatter_rewrite, reduce_scatter_run,
     reduce_scatter_is_right, NEVER_IN_PLACE},
    {"alltoall", false, 1, 1, rewrite_shares, alltoall_run, alltoall_is_right, IN_IS_OUT},
    {"gather", false, 1, 1, rewrite_own_share, gather_run, gather_is_right, NEVER_IN_PLACE},
    {"scatter", false, 1, 1, scatter_rewrite, scatter_run, scatter_is_right, NEVER_IN_PLACE},
    {"permute", false, 1, 1, rewrite_message, permute_run, permute_is_right, NEVER_IN_PLACE},
};

const struct operation *operation_named(const char *name) {
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        if (strcmp(operations[i].name, name) == 0) return &operations[i];
    return NULL;
}
