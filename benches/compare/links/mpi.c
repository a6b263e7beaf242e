/* link.h on MPI, whose default error handler already ends the job. */
#include "../link.h"

#include <mpi.h>

static int rank, size, next, previous;
static MPI_Request pending[LINK_PENDING_MAX];
static int pending_count;

void link_join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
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

void link_barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

void link_allreduce(const float *in, float *out, size_t count) {
    MPI_Allreduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void link_allgather(const float *in, float *out, size_t share) {
    MPI_Allgather(in, (int)share, MPI_FLOAT, out, (int)share, MPI_FLOAT, MPI_COMM_WORLD);
}

void link_reduce_scatter(const float *in, float *out, size_t share) {
    MPI_Reduce_scatter_block(in, out, (int)share, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void link_alltoall(const float *in, float *out, size_t share) {
    MPI_Alltoall(in, (int)share, MPI_FLOAT, out, (int)share, MPI_FLOAT, MPI_COMM_WORLD);
}

void link_permute(const float *in, float *out, size_t count) {
    MPI_Sendrecv(in, (int)count, MPI_FLOAT, next, 0, out, (int)count, MPI_FLOAT, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void link_broadcast(float *data, size_t count) {
    MPI_Bcast(data, (int)count, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

void link_reduce(const float *in, float *out, size_t count) {
    MPI_Reduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
}

void link_gather(const float *in, float *out, size_t share) {
    MPI_Gather(in, (int)share, MPI_FLOAT, out, (int)share, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

void link_scatter(const float *in, float *out, size_t share) {
    MPI_Scatter(in, (int)share, MPI_FLOAT, out, (int)share, MPI_FLOAT, 0, MPI_COMM_WORLD);
}
