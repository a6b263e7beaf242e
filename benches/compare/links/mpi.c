/* link.h on MPI, whose default error handler already ends the job. */
#include "../fail.h"
#include "../link.h"

#include <mpi.h>

static int rank, size, next, previous;
static MPI_Request pending[LINK_PENDING_MAX];
static int pending_count;
static MPI_Datatype type;
static int type_bytes;
static bool only_starts;

void link_join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    link_choose(LINK_F32, false);
}

void link_leave(void) { MPI_Finalize(); }
int link_rank(void) { return rank; }
int link_size(void) { return size; }

void *link_alloc(size_t bytes) {
    void *buffer;
    MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &buffer);
    return buffer;
}

void link_free(void *buffer) { MPI_Free_mem(buffer); }

void link_progress(void) {
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

void link_send(const void *in, size_t bytes, int to) {
    MPI_Send(in, (int)bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD);
}

void link_recv(void *out, size_t bytes, int from) {
    MPI_Recv(out, (int)bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void link_start_send(const void *in, size_t bytes, int to) {
    MPI_Isend(in, (int)bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, &pending[pending_count++]);
}

void link_start_recv(void *out, size_t bytes, int from) {
    MPI_Irecv(out, (int)bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, &pending[pending_count++]);
}

/* gcc takes MPICH's MPI_STATUSES_IGNORE, which is (MPI_Status *)1, for an array of no elements. */
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;

void link_wait_all(void) {
    MPI_Waitall(pending_count, pending, no_statuses);
    pending_count = 0;
}

void link_choose(enum link_type chosen, bool starts) {
    const MPI_Datatype types[] = {
        [LINK_I8] = MPI_INT8_T,     [LINK_U8] = MPI_UINT8_T,   [LINK_I16] = MPI_INT16_T,
        [LINK_U16] = MPI_UINT16_T,  [LINK_I32] = MPI_INT32_T,  [LINK_U32] = MPI_UINT32_T,
        [LINK_I64] = MPI_INT64_T,   [LINK_U64] = MPI_UINT64_T, [LINK_F32] = MPI_FLOAT,
        [LINK_F64] = MPI_DOUBLE,
    };
    if (chosen == LINK_F16 || chosen == LINK_BF16) FAIL("%s has no 16-bit floats", "MPI");
    type = types[chosen];
    MPI_Type_size(type, &type_bytes);
    only_starts = starts;
}

#define COLLECTIVE(blocking, starting, ...)                                                        \
    (only_starts ? starting(__VA_ARGS__, &pending[pending_count++]) : blocking(__VA_ARGS__))

static const void *unless_at(const void *in, const void *own) { return in == own ? MPI_IN_PLACE : in; }

void link_barrier(void) { COLLECTIVE(MPI_Barrier, MPI_Ibarrier, MPI_COMM_WORLD); }

void link_allreduce(const void *in, void *out, size_t count) {
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, unless_at(in, out), out, (int)count, type, MPI_SUM,
               MPI_COMM_WORLD);
}

void link_allgather(const void *in, void *out, size_t share) {
    const char *own = (char *)out + (size_t)rank * share * (size_t)type_bytes;
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, unless_at(in, own), (int)share, type, out, (int)share,
               type, MPI_COMM_WORLD);
}

void link_reduce_scatter(const void *in, void *out, size_t share) {
    COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, (int)share, type,
               MPI_SUM, MPI_COMM_WORLD);
}

void link_alltoall(const void *in, void *out, size_t share) {
    COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, unless_at(in, out), (int)share, type, out, (int)share,
               type, MPI_COMM_WORLD);
}

void link_permute(const void *in, void *out, size_t count) {
    if (only_starts) {
        link_start_recv(out, count * (size_t)type_bytes, previous);
        link_start_send(in, count * (size_t)type_bytes, next);
        return;
    }
    MPI_Sendrecv(in, (int)count, type, next, 0, out, (int)count, type, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

void link_broadcast(void *data, size_t count) {
    COLLECTIVE(MPI_Bcast, MPI_Ibcast, data, (int)count, type, 0, MPI_COMM_WORLD);
}

void link_reduce(const void *in, void *out, size_t count) {
    void *result = rank == 0 ? out : NULL;
    COLLECTIVE(MPI_Reduce, MPI_Ireduce, unless_at(in, result), result, (int)count, type, MPI_SUM, 0,
               MPI_COMM_WORLD);
}

void link_gather(const void *in, void *out, size_t share) {
    COLLECTIVE(MPI_Gather, MPI_Igather, in, (int)share, type, out, (int)share, type, 0,
               MPI_COMM_WORLD);
}

void link_scatter(const void *in, void *out, size_t share) {
    COLLECTIVE(MPI_Scatter, MPI_Iscatter, in, (int)share, type, out, (int)share, type, 0,
               MPI_COMM_WORLD);
}
