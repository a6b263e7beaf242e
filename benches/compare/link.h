/* The few operations that the benchmark needs of a contender. Each file in links/ maps them on one
 * library, and link-time optimisation inlines the mapping. Any failure ends the process. */
#ifndef LINK_H
#define LINK_H

#include <stddef.h>

enum { LINK_PENDING_MAX = 64 };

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

void link_barrier(void);
void link_allreduce(const float *in, float *out, size_t count);
void link_allgather(const float *in, float *out, size_t share);
void link_reduce_scatter(const float *in, float *out, size_t share);
void link_alltoall(const float *in, float *out, size_t share);

/* Sends to the next rank of a ring, and receives from the one before. */
void link_permute(const float *in, float *out, size_t count);

/* The root is rank 0. */
void link_broadcast(float *data, size_t count);
void link_reduce(const float *in, float *out, size_t count);
void link_gather(const float *in, float *out, size_t share);
void link_scatter(const float *in, float *out, size_t share);

#endif
