/* Memory of other processes, which is opened through /proc. With STAND_IN_IPC=0, none can be. */
#include "driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    uint64_t process, inode, file, bytes, unused[3], check;
} CUipcMemHandle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t inode_of(int file) {
    struct stat status;
    return fstat(file, &status) ? 0 : status.st_ino;
}

/* As in the real driver, a pointer into an allocation gives the handle of its start. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr at) {
    ENTER();
    struct allocation *found = find_allocation(at);
    if (!found || found->kind != PLAIN)
        return INVALID_VALUE;
    uint64_t inode = inode_of(found->file);
    *handle = (CUipcMemHandle){getpid(), inode, found->file, found->bytes, {0}, ~inode};
    return SUCCESS;
}

static struct allocation *import(CUipcMemHandle handle) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)handle.process, (int)handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (inode_of(file) != handle.inode) {
        close(file);
        return NULL;
    }
    struct allocation *imported = add_allocation(IMPORTED, reserve_addresses(handle.bytes), handle.bytes, file);
    imported->origin[0] = handle.process;
    imported->origin[1] = handle.inode;
    count("handles open", 1);
    return imported;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *at, CUipcMemHandle handle, unsigned flags) {
    ENTER();
    if (flags != 1 || handle.check != ~handle.inode)
        return INVALID_VALUE;
    if (handle.process == (uint64_t)getpid())
        return INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    struct allocation *found = find_import((uint64_t[]){handle.process, handle.inode});
    if (!found && setting("STAND_IN_IPC", 1))
        found = import(handle);
    if (found) {
        found->references++;
        *at = found->base;
    }
    pthread_mutex_unlock(&lock);
    return found ? SUCCESS : MAP_FAILED;
}

/* The real driver may wait for the device here. */
CUresult cuIpcCloseMemHandle(CUdeviceptr at) {
    ENTER();
    await_context(current_context());
    pthread_mutex_lock(&lock);
    struct allocation *found = find_allocation(at);
    bool is_open = found && found->kind == IMPORTED && found->base == at;
    if (is_open && !--found->references) {
        remove_allocation(found);
        count("handles open", -1);
    }
    pthread_mutex_unlock(&lock);
    return is_open ? SUCCESS : INVALID_VALUE;
}
