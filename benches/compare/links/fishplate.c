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
static fishplate_type type = FISHPLATE_F32;
static bool only_starts;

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

void link_choose(enum link_type chosen, bool starts) {
    _Static_assert(LINK_F16 == FISHPLATE_F16 && LINK_F64 == FISHPLATE_F64, "types are in one order");
    type = chosen;
    only_starts = starts;
}

static fishplate_request *request(void) { return only_starts ? &pending[pending_count++] : NULL; }

void link_barrier(void) { must(fishplate_barrier(group, request())); }

void link_allreduce(const void *in, void *out, size_t count) {
    must(fishplate_allreduce(group, in, out, count, type, FISHPLATE_SUM, request()));
}

void link_allgather(const void *in, void *out, size_t share) {
    must(fishplate_allgather(group, in, out, share, type, request()));
}

void link_reduce_scatter(const void *in, void *out, size_t share) {
    must(fishplate_reduce_scatter(group, in, out, share, type, FISHPLATE_SUM, request()));
}

void link_alltoall(const void *in, void *out, size_t share) {
    must(fishplate_alltoall(group, in, out, share, type, request()));
}

void link_permute(const void *in, void *out, size_t count) {
    must(fishplate_permute(group, in, out, count, type, ring_targets, request()));
}

void link_broadcast(void *data, size_t count) {
    must(fishplate_broadcast(group, data, count, type, 0, request()));
}

void link_reduce(const void *in, void *out, size_t count) {
    must(fishplate_reduce(group, in, out, count, type, FISHPLATE_SUM, 0, request()));
}

void link_gather(const void *in, void *out, size_t share) {
    must(fishplate_gather(group, in, out, share, type, 0, request()));
}

void link_scatter(const void *in, void *out, size_t share) {
    must(fishplate_scatter(group, in, out, share, type, 0, request()));
}
