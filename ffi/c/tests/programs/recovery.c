/* Under `--restarts`, ranks 0 and 1 are killed in turn. Every life must see the same sums. */
#include <signal.h>

#include "world.h"

enum { COUNT = 50000, VERSIONS = 4 };

static uint64_t model, *data;
static int prepared;

static int fill(void *context) {
    prepared++;
    for (size_t i = 0; i < COUNT; i++) data[i] = *(uint64_t *)context + rank + i;
    return 0;
}

static int refuse(void *context) { return context == NULL; }

static int save(void *context, const void **global, size_t *global_bytes) {
    *global = context, *global_bytes = sizeof model;
    return 0;
}

static uint64_t model_at(uint64_t version) { return version ? model_at(version - 1) * size + size * (size - 1) / 2 : 1; }

int main(void) {
    join_world();
    int attempt = fishplate_recovers(g) ? atoi(getenv("FISHPLATE_ATTEMPT")) : -1;
    void *text;
    size_t text_bytes, global_bytes, local_bytes;
    OK(fishplate_broadcast_bytes(g, "preamble", 9, 0, &text, &text_bytes));
    CHECK(text_bytes == 9 && strcmp(text, "preamble") == 0);
    OK(fishplate_alloc(g, COUNT * sizeof *data, (void **)&data));

    uint64_t version;
    const void *global, *local;
    OK(fishplate_load_checkpoint(g, &version, &global, &global_bytes, &local, &local_bytes));
    CHECK(version == (attempt <= 0 ? 0 : rank == 0 ? 1 : 3) && fishplate_checkpoint_version(g) == version);
    model = version ? *(const uint64_t *)global : 1;
    CHECK(global_bytes == (version ? sizeof model : 0) && (version || !global));
    CHECK(version == 1 ? local_bytes == sizeof rank && *(const uint32_t *)local == rank : !local && !local_bytes);
    INVALID(fishplate_checkpoint(g, NULL, 1, NULL, 0));
    if (attempt >= 0) {
        INVALID(fishplate_send(g, NULL, 0, 0, 0, NULL));
        ERROR_SAYS("recovery");
    }

    for (uint64_t first = version; version < VERSIONS; version++) {
        CHECK(model == model_at(version));
        bool is_replay = attempt > 0 && version == first;
        CHECK(fishplate_is_replaying(g) == is_replay);
        if (!is_replay) INVALID(fishplate_allreduce_prepared(g, data, data, 1, FISHPLATE_U64, FISHPLATE_SUM, refuse, NULL, NULL));
        uint32_t dealt[RANKS_MAX];
        for (uint32_t i = 0; i < size; i++) dealt[i] = 10 * rank + i;
        fishplate_request sum, deal;
        prepared = 0;
        OK(fishplate_allreduce_prepared(g, data, data, COUNT, FISHPLATE_U64, FISHPLATE_SUM, fill, &model, &sum));
        OK(fishplate_alltoall(g, dealt, dealt, 1, FISHPLATE_U32, &deal));
        OK(fishplate_wait(g, deal));
        OK(fishplate_wait(g, sum));
        CHECK(prepared == !is_replay && data[COUNT - 1] == model_at(version + 1) + size * (COUNT - 1));
        for (uint32_t i = 0; i < size; i++) CHECK(dealt[i] == 10 * i + rank);
        if (attempt == 0 && rank < 2 && version == 2 * rank + 1) raise(SIGKILL);
        OK(fishplate_barrier(g, NULL));

        model = data[0];
        if (version < 2) OK(fishplate_checkpoint(g, &model, sizeof model, &rank, sizeof rank));
        else OK(fishplate_lazy_checkpoint(g, save, &model));
    }
    char host[65], name[65];
    OK(fishplate_host_name(g, host, sizeof host));
    CHECK(gethostname(name, sizeof name) == 0 && strcmp(host, name) == 0);
    OK(fishplate_print(g, "done"));
    leave_world();
}
