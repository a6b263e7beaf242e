/* Joins, meets the other ranks at a barrier, and leaves. */
#ifdef FISHPLATE
#include <fishplate.h>
#include <stdio.h>

int main(void) {
    fishplate_group *g;
    if (fishplate_join(&g) || fishplate_barrier(g, NULL) || fishplate_leave(g)) {
        fprintf(stderr, "%s\n", fishplate_last_error());
        return 1;
    }
}
#else
#include <mpi.h>

int main(void) { return MPI_Init(NULL, NULL) || MPI_Barrier(MPI_COMM_WORLD) || MPI_Finalize(); }
#endif
