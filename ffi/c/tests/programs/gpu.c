/* GPU buffers through views: messages, reads and writes, and every collective against the same call on the host. */
#include "world.h"

#include <dlfcn.h>

/* The driver is looked up, so that this builds without CUDA. */
#define CUDA(name, parameters, ...) CHECK(((int(*) parameters)dlsym(driver, #name))(__VA_ARGS__) == 0)

enum { COUNT = 30001, ELEMENTS = RANKS_MAX * COUNT, BYTES = ELEMENTS * sizeof(float) };

static void *driver, *stream;
static float host_in[ELEMENTS], host_out[ELEMENTS], found[ELEMENTS], *gpu_in, *gpu_out;

static void open_gpu(void) {
    int gpus, device;
    void *context;
    CHECK((driver = dlopen("libcuda.so.1", RTLD_NOW)) != NULL);
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDeviceGetCount, (int *), &gpus);
    CUDA(cuDeviceGet, (int *, int), &device, rank % gpus);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CUDA(cuCtxSetCurrent, (void *), context);
    CUDA(cuStreamCreate, (void **, unsigned), &stream, 1);
    CUDA(cuMemAlloc_v2, (float **, size_t), &gpu_in, BYTES);
    CUDA(cuMemAlloc_v2, (float **, size_t), &gpu_out, BYTES);
}

static float value(uint32_t owner, size_t index) { return (float)(index % 1009 + 1) / (float)(owner + 3); }

/* Nothing waits for the copies. */
static void prepare(void) {
    for (size_t index = 0; index < ELEMENTS; index++) host_in[index] = value(rank, index), host_out[index] = -value(rank, index);
    CUDA(cuMemcpyHtoDAsync_v2, (float *, float *, size_t, void *), gpu_in, host_in, BYTES, stream);
    CUDA(cuMemcpyHtoDAsync_v2, (float *, float *, size_t, void *), gpu_out, host_out, BYTES, stream);
}

static void download(void) { CUDA(cuMemcpyDtoH_v2, (float *, float *, size_t), found, gpu_out, BYTES); }

static void check_from(uint32_t owner, const float *data) {
    for (size_t index = 0; index < COUNT; index++) CHECK(data[index] == value(owner, index));
}

enum { FORMS = 15 };

static fishplate_status collective(int form, fishplate_group *h, float *in, float *out, fishplate_request *request) {
    const fishplate_type t = FISHPLATE_F32;
    const uint32_t root = size - 1;
    size_t counts[RANKS_MAX], offsets[RANKS_MAX], same[RANKS_MAX];
    int32_t targets[RANKS_MAX];
    for (uint32_t r = 0; r < size; r++) {
        counts[r] = COUNT - 7 * r, offsets[r] = (size - 1 - r) * COUNT, same[r] = COUNT - 7 * (r + rank);
        targets[r] = (int32_t)r - 1;
    }
    switch (form) {
    case 0: return fishplate_allreduce(h, in, out, COUNT, t, FISHPLATE_AVG, request);
    case 1: return fishplate_reduce(h, in, out, COUNT, t, FISHPLATE_PROD, root, request);
    case 2: return fishplate_reduce_scatter(h, in, out, COUNT, t, FISHPLATE_SUM, request);
    case 3: return fishplate_reduce_scatterv(h, in, out, counts, t, FISHPLATE_SUM, request);
    case 4: return fishplate_broadcast(h, out, COUNT, t, root, request);
    case 5: return fishplate_allgather(h, in, out, COUNT, t, request);
    case 6: return fishplate_allgatherv(h, in, out, counts, offsets, t, request);
    case 7: return fishplate_alltoall(h, out, out, COUNT, t, request);
    case 8: return fishplate_alltoallv(h, in, same, NULL, out, same, offsets, t, request);
    case 9: return fishplate_gather(h, in, out, COUNT, t, root, request);
    case 10: return fishplate_gatherv(h, in, counts[rank], out, counts, offsets, t, root, request);
    case 11: return fishplate_scatter(h, in, out, COUNT, t, root, request);
    case 12: return fishplate_scatterv(h, in, counts, offsets, out, counts[rank], t, root, request);
    case 13: return fishplate_allreduce_prepared(h, in, out, COUNT, t, FISHPLATE_SUM, NULL, NULL, request);
    default: return fishplate_permute(h, in, out, COUNT, t, targets, request);
    }
}

static void check_collectives(fishplate_group *view) {
    for (int form = 0; form < FORMS; form++) {
        fishplate_request request;
        prepare();
        OK(collective(form, view, gpu_in, gpu_out, form % 2 ? &request : NULL));
        if (form % 2) OK(fishplate_wait(view, request));
        OK(fishplate_barrier(view, NULL));
        OK(collective(form, g, host_in, host_out, NULL));
        download();
        CHECK(memcmp(found, host_out, BYTES) == 0);
    }
}

/* Odd ranks receive on the host. */
static void check_messages(fishplate_group *view) {
    const uint32_t previous = (rank + size - 1) % size;
    fishplate_request sending;
    fishplate_received received;
    prepare();
    OK(fishplate_send(view, gpu_in, COUNT * sizeof(float), (rank + 1) % size, 5, &sending));
    OK(fishplate_recv(rank % 2 ? g : view, rank % 2 ? found : gpu_out, BYTES, FISHPLATE_ANY_RANK, 5, &received, NULL));
    OK(fishplate_wait(g, sending));
    CHECK(received.from == previous && received.bytes == COUNT * sizeof(float));
    if (rank % 2 == 0) download();
    check_from(previous, found);
}

/* Each rank copies the start of the next one's region to its second share. */
static void check_one_sided(void) {
    const uint32_t next = (rank + 1) % size;
    const fishplate_batch_entry entry = {0, COUNT * sizeof(float), COUNT * sizeof(float)};
    fishplate_region_key keys[RANKS_MAX];
    fishplate_region *region;
    fishplate_remote *remote;
    prepare();
    OK(fishplate_domain_expose_device(fishplate_group_domain(g), gpu_in, BYTES, stream, &keys[rank], &region));
    OK(fishplate_allgather(g, &keys[rank], keys, sizeof *keys, FISHPLATE_U8, NULL));
    OK(fishplate_group_remote(g, next, &keys[next], &remote));
    fishplate_remote *view = fishplate_remote_on_stream(remote, stream);
    OK(fishplate_read(view, gpu_out, entry.bytes, 0, NULL));
    OK(fishplate_write_batch(view, gpu_out, BYTES, &entry, 1, NULL, NULL));
    OK(fishplate_read(remote, found, entry.bytes, entry.remote_offset, NULL));
    check_from(next, found);
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_remote_destroy(remote));
    INVALID(fishplate_read(view, gpu_out, 4, 0, NULL));
    ERROR_SAYS("stale");
    OK(fishplate_withdraw(region));
}

/* Each rank connects to a second domain of its own. */
static void check_comms(void) {
    const fishplate_settings settings = on_loopback();
    fishplate_domain *domain;
    fishplate_listen_comm *listener;
    fishplate_listen_handle handle;
    fishplate_connecting *connecting;
    fishplate_send_comm *sender;
    fishplate_recv_comm *receiver;
    fishplate_request sending;
    INVALID(fishplate_domain_create_near(&settings, "the first", 0, &domain));
    CHECK(fishplate_domain_create_near(&settings, "ffff:fe:1f.7", 0, &domain) != FISHPLATE_OK);
    ERROR_SAYS("ffff:fe:1f.7 is no PCI device");
    OK(fishplate_domain_create_near(&settings, NULL, (int32_t)rank, &domain));
    OK(fishplate_listen_at(domain, "127.0.0.1:0", &listener));
    OK(fishplate_listen_comm_handle(listener, &handle));
    OK(fishplate_connect(fishplate_group_domain(g), &handle, &connecting));
    OK(fishplate_connecting_wait(connecting, &sender));
    OK(fishplate_accept(listener, &receiver));
    for (int at_listener = 0; at_listener < 2; at_listener++) {
        prepare();
        OK(fishplate_send_comm_send(fishplate_send_comm_on_stream(sender, stream), gpu_in, BYTES, 1, &sending));
        OK(at_listener ? fishplate_listen_comm_recv(fishplate_listen_comm_on_stream(listener, stream), gpu_out, BYTES, 1, NULL, NULL)
                       : fishplate_recv_comm_recv(fishplate_recv_comm_on_stream(receiver, stream), gpu_out, BYTES, 1, NULL, NULL));
        OK(fishplate_wait(g, sending));
        download();
        check_from(rank, found);
    }
    INVALID(fishplate_send_comm_destroy(fishplate_send_comm_on_stream(sender, stream)));
    OK(fishplate_send_comm_destroy(sender));
    OK(fishplate_recv_comm_destroy(receiver));
    OK(fishplate_listen_comm_destroy(listener));
    OK(fishplate_domain_destroy(domain));
}

static int never_combine(void *context, void *accumulator, const void *other, size_t count) {
    (void)context, (void)accumulator, (void)other, (void)count;
    abort();
}

static void check_refusals(fishplate_group *view) {
    fishplate_request request;
    CHECK(fishplate_on_stream(g, stream) == view && fishplate_on_stream(view, stream) == view);
    CHECK(fishplate_on_stream(g, NULL) != view && fishplate_on_stream(NULL, stream) == NULL);
    CHECK(fishplate_rank(view) == rank && fishplate_size(view) == size);
    INVALID(fishplate_allreduce(view, host_in, host_in, 4, FISHPLATE_F32, FISHPLATE_SUM, &request));
    ERROR_SAYS("no GPU memory");
    INVALID(fishplate_send(view, host_in, 4, rank, 0, &request));
    ERROR_SAYS("no GPU memory");
    fishplate_reducer *reducer;
    OK(fishplate_reducer_create(4, 4, never_combine, NULL, &reducer));
    INVALID(fishplate_allreduce_with(view, gpu_in, gpu_out, 4, reducer, NULL));
    ERROR_SAYS("cannot reduce GPU buffers");
    OK(fishplate_reducer_destroy(reducer));
    INVALID(fishplate_leave(view));
    ERROR_SAYS("is a view");
    OK(fishplate_allreduce(fishplate_on_stream(g, NULL), NULL, NULL, 0, FISHPLATE_F32, FISHPLATE_SUM, NULL));
}

int main(void) {
    join_world();
    open_gpu();
    fishplate_group *view = fishplate_on_stream(g, stream);
    check_refusals(view);
    check_collectives(view);
    check_messages(view);
    check_one_sided();
    check_comms();
    leave_world();
    INVALID(fishplate_barrier(view, NULL));
    CHECK(fishplate_on_stream(g, stream) == NULL);
}
