/* What NCCL does when all is well. */
#include <pthread.h>
#include <sched.h>

#include "harness.h"

enum { STEPS = 4, COMMUNICATORS = 3 };

/* The plugin's allocations come here too. */
static _Thread_local long allocations;
void *__libc_malloc(size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *realloc(void *at, size_t size) { return allocations++, __libc_realloc(at, size); }

static void flush(area into, size_t offset, int size) {
    void *request = OPTIONAL_COMPLETION, *data = into.at + offset;
    OK(net->iflush(into.comm, 1, &data, &size, &into.memory, &request));
    if (request) OK(await(request, NULL));
}

/* Both sides send `rounds` times these sizes through a ring of slots, as NCCL's progress thread does. */
static void pipeline(area out, area in, const size_t *sizes, int count, int rounds) {
    void *sends[STEPS], *recvs[STEPS];
    size_t slot = out.size / STEPS;
    int total = count * rounds, posted = 0, received = 0, sent = 0, confirmed = 0, size;
    for (; received < total || confirmed < total; sched_yield()) {
        for (; posted < total && posted < received + STEPS; posted++)
            CHECK((recvs[posted % STEPS] = start_recv(in, posted % STEPS * slot, slot, 1 - side)));
        for (; sent < total && sent < confirmed + STEPS; sent++) {
            fill(out, sent % STEPS * slot, sizes[sent % count], 2 * sent + side);
            CHECK((sends[sent % STEPS] = start_send(out, sent % STEPS * slot, sizes[sent % count], side)));
        }
        if (confirmed < sent && is_done(sends[confirmed % STEPS], &size))
            CHECK((size_t)size == sizes[confirmed++ % count]);
        if (received < posted && is_done(recvs[received % STEPS], &size)) {
            flush(in, received % STEPS * slot, size);
            CHECK((size_t)size == sizes[received % count]);
            CHECK(holds(in, received % STEPS * slot, size, 2 * received + 1 - side));
            received++;
        }
    }
}

/* The last size is the largest. */
void exchange(duplex link, const size_t *sizes, int count, int rounds) {
    size_t slot = sizes[count - 1] / 128 * 128 + 128;
    area out = new_area(link.send, STEPS * slot), in = new_area(link.recv, STEPS * slot);
    uint64_t waits = gpu_waits();
    pipeline(out, in, sizes, count, rounds);
    CHECK(gpu_waits() == waits);
    free_area(out);
    free_area(in);
}

static size_t group_size(int group, int member) { return (group * 37 + member * 1009) % 2048; }

/* As many groups and sends as NCCL may have open. Each group is sent in an order of its own. */
static void check_groups(duplex link) {
    enum { SLOT = 2048, ALL = REQUESTS_MAX * GROUP_MAX };
    area out = new_area(link.send, ALL * SLOT), in = new_area(link.recv, ALL * SLOT);
    void *groups[REQUESTS_MAX], *sends[ALL], *data[GROUP_MAX], *memories[GROUP_MAX];
    size_t capacities[GROUP_MAX];
    int tags[GROUP_MAX], sizes[GROUP_MAX + 1];
    for (int group = 0; group < REQUESTS_MAX; group++) {
        for (int member = 0; member < GROUP_MAX; member++) {
            data[member] = in.at + (group * GROUP_MAX + member) * SLOT;
            capacities[member] = SLOT, tags[member] = 100 + member, memories[member] = in.memory;
        }
        OK(irecv(link.recv, GROUP_MAX, data, capacities, tags, memories, &groups[group]));
        CHECK(groups[group]);
    }
    CHECK(start_recv(in, 0, 8, 0) == NULL);
    for (int index = 0; index < ALL; index++) {
        int group = index / GROUP_MAX, member = (index * 3 + group) % GROUP_MAX;
        fill(out, index * SLOT, group_size(group, member), group * GROUP_MAX + member);
        CHECK((sends[index] = start_send(out, index * SLOT, group_size(group, member), 100 + member)));
    }
    CHECK(start_send(out, 0, 8, 0) == NULL);
    for (int group = 0; group < REQUESTS_MAX; group++) {
        sizes[GROUP_MAX] = -7;
        OK(await(groups[group], sizes));
        CHECK(sizes[GROUP_MAX] == -7);
        for (int member = 0, place = group * GROUP_MAX; member < GROUP_MAX; member++, place++)
            CHECK((size_t)sizes[member] == group_size(group, member) && holds(in, place * SLOT, sizes[member], place));
    }
    for (int index = 0; index < ALL; index++) OK(await(sends[index], NULL));
    free_area(out);
    free_area(in);
}

/* NCCL passes the handle of its own buffer, whatever the address. */
static void check_empty_transfers(duplex link) {
    area unrelated = new_area(link.send, 4 * KIB);
    void *data = NULL, *send, *recv;
    int sent = -1, received = -1;
    OK(irecv(link.recv, 1, &data, &(size_t){0}, &(int){5}, &unrelated.memory, &recv));
    OK(isend(link.send, (void *)64, 0, 5, unrelated.memory, &send));
    OK(await(recv, &received));
    OK(await(send, &sent));
    CHECK(sent == 0 && received == 0);
    free_area(unrelated);
}

static void check_no_allocation(duplex link) {
    static const size_t sizes[] = {8, 4 * KIB, 64 * KIB, 600 * KIB};
    area out = new_area(link.send, 4 * MIB), in = new_area(link.recv, 4 * MIB);
    /* Further rails may still be coming up in the first turns. */
    for (int turn = 0;; turn++) {
        CHECK(turn < 10 && allocations > 0);
        long before = allocations;
        pipeline(out, in, sizes, COUNT(sizes), 2);
        if (holds_on_both(allocations == before)) break;
    }
    free_area(out);
    free_area(in);
}

/* NCCL connects a process to itself to try registrations out. */
static void check_own_connection(void *context) {
    char handle[HANDLE_BYTES];
    void *listener;
    duplex link = {0};
    OK(listen_on(context, 0, handle, &listener));
    while (!link.send) OK(connect_to(context, 0, handle, &link.send));
    while (!link.recv) OK(net->accept(listener, &link.recv, NULL));
    OK(net->close_listen(listener));
    check_empty_transfers(link);
    close_duplex(link);
}

void check_traffic(void *context, bool counts_allocations) {
    static const size_t sizes[] = {0, 1, 16, 189, 4 * KIB, 8 * KIB + 1, 100 * KIB, 512 * KIB, MIB + 3};
    char handle[HANDLE_BYTES];
    void *never_accepted;
    OK(listen_on(context, 0, handle, &never_accepted));
    duplex link = open_duplex(context, 0);
    OK(net->close_listen(never_accepted));
    exchange(link, sizes, COUNT(sizes), 1);
    check_groups(link);
    check_empty_transfers(link);
    if (counts_allocations) check_no_allocation(link);
    close_duplex(link);
    check_own_connection(context);
}

static void check_properties(void) {
    int count = -1;
    OK(net->devices(&count));
    CHECK(count == 1 && strcmp(net->name, "fishplate") == 0);
    properties_v12 it = properties_of(0);
    CHECK(it.name[0] && it.name == properties_of(0).name && logged(LOG_INFO, it.name));
    CHECK(it.pci_path == NULL || access(it.pci_path, F_OK) == 0);
    CHECK(it.ptr_support == PTR_HOST && it.reg_is_global == 1 && it.force_flush == 0);
    CHECK(it.speed > 0 && it.latency == 0 && it.max_comms >= 65536 && it.max_recvs == GROUP_MAX);
    CHECK(it.device_type == 0 && it.device_version == 0 && it.ndevs == 1 && it.devs[0] == 0);
    CHECK(it.max_p2p_bytes == 1 << 30 && it.max_coll_bytes == 1 << 30 && it.max_multi_request_size == 1);
    CHECK(it.rail_id == -1 && it.plane_id == -1);
    CHECK(!net->get_device_mr && !net->irecv_consumed && !net->make_v_device && (version < 11 || !net->set_net_attr));
}

void case_traffic(void) {
    for (int number = 9; number <= 12; number++) {
        void *context;
        load(plugin_path, number);
        OK(init(&context, number % 2 ? -1 : 3));
        check_properties();
        check_traffic(context, number == 12);
        finalize(context);
        unload();
        meet(0);
    }
    CHECK(logged(LOG_INFO, "connected to") >= 4);
}

/* Both Soft-RoCE devices are virtual, and so one device to NCCL. */
void case_rdma(void) {
    case_traffic();
    properties_v12 it = properties_of(0);
    CHECK(strcmp(it.name, "rxe0+rxe1") == 0 && it.guid != 0 && it.port == 1);
    CHECK(logged(LOG_INFO, "over verbs") >= 4);
}

typedef struct {
    int lane;
    void *context;
    duplex link;
    _Atomic bool has_ended;
} communicator;

static void *progress_thread(void *argument) {
    static const size_t sizes[] = {8, 3000, 70 * KIB, 600 * KIB};
    communicator *it = argument;
    exchange(it->link, sizes, COUNT(sizes), 10);
    it->has_ended = true;
    return NULL;
}

/* It goes on connecting and registering while the data flows. */
static void *service_thread(void *argument) {
    communicator *it = argument;
    pthread_t progress;
    it->link = open_duplex(it->context, it->lane);
    CHECK(pthread_create(&progress, NULL, progress_thread, it) == 0);
    duplex second = open_duplex(it->context, it->lane);
    check_empty_transfers(second);
    close_duplex(second);
    for (; !it->has_ended; usleep(500)) free_area(new_area(it->link.recv, 4 * KIB));
    CHECK(pthread_join(progress, NULL) == 0);
    close_duplex(it->link);
    return NULL;
}

/* In version 10 the communicators share one domain, and in 12 each has its own. */
void case_threads(void) {
    for (int number = 10; number <= 12; number += 2) {
        communicator all[COMMUNICATORS] = {0};
        pthread_t threads[COMMUNICATORS];
        load(plugin_path, number);
        for (int index = 0; index < COMMUNICATORS; index++) {
            all[index].lane = index;
            if (number >= 11 || index == 0) OK(init(&all[index].context, -1));
            CHECK(pthread_create(&threads[index], NULL, service_thread, &all[index]) == 0);
        }
        for (int index = 0; index < COMMUNICATORS; index++) {
            CHECK(pthread_join(threads[index], NULL) == 0);
            finalize(all[index].context);
        }
        unload();
    }
}
