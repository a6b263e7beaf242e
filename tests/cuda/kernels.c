/* Modules and launches. A launch runs the library's own kernel source, compiled for the processor, thread by thread. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread uint64_t thread_index, thread_count;

static inline void *aligned(const void *at, size_t bytes) {
    if ((uintptr_t)at % bytes)
        misuse("a kernel uses a misaligned address");
    return (void *)at;
}

union half {
    _Float16 value;
    uint16_t bits;
};

static inline float from_half(uint16_t bits) { return (union half){.bits = bits}.value; }

/* A GPU has one NaN of its own. */
static inline uint16_t to_half(float wide) { return wide != wide ? 0x7fff : (union half){.value = wide}.bits; }

#define KERNEL static
#define INLINE static inline
#define UNROLLED
#define THREAD thread_index
#define THREADS thread_count
#define AT(type, address) (*(type *)aligned(address, sizeof(type)))
#include "../../collectives/src/device/reduce.c"

typedef const struct function {
    const char *name;
    type type;
    void (*run)(const u8 *, const u8 *, u8 *, u64, u32, u32, u32);
} *CUfunction;

#define LIST(name, kind, bytes) {"reduce_" #name, {kind, bytes}, reduce_##name},
static const struct function functions[] = {EACH_TYPE(LIST)};

struct launch {
    CUfunction function;
    uint64_t threads;
    /* With device addresses. */
    reduction reduction;
};

/* A module is its PTX. */
CUresult cuModuleLoadData(char **module, const char *ptx) {
    ENTER();
    if (!strstr(ptx, "\n.target sm_"))
        return INVALID_VALUE;
    *module = strdup(ptx);
    return SUCCESS;
}

CUresult cuModuleUnload(char *module) {
    ENTER();
    free(module);
    return SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, const char *module, const char *name) {
    ENTER();
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    for (*function = functions; *function < functions + sizeof functions / sizeof *functions; ++*function)
        if (!strcmp((*function)->name, name) && strstr(module, entry))
            return SUCCESS;
    return NOT_FOUND;
}

static u8 *operand(const struct launch *launch, const u8 *at, u32 partial_bit) {
    size_t bytes = launch->reduction.count * bytes_in(launch->function->type, launch->reduction.flags & partial_bit);
    u8 *found = backing((uintptr_t)at, bytes);
    if (!found || find_allocation((uintptr_t)at)->kind == PINNED)
        misuse("a kernel uses memory that is not on the device");
    return found;
}

/* Last thread first, since a GPU promises no order. */
static void run_threads(void *argument) {
    const struct launch *launch = argument;
    const reduction r = launch->reduction;
    const u8 *first = operand(launch, r.first, FIRST_IS_PARTIAL);
    const u8 *second = r.flags & HAS_SECOND ? operand(launch, r.second, SECOND_IS_PARTIAL) : NULL;
    u8 *into = operand(launch, r.into, TARGET_IS_PARTIAL);
    for (thread_index = thread_count = launch->threads; thread_index--;)
        launch->function->run(first, second, into, r.count, r.op, r.divisor, r.flags);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    ENTER();
    if (!blocks || !threads || threads > 1024 || blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes || extra)
        return INVALID_VALUE;
    struct launch *launch = malloc(sizeof *launch);
    *launch = (struct launch){function, (uint64_t)blocks * threads,
                              {*(u8 **)parameters[0], *(u8 **)parameters[1], *(u8 **)parameters[2], *(u64 *)parameters[3],
                               *(u32 *)parameters[4], *(u32 *)parameters[5], *(u32 *)parameters[6]}};
    return enqueue(stream, run_threads, launch);
}
