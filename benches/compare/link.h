/* The few operations that the benchmark needs of a contender. Each file in links/ maps them on one
 * library, and link-time optimisation inlines the mapping. Any failure ends the process.
 * link_defaults.c has what a link may leave out. */
#ifndef LINK_H
#define LINK_H

#include <stdbool.h>
#include <stddef.h>

enum { LINK_PENDING_MAX = 64 };

enum link_type {
    LINK_I8, LINK_U8, LINK_I16, LINK_U16, LINK_I32, LINK_U32, LINK_I64, LINK_U64,
    LINK_F16, LINK_BF16, LINK_F32, LINK_F64,
};

void link_join(void);
void link_leave(void);
int link_rank(void);
int link_size(void);
void *link_alloc(size_t bytes);
void link_free(void *buffer);
void link_progress(void);

void link_send(const void *in, size_t bytes, int to);
void link_recv(void *out, size_t bytes, int from);

/* At most LINK_PENDING_MAX may be started before link_wait_all completes them. */
void link_start_send(const void *in, size_t bytes, int to);
void link_start_recv(void *out, size_t bytes, int from);
void link_wait_all(void);

/* Collectives block, and counts are of f32, until this says otherwise. One that only starts is
 * completed by link_wait_all. In place, `in` is `out`, or in an allgather the rank's share of it. */
void link_choose(enum link_type type, bool only_starts);

void link_barrier(void);
void link_allreduce(const void *in, void *out, size_t count);
void link_allgather(const void *in, void *out, size_t share);
void link_reduce_scatter(const void *in, void *out, size_t share);
void link_alltoall(const void *in, void *out, size_t share);

/* Sends to the next rank of a ring, and receives from the one before. */
void link_permute(const void *in, void *out, size_t count);

/* The root is rank 0. */
void link_broadcast(void *data, size_t count);
void link_reduce(const void *in, void *out, size_t count);
void link_gather(const void *in, void *out, size_t share);
void link_scatter(const void *in, void *out, size_t share);

#endif
