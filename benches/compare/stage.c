#include "stage.h"

#include "fail.h"
#include "link.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { PROBE_LINES = 9, PROBE_TRIPS = 40, START_DELAY_NS = 2000 };

struct note {
    double first, second;
};

/* 128-byte alignment keeps the adjacent-line prefetcher from coupling two entries. */
struct board {
    struct {
        _Alignas(128) _Atomic uint64_t meeting;
        struct note notes[2]; /* two, since a rank may be one meeting ahead of its readers */
    } seats[RANKS_MAX];
    struct {
        _Alignas(128) _Atomic uint64_t turn;
    } probe_lines[PROBE_LINES];
};

static struct stage_settings settings;
static struct board *board;
static int rank, ranks;
static uint64_t meetings, probe_turns;
static struct note notes[RANKS_MAX];
static double started_ns;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool ranks_share_cores(void) { return ranks > 2; }

static void pin(void) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(settings.cpus[rank], &only);
    if (sched_setaffinity(0, sizeof only, &only)) FAIL("pinning to CPU %d: %m", settings.cpus[rank]);
}

static void spread_from_rank_zero(void *data, size_t bytes) {
    if (rank != 0) link_recv(data, bytes, 0);
    else for (int to = 1; to < ranks; to++) link_send(data, bytes, to);
}

static void map_board(void) {
    char name[64] = {0};
    int file = -1;
    if (rank == 0) {
        snprintf(name, sizeof name, "/fishplate-compare-%d", getpid());
        file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (file < 0 || ftruncate(file, sizeof *board)) FAIL("%s: %m", name);
    }
    spread_from_rank_zero(name, sizeof name);
    if (rank != 0 && (file = shm_open(name, O_RDWR, 0)) < 0) FAIL("%s: %m", name);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (board == MAP_FAILED) FAIL("mapping %s: %m", name);
    close(file);
    link_barrier();
    if (rank == 0) shm_unlink(name);
}

/* Waits for every rank and leaves their notes in `notes`. A library may return from a call with
 * sends still queued, so a meeting that follows one must keep driving it. */
static void meet(struct note mine, bool drive_link) {
    if (settings.across_hosts) {
        notes[0] = mine;
        if (rank != 0) link_send(&mine, sizeof mine, 0);
        else for (int from = 1; from < ranks; from++) link_recv(&notes[from], sizeof mine, from);
        spread_from_rank_zero(notes, (size_t)ranks * sizeof mine);
        return;
    }
    uint64_t meeting = ++meetings;
    board->seats[rank].notes[meeting % 2] = mine;
    atomic_store_explicit(&board->seats[rank].meeting, meeting, memory_order_release);
    for (int other = 0; other < ranks; other++) {
        while (atomic_load_explicit(&board->seats[other].meeting, memory_order_acquire) < meeting) {
            if (drive_link) link_progress();
            if (ranks_share_cores()) sched_yield();
        }
        notes[other] = board->seats[other].notes[meeting % 2];
    }
}

void stage_open(const struct stage_settings *chosen) {
    settings = *chosen;
    rank = link_rank();
    ranks = link_size();
    if (ranks < 2 || ranks > RANKS_MAX) FAIL("needs 2 to %d ranks, not %d", RANKS_MAX, ranks);
    if (settings.across_hosts) return;
    /* Launchers differ in how they bind, and a probe says nothing about other cores. */
    if (!ranks_share_cores()) pin();
    map_board();
    meet((struct note){0}, true);
}

void stage_start(void) {
    meet((struct note){.first = now_ns()}, false);
    if (settings.across_hosts) {
        link_barrier();
    } else if (!ranks_share_cores()) {
        /* The rank that came last leaves a meeting first, by as much as a short call takes. */
        double last_ns = notes[0].first > notes[1].first ? notes[0].first : notes[1].first;
        while (now_ns() < last_ns + START_DELAY_NS) {}
    }
    started_ns = now_ns();
}

struct lap stage_stop(void) {
    meet((struct note){started_ns, now_ns()}, true);
    double first_start = notes[0].first, timed_ns = 0;
    for (int other = 1; other < ranks; other++)
        if (notes[other].first < first_start) first_start = notes[other].first;
    for (int other = 0; other < ranks; other++) {
        double start = settings.across_hosts ? notes[other].first : first_start;
        if (notes[other].second - start > timed_ns) timed_ns = notes[other].second - start;
    }
    return (struct lap){timed_ns, notes[0].second};
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The median over several lines, as a line's address picks its cache slice and so its distance. */
static double bounce_lines_ns(void) {
    double crossing_ns[PROBE_LINES];
    for (int line = 0; line < PROBE_LINES; line++) {
        _Atomic uint64_t *turn = &board->probe_lines[line].turn;
        double begin_ns = now_ns();
        for (uint64_t trip = 0; trip < PROBE_TRIPS; trip++) {
            uint64_t mine = probe_turns + 2 * trip + (uint64_t)rank;
            while (atomic_load_explicit(turn, memory_order_acquire) != mine) {}
            atomic_store_explicit(turn, mine + 1, memory_order_release);
        }
        crossing_ns[line] = (now_ns() - begin_ns) / (2 * PROBE_TRIPS);
    }
    probe_turns += 2 * PROBE_TRIPS;
    qsort(crossing_ns, PROBE_LINES, sizeof *crossing_ns, ascending);
    return crossing_ns[PROBE_LINES / 2];
}

double stage_probe_ns(void) {
    if (settings.across_hosts) return 0;
    cpu_set_t before;
    double crossing_ns = 0;
    bool borrows_core = ranks_share_cores() && rank < 2;
    if (borrows_core) {
        sched_getaffinity(0, sizeof before, &before);
        pin();
    }
    meet((struct note){0}, false);
    if (rank < 2) crossing_ns = bounce_lines_ns();
    if (borrows_core) sched_setaffinity(0, sizeof before, &before);
    meet((struct note){0}, false);
    return crossing_ns;
}

double stage_sum(double value) {
    meet((struct note){.first = value}, false);
    double sum = 0;
    for (int other = 0; other < ranks; other++) sum += notes[other].first;
    return sum;
}
