/* Buffers on a GPU, through whichever libcuda.so.1 is found. */
#include <dlfcn.h>

#include "harness.h"

static void *driver, *gpu_context;

#define CUDA(name, parameters, ...) CHECK(((int(*) parameters)dlsym(driver, #name))(__VA_ARGS__) == 0)

void start_gpu(void) {
    CHECK((driver = dlopen("libcuda.so.1", RTLD_NOW)));
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &gpu_context, 0);
    CUDA(cuCtxSetCurrent, (void *), gpu_context);
}

void *gpu_alloc(size_t size) {
    void *at;
    CUDA(cuMemAlloc_v2, (void **, size_t), &at, size);
    return at;
}

void gpu_free(void *at) { CUDA(cuMemFree_v2, (void *), at); }

/* NCCL rounds up to whole pages, and closes the descriptor at once. */
void gpu_register(area *it) {
    int file, kinds = properties_of(0).ptr_support;
    size_t page = getpagesize(), size = (it->size + page - 1) / page * page;
    if (!(kinds & PTR_DMABUF)) {
        CHECK(kinds & PTR_CUDA);
        OK(net->reg_mr(it->comm, it->at, size, PTR_CUDA, &it->memory));
        return;
    }
    CUDA(cuMemGetHandleForAddressRange, (int *, void *, size_t, int, uint64_t), &file, it->at, size, 1, 0);
    OK(net->reg_mr_dma_buf(it->comm, it->at, size, PTR_CUDA, 0, file, &it->memory));
    close(file);
}

void gpu_upload(void *to, const void *from, size_t size) {
    if (size) CUDA(cuMemcpyHtoD_v2, (void *, const void *, size_t), to, from, size);
    CUDA(cuStreamSynchronize, (void *), NULL);
}

void gpu_download(void *to, const void *from, size_t size) {
    if (size) CUDA(cuMemcpyDtoH_v2, (void *, const void *, size_t), to, from, size);
}

/* 0 unless the driver is the stand-in. */
uint64_t gpu_count(const char *name) {
    uint64_t (*count)(const char *) = driver ? dlsym(driver, "stand_in_count") : NULL;
    return count ? count(name) : 0;
}

/* Counts the calls that may wait for a kernel. NCCL's would be waiting for the plugin. */
uint64_t gpu_waits(void) {
    static const char *const names[] = {"cuMemAlloc_v2", "cuMemFree_v2",     "cuMemHostAlloc",
                                        "cuMemFreeHost", "cuCtxSynchronize", "cuStreamCreate"};
    uint64_t sum = 0;
    for (int index = 0; index < COUNT(names); index++) sum += gpu_count(names[index]);
    return sum;
}

/* Between GPUs, and then between a GPU and host memory, as for NCCL's LL protocol. No byte is copied on the way. */
void case_gpu(void) {
    void *context;
    start_gpu();
    load(plugin_path, 12);
    OK(init(&context, -1));
    for (int gpu_sides = 2; gpu_sides > 0; gpu_sides--) {
        uses_gpu = side < gpu_sides;
        check_traffic(context, false);
        meet(0);
    }
    CHECK(gpu_count("bytes up") + gpu_count("bytes down") == 0);
    CHECK(!gpu_count("cuInit") || gpu_count("cuFlushGPUDirectRDMAWrites") > 0);
    finalize(context);
}

/* With a GPU and no card that reaches it, NCCL must keep its buffers on the host. */
void case_no_gpu(void) {
    void *context, *memory;
    start_gpu();
    load(plugin_path, 12);
    OK(init(&context, -1));
    CHECK(properties_of(0).ptr_support == PTR_HOST);
    duplex link = open_duplex(context, 0);
    GIVES(INVALID_ARGUMENT, net->reg_mr(link.send, gpu_alloc(KIB), KIB, PTR_CUDA, &memory));
    CHECK(logged(LOG_WARN, "cannot reach GPU memory"));
    exchange(link, &(size_t){KIB}, 1, 2);
    close_duplex(link);
    finalize(context);
}
