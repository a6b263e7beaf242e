/* Connections, registered memory and single transfers. */
#include <sched.h>
#include <sys/mman.h>

#include "harness.h"

/* NCCL's results start out with whatever was there. */
#define STALE ((void *)0x5ca1e)

bool uses_gpu;

/* One thread serves both ends in turn, so neither call may block. */
duplex open_duplex(void *context, int lane) {
    char handle[HANDLE_BYTES];
    void *listener = STALE, *offload = NULL;
    duplex link = {0};
    OK(listen_on(context, 0, handle, &listener));
    swap_with_peer(lane, handle, sizeof handle);
    for (; !link.send || !link.recv; sched_yield()) {
        if (!link.send) link.send = STALE, OK(connect_to(context, 0, handle, &link.send));
        if (link.recv) continue;
        link.recv = STALE, OK(net->accept(listener, &link.recv, &offload));
        if (link.recv) OK(net->close_listen(listener));
    }
    return link;
}

void close_duplex(duplex link) {
    OK(net->close_send(link.send));
    OK(net->close_recv(link.recv));
}

/* NCCL's host buffers are shared mappings too, which no cache can watch. */
area new_area(void *comm, size_t size) {
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED);
    area it = {.comm = comm, .at = uses_gpu ? gpu_alloc(size) : bytes, .bytes = bytes, .size = size};
    if (uses_gpu) gpu_register(&it);
    else OK(net->reg_mr(comm, it.at, size, PTR_HOST, &it.memory));
    return it;
}

/* The addresses stay taken, so that any later use of them faults. */
void free_area(area it) {
    OK(net->dereg_mr(it.comm, it.memory));
    if (it.at != it.bytes) gpu_free(it.at);
    CHECK(mmap(it.bytes, it.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == it.bytes);
}

uint64_t pattern_word(uint64_t seed, size_t index) { return ((seed << 32) + index + 1) * 0x9E3779B97F4A7C15u; }

void fill(area it, size_t offset, size_t size, uint64_t seed) {
    char *bytes = it.bytes + offset;
    for (size_t word = 0; word < size / 8; word++) memcpy(bytes + 8 * word, &(uint64_t){pattern_word(seed, word)}, 8);
    memcpy(bytes + size / 8 * 8, &(uint64_t){pattern_word(seed, size / 8)}, size % 8);
    if (it.at != it.bytes) gpu_upload(it.at + offset, bytes, size);
}

bool holds(area it, size_t offset, size_t size, uint64_t seed) {
    char *bytes = it.bytes + offset;
    if (it.at != it.bytes) gpu_download(bytes, it.at + offset, size);
    for (size_t word = 0; word < size / 8; word++)
        if (memcmp(bytes + 8 * word, &(uint64_t){pattern_word(seed, word)}, 8) != 0) return false;
    return memcmp(bytes + size / 8 * 8, &(uint64_t){pattern_word(seed, size / 8)}, size % 8) == 0;
}

void *start_send(area from, size_t offset, size_t size, int tag) {
    void *request = STALE;
    OK(isend(from.comm, from.at + offset, size, tag, from.memory, &request));
    CHECK(request != STALE);
    return request;
}

void *start_recv(area into, size_t offset, size_t size, int tag) {
    void *request = OPTIONAL_COMPLETION, *data = into.at + offset;
    OK(irecv(into.comm, 1, &data, &size, &tag, &into.memory, &request));
    CHECK(request != OPTIONAL_COMPLETION);
    return request;
}

bool is_done(void *request, int *sizes) {
    int done = 77;
    OK(net->test(request, &done, sizes));
    CHECK(done == 0 || done == 1);
    return done;
}

result await(void *request, int *sizes) {
    int done = 0;
    result outcome;
    while ((outcome = net->test(request, &done, sizes)) == SUCCESS && !done) sched_yield();
    return outcome;
}
