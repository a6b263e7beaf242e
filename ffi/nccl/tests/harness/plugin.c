/* Loading the plugin, its log, and the differences between versions. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>

#include "harness.h"

const table *net;
int version;

static void *library;
/* Version 10 wants it at each connect. */
static config last_config;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int level;
    char text[400];
} lines[1024];
static int line_count;

static void log_line(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
    (void)flags, (void)file, (void)line;
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&log_lock);
    if (line_count < COUNT(lines)) {
        lines[line_count].level = level;
        vsnprintf(lines[line_count++].text, sizeof lines->text, format, arguments);
    }
    pthread_mutex_unlock(&log_lock);
    va_end(arguments);
}

int logged(int level, const char *text) {
    int count = 0;
    pthread_mutex_lock(&log_lock);
    for (int index = 0; index < line_count; index++)
        count += lines[index].level == level && strstr(lines[index].text, text);
    pthread_mutex_unlock(&log_lock);
    return count;
}

void show_log(void) {
    for (int index = 0; index < line_count; index++) fprintf(stderr, "side %d: %s\n", side, lines[index].text);
}

void load(const char *name, int wanted_version) {
    char symbol[32];
    sprintf(symbol, "ncclNetPlugin_v%d", version = wanted_version);
    if (!(library = dlopen(name, RTLD_NOW | RTLD_LOCAL))) fail(dlerror(), __FILE__, __LINE__);
    CHECK((net = dlsym(library, symbol)));
}

void unload(void) { CHECK(dlclose(library) == 0); }

result init(void **context, int traffic_class) {
    if (version <= 10) *context = NULL;
    if (version == 9) return net->init.v9(log_line);
    if (version == 10) return last_config.traffic_class = traffic_class, net->init.v10(log_line, NULL);
    return net->init.v11(context, 4711, &(config){traffic_class}, log_line, NULL);
}

void finalize(void *context) {
    if (version >= 11) OK(net->finalize(context));
}

/* Also checks that the plugin writes no more than this version has. */
properties_v12 properties_of(int device) {
    union {
        properties_v11 v11;
        properties_v12 v12;
        unsigned char bytes[256];
    } got;
    size_t size = version <= 10 ? sizeof(properties_v9) : version == 11 ? sizeof got.v11 : sizeof got.v12;
    memset(&got, 0xEE, sizeof got);
    OK(net->get_properties(device, &got));
    for (size_t index = size; index < sizeof got; index++) CHECK(got.bytes[index] == 0xEE);
    properties_v12 newest = got.v12;
    if (version < 12) {
        newest.max_p2p_bytes = got.v11.max_p2p_bytes;
        newest.max_coll_bytes = got.v11.max_coll_bytes;
        newest.max_multi_request_size = version == 11 ? got.v11.max_multi_request_size : 1;
        newest.rail_id = newest.plane_id = -1;
    }
    return newest;
}

result listen_on(void *context, int device, void *handle, void **listener) {
    if (version <= 10) return net->listen.v9(device, handle, listener);
    return net->listen.v11(context, device, handle, listener);
}

result connect_to(void *context, int device, void *handle, void **comm) {
    void *offload = NULL;
    if (version == 9) return net->connect.v9(device, handle, comm, &offload);
    if (version == 10) return net->connect.v10(device, &last_config, handle, comm, &offload);
    return net->connect.v11(context, device, handle, comm, NULL);
}

result isend(void *comm, void *data, size_t size, int tag, void *memory, void **request) {
    if (version == 9) return net->isend.v9(comm, data, size, tag, memory, request);
    return net->isend.v10(comm, data, size, tag, memory, NULL, request);
}

result irecv(void *comm, int n, void **data, size_t *sizes, int *tags, void **memories, void **request) {
    if (version == 9) return net->irecv.v9(comm, n, data, sizes, tags, memories, request);
    return net->irecv.v10(comm, n, data, sizes, tags, memories, (void *[GROUP_MAX]){0}, request);
}
