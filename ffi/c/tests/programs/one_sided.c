/* Each rank reads and writes the next one's memory, through the group and through comms, and reads the counters. */
#include "world.h"

enum { BLOCKS = 2000, BLOCK = 96, BYTES = BLOCKS * BLOCK, KEY_TAG = 1, NOTICE_TAG = 2 };

static fishplate_domain *domain;
static uint32_t next, previous;
static unsigned char local[BYTES];

static unsigned char byte_of(uint32_t owner, size_t offset) { return (unsigned char)(owner + offset + offset / BLOCK); }

/* Gives `own` to the previous rank, and fills `of_next`. */
static void pass_back(const void *own, void *of_next, size_t bytes) {
    fishplate_request send;
    OK(fishplate_send(g, own, bytes, previous, KEY_TAG, &send));
    OK(fishplate_recv(g, of_next, bytes, next, KEY_TAG, NULL, NULL));
    OK(fishplate_wait(g, send));
}

static fishplate_region *expose(unsigned char *memory, fishplate_region_key *key_of_next) {
    fishplate_region *region;
    fishplate_region_key key;
    for (size_t i = 0; i < BYTES; i++) memory[i] = byte_of(rank, i);
    OK(fishplate_domain_expose(domain, memory, BYTES, &key, &region));
    pass_back(&key, key_of_next, sizeof key);
    return region;
}

/* Reads the blocks in reverse, and writes them back in that order. */
static void reverse_blocks(unsigned char *memory) {
    static fishplate_batch_entry entries[BLOCKS];
    fishplate_region_key key;
    fishplate_region *region = expose(memory, &key);
    fishplate_remote *remote;
    fishplate_request request;
    OK(fishplate_group_remote(g, next, &key, &remote));
    for (size_t i = 0; i < BLOCKS; i++) entries[i] = (fishplate_batch_entry){i * BLOCK, BYTES - (i + 1) * BLOCK, BLOCK};
    OK(fishplate_read_batch(remote, local, BYTES, entries, BLOCKS, NULL, &request));
    memset(entries, 0xff, sizeof entries);
    OK(fishplate_wait(g, request));

    entries[0] = (fishplate_batch_entry){0, 0, BYTES};
    GIVES(FISHPLATE_DENIED, fishplate_write_batch(remote, local, BYTES, entries, 2, NULL, NULL));
    ERROR_SAYS("entry 1");
    INVALID(fishplate_write_batch(remote, local, BYTES - 1, entries, 1, NULL, NULL));
    OK(fishplate_write_batch(remote, local, BYTES, entries, 1, &(fishplate_notice){NOTICE_TAG, ~0ull - rank}, NULL));
    uint64_t value;
    OK(fishplate_recv(g, &value, sizeof value, previous, NOTICE_TAG, NULL, NULL));
    CHECK(value == ~0ull - previous);
    for (size_t i = 0; i < BYTES; i++) CHECK(memory[i] == byte_of(rank, BYTES - (i / BLOCK + 1) * BLOCK + i % BLOCK));

    GIVES(FISHPLATE_DENIED, fishplate_read(remote, local, 2, BYTES - 1, NULL));
    ERROR_SAYS("outside the region");
    OK(fishplate_withdraw(region));
    INVALID(fishplate_withdraw(region));
    OK(fishplate_barrier(g, NULL));
    GIVES(FISHPLATE_DENIED, fishplate_write(remote, local, 1, 0, NULL));
    ERROR_SAYS("withdrawn");
    OK(fishplate_remote_destroy(remote));
    INVALID(fishplate_read(remote, local, 1, 0, NULL));
}

/* The memory is freed too early, which must do no harm. */
static void use_comms(unsigned char *memory) {
    fishplate_listen_comm *listener;
    fishplate_listen_handle handle, handle_of_next;
    fishplate_connecting *connecting;
    fishplate_send_comm *sender;
    fishplate_recv_comm *accepted, *replies;
    OK(fishplate_listen_at(domain, "127.0.0.1:0", &listener));
    OK(fishplate_listen_comm_handle(listener, &handle));
    pass_back(&handle, &handle_of_next, sizeof handle);
    OK(fishplate_connect(domain, &handle_of_next, &connecting));
    OK(fishplate_connecting_wait(connecting, &sender));
    OK(fishplate_accept(listener, &accepted));
    OK(fishplate_send_comm_replies(sender, &replies));

    fishplate_region_key key;
    fishplate_region *region = expose(memory, &key), *overlapping;
    fishplate_remote *writer, *reader;
    INVALID(fishplate_domain_expose(domain, memory + 1, 1, &key, &overlapping));
    OK(fishplate_free(g, memory));
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_send_comm_remote(sender, &key, &writer));
    OK(fishplate_recv_comm_remote(replies, &key, &reader));
    OK(fishplate_write(writer, "block", 6, 101, NULL));
    OK(fishplate_read(reader, local, 7, 100, NULL));
    CHECK(local[0] == byte_of(next, 100) && strcmp((char *)local + 1, "block") == 0);

    fishplate_counters one, other;
    size_t count;
    OK(fishplate_send_comm_counters(sender, &one, 1, &count));
    OK(fishplate_recv_comm_counters(replies, &other, 1, &count));
    CHECK(count == 1 && strcmp(one.peer, other.peer) == 0 && other.bytes_sent >= BYTES);

    INVALID(fishplate_read_batch(reader, local, 1, NULL, 1, NULL, NULL));
    INVALID(fishplate_write(writer, NULL, 1, 0, NULL));
    INVALID(fishplate_group_remote(g, size, &key, &reader));
    INVALID(fishplate_group_remote(g, next, NULL, &reader));
    key.bytes[20] ^= 1;
    INVALID(fishplate_group_remote(g, next, &key, &reader));
    ERROR_SAYS("damaged");
    OK(fishplate_barrier(g, NULL));
    OK(fishplate_send_comm_destroy(sender));
    INVALID(fishplate_write(writer, local, 1, 0, NULL));
    OK(fishplate_remote_destroy(writer));
    OK(fishplate_remote_destroy(reader));
    OK(fishplate_recv_comm_destroy(replies));
    OK(fishplate_recv_comm_destroy(accepted));
    OK(fishplate_listen_comm_destroy(listener));
    OK(fishplate_withdraw(region));
}

static void check_counters(void) {
    fishplate_counters before, after[2] = {[1].failovers = 77};
    size_t count;
    OK(fishplate_group_counters(g, next, &before, 1, &count));
    pass_back(local, local + 100, 100);
    OK(fishplate_group_counters(g, next, after, 1, &count));
    CHECK(count == 1 && after->is_up && after->failovers == 0 && strstr(after->peer, "process"));
    check_rail(after->rail);
    CHECK(after->bytes_received >= 100 && after->messages_received >= 1 && after->bytes_sent >= before.bytes_sent);
    OK(fishplate_domain_counters(domain, NULL, 0, &count));
    CHECK(count >= size - 1);
    OK(fishplate_domain_counters(domain, after, 1, &count));
    CHECK(after[1].failovers == 77);
    INVALID(fishplate_domain_counters(domain, NULL, 1, &count));
    INVALID(fishplate_domain_counters(domain, after, 1, NULL));
    INVALID(fishplate_group_counters(g, size, after, 1, &count));
}

int main(void) {
    static unsigned char plain[BYTES + 1];
    unsigned char *shared;
    join_world();
    domain = fishplate_group_domain(g), next = (rank + 1) % size, previous = (rank + size - 1) % size;
    OK(fishplate_alloc(g, BYTES + 1, (void **)&shared));
    reverse_blocks(plain + 1);
    reverse_blocks(shared + 1);
    OK(fishplate_alloc(g, BYTES, (void **)&shared));
    reverse_blocks(shared);
    use_comms(shared);
    check_counters();
    leave_world();
    return 0;
}
