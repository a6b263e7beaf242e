/* NCCL's network plugin interface, with the sizes and offsets that NCCL's own headers give. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef enum { SUCCESS, INVALID_ARGUMENT = 4, INVALID_USAGE, REMOTE_ERROR } result;
enum { PTR_HOST = 1, PTR_CUDA = 2, PTR_DMABUF = 4, HANDLE_BYTES = 128, REQUESTS_MAX = 32, LOG_WARN = 2, LOG_INFO = 3 };

/* What NCCL leaves in `*request` for a receive whose kernel watches flags. */
#define OPTIONAL_COMPLETION ((void *)1)

typedef void logger(int level, unsigned long flags, const char *file, int line, const char *format, ...);
typedef struct {
    int traffic_class;
} config;

#define PROPERTIES(members)                                                                                            \
    char *name, *pci_path;                                                                                             \
    uint64_t guid;                                                                                                     \
    int ptr_support, reg_is_global, force_flush, speed, port;                                                          \
    float latency;                                                                                                     \
    int max_comms, max_recvs, device_type, device_version, ndevs, devs[members];                                       \
    size_t max_p2p_bytes, max_coll_bytes

typedef struct {
    PROPERTIES(4);
} properties_v9;

typedef struct {
    PROPERTIES(4);
    int max_multi_request_size;
} properties_v11;

typedef struct {
    PROPERTIES(8);
    int max_multi_request_size;
    int16_t rail_id, plane_id;
} properties_v12;

/* Where versions differ, each has a member of the union. The tables of 9 and 10 end before `finalize`. */
typedef struct {
    const char *name;
    union {
        result (*v9)(logger *);
        result (*v10)(logger *, void *profiler);
        result (*v11)(void **context, uint64_t id, config *, logger *, void *profiler);
    } init;
    result (*devices)(int *count);
    result (*get_properties)(int device, void *properties);
    union {
        result (*v9)(int device, void *handle, void **listener);
        result (*v11)(void *context, int device, void *handle, void **listener);
    } listen;
    union {
        result (*v9)(int device, void *handle, void **comm, void **offload);
        result (*v10)(int device, config *, void *handle, void **comm, void **offload);
        result (*v11)(void *context, int device, void *handle, void **comm, void **offload);
    } connect;
    result (*accept)(void *listener, void **comm, void **offload);
    result (*reg_mr)(void *comm, void *data, size_t size, int type, void **memory);
    result (*reg_mr_dma_buf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd, void **memory);
    result (*dereg_mr)(void *comm, void *memory);
    union {
        result (*v9)(void *comm, void *data, size_t size, int tag, void *memory, void **request);
        result (*v10)(void *comm, void *data, size_t size, int tag, void *memory, void *profiler, void **request);
    } isend;
    union {
        result (*v9)(void *comm, int n, void **data, size_t *sizes, int *tags, void **memories, void **request);
        result (*v10)(void *comm, int n, void **data, size_t *sizes, int *tags, void **memories, void **profilers,
                      void **request);
    } irecv;
    result (*iflush)(void *comm, int n, void **data, int *sizes, void **memories, void **request);
    result (*test)(void *request, int *done, int *sizes);
    result (*close_send)(void *comm);
    result (*close_recv)(void *comm);
    result (*close_listen)(void *listener);
    void *get_device_mr, *irecv_consumed, *make_v_device;
    result (*finalize)(void *context);
    void *set_net_attr;
} table;

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == (offset), #type "." #member)

_Static_assert(sizeof(properties_v9) == 104 && sizeof(properties_v11) == 112 && sizeof(properties_v12) == 128, "sizes");
AT(properties_v11, guid, 16);
AT(properties_v11, ptr_support, 24);
AT(properties_v11, speed, 36);
AT(properties_v11, max_recvs, 52);
AT(properties_v11, ndevs, 64);
AT(properties_v11, max_p2p_bytes, 88);
AT(properties_v11, max_multi_request_size, 104);
AT(properties_v12, max_p2p_bytes, 104);
AT(properties_v12, max_multi_request_size, 120);
AT(properties_v12, rail_id, 124);

_Static_assert(sizeof(table) == 22 * 8, "size");
AT(table, listen, 4 * 8);
AT(table, reg_mr_dma_buf, 8 * 8);
AT(table, isend, 10 * 8);
AT(table, test, 13 * 8);
AT(table, finalize, 20 * 8);
