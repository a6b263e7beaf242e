/* Virtual memory management. A handle is a file, and a mapping's `origin` is its reservation. */
#include "driver.h"

#include <fcntl.h>
#include <unistd.h>

enum { GRANULE = 2 << 20, RESERVATIONS_MAX = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct reservation {
    CUdeviceptr base;
    size_t bytes;
} reservations[RESERVATIONS_MAX];

/* Null finds a free entry. */
static struct reservation *reservation_at(CUdeviceptr at) {
    for (struct reservation *it = reservations; it < reservations + RESERVATIONS_MAX; it++)
        if (at ? at - it->base < it->bytes : !it->base)
            return it;
    return NULL;
}

CUresult cuMemAddressReserve(CUdeviceptr *at, size_t bytes, size_t alignment, CUdeviceptr hint, uint64_t flags) {
    CALLED();
    if (!bytes || bytes % GRANULE || alignment > GRANULE || hint || flags)
        return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    struct reservation *entry = reservation_at(0);
    if (entry)
        *entry = (struct reservation){*at = reserve_addresses(bytes), bytes};
    pthread_mutex_unlock(&lock);
    return entry ? SUCCESS : OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr at, size_t bytes) {
    CALLED();
    struct reservation *entry = reservation_at(at);
    if (!entry || entry->base != at || entry->bytes != bytes)
        return INVALID_VALUE;
    *entry = (struct reservation){0};
    return SUCCESS;
}

CUresult cuMemCreate(uint64_t *handle, size_t bytes, const void *properties, uint64_t flags) {
    ENTER();
    if (!bytes || bytes % GRANULE || !properties || flags)
        return INVALID_VALUE;
    *handle = new_file(bytes);
    return SUCCESS;
}

CUresult cuMemRelease(uint64_t handle) {
    CALLED();
    return close(handle) ? INVALID_VALUE : SUCCESS;
}

CUresult cuMemMap(CUdeviceptr at, size_t bytes, size_t offset, uint64_t handle, uint64_t flags) {
    ENTER();
    struct reservation *entry = reservation_at(at);
    if (!entry || at + bytes > entry->base + entry->bytes || find_allocation(at) || offset || flags)
        return INVALID_VALUE;
    struct allocation *mapping = add_allocation(VIRTUAL, at, bytes, fcntl(handle, F_DUPFD_CLOEXEC, 0));
    mapping->origin[0] = entry->base;
    mapping->origin[1] = entry->bytes;
    return SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t bytes, const void *descriptions, size_t number) {
    CALLED();
    return find_allocation(at) && find_allocation(at + bytes - 1) && descriptions && number ? SUCCESS : INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t bytes) {
    CALLED();
    for (CUdeviceptr end = at + bytes; at < end;) {
        struct allocation *mapping = find_allocation(at);
        if (!mapping || mapping->kind != VIRTUAL || mapping->base != at)
            return INVALID_VALUE;
        at += mapping->bytes;
        remove_allocation(mapping);
    }
    return SUCCESS;
}
