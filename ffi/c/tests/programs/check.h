/* What the test programs share. */
#ifndef CHECK_H
#define CHECK_H

#include <fishplate.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Too long to go eagerly, so its send waits for the receive. */
enum { LARGE = 4 << 20 };

static inline void check_at(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, what, fishplate_last_error());
    _exit(1);
}

#define CHECK(condition) check_at(condition, #condition, __FILE__, __LINE__)
#define GIVES(status, call) check_at((call) == (status), #call " must give " #status, __FILE__, __LINE__)
#define OK(call) GIVES(FISHPLATE_OK, call)
#define INVALID(call) GIVES(FISHPLATE_INVALID_ARGUMENT, call)
#define ERROR_SAYS(text) CHECK(strstr(fishplate_last_error(), text) != NULL)

/* A hang should fail the test, and not stop the suite. */
__attribute__((constructor)) static void limit_lifetime(void) { alarm(120); }

static inline bool is_tcp_only(void) {
    const char *rails = getenv("FISHPLATE_RAILS");
    return rails && strncmp(rails, "tcp", 3) == 0;
}

static inline void check_rail(const char *name) { CHECK(strncmp(name, is_tcp_only() ? "tcp" : "shm", 3) == 0); }

/* Listening by handle would otherwise take every interface. */
static inline fishplate_settings on_loopback(void) {
    return (fishplate_settings){.rails = is_tcp_only() ? "tcp:lo" : "shm,tcp:lo"};
}

static inline void check_usable(fishplate_group *g) {
    uint32_t sum = fishplate_rank(g) + 1, size = fishplate_size(g);
    OK(fishplate_allreduce(g, &sum, &sum, 1, FISHPLATE_U32, FISHPLATE_SUM, NULL));
    CHECK(sum == size * (size + 1) / 2);
}

static inline void share_from_rank_0(fishplate_group *g, void *data, size_t bytes) {
    if (fishplate_rank(g) != 0) memset(data, 0, bytes);
    OK(fishplate_allreduce(g, data, data, bytes, FISHPLATE_U8, FISHPLATE_BIT_OR, NULL));
}

typedef struct {
    int calls;
    fishplate_status status;
} outcome;

static inline void record(void *context, fishplate_status status) {
    outcome *seen = context;
    seen->calls++;
    seen->status = status;
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

/* Makes it likely that the other thread has blocked. The outcome must be the same either way. */
static inline void let_other_thread_block(void) { usleep(20000); }

#endif
