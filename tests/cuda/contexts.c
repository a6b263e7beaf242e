/* Each GPU's primary context, and each thread's stack of current ones. */
#include "driver.h"

#include <stdatomic.h>

enum { DEVICES_MAX = 16, DEPTH_MAX = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct context primaries[DEVICES_MAX];
static uint64_t last_id;
static atomic_bool has_faulted;

static _Thread_local CUcontext stack[DEPTH_MAX];
static _Thread_local int depth, capture_mode;

CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

CUcontext primary_context(int device) { return &primaries[device]; }

/* From now on it is as if a kernel had faulted: no work is done, and most calls say so. */
void stand_in_break(void) { has_faulted = true; }

bool is_broken(void) { return has_faulted; }

CUresult context_state(void) {
    if (!current_context())
        return INVALID_CONTEXT;
    if (!current_context()->references)
        return CONTEXT_IS_DESTROYED;
    return has_faulted ? ILLEGAL_ADDRESS : SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    CALLED();
    if (device < 0 || device >= DEVICES_MAX)
        return INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    *context = &primaries[device];
    if (!(*context)->references)
        **context = (struct context){.device = device, .id = ++last_id};
    (*context)->references++;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(int device) {
    CALLED();
    pthread_mutex_lock(&lock);
    bool is_held = primaries[device].references > 0;
    primaries[device].references -= is_held;
    pthread_mutex_unlock(&lock);
    return is_held ? SUCCESS : INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    CALLED();
    *flags = 0;
    *is_active = primaries[device].references > 0;
    return SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    CALLED();
    *context = current_context();
    return SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    CALLED();
    if (depth == DEPTH_MAX)
        misuse("contexts are pushed and not popped");
    if (!context)
        return INVALID_VALUE;
    stack[depth++] = context;
    return SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    CALLED();
    if (!depth)
        return INVALID_CONTEXT;
    if (context)
        *context = current_context();
    depth--;
    return SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    CALLED();
    depth -= depth > 0;
    if (context)
        stack[depth++] = context;
    return SUCCESS;
}

CUresult cuCtxGetDevice(int *device) {
    CALLED();
    if (!current_context())
        return INVALID_CONTEXT;
    *device = current_context()->device;
    return SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, uint64_t *id) {
    CALLED();
    context = context ? context : current_context();
    if (!context || !context->references)
        return context ? CONTEXT_IS_DESTROYED : INVALID_CONTEXT;
    *id = context->id;
    return SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER();
    await_context(current_context());
    return context_state();
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    CALLED();
    int earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return SUCCESS;
}
