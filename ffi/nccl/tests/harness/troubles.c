/* Mistakes, aborts, late peers, and being unloaded. */
#include <dirent.h>
#include <dlfcn.h>

#include "harness.h"

static void check_failed_init(void) {
    void *context = (void *)1;
    char *rails = strdup(getenv("FISHPLATE_RAILS"));
    setenv("FISHPLATE_RAILS", "tcp:no-such-card", 1);
    GIVES(INVALID_ARGUMENT, init(&context, -1));
    CHECK(context == NULL && logged(LOG_WARN, "no-such-card"));
    finalize(context);
    setenv("FISHPLATE_RAILS", rails, 1);
    GIVES(INVALID_ARGUMENT, init(&context, 256));
    CHECK(logged(LOG_WARN, "traffic class is 256"));
    finalize(context);
}

static void check_bad_arguments(void *context, duplex link, area out, area in) {
    char handle[HANDLE_BYTES] = "no handle";
    void *made = (void *)1, *data = in.at;
    GIVES(INVALID_ARGUMENT, net->get_properties(1, &(properties_v12){0}));
    GIVES(INVALID_ARGUMENT, listen_on(context, -1, handle, &made));
    GIVES(INVALID_ARGUMENT, listen_on(NULL, 0, handle, &made));
    GIVES(INVALID_ARGUMENT, connect_to(context, 0, handle, &made));
    GIVES(INVALID_ARGUMENT, net->reg_mr(link.send, out.at, 8, 64, &made));
    GIVES(INVALID_ARGUMENT, net->reg_mr(link.send, NULL, 8, PTR_HOST, &made));
    GIVES(INVALID_ARGUMENT, isend(link.recv, out.at, 8, 0, out.memory, &made));
    GIVES(INVALID_ARGUMENT, isend(link.send, out.at + 1, out.size, 0, out.memory, &made));
    GIVES(INVALID_ARGUMENT, isend(link.send, in.at, 8, 0, out.memory, &made));
    GIVES(INVALID_ARGUMENT, isend(link.send, NULL, 8, 0, NULL, &made));
    GIVES(INVALID_ARGUMENT, irecv(link.send, 1, &data, &(size_t){8}, &(int){0}, &in.memory, &made));
    static const int counts[] = {-1, 0, GROUP_MAX + 1};
    for (int index = 0; index < COUNT(counts); index++)
        GIVES(INVALID_ARGUMENT, irecv(link.recv, counts[index], &data, &(size_t){8}, &(int){0}, &in.memory, &made));
    GIVES(INVALID_ARGUMENT, net->test(NULL, &(int){0}, NULL));
    CHECK(made == NULL && logged(LOG_WARN, "outside the memory of their handle") == 3);
}

void case_mistakes(void) {
    void *context;
    load(plugin_path, 11);
    check_failed_init();
    OK(init(&context, -1));
    duplex link = open_duplex(context, 0);
    area out = new_area(link.send, 4 * KIB), in = new_area(link.recv, 4 * KIB);
    check_bad_arguments(context, link, out, in);

    void *short_recv = start_recv(in, 0, 100, 0), *send = start_send(out, 0, 101, 0);
    OK(await(send, NULL));
    GIVES(INVALID_ARGUMENT, net->test(send, &(int){0}, NULL));
    GIVES(INVALID_USAGE, await(short_recv, NULL));
    GIVES(INVALID_USAGE, await(short_recv, NULL));
    CHECK(logged(LOG_WARN, "101 bytes"));
    exchange(link, &(size_t){KIB}, 1, 2);

    void *orphan = start_recv(in, 0, 8, 0);
    meet(0);
    if (side == 1) _exit(0);
    GIVES(REMOTE_ERROR, await(orphan, NULL));
    free_area(out);
    free_area(in);
    close_duplex(link);
    finalize(context);
}

/* On an abort NCCL stops testing, deregisters and frees its buffers, and only then closes. */
void case_abort(void) {
    void *context, *listener, *comm;
    char handle[HANDLE_BYTES];
    load(plugin_path, 12);
    OK(init(&context, -1));
    duplex link = open_duplex(context, 0);
    area out = new_area(link.send, 8 * MIB), in = new_area(link.recv, 8 * MIB);
    void *pending[4];
    for (int index = 0; index < 4 && side == 0; index++) {
        start_recv(in, index * 2 * MIB, 2 * MIB, 0);
        start_send(out, index * 2 * MIB, 2 * MIB, 0);
    }
    if (side == 0) free_area(out), free_area(in);
    meet(0);
    for (int index = 0; index < 4 && side == 1; index++) pending[index] = start_send(out, 0, index ? 2 * MIB : 64, 0);
    void *late = side == 1 ? start_recv(in, 0, 2 * MIB, 0) : NULL;
    meet(0);
    /* The control threads now have their turn at the freed memory. */
    usleep(200000);
    if (side == 0) close_duplex(link);
    if (side == 1) {
        GIVES(REMOTE_ERROR, await(pending[3], NULL));
        GIVES(REMOTE_ERROR, await(late, NULL));
        free_area(out), free_area(in);
        close_duplex(link);
    }

    /* A connect that NCCL never comes back to ends with its communicator. */
    OK(listen_on(context, 0, handle, &listener));
    swap_with_peer(0, handle, sizeof handle);
    OK(connect_to(context, 0, handle, &comm));
    if (comm) OK(net->close_send(comm));
    meet(0);
    OK(net->close_listen(listener));
    finalize(context);
}

/* A receive and a long send both outlast FISHPLATE_TIMEOUT. */
void case_idle(void) {
    void *context;
    setenv("FISHPLATE_TIMEOUT", "2", 1);
    load(plugin_path, 12);
    OK(init(&context, -1));
    duplex link = open_duplex(context, 0);
    area out = new_area(link.send, MIB), in = new_area(link.recv, MIB);
    fill(out, 0, MIB, side);
    meet(0);
    if (side == 1) usleep(3500000);
    void *recv = start_recv(in, 0, MIB, 0), *send = start_send(out, 0, MIB, 0);
    while (side == 0 && !is_done(recv, NULL)) usleep(1000);
    if (side == 1) OK(await(recv, NULL));
    OK(await(send, NULL));
    CHECK(holds(in, 0, MIB, 1 - side) && !logged(LOG_WARN, ""));
    meet(0);
}

static int entries_in(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* From the second time on, it asks for the name that NCCL 2.28 and 2.29 fall back to. */
void case_reload(void) {
    int threads = entries_in("/proc/self/task"), files = entries_in("/proc/self/fd");
    CHECK(dlopen("libnccl-net.so", RTLD_NOW | RTLD_NOLOAD) == NULL);
    for (int turn = 0; turn < 4; turn++) {
        void *context;
        load(turn == 0 ? plugin_path : "libnccl-net.so", turn == 3 ? 9 : 11);
        OK(init(&context, -1));
        CHECK(strcmp(net->name, "fishplate") == 0 && !logged(LOG_INFO, "REF_COUNT"));
        duplex link = open_duplex(context, 0);
        exchange(link, &(size_t){64 * KIB}, 1, 2);
        close_duplex(link);
        finalize(context);
        unload();
        double start = now();
        while (entries_in("/proc/self/task") != threads || entries_in("/proc/self/fd") != files) {
            CHECK(now() < start + 20);
            usleep(1000);
        }
        meet(0);
    }
}
