/* A stand-in for the CUDA driver, for tests on hosts without a GPU. All .c files here make one libcuda.so.1.
 *
 * - The processor faults on its device pointers. Their bytes lie in a second mapping, the backing.
 * - Each stream is a thread that pauses before it works, so a missing wait gives wrong data.
 * - What the real driver leaves undefined, such as freeing memory under a copy, ends the process.
 *
 * STAND_IN_DELAY_US is the pause (default 200), and STAND_IN_GPUS the number of GPUs (default 2). */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIDDEN __attribute__((visibility("hidden")))

typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    MAP_FAILED = 205,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CONTEXT_IS_DESTROYED = 709,
    NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900,
} CUresult;

typedef uint64_t CUdeviceptr;
typedef struct stream *CUstream;
typedef struct event *CUevent;

typedef struct context {
    int device;
    int references;
    /* Changes when the last reference goes, which destroys its streams. */
    uint64_t id;
    CUstream default_stream;
} *CUcontext;

enum kind { PLAIN, POOL, VIRTUAL, MANAGED, IMPORTED, PINNED };

struct allocation {
    CUdeviceptr base;
    size_t bytes;
    enum kind kind;
    uint64_t buffer_id;
    CUcontext context;
    /* A memfd that holds the bytes from offset 0, and where it is mapped. Pinned memory has no file. */
    int file;
    char *backing;
    /* For imported memory, the exporter's name for it and how often it is open. */
    uint64_t origin[2];
    int references;
    struct allocation *next;
};

/* Counts the call, and leaves it unless the driver is initialised. */
#define CALLED()                                                                                                       \
    do {                                                                                                               \
        count(__func__, 1);                                                                                            \
        if (!is_initialised)                                                                                           \
            return NOT_INITIALIZED;                                                                                    \
    } while (0)

/* The same, and unless the thread has a context that works. */
#define ENTER()                                                                                                        \
    do {                                                                                                               \
        CALLED();                                                                                                      \
        CUresult state = context_state();                                                                              \
        if (state != SUCCESS)                                                                                          \
            return state;                                                                                              \
    } while (0)

/* driver.c */
HIDDEN extern bool is_initialised;
HIDDEN void count(const char *name, uint64_t amount);
HIDDEN long setting(const char *name, long otherwise);
HIDDEN _Noreturn void misuse(const char *what);

/* contexts.c */
HIDDEN CUcontext current_context(void);
HIDDEN CUcontext primary_context(int device);
HIDDEN CUresult context_state(void);
HIDDEN bool is_broken(void);

/* streams.c. `work` runs on the stream's thread, and `argument` is then passed to free(). */
HIDDEN CUresult enqueue(CUstream stream, void (*work)(void *), void *argument);
HIDDEN CUresult await_stream(CUstream stream);
HIDDEN void await_context(CUcontext context);

/* memory.c. `backing` is null unless all the bytes lie in one live allocation. */
HIDDEN struct allocation *find_allocation(CUdeviceptr at);
HIDDEN void *backing(CUdeviceptr at, size_t bytes);
HIDDEN CUdeviceptr reserve_addresses(size_t bytes);
HIDDEN struct allocation *add_allocation(enum kind kind, CUdeviceptr base, size_t bytes, int file);
HIDDEN void remove_allocation(struct allocation *allocation);
HIDDEN struct allocation *find_import(const uint64_t origin[2]);
HIDDEN int new_file(size_t bytes);
