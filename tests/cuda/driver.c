/* Start-up, devices, errors, and the counters that tests read. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool is_initialised;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct counter {
    const char *name;
    uint64_t total;
} counters[256];

static struct counter *counter_named(const char *name) {
    struct counter *counter = counters;
    while (counter->name && counter->name != name && strcmp(counter->name, name))
        counter++;
    return counter;
}

void count(const char *name, uint64_t amount) {
    pthread_mutex_lock(&lock);
    struct counter *counter = counter_named(name);
    *counter = (struct counter){name, counter->total + amount};
    pthread_mutex_unlock(&lock);
}

uint64_t stand_in_count(const char *name) {
    pthread_mutex_lock(&lock);
    uint64_t total = counter_named(name)->total;
    pthread_mutex_unlock(&lock);
    return total;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

void misuse(const char *what) {
    fprintf(stderr, "stand-in CUDA driver: %s\n", what);
    abort();
}

static int device_count(void) { return setting("STAND_IN_GPUS", 2); }

CUresult cuInit(unsigned flags) {
    count(__func__, 1);
    if (flags || !device_count())
        return flags ? INVALID_VALUE : NO_DEVICE;
    is_initialised = true;
    return SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = setting("STAND_IN_VERSION", 12000);
    return SUCCESS;
}

CUresult cuDeviceGetCount(int *devices) {
    CALLED();
    *devices = device_count();
    return SUCCESS;
}

CUresult cuDeviceGet(int *device, int ordinal) {
    CALLED();
    *device = ordinal;
    return ordinal >= 0 && ordinal < device_count() ? SUCCESS : INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *text, int bytes, int device) {
    CALLED();
    snprintf(text, bytes, "0000:%02X:00.0", 0x3b + device);
    return SUCCESS;
}

/* STAND_IN_ATTRIBUTE_<number> changes one. */
CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int usual[256] = {
        [1] = 1024, /* threads in a block */
        [16] = 4,   /* multiprocessors */
        [41] = 1,   /* unified addressing */
        [75] = 8,   /* compute capability, major */
        [83] = 1,   /* managed memory */
        [102] = 1,  /* virtual memory management */
        [115] = 1,  /* memory pools */
        [116] = 1,  /* GPUDirect RDMA */
        [117] = 1,  /* the host can flush its writes, and must */
        [124] = 1,  /* dma-buf */
    };
    CALLED();
    if (attribute <= 0 || attribute >= 256 || device >= device_count())
        return INVALID_VALUE;
    char name[32];
    snprintf(name, sizeof name, "STAND_IN_ATTRIBUTE_%d", attribute);
    *value = setting(name, usual[attribute]);
    return SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAME(error)                                                                                                    \
    case error:                                                                                                        \
        *name = "CUDA_ERROR_" #error;                                                                                  \
        return SUCCESS;
    switch (code) {
        NAME(INVALID_VALUE)
        NAME(OUT_OF_MEMORY)
        NAME(NOT_INITIALIZED)
        NAME(NO_DEVICE)
        NAME(INVALID_DEVICE)
        NAME(INVALID_CONTEXT)
        NAME(MAP_FAILED)
        NAME(INVALID_HANDLE)
        NAME(NOT_FOUND)
        NAME(NOT_READY)
        NAME(ILLEGAL_ADDRESS)
        NAME(CONTEXT_IS_DESTROYED)
        NAME(NOT_SUPPORTED)
        NAME(STREAM_CAPTURE_UNSUPPORTED)
    default:
        *name = NULL;
        return INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    CUresult result = cuGetErrorName(code, text);
    *text = result == SUCCESS ? "the stand-in refuses" : NULL;
    return result;
}
