/* Allocations, and what is known of a pointer. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* New memory is full of this, so that bytes which were never written show. */
enum { GRANULE = 2 << 20, RANGES_MAX = 1 << 14, LITTER = 0xA5, LITTER_BYTES_MAX = 16 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static uint64_t last_buffer_id;

/* Addresses that have been freed, and come back for the next allocation that rounds to their size. */
static struct {
    CUdeviceptr base;
    size_t bytes;
} vacant[RANGES_MAX];
static int vacancies;

static size_t rounded(size_t bytes) { return (bytes + GRANULE) / GRANULE * GRANULE; }

CUdeviceptr reserve_addresses(size_t bytes) {
    CUdeviceptr base = 0;
    pthread_mutex_lock(&lock);
    for (int index = vacancies - 1; index >= 0 && !base; index--)
        if (vacant[index].bytes == rounded(bytes)) {
            base = vacant[index].base;
            vacant[index] = vacant[--vacancies];
        }
    pthread_mutex_unlock(&lock);
    if (base)
        return base;
    void *at = mmap(NULL, rounded(bytes) + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return at == (void *)-1 ? 0 : rounded((uintptr_t)at - 1);
}

int new_file(size_t bytes) {
    int file = memfd_create("stand-in GPU memory", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, rounded(bytes)))
        misuse("cannot make a file for GPU memory");
    return file;
}

struct allocation *add_allocation(enum kind kind, CUdeviceptr base, size_t bytes, int file) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char *backing = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
    if (backing == (void *)-1)
        misuse("cannot map GPU memory");
    struct allocation *allocation = malloc(sizeof *allocation);
    pthread_mutex_lock(&lock);
    *allocation = (struct allocation){.base = kind == PINNED ? (uintptr_t)backing : base,
                                      .bytes = bytes,
                                      .kind = kind,
                                      .buffer_id = ++last_buffer_id,
                                      .context = current_context(),
                                      .file = file,
                                      .backing = backing,
                                      .next = allocations};
    allocations = allocation;
    pthread_mutex_unlock(&lock);
    return allocation;
}

void remove_allocation(struct allocation *allocation) {
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link != allocation)
        link = &(*link)->next;
    *link = allocation->next;
    if (allocation->kind != PINNED && allocation->kind != VIRTUAL && vacancies < RANGES_MAX) {
        vacant[vacancies].base = allocation->base;
        vacant[vacancies++].bytes = rounded(allocation->bytes);
    }
    pthread_mutex_unlock(&lock);
    munmap(allocation->backing, allocation->bytes);
    if (allocation->file >= 0)
        close(allocation->file);
    free(allocation);
}

struct allocation *find_allocation(CUdeviceptr at) {
    pthread_mutex_lock(&lock);
    struct allocation *found = allocations;
    while (found && at - found->base >= found->bytes)
        found = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

struct allocation *find_import(const uint64_t origin[2]) {
    pthread_mutex_lock(&lock);
    struct allocation *found = allocations;
    while (found && (found->context != current_context() || memcmp(found->origin, origin, sizeof found->origin)))
        found = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

void *backing(CUdeviceptr at, size_t bytes) {
    struct allocation *found = find_allocation(at);
    return found && bytes <= found->bytes - (at - found->base) ? found->backing + (at - found->base) : NULL;
}

static CUresult allocate(CUdeviceptr *at, size_t bytes, enum kind kind) {
    if (!bytes) {
        *at = 0;
        return kind == POOL ? SUCCESS : INVALID_VALUE;
    }
    if (bytes >> 36 || !(*at = reserve_addresses(bytes)))
        return OUT_OF_MEMORY;
    char *fresh = add_allocation(kind, *at, bytes, new_file(bytes))->backing;
    memset(fresh, LITTER, bytes < LITTER_BYTES_MAX ? bytes : LITTER_BYTES_MAX);
    return SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *at, size_t bytes) {
    ENTER();
    return allocate(at, bytes, PLAIN);
}

CUresult cuMemAllocAsync(CUdeviceptr *at, size_t bytes, CUstream stream) {
    ENTER();
    (void)stream;
    return allocate(at, bytes, POOL);
}

/* The processor could touch real managed memory, but should leave it on its GPU. */
CUresult cuMemAllocManaged(CUdeviceptr *at, size_t bytes, unsigned flags) {
    ENTER();
    return flags == 1 || flags == 2 ? allocate(at, bytes, MANAGED) : INVALID_VALUE;
}

static struct allocation *freeable(CUdeviceptr at) {
    struct allocation *found = find_allocation(at);
    bool is_fit = found && (found->kind == PLAIN || found->kind == POOL || found->kind == MANAGED);
    return is_fit && found->base == at ? found : NULL;
}

/* The real driver may wait for the device here, or may not. This one does not, so that a copy still under way shows. */
CUresult cuMemFree_v2(CUdeviceptr at) {
    ENTER();
    if (!freeable(at))
        return at ? INVALID_VALUE : SUCCESS;
    remove_allocation(freeable(at));
    return SUCCESS;
}

static void free_now(void *at) { remove_allocation(freeable(*(CUdeviceptr *)at)); }

CUresult cuMemFreeAsync(CUdeviceptr at, CUstream stream) {
    ENTER();
    if (!freeable(at))
        return at ? INVALID_VALUE : SUCCESS;
    return enqueue(stream, free_now, memcpy(malloc(sizeof at), &at, sizeof at));
}

CUresult cuMemHostAlloc(void **at, size_t bytes, unsigned flags) {
    ENTER();
    if (!bytes || flags >= 8)
        return INVALID_VALUE;
    *at = add_allocation(PINNED, 0, bytes, -1)->backing;
    count("bytes pinned", bytes);
    return SUCCESS;
}

CUresult cuMemFreeHost(void *at) {
    ENTER();
    struct allocation *found = find_allocation((uintptr_t)at);
    if (!found || found->kind != PINNED || found->backing != at)
        return INVALID_VALUE;
    count("bytes pinned", -found->bytes);
    remove_allocation(found);
    return SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr at) {
    ENTER();
    struct allocation *found = find_allocation(at);
    if (found && base)
        *base = found->base;
    if (found && bytes)
        *bytes = found->bytes;
    return found ? SUCCESS : NOT_FOUND;
}

/* With no allocation, the value is 0. */
static CUresult describe(const struct allocation *found, int attribute, void *value) {
    const struct allocation *it = found ? found : &(struct allocation){0};
    bool is_mapped = it->kind == VIRTUAL;
#define ANSWER(type, answer) return *(type *)value = found ? (answer) : 0, SUCCESS
    switch (attribute) {
    case 1:
        ANSWER(CUcontext, it->kind == POOL || is_mapped ? NULL : it->context);
    case 2:
        ANSWER(unsigned, it->kind == PINNED ? 1 : 2);
    case 7:
        ANSWER(uint64_t, it->buffer_id);
    case 8:
        ANSWER(unsigned, it->kind == MANAGED);
    case 9:
        ANSWER(int, it->context->device);
    case 10:
        ANSWER(bool, it->kind == PLAIN);
    case 11:
        ANSWER(CUdeviceptr, is_mapped ? it->origin[0] : it->base);
    case 12:
        ANSWER(size_t, is_mapped ? it->origin[1] : it->bytes);
    case 13:
        ANSWER(bool, true);
    case 15:
        ANSWER(bool, it->kind == PLAIN || is_mapped);
    case 17:
        ANSWER(void *, it->kind == POOL ? (void *)&lock : NULL);
    case 18:
        ANSWER(size_t, it->bytes);
    case 19:
        ANSWER(CUdeviceptr, it->base);
    default:
        return INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr at) {
    CALLED();
    struct allocation *found = find_allocation(at);
    return found ? describe(found, attribute, value) : INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned attributes, int *which, void **values, CUdeviceptr at) {
    CALLED();
    struct allocation *found = find_allocation(at);
    for (unsigned index = 0; index < attributes; index++) {
        bool is_documented = which[index] <= 14 || which[index] == 17;
        if (!is_documented || describe(found, which[index], values[index]))
            return INVALID_VALUE;
    }
    return SUCCESS;
}
