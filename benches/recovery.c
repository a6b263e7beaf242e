/* What recovery costs. Run it with `fishplate run -n 2 --`, and again with `--restarts 6`. */
#include <fishplate.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MIB = 1 << 20, MODEL_BYTES = 100 * MIB, CALLS = 400, REPEATS = 3 };

static fishplate_group *g;

static void check(fishplate_status status) {
    if (status == FISHPLATE_OK) return;
    fprintf(stderr, "%s\n", fishplate_last_error());
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

/* The checkpoints are not timed. */
static void time_allreduce(const char *name, size_t bytes, int calls_per_checkpoint, bool is_in_place) {
    static double times[CALLS];
    float *in = calloc(1, bytes), *out = is_in_place ? in : calloc(1, bytes);
    double total = 0;
    memset(in, 0, bytes);
    for (int call = -CALLS / 10; call < CALLS; call++) {
        if (call % calls_per_checkpoint == 0) check(fishplate_checkpoint(g, NULL, 0, NULL, 0));
        double start = now();
        check(fishplate_allreduce(g, in, out, bytes / sizeof *in, FISHPLATE_F32, FISHPLATE_SUM, NULL));
        if (call >= 0) total += times[call] = now() - start;
    }
    qsort(times, CALLS, sizeof *times, ascending);
    if (fishplate_rank(g) == 0)
        printf("allreduce, %-38s %8.2f us median %8.2f us mean\n", name, times[CALLS / 2] * 1e6, total / CALLS * 1e6);
    free(in);
    if (!is_in_place) free(out);
}

int main(void) {
    double start = now();
    size_t loaded;
    check(fishplate_join(&g));
    check(fishplate_load_checkpoint(g, NULL, NULL, &loaded, NULL, NULL));
    bool is_last = fishplate_rank(g) == fishplate_size(g) - 1;
    int attempt = getenv("FISHPLATE_ATTEMPT") ? atoi(getenv("FISHPLATE_ATTEMPT")) : 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (attempt > 0) printf("join and load %3zu MiB after a restart %8.2f ms\n", loaded / MIB, (now() - start) * 1e3);

    char *model = malloc(MODEL_BYTES);
    for (int round = attempt; round < 2 * REPEATS; round++) {
        /* Half of the broadcasts go into memory that has never been touched, as a restore must. */
        bool is_second = round % 2;
        if (!fishplate_recovers(g)) {
            if (!is_second) free(model), model = malloc(MODEL_BYTES);
            if (fishplate_rank(g) == 0) memset(model, 1, MODEL_BYTES);
            check(fishplate_barrier(g, NULL));
            start = now();
            check(fishplate_broadcast(g, model, MODEL_BYTES, FISHPLATE_U8, 0, NULL));
            if (is_last) printf("broadcast 100 MiB into %s memory %8.2f ms\n", is_second ? "used " : "fresh", (now() - start) * 1e3);
            continue;
        }
        memset(model, 1, MODEL_BYTES);
        check(fishplate_checkpoint(g, model, is_second ? MODEL_BYTES : 0, NULL, 0));
        /* The others are in their next call by the time that this rank is back. */
        if (is_last) nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL), raise(SIGKILL);
    }
    time_allreduce("4 B", 4, 10, true);
    time_allreduce("1 MiB, a checkpoint after each", MIB, 1, true);
    time_allreduce("1 MiB, a checkpoint after 10", MIB, 10, true);
    time_allreduce("1 MiB, not in place, after 10", MIB, 10, false);
    time_allreduce("1 MiB, no checkpoint", MIB, CALLS, true);
    check(fishplate_leave(g));
}
