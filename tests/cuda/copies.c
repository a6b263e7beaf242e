/* Copies and fills. They count "bytes up" to a device, "bytes down" from one, and "bytes across". */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

/* A device address, or with no buffer id a host address that the driver knows nothing of. */
struct end {
    CUdeviceptr at;
    uint64_t buffer_id;
};

/* With no source, it fills. */
struct copy {
    struct end to, from;
    size_t bytes;
    unsigned char filling;
    char staged[];
};

static bool is_on_device(CUdeviceptr at, size_t bytes) {
    while (bytes) {
        struct allocation *found = find_allocation(at);
        if (!found || found->kind == PINNED)
            return false;
        size_t room = found->base + found->bytes - at;
        if (bytes > room && found->kind != VIRTUAL)
            return false;
        at += room;
        bytes -= bytes < room ? bytes : room;
    }
    return true;
}

static struct end end_at(CUdeviceptr at) {
    struct allocation *found = find_allocation(at);
    return (struct end){at, found ? found->buffer_id : 0};
}

/* Shortens `bytes` to what lies together. */
static char *locate(struct end end, size_t offset, size_t *bytes) {
    if (!end.buffer_id)
        return (char *)end.at + offset;
    struct allocation *found = find_allocation(end.at + offset);
    if (!found || (!offset && found->buffer_id != end.buffer_id))
        misuse("memory was freed under a copy");
    size_t within = end.at + offset - found->base;
    if (*bytes > found->bytes - within)
        *bytes = found->bytes - within;
    return found->backing + within;
}

static void carry_out(void *argument) {
    struct copy *copy = argument;
    for (size_t done = 0, bytes; (bytes = copy->bytes - done); done += bytes) {
        char *to = locate(copy->to, done, &bytes);
        char *from = copy->from.at ? locate(copy->from, done, &bytes) : NULL;
        from ? memcpy(to, from, bytes) : memset(to, copy->filling, bytes);
    }
}

static struct copy *new_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, size_t staged_bytes) {
    struct copy *copy = malloc(sizeof *copy + staged_bytes);
    *copy = (struct copy){.to = end_at(to), .from = end_at(from), .bytes = bytes};
    return copy;
}

static bool is_on_host(const void *at, size_t bytes) {
    struct allocation *found = find_allocation((uintptr_t)at);
    return !bytes || (found ? found->kind == PINNED && backing((uintptr_t)at, bytes) : at != NULL);
}

/* As in the real driver, memory that is not pinned has been read when the call returns. */
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER();
    if (!is_on_device(to, bytes) || !is_on_host(from, bytes))
        return INVALID_VALUE;
    bool is_pinned = find_allocation((uintptr_t)from);
    struct copy *copy = new_copy(to, (uintptr_t)from, bytes, is_pinned ? 0 : bytes);
    if (!is_pinned)
        copy->from.at = (uintptr_t)memcpy(copy->staged, from, bytes);
    count(is_pinned ? "bytes up" : "unpinned bytes up", bytes);
    return enqueue(stream, carry_out, copy);
}

/* And such memory has been written. */
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER();
    if (!is_on_host(to, bytes) || !is_on_device(from, bytes))
        return INVALID_VALUE;
    bool is_pinned = find_allocation((uintptr_t)to);
    count(is_pinned ? "bytes down" : "unpinned bytes down", bytes);
    CUresult result = enqueue(stream, carry_out, new_copy((uintptr_t)to, from, bytes, 0));
    return result || is_pinned ? result : await_stream(stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER();
    if (!is_on_device(to, bytes) || !is_on_device(from, bytes))
        return INVALID_VALUE;
    count("bytes across", bytes);
    return enqueue(stream, carry_out, new_copy(to, from, bytes, 0));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char filling, size_t bytes, CUstream stream) {
    ENTER();
    if (!is_on_device(to, bytes))
        return INVALID_VALUE;
    struct copy *copy = new_copy(to, 0, bytes, 0);
    copy->filling = filling;
    return enqueue(stream, carry_out, copy);
}

static CUresult awaited(CUresult started) { return started ? started : await_stream(NULL); }

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    return awaited(cuMemcpyHtoDAsync_v2(to, from, bytes, NULL));
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    return awaited(cuMemcpyDtoHAsync_v2(to, from, bytes, NULL));
}
