/* The floor for TCP: two ranks spinning on one loopback socket, with no headers and no matching. */
#include "bare_pair.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

/* A reduction adds each piece while it is still in the cache. */
enum { PIECE_ELEMENTS = 64 * 1024 };

struct span {
    char *start;
    size_t bytes;
};

static int stream;
static struct span unsent, unreceived;

void link_join(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), ends[2] = {socket(AF_INET, SOCK_STREAM, 0), -1};
    /* bbr paces, which only slows loopback down. Where cubic is not allowed the default stays. */
    setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "cubic", 5);
    setsockopt(ends[0], IPPROTO_TCP, TCP_CONGESTION, "cubic", 5);
    if (bind(listener, generic, length) || listen(listener, 1) ||
        getsockname(listener, generic, &length) || connect(ends[0], generic, length) ||
        (ends[1] = accept(listener, NULL, NULL)) < 0)
        FAIL("%s: %m", "connecting over loopback");
    close(listener);
    fork_pair();
    stream = ends[rank];
    close(ends[!rank]);
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void *link_alloc(size_t bytes) {
    void *buffer = malloc(bytes);
    if (!buffer) FAIL("no memory for %zu bytes", bytes);
    return buffer;
}

void link_free(void *buffer) { free(buffer); }

static void advance(struct span *span, ssize_t moved) {
    if (moved == 0) FAIL("rank %d closed its socket", !rank);
    if (moved < 0 && errno != EAGAIN && errno != EINTR) FAIL("%s: %m", "socket");
    if (moved > 0) span->start += moved, span->bytes -= (size_t)moved;
}

void link_wait_all(void) {
    while (unsent.bytes || unreceived.bytes) {
        if (unsent.bytes) advance(&unsent, send(stream, unsent.start, unsent.bytes, MSG_DONTWAIT));
        if (unreceived.bytes)
            advance(&unreceived, recv(stream, unreceived.start, unreceived.bytes, MSG_DONTWAIT));
    }
}

/* Adjacent messages merge, so a window costs one system call on each side. */
static void append(struct span *span, const void *start, size_t bytes) {
    if (span->bytes && span->start + span->bytes != start) link_wait_all();
    if (!span->bytes) span->start = (char *)start;
    span->bytes += bytes;
}

void link_start_send(const void *in, size_t bytes, int to) {
    (void)to;
    append(&unsent, in, bytes);
}

void link_start_recv(void *out, size_t bytes, int from) {
    (void)from;
    append(&unreceived, out, bytes);
}

void link_send(const void *in, size_t bytes, int to) {
    link_start_send(in, bytes, to);
    link_wait_all();
}

void link_recv(void *out, size_t bytes, int from) {
    link_start_recv(out, bytes, from);
    link_wait_all();
}

static void exchange(const void *in, void *out, size_t bytes) {
    append(&unsent, in, bytes);
    append(&unreceived, out, bytes);
    link_wait_all();
}

void link_barrier(void) {
    static char token[2];
    exchange(&token[0], &token[1], 1);
}

void link_permute(const void *input, void *output, size_t count) {
    const float *in = input;
    float *out = output;
    exchange(in, out, count * sizeof *in);
}

static size_t piece_at(size_t at, size_t count) {
    return count - at < PIECE_ELEMENTS ? count - at : PIECE_ELEMENTS;
}

/* `sent` is null on a rank that only receives. */
static void receive_and_add(const float *kept, const float *sent, float *out, size_t count) {
    for (size_t at = 0; at < count; at += PIECE_ELEMENTS) {
        size_t piece = piece_at(at, count);
        if (sent) link_start_send(sent + at, piece * sizeof *sent, !rank);
        link_recv(out + at, piece * sizeof *out, !rank);
        add(out + at, out + at, kept + at, piece);
    }
}

void link_allreduce(const void *in, void *out, size_t count) {
    receive_and_add(in, in, out, count);
}

void link_reduce_scatter(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    receive_and_add(in + rank * share, in + !rank * share, out, share);
}

void link_broadcast(void *buffer, size_t count) {
    float *data = buffer;
    if (rank == 0) link_send(data, count * sizeof *data, 1);
    else link_recv(data, count * sizeof *data, 0);
}

void link_reduce(const void *input, void *output, size_t count) {
    const float *in = input;
    float *out = output;
    if (rank == 0) receive_and_add(in, NULL, out, count);
    else link_send(in, count * sizeof *in, 0);
}

void link_gather(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    if (rank == 1) {
        link_send(in, share * sizeof *in, 0);
        return;
    }
    /* The root copies its own share a piece at a time, so that the sender is never held up. */
    for (size_t at = 0; at < share; at += PIECE_ELEMENTS) {
        size_t bytes = piece_at(at, share) * sizeof *in;
        memcpy(out + at, in + at, bytes);
        link_recv(out + share + at, bytes, 1);
    }
}

void link_scatter(const void *input, void *output, size_t share) {
    const float *in = input;
    float *out = output;
    if (rank == 1) {
        link_recv(out, share * sizeof *out, 0);
        return;
    }
    link_send(in + share, share * sizeof *in, 1);
    memcpy(out, in, share * sizeof *in);
}
