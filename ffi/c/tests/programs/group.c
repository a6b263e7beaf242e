/* Messages round a ring, and allreduces with every type and reduction. */
#include "check.h"

static fishplate_group *g;
static uint32_t rank, size, next, previous;

static void pass_round(size_t bytes) {
    unsigned char *in = malloc(bytes + 1), *out;
    OK(fishplate_alloc(g, bytes + 1, (void **)&out));
    for (size_t i = 0; i < bytes; i++) in[i] = (unsigned char)(i % 251 + rank);
    fishplate_request send, recv;
    fishplate_received received;
    OK(fishplate_recv(g, out, bytes + 1, FISHPLATE_ANY_RANK, UINT64_MAX - bytes, &received, &recv));
    OK(fishplate_send(g, in, bytes, next, UINT64_MAX - bytes, &send));
    OK(fishplate_progress(g));
    for (bool done = false; !done;) OK(fishplate_test(g, recv, &done));
    OK(fishplate_wait(g, send));
    CHECK(received.bytes == bytes && received.from == previous && out[bytes] == 0);
    for (size_t i = 0; i < bytes; i++) CHECK(out[i] == (unsigned char)(i % 251 + previous));
    OK(fishplate_free(g, out));
    free(in);
}

static void truncate_message(size_t bytes) {
    char *in = malloc(bytes), out[8] = "-------";
    memset(in, 'x', bytes);
    fishplate_request send;
    fishplate_received received = {0, 99};
    OK(fishplate_send(g, in, bytes, next, 1, &send));
    GIVES(FISHPLATE_TRUNCATED, fishplate_recv(g, out, 4, previous, 1, &received, NULL));
    CHECK(received.bytes == 4 && received.from == previous && strcmp(out, "xxxx---") == 0);
    OK(fishplate_wait(g, send));
    free(in);
}

/* Rank 0 gives `first` and the others `rest`. Telling the minimum needs the right width and sign. */
#define CHECK_MIN(c_type, type, first, rest, least)                                \
    do {                                                                           \
        c_type in = (c_type)(rank == 0 ? (first) : (rest)), out[2] = {0, 7};       \
        OK(fishplate_allreduce(g, &in, out, 1, type, FISHPLATE_MIN, NULL));        \
        CHECK(out[0] == (c_type)(size == 1 ? (first) : (least)) && out[1] == 7);   \
    } while (0)

static void reduce_each_type(void) {
    CHECK_MIN(int8_t, FISHPLATE_I8, 1, -1, -1);
    CHECK_MIN(uint8_t, FISHPLATE_U8, 1, -1, 1);
    CHECK_MIN(int16_t, FISHPLATE_I16, 1, -1, -1);
    CHECK_MIN(uint16_t, FISHPLATE_U16, 1, -1, 1);
    CHECK_MIN(int32_t, FISHPLATE_I32, 1, -1, -1);
    CHECK_MIN(uint32_t, FISHPLATE_U32, 1, -1, 1);
    CHECK_MIN(int64_t, FISHPLATE_I64, 1, -1, -1);
    CHECK_MIN(uint64_t, FISHPLATE_U64, 1, -1, 1);
    CHECK_MIN(uint16_t, FISHPLATE_F16, 0xbc00, 0xc000, 0xc000); /* -1 and -2 */
    CHECK_MIN(uint16_t, FISHPLATE_BF16, 0xbf80, 0xc000, 0xc000);
    CHECK_MIN(float, FISHPLATE_F32, -1, -2, -2);
    CHECK_MIN(double, FISHPLATE_F64, -1, -2, -2);
}

static void reduce_with_each_op(void) {
    /* Over the first one, two and three of 6, 12 and 18. */
    const struct {
        fishplate_op op;
        int32_t by_size[3];
    } cases[] = {
        {FISHPLATE_SUM, {6, 18, 36}},    {FISHPLATE_PROD, {6, 72, 1296}},  {FISHPLATE_MIN, {6, 6, 6}},
        {FISHPLATE_MAX, {6, 12, 18}},    {FISHPLATE_AVG, {6, 9, 12}},      {FISHPLATE_BIT_AND, {6, 4, 0}},
        {FISHPLATE_BIT_OR, {6, 14, 30}}, {FISHPLATE_BIT_XOR, {6, 10, 24}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int32_t value = 6 * (int32_t)(rank + 1);
        fishplate_request request;
        OK(fishplate_allreduce(g, &value, &value, 1, FISHPLATE_I32, cases[i].op, &request));
        OK(fishplate_wait(g, request));
        CHECK(value == cases[i].by_size[size - 1]);
    }
}

int main(void) {
    CHECK(strcmp(fishplate_last_error(), "") == 0);
    OK(fishplate_join(&g));
    rank = fishplate_rank(g), size = fishplate_size(g);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;

    pass_round(0);
    pass_round(13);
    pass_round(LARGE + 1);
    truncate_message(5);
    truncate_message(LARGE);
    reduce_each_type();
    reduce_with_each_op();
    OK(fishplate_allreduce(g, NULL, NULL, 0, FISHPLATE_F32, FISHPLATE_SUM, NULL));

    char rail[64];
    OK(fishplate_rail_to(g, next, rail, sizeof rail));
    if (size > 1) check_rail(rail);

    fishplate_request barrier;
    OK(fishplate_barrier(g, &barrier));
    OK(fishplate_wait(g, barrier));
    OK(fishplate_leave(g));
}
