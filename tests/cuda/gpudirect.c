/* GPUDirect. A "dma-buf" is a file that says where its bytes are in this process.
 *
 * Soft-RoCE takes neither dma-bufs nor device pointers. With this library in LD_PRELOAD it seems to: it is given the
 * backing, under the address that was asked for. */
#include "driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };


static bool is_pinnable(const struct allocation *it) { return it && (it->kind == PLAIN || it->kind == VIRTUAL); }

/* The pages of `bytes` at `at`, mapped side by side for the processor, or null unless a card may reach them all. They
 * stay the same pages whatever happens to the address, as pinned ones do. */
static void *pin(CUdeviceptr at, size_t bytes) {
    CUdeviceptr start = at / PAGE * PAGE, end = (at + bytes + PAGE - 1) / PAGE * PAGE;
    if (!is_initialised || !is_pinnable(find_allocation(at)))
        return NULL;
    char *pages = mmap(NULL, end - start, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (CUdeviceptr next = start; next < end;) {
        struct allocation *it = find_allocation(next);
        if (!is_pinnable(it))
            return munmap(pages, end - start), NULL;
        CUdeviceptr limit = (it->base + it->bytes + PAGE - 1) / PAGE * PAGE;
        size_t length = (limit < end ? limit : end) - next;
        mmap(pages + (next - start), length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, it->file, next - it->base);
        next += length;
    }
    return pages + (at - start);
}

CUresult cuMemGetHandleForAddressRange(int *file, CUdeviceptr at, size_t bytes, int kind, uint64_t flags) {
    ENTER();
    if (kind != 1 || flags || !bytes || at % PAGE || bytes % PAGE)
        return INVALID_VALUE;
    uint64_t range[2] = {(uintptr_t)pin(at, bytes), bytes};
    if (!range[0])
        return INVALID_VALUE;
    *file = memfd_create("stand-in dma-buf", MFD_CLOEXEC);
    return write(*file, range, sizeof range) == sizeof range ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuPointerSetAttribute(const unsigned *value, int attribute, CUdeviceptr at) {
    CALLED();
    struct allocation *found = find_allocation(at);
    if (!found || attribute != 6 || *value > 1)
        return INVALID_VALUE;
    return found->kind == PLAIN ? SUCCESS : NOT_SUPPORTED;
}

CUresult cuFlushGPUDirectRDMAWrites(int target, int scope) {
    ENTER();
    return target == 0 && (scope == 100 || scope == 200) ? SUCCESS : INVALID_VALUE;
}

static void *(*register_host)(void *domain, void *at, size_t bytes, uint64_t address, unsigned access);

static void *register_any(void *domain, void *at, size_t bytes, uint64_t address, unsigned access) {
    void *pinned = pin((uintptr_t)at, bytes);
    count("peer memory registrations", pinned != NULL);
    return register_host(domain, pinned ? pinned : at, bytes, address, access);
}

static void *register_dma_buf(void *domain, uint64_t offset, size_t bytes, uint64_t address, int file, int access) {
    uint64_t range[2];
    if (pread(file, range, sizeof range, 0) != sizeof range)
        return errno = EBADF, NULL;
    if (offset > range[1] || bytes > range[1] - offset || offset % PAGE != address % PAGE)
        return errno = EINVAL, NULL;
    count("dma-buf registrations", 1);
    return register_host(domain, (char *)range[0] + offset, bytes, address, access);
}

/* The product finds the functions of libibverbs this way. */
void *dlsym(void *library, const char *name) {
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (strcmp(name, "ibv_reg_dmabuf_mr") == 0)
        return register_dma_buf;
    if (strcmp(name, "ibv_reg_mr_iova2") != 0)
        return look_up(library, name);
    register_host = look_up(library, name);
    return register_any;
}
