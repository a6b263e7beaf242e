/* What the cases share. Each runs in two processes, side 0 and side 1. */
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interface.h"

enum { KIB = 1 << 10, MIB = 1 << 20, GROUP_MAX = 8 };

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
#define GIVES(expected, call) CHECK((call) == (expected))
#define OK(call) GIVES(SUCCESS, call)

/* main.c. A lane is one thread's line to its counterpart on the other side. */
extern int side;
extern const char *plugin_path;
_Noreturn void fail(const char *what, const char *file, int line);
void swap_with_peer(int lane, void *bytes, size_t size);
void meet(int lane);
bool holds_on_both(bool ours);
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));
double now(void);

/* plugin.c: the calls in the form of the newest version, whichever is loaded. */
extern const table *net;
extern int version;
void load(const char *name, int wanted_version);
void unload(void);
result init(void **context, int traffic_class);
void finalize(void *context);
properties_v12 properties_of(int device);
result listen_on(void *context, int device, void *handle, void **listener);
result connect_to(void *context, int device, void *handle, void **comm);
result isend(void *comm, void *data, size_t size, int tag, void *memory, void **request);
result irecv(void *comm, int n, void **data, size_t *sizes, int *tags, void **memories, void **request);
/* How many lines at this level have held `text`. */
int logged(int level, const char *text);
void show_log(void);

/* links.c */
typedef struct {
    void *send, *recv;
} duplex;

/* Registered memory. `bytes` is the processor's copy if it is on the GPU, and else the same as `at`. */
typedef struct {
    void *comm, *memory;
    char *at, *bytes;
    size_t size;
} area;

/* Has this side's areas made on the GPU. */
extern bool uses_gpu;

duplex open_duplex(void *context, int lane);
void close_duplex(duplex link);
area new_area(void *comm, size_t size);
void free_area(area it);
uint64_t pattern_word(uint64_t seed, size_t index);
void fill(area it, size_t offset, size_t size, uint64_t seed);
bool holds(area it, size_t offset, size_t size, uint64_t seed);
void *start_send(area from, size_t offset, size_t size, int tag);
void *start_recv(area into, size_t offset, size_t size, int tag);
bool is_done(void *request, int *sizes);
result await(void *request, int *sizes);

/* traffic.c */
void exchange(duplex link, const size_t *sizes, int count, int rounds);
void check_traffic(void *context, bool counts_allocations);

/* gpu.c */
void start_gpu(void);
void *gpu_alloc(size_t size);
void gpu_free(void *at);
void gpu_register(area *it);
void gpu_upload(void *to, const void *from, size_t size);
void gpu_download(void *to, const void *from, size_t size);
uint64_t gpu_count(const char *name);
uint64_t gpu_waits(void);

void case_traffic(void), case_threads(void), case_mistakes(void), case_abort(void), case_idle(void), case_reload(void),
    case_rdma(void), case_outage(void), case_gpu(void), case_gpu_outage(void), case_no_gpu(void), case_timing(void);
void make_two_hosts(int child);
