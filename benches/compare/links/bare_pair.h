/* What the two floors share: a pair of ranks made by fork, with no launcher and no library. */
#include "../fail.h"
#include "../link.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static int rank;

static void fork_pair(void) {
    pid_t child = fork();
    if (child < 0) FAIL("%s: %m", "fork");
    rank = child == 0;
    /* A spinning child would never notice that its parent has failed. */
    if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void link_leave(void) {
    int status;
    if (rank == 0 && (wait(&status) < 0 || status != 0)) FAIL("rank %d failed", 1);
}

int link_rank(void) { return rank; }
int link_size(void) { return 2; }
void link_progress(void) {}

/* Between two ranks, a permute is an exchange. */
static inline void keep_and_exchange(const float *kept, const float *sent, float *out, size_t share) {
    memcpy(out + rank * share, kept, share * sizeof *out);
    link_permute(sent, out + !rank * share, share);
}

void link_allgather(const void *in, void *out, size_t share) {
    keep_and_exchange(in, in, out, share);
}

void link_alltoall(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    keep_and_exchange(in + rank * share, in + !rank * share, out, share);
}

static inline void add(float *sum, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}
