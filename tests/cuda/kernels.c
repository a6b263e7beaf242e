/* Modules and launches. */
#include "ptx.h"

#include <stdlib.h>
#include <string.h>

enum { FUNCTIONS_MAX = 64 };

typedef struct module {
    CUcontext context;
    int function_count;
    struct function {
        struct module *module;
        struct kernel *kernel;
    } functions[FUNCTIONS_MAX];
    char ptx[];
} *CUmodule;

struct launch {
    const struct kernel *kernel;
    unsigned blocks, threads;
    uint64_t parameters[PARAMETERS_MAX];
};

CUresult cuModuleLoadData(CUmodule *module, const char *ptx) {
    ENTER();
    if (!strstr(ptx, "\n.target sm_"))
        return INVALID_VALUE;
    *module = calloc(1, sizeof **module + strlen(ptx) + 1);
    (*module)->context = current_context();
    strcpy((*module)->ptx, ptx);
    return SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER();
    while (module->function_count--)
        free(module->functions[module->function_count].kernel);
    free(module);
    return SUCCESS;
}

CUresult cuModuleGetFunction(struct function **function, CUmodule module, const char *name) {
    ENTER();
    struct kernel *kernel = module->function_count < FUNCTIONS_MAX ? parse_kernel(module->ptx, name) : NULL;
    if (!kernel)
        return NOT_FOUND;
    *function = &module->functions[module->function_count++];
    **function = (struct function){module, kernel};
    return SUCCESS;
}

static void carry_out(void *argument) {
    const struct launch *launch = argument;
    uint64_t slots[SLOTS] = {0};
    memcpy(slots + PARAMETER_SLOTS, launch->parameters, sizeof launch->parameters);
    run_kernel(launch->kernel, slots, launch->blocks, launch->threads);
}

/* In one dimension, and with no shared memory. */
CUresult cuLaunchKernel(struct function *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ENTER();
    if (function->module->context != current_context())
        return INVALID_HANDLE;
    if (!blocks || !threads || threads > 1024)
        return INVALID_VALUE;
    if (blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes || extra)
        return NOT_SUPPORTED;
    struct launch *launch = malloc(sizeof *launch);
    *launch = (struct launch){.kernel = function->kernel, .blocks = blocks, .threads = threads};
    for (int index = 0; index < function->kernel->parameters; index++)
        memcpy(&launch->parameters[index], parameters[index], function->kernel->parameter_bytes[index]);
    return enqueue(stream, carry_out, launch);
}
