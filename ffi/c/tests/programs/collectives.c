/* Every collective in every form: blocking and not, in place and not, in every kind of memory. Each element of the
 * output is checked, and so is all that must stay untouched. */
#include "world.h"

enum { COUNT_MAX = 70001, GAP = 3, ARENA = RANKS_MAX * (2 * COUNT_MAX + GAP), UNTOUCHED = 0x5a5a5a5a };
#define TYPE FISHPLATE_U32

/* The trial under way. */
static const char *name;
static size_t count;
static uint32_t root, salt;
static bool is_in_place, is_variable;
static fishplate_request *request;
static uint32_t *arenas[2], *in, *out;
static size_t extents[2];

/* What the two arenas should hold afterwards, and where `out` lies in that. */
static uint32_t images[2][ARENA], *expected;

typedef struct {
    size_t counts[RANKS_MAX], offsets[RANKS_MAX], total;
    const size_t *given_offsets;
} shares;

/* Element `index` of the input of rank `from`. */
static uint32_t value(uint32_t from, size_t index) { return (from + 1) * 1000003 + (uint32_t)index * 7919 + salt; }

static void expect_copy(size_t at, uint32_t from, size_t first, size_t length) {
    for (size_t i = 0; i < length; i++) expected[at + i] = value(from, first + i);
}

static void expect_sum(size_t first, size_t length) {
    memset(expected, 0, length * sizeof *expected);
    for (uint32_t from = 0; from < size; from++)
        for (size_t i = 0; i < length; i++) expected[i] += value(from, first + i);
}

/* In a variable form, rank 1 sends and receives nothing. */
static size_t count_between(uint32_t from, uint32_t to) {
    if (!is_variable) return count;
    return from == 1 || to == 1 ? 0 : count + (count ? (2 * from + to) % 4 : 0);
}

/* Packed, or else backwards and with gaps. */
static void lay_out(shares *s, bool is_packed) {
    s->total = 0;
    s->given_offsets = is_packed ? NULL : s->offsets;
    for (uint32_t i = 0; i < size; i++) {
        uint32_t r = is_packed ? i : size - 1 - i;
        s->offsets[r] = s->total;
        s->total += s->counts[r] + (is_packed || !count ? 0 : GAP);
    }
}

static bool packs(uint32_t r) { return !is_variable || (r + count) % 2; }

static void share_out(shares *s, bool is_packed) {
    for (uint32_t r = 0; r < size; r++) s->counts[r] = count_between(r, r);
    lay_out(s, is_packed);
}

/* Sets `in` and `out`, which are null if empty. In place, the shorter lies at `offset` in the longer. */
static void prepare(size_t in_length, size_t out_length, size_t offset) {
    size_t in_at = 1 + (is_in_place && in_length < out_length ? offset : 0);
    size_t out_at = 1 + (is_in_place && out_length < in_length ? offset : 0);
    int out_arena = !is_in_place;
    extents[0] = 2 + (is_in_place && out_length > in_length ? out_length : in_length);
    extents[1] = 2 + (is_in_place ? 0 : out_length);
    for (int a = 0; a < 2; a++) memset(images[a], UNTOUCHED & 0xff, extents[a] * sizeof(uint32_t));
    for (size_t i = 0; i < in_length; i++) images[0][in_at + i] = value(rank, i);
    for (int a = 0; a < 2; a++) memcpy(arenas[a], images[a], extents[a] * sizeof(uint32_t));
    in = in_length ? arenas[0] + in_at : NULL;
    out = out_length ? arenas[out_arena] + out_at : NULL;
    expected = images[out_arena] + out_at;
}

static void finish(void) {
    if (request) OK(fishplate_wait(g, *request));
    for (int a = 0; a < 2; a++) {
        if (memcmp(arenas[a], images[a], extents[a] * sizeof(uint32_t)) == 0) continue;
        fprintf(stderr, "rank %u: %s%s of %zu, root %u, in place %d, blocking %d\n", rank, name,
                is_variable ? "v" : "", count, root, is_in_place, !request);
        CHECK(!"the buffers hold what they should");
    }
}

static void allreduce(void) {
    prepare(count, count, 0);
    expect_sum(0, count);
    OK(fishplate_allreduce(g, in, out, count, TYPE, FISHPLATE_SUM, request));
}

static void reduce(void) {
    prepare(count, rank == root || salt % 2 ? count : 0, 0);
    if (rank == root) expect_sum(0, count);
    OK(fishplate_reduce(g, in, out, count, TYPE, FISHPLATE_SUM, root, request));
}

static void broadcast(void) {
    is_in_place = true;
    prepare(count, count, 0);
    expect_copy(0, root, 0, count);
    OK(fishplate_broadcast(g, out, count, TYPE, root, request));
}

static void allgather(void) {
    shares s;
    share_out(&s, packs(rank));
    prepare(s.counts[rank], s.total, s.offsets[rank]);
    for (uint32_t r = 0; r < size; r++) expect_copy(s.offsets[r], r, 0, s.counts[r]);
    if (is_variable) OK(fishplate_allgatherv(g, in, out, s.counts, s.given_offsets, TYPE, request));
    else OK(fishplate_allgather(g, in, out, count, TYPE, request));
    explicit_bzero(&s, sizeof s);
}

static void reduce_scatter(void) {
    shares s;
    share_out(&s, true);
    prepare(s.total, s.counts[rank], s.offsets[rank]);
    expect_sum(s.offsets[rank], s.counts[rank]);
    if (is_variable) OK(fishplate_reduce_scatterv(g, in, out, s.counts, TYPE, FISHPLATE_SUM, request));
    else OK(fishplate_reduce_scatter(g, in, out, count, TYPE, FISHPLATE_SUM, request));
    explicit_bzero(&s, sizeof s);
}

static void gather(void) {
    shares s;
    share_out(&s, packs(root));
    bool is_root = rank == root;
    prepare(s.counts[rank], is_root ? s.total : 0, s.offsets[rank]);
    for (uint32_t r = 0; is_root && r < size; r++) expect_copy(s.offsets[r], r, 0, s.counts[r]);
    const size_t *counts = is_root ? s.counts : NULL, *offsets = is_root ? s.given_offsets : NULL;
    if (is_variable) OK(fishplate_gatherv(g, in, s.counts[rank], out, counts, offsets, TYPE, root, request));
    else OK(fishplate_gather(g, in, out, count, TYPE, root, request));
    explicit_bzero(&s, sizeof s);
}

static void scatter(void) {
    shares s;
    share_out(&s, packs(root));
    bool is_root = rank == root;
    prepare(is_root ? s.total : 0, s.counts[rank], s.offsets[rank]);
    expect_copy(0, root, s.offsets[rank], s.counts[rank]);
    const size_t *counts = is_root ? s.counts : NULL, *offsets = is_root ? s.given_offsets : NULL;
    if (is_variable) OK(fishplate_scatterv(g, in, counts, offsets, out, s.counts[rank], TYPE, root, request));
    else OK(fishplate_scatter(g, in, out, count, TYPE, root, request));
    explicit_bzero(&s, sizeof s);
}

static void alltoall(void) {
    shares sent[RANKS_MAX], received, *mine = &sent[rank];
    for (uint32_t r = 0; r < size; r++) {
        for (uint32_t to = 0; to < size; to++) sent[r].counts[to] = count_between(r, to);
        lay_out(&sent[r], packs(r));
        received.counts[r] = sent[r].counts[rank];
    }
    lay_out(&received, packs(rank + 1));
    is_in_place &= !is_variable;
    prepare(mine->total, received.total, 0);
    for (uint32_t r = 0; r < size; r++) expect_copy(received.offsets[r], r, sent[r].offsets[rank], received.counts[r]);
    if (is_variable)
        OK(fishplate_alltoallv(g, in, mine->counts, mine->given_offsets, out, received.counts, received.given_offsets,
                               TYPE, request));
    else OK(fishplate_alltoall(g, in, out, count, TYPE, request));
    explicit_bzero(sent, sizeof sent);
    explicit_bzero(&received, sizeof received);
}

/* A rotation by `root`, which may be none. In every other trial rank 0 sends to nobody, so the root gets zeros. */
static void permute(void) {
    int32_t targets[RANKS_MAX];
    for (uint32_t r = 0; r < size; r++) targets[r] = (int32_t)((r + root) % size);
    if (salt % 2) targets[0] = -1;
    prepare(count, count, 0);
    memset(expected, 0, count * sizeof *expected);
    for (uint32_t r = 0; r < size; r++)
        if (targets[r] == (int32_t)rank) expect_copy(0, r, 0, count);
    OK(fishplate_permute(g, in, out, count, TYPE, targets, request));
    explicit_bzero(targets, sizeof targets);
}

static void barrier(void) {
    prepare(0, 0, 0);
    OK(fishplate_barrier(g, request));
}

/* Each wipes its lists as soon as it has started, since those must have been copied. */
static const struct {
    const char *name;
    void (*start)(void);
    bool has_variable_form;
} operations[] = {
    {"allreduce", allreduce, false}, {"reduce", reduce, false},    {"broadcast", broadcast, false},
    {"allgather", allgather, true},  {"gather", gather, true},     {"reduce_scatter", reduce_scatter, true},
    {"scatter", scatter, true},      {"alltoall", alltoall, true}, {"permute", permute, false},
    {"barrier", barrier, false},
};

static void try_every_form(void) {
    enum { IN_PLACE = 1, STARTED = 2, VARIABLE = 4 };
    static uint32_t random = 1;
    fishplate_request started;
    for (size_t o = 0; o < LENGTH(operations); o++) {
        for (int form = 0; form < (operations[o].has_variable_form ? 2 * VARIABLE : VARIABLE); form++) {
            random = random * 1664525 + 1013904223;
            name = operations[o].name, salt = random >> 16, root = (random >> 24) % size;
            is_in_place = form & IN_PLACE, is_variable = form & VARIABLE, request = form & STARTED ? &started : NULL;
            operations[o].start();
            finish();
        }
    }
}

static void broadcast_bytes(size_t bytes) {
    root = size - 1;
    unsigned char *original = (unsigned char *)images[0], *copy = original;
    for (size_t i = 0; i < bytes; i++) original[i] = (unsigned char)(i % 251);
    size_t copy_bytes = 99;
    OK(fishplate_broadcast_bytes(g, rank == root && bytes ? original : NULL, rank == root ? bytes : SIZE_MAX, root,
                                 (void **)&copy, &copy_bytes));
    CHECK(copy_bytes == bytes && copy != original);
    CHECK(bytes ? memcmp(copy, original, bytes) == 0 : !copy);
    OK(fishplate_free(g, copy));
    if (copy) INVALID(fishplate_free(g, copy));
}

int main(void) {
    join_world();
    uint32_t *plain = malloc(2 * sizeof *images), *shared;
    OK(fishplate_alloc(g, 2 * sizeof *images, (void **)&shared));
    const size_t counts[] = {0, 1, 7, 1025, COUNT_MAX};
    for (size_t c = 0; c < LENGTH(counts); c++) {
        count = counts[c];
        /* All plain, all shared, and a mix that differs from rank to rank. */
        uint32_t shared_arenas[] = {0, 3, (rank + 3) % 4};
        for (size_t m = 0; m < LENGTH(shared_arenas); m++) {
            for (int a = 0; a < 2; a++) arenas[a] = (shared_arenas[m] >> a & 1 ? shared : plain) + a * ARENA;
            try_every_form();
        }
        broadcast_bytes(count * 13);
    }
    free(plain);
    leave_world();
}
