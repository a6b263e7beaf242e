/* The floor for shared memory: no matching, no flow control, no errors.
 *
 * Up to 1 KiB, the payload travels in cache lines that each carry their own flag. Above that, the
 * ranks work on each other's buffers in place, so a message is one memcpy and an allreduce one pass
 * over half of the data on each rank. Those buffers must come from link_alloc. */
#include "bare_pair.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { LINE_PAYLOAD = 56, RING_LINES = 2048, INLINE_BYTES_MAX = 1024 };
static const size_t ARENA_BYTES = (size_t)4 << 30;

_Static_assert(LINK_PENDING_MAX * (INLINE_BYTES_MAX / LINE_PAYLOAD + 1) < RING_LINES,
               "without flow control, a whole window must fit in the ring");

struct line {
    _Alignas(64) char payload[LINE_PAYLOAD];
    _Atomic uint64_t sequence;
};

static struct line *outgoing, *incoming;
static uint64_t lines_sent, lines_received;
static char *arena;
static size_t arena_used;

/* Mapped before the fork, so an address means the same to both ranks. */
static void *map_shared(size_t bytes) {
    void *start =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) FAIL("%s: %m", "mmap");
    return start;
}

void link_join(void) {
    struct line *rings = map_shared(2 * RING_LINES * sizeof *rings);
    char *arenas = map_shared(2 * ARENA_BYTES);
    fork_pair();
    outgoing = rings + rank * RING_LINES;
    incoming = rings + !rank * RING_LINES;
    arena = arenas + (size_t)rank * ARENA_BYTES;
}

void *link_alloc(size_t bytes) {
    void *buffer = arena + arena_used;
    arena_used += (bytes + 4095) & ~(size_t)4095;
    if (arena_used > ARENA_BYTES) FAIL("no room for %zu more bytes", bytes);
    return buffer;
}

void link_free(void *buffer) { (void)buffer; }

static void *shareable(const void *buffer) {
    if ((uintptr_t)buffer - (uintptr_t)arena >= arena_used)
        FAIL("above %d bytes this floor takes only alloc buffers", INLINE_BYTES_MAX);
    return (void *)buffer;
}

/* Fixed lengths compile to a few moves; a call to memcpy would show at these sizes. */
static inline void copy_payload(char *to, const char *from, size_t bytes) {
    if (bytes >= LINE_PAYLOAD) memcpy(to, from, LINE_PAYLOAD);
    else if (bytes == 8) memcpy(to, from, 8);
    else memcpy(to, from, bytes);
}

static inline void put(const void *in, size_t bytes) {
    size_t at = 0;
    do {
        struct line *line = &outgoing[lines_sent++ % RING_LINES];
        copy_payload(line->payload, (const char *)in + at, bytes - at);
        atomic_store_explicit(&line->sequence, lines_sent, memory_order_release);
    } while ((at += LINE_PAYLOAD) < bytes);
}

static inline void take(void *out, size_t bytes) {
    size_t at = 0;
    do {
        struct line *line = &incoming[lines_received++ % RING_LINES];
        while (atomic_load_explicit(&line->sequence, memory_order_acquire) != lines_received) {}
        copy_payload((char *)out + at, line->payload, bytes - at);
    } while ((at += LINE_PAYLOAD) < bytes);
}

/* Both ranks pass here once the copy is over, so the sender may touch its buffer again. */
void link_barrier(void) {
    char nothing = 0;
    put(&nothing, 0);
    take(&nothing, 0);
}

void link_send(const void *in, size_t bytes, int to) {
    (void)to;
    if (bytes <= INLINE_BYTES_MAX) {
        put(in, bytes);
        return;
    }
    void *source = shareable(in);
    put(&source, sizeof source);
    link_barrier();
}

void link_recv(void *out, size_t bytes, int from) {
    (void)from;
    if (bytes <= INLINE_BYTES_MAX) {
        take(out, bytes);
        return;
    }
    void *source;
    take(&source, sizeof source);
    memcpy(out, source, bytes);
    link_barrier();
}

void link_start_send(const void *in, size_t bytes, int to) { link_send(in, bytes, to); }
void link_start_recv(void *out, size_t bytes, int from) { link_recv(out, bytes, from); }
void link_wait_all(void) {}

void link_allreduce(const float *in, float *out, size_t count) {
    if (count * sizeof *in <= INLINE_BYTES_MAX) {
        put(in, count * sizeof *in);
        take(out, count * sizeof *in);
        for (size_t i = 0; i < count; i++) out[i] += in[i];
        return;
    }
    struct { float *in, *out; } mine = {shareable(in), shareable(out)}, theirs;
    put(&mine, sizeof mine);
    take(&theirs, sizeof theirs);
    size_t middle = count / 32 * 16, begin = rank ? middle : 0, end = rank ? count : middle;
    for (size_t i = begin; i < end; i++) out[i] = theirs.out[i] = in[i] + theirs.in[i];
    link_barrier();
}
