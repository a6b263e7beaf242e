/* Drives a network plugin as NCCL does.
 *
 *   harness PLUGIN CASE
 *
 * It forks into two sides, or is one side in each guest of `tests/soft-roce --two-guests`. */
#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

#include "harness.h"

enum { LANES = 8, LIFETIME_SECONDS = 280 };

static const struct {
    const char *name;
    void (*run)(void);
    bool breaks_links;
} cases[] = {
    {"traffic", case_traffic, false}, {"threads", case_threads, false}, {"mistakes", case_mistakes, false},
    {"abort", case_abort, false},     {"idle", case_idle, false},       {"reload", case_reload, false},
    {"rdma", case_rdma, false},       {"outage", case_outage, true},    {"gpu-outage", case_gpu_outage, true},
    {"gpu", case_gpu, false},         {"no-gpu", case_no_gpu, false},   {"timing", case_timing, false},
};

int side;
const char *plugin_path;

/* The sides talk through files here, which no broken link holds up. */
static char folder[1024];
static char failure_mark[1100];

_Noreturn void fail(const char *what, const char *file, int line) {
    show_log();
    fprintf(stderr, "%s:%d: on side %d, in version %d: %s\n", file, line, side, version, what);
    creat(failure_mark, 0600);
    _exit(1);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void shell(const char *format, ...) {
    char command[1024] = "PATH=$PATH:/usr/sbin:/sbin; ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + strlen(command), sizeof command - strlen(command), format, arguments);
    va_end(arguments);
    if (system(command) != 0) fail(command, __FILE__, __LINE__);
}

static void write_file(const char *path, const void *bytes, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    CHECK(file >= 0 && write(file, bytes, size) == (ssize_t)size && close(file) == 0);
}

void swap_with_peer(int lane, void *bytes, size_t size) {
    static int turns[LANES];
    char draft[1100], ours[1100], theirs[1100];
    int turn = turns[lane]++, file;
    sprintf(draft, "%s/%d-%d", folder, side, lane);
    sprintf(ours, "%s/%d-%d-%d", folder, side, lane, turn);
    sprintf(theirs, "%s/%d-%d-%d", folder, 1 - side, lane, turn);
    write_file(draft, bytes, size);
    CHECK(rename(draft, ours) == 0);
    while ((file = open(theirs, O_RDONLY)) < 0) {
        CHECK(access(failure_mark, F_OK) != 0);
        usleep(1000);
    }
    CHECK(read(file, bytes, size) == (ssize_t)size && close(file) == 0);
}

void meet(int lane) { swap_with_peer(lane, &(char){0}, 1); }

bool holds_on_both(bool ours) {
    bool theirs = ours;
    swap_with_peer(0, &theirs, sizeof theirs);
    return ours && theirs;
}

static void enter_own_network(void) {
    char map[64];
    sprintf(map, "0 %d 1", geteuid());
    CHECK(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0);
    write_file("/proc/self/uid_map", map, strlen(map));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void run_forked(void (*run)(void), bool breaks_links) {
    if (breaks_links) enter_own_network();
    int child = fork(), status;
    CHECK(child >= 0);
    side = child == 0;
    if (side == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(LIFETIME_SECONDS);
    if (breaks_links) make_two_hosts(child);
    run();
    if (side == 1) return;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    nftw(folder, remove_entry, 4, FTW_DEPTH);
}

int main(int count, char **arguments) {
    int chosen = 0;
    while (count == 3 && chosen < COUNT(cases) && strcmp(cases[chosen].name, arguments[2]) != 0) chosen++;
    if (count != 3 || chosen == COUNT(cases)) {
        fprintf(stderr, "usage: %s PLUGIN CASE, where CASE is one of:", arguments[0]);
        for (int index = 0; index < COUNT(cases); index++) fprintf(stderr, " %s", cases[index].name);
        return fputc('\n', stderr), 2;
    }
    plugin_path = arguments[1];
    const char *shared = getenv("SOFT_ROCE_SHARED"), *guest = getenv("SOFT_ROCE_GUEST"), *scratch = getenv("TMPDIR");
    if (shared && guest) {
        snprintf(folder, sizeof folder, "%s/nccl-%s", shared, arguments[2]);
        mkdir(folder, 0700);
    } else {
        snprintf(folder, sizeof folder, "%s/nccl-harness-XXXXXX", scratch ? scratch : "/tmp");
        CHECK(mkdtemp(folder));
    }
    sprintf(failure_mark, "%s/failed", folder);
    if (!shared || !guest) return run_forked(cases[chosen].run, cases[chosen].breaks_links), 0;
    side = atoi(guest);
    alarm(LIFETIME_SECONDS);
    cases[chosen].run();
}
