/* link.h on fishplate's C API. */
#include "../fail.h"
#include "../link.h"

#include <fishplate.h>
#include <stdlib.h>

static fishplate_group *group;
static int rank, size;
static int32_t *ring_targets;
static fishplate_request pending[LINK_PENDING_MAX];
static int pending_count;

static void must(fishplate_status status) {
    if (status != FISHPLATE_OK) FAIL("%s", fishplate_last_error());
}

void link_join(void) {
    must(fishplate_join(&group));
    rank = (int)fishplate_rank(group);
    size = (int)fishplate_size(group);
    if (!(ring_targets = calloc((size_t)size, sizeof *ring_targets))) FAIL("%s: %m", "calloc");
    for (int from = 0; from < size; from++) ring_targets[from] = (from + 1) % size;
}

void link_leave(void) {
    must(fishplate_leave(group));
    free(ring_targets);
}

int link_rank(void) { return rank; }
int link_size(void) { return size; }

void *link_alloc(size_t bytes) {
    void *buffer;
    must(fishplate_alloc(group, bytes, &buffer));
    return buffer;
}

void link_free(void *buffer) { must(fishplate_free(group, buffer)); }
void link_progress(void) { must(fishplate_progress(group)); }

void link_send(const void *in, size_t bytes, int to) {
    must(fishplate_send(group, in, bytes, (uint32_t)to, 0, NULL));
}

void link_recv(void *out, size_t bytes, int from) {
    must(fishplate_recv(group, out, bytes, (uint32_t)from, 0, NULL, NULL));
}

void link_start_send(const void *in, size_t bytes, int to) {
    must(fishplate_send(group, in, bytes, (uint32_t)to, 0, &pending[pending_count++]));
}

void link_start_recv(void *out, size_t bytes, int from) {
    must(fishplate_recv(group, out, bytes, (uint32_t)from, 0, NULL, &pending[pending_count++]));
}

void link_wait_all(void) {
    for (int i = 0; i < pending_count; i++) must(fishplate_wait(group, pending[i]));
    pending_count = 0;
}

void link_barrier(void) { must(fishplate_barrier(group, NULL)); }

void link_allreduce(const float *in, float *out, size_t count) {
    must(fishplate_allreduce(group, in, out, count, FISHPLATE_F32, FISHPLATE_SUM, NULL));
}

void link_allgather(const float *in, float *out, size_t share) {
    must(fishplate_allgather(group, in, out, share, FISHPLATE_F32, NULL));
}

void link_reduce_scatter(const float *in, float *out, size_t share) {
    must(fishplate_reduce_scatter(group, in, out, share, FISHPLATE_F32, FISHPLATE_SUM, NULL));
}

void link_alltoall(const float *in, float *out, size_t share) {
    must(fishplate_alltoall(group, in, out, share, FISHPLATE_F32, NULL));
}

void link_permute(const float *in, float *out, size_t count) {
    must(fishplate_permute(group, in, out, count, FISHPLATE_F32, ring_targets, NULL));
}

void link_broadcast(float *data, size_t count) {
    must(fishplate_broadcast(group, data, count, FISHPLATE_F32, 0, NULL));
}

void link_reduce(const float *in, float *out, size_t count) {
    must(fishplate_reduce(group, in, out, count, FISHPLATE_F32, FISHPLATE_SUM, 0, NULL));
}

void link_gather(const float *in, float *out, size_t share) {
    must(fishplate_gather(group, in, out, share, FISHPLATE_F32, 0, NULL));
}

void link_scatter(const float *in, float *out, size_t share) {
    must(fishplate_scatter(group, in, out, share, FISHPLATE_F32, 0, NULL));
}
