/* The floor for shared memory: no matching, no errors, and flow control only for one-way calls.
 *
 * Up to 1 KiB, the payload travels in cache lines that each carry their own flag. Above that, the
 * ranks work on each other's buffers in place, so a message is one memcpy, and a collective one
 * pass over the data of which each rank does half. Those buffers must come from link_alloc. */
#include "bare_pair.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

enum { LINE_PAYLOAD = 56, RING_LINES = 2048, INLINE_BYTES_MAX = 1024 };
enum { MESSAGE_LINES_MAX = INLINE_BYTES_MAX / LINE_PAYLOAD + 1, RECEIPT_LINES = RING_LINES / 4 };
static const size_t ARENA_BYTES = (size_t)4 << 30;

_Static_assert(LINK_PENDING_MAX * MESSAGE_LINES_MAX < RING_LINES,
               "without flow control, a whole window must fit in the ring");

struct line {
    _Alignas(64) char payload[LINE_PAYLOAD];
    _Atomic uint64_t sequence;
};

struct ring {
    struct line lines[RING_LINES];
    _Alignas(128) _Atomic uint64_t receipt; /* how many lines have been taken, at least */
};

struct buffers {
    float *in, *out;
};

static struct ring *outgoing, *incoming;
static uint64_t lines_sent, lines_received, receipt_seen, receipt_given;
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
    struct ring *rings = map_shared(2 * sizeof *rings);
    char *arenas = map_shared(2 * ARENA_BYTES);
    fork_pair();
    outgoing = &rings[rank];
    incoming = &rings[!rank];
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
    else if (bytes == 4) memcpy(to, from, 4);
    else memcpy(to, from, bytes);
}

static inline void put(const void *in, size_t bytes) {
    size_t at = 0;
    do {
        struct line *line = &outgoing->lines[lines_sent++ % RING_LINES];
        copy_payload(line->payload, (const char *)in + at, bytes - at);
        atomic_store_explicit(&line->sequence, lines_sent, memory_order_release);
    } while ((at += LINE_PAYLOAD) < bytes);
}

static inline void take(void *out, size_t bytes) {
    size_t at = 0;
    do {
        struct line *line = &incoming->lines[lines_received++ % RING_LINES];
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

static inline bool fits_inline(size_t count) { return count * sizeof(float) <= INLINE_BYTES_MAX; }

/* Returns the other rank's buffers, which may be used until the next barrier. */
static struct buffers trade(const float *in, float *out) {
    struct buffers mine = {shareable(in), shareable(out)}, theirs;
    put(&mine, sizeof mine);
    take(&theirs, sizeof theirs);
    return theirs;
}

struct half {
    size_t begin, count;
};

static struct half own_half(size_t count) {
    size_t middle = count / 32 * 16;
    return rank ? (struct half){middle, count - middle} : (struct half){0, middle};
}

void link_permute(const void *input, void *output, size_t count) {
    const float *in = input;
    float *out = output;
    if (fits_inline(count)) {
        put(in, count * sizeof *in);
        take(out, count * sizeof *in);
        return;
    }
    memcpy(out, trade(in, out).in, count * sizeof *in);
    link_barrier();
}

void link_allreduce(const void *input, void *output, size_t count) {
    const float *in = input;
    float *out = output;
    if (fits_inline(count)) {
        link_permute(in, out, count);
        add(out, out, in, count);
        return;
    }
    struct buffers theirs = trade(in, out);
    struct half half = own_half(count);
    for (size_t i = half.begin; i < half.begin + half.count; i++)
        out[i] = theirs.out[i] = in[i] + theirs.in[i];
    link_barrier();
}

void link_reduce_scatter(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    if (fits_inline(share)) {
        link_permute(in + !rank * share, out, share);
        add(out, out, in + rank * share, share);
        return;
    }
    add(out, trade(in, out).in + rank * share, in + rank * share, share);
    link_barrier();
}

/* The sender of a one-way collective runs ahead, and looks for a receipt only when out of room. */
static inline void put_ahead(const float *in, size_t count) {
    while (lines_sent + MESSAGE_LINES_MAX > receipt_seen + RING_LINES)
        receipt_seen = atomic_load_explicit(&outgoing->receipt, memory_order_acquire);
    put(in, count * sizeof *in);
}

static inline void take_behind(float *out, size_t count) {
    if (lines_received >= receipt_given + RECEIPT_LINES)
        atomic_store_explicit(&incoming->receipt, receipt_given = lines_received,
                              memory_order_release);
    take(out, count * sizeof *out);
}

void link_broadcast(void *buffer, size_t count) {
    float *data = buffer;
    if (fits_inline(count)) {
        if (rank == 0) put_ahead(data, count);
        else take_behind(data, count);
        return;
    }
    float *theirs = trade(data, data).in, *from = rank ? theirs : data, *to = rank ? data : theirs;
    struct half half = own_half(count);
    memcpy(to + half.begin, from + half.begin, half.count * sizeof *data);
    link_barrier();
}

void link_reduce(const void *input, void *output, size_t count) {
    const float *in = input;
    float *out = output;
    if (!fits_inline(count)) {
        struct buffers theirs = trade(in, out);
        struct half half = own_half(count);
        add((rank ? theirs.out : out) + half.begin, in + half.begin, theirs.in + half.begin,
            half.count);
        link_barrier();
    } else if (rank == 0) {
        take_behind(out, count);
        add(out, out, in, count);
    } else {
        put_ahead(in, count);
    }
}

void link_gather(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    if (!fits_inline(share)) {
        struct buffers theirs = trade(in, out);
        memcpy(rank ? theirs.out + share : out, in, share * sizeof *in);
        link_barrier();
    } else if (rank == 0) {
        memcpy(out, in, share * sizeof *in);
        take_behind(out + share, share);
    } else {
        put_ahead(in, share);
    }
}

void link_scatter(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    if (!fits_inline(share)) {
        struct buffers theirs = trade(in, out);
        memcpy(out, rank ? theirs.in + share : in, share * sizeof *in);
        link_barrier();
    } else if (rank == 0) {
        put_ahead(in + share, share);
        memcpy(out, in, share * sizeof *in);
    } else {
        take_behind(out, share);
    }
}
