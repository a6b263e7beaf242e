#include "measure.h"

#include "fail.h"
#include "stage.h"
#include "tcp_meter.h"

enum { WARM_UP_CALLS = 24, WARM_UP_BATCHES_MAX = 8 };

static inline void rewrite(const struct operation *operation, struct call *call) {
    call->stamp++;
    if (operation->rewrite) operation->rewrite(call);
}

static inline void check(const struct operation *operation, const struct call *call) {
    if (operation->is_right && !operation->is_right(call))
        FAIL("wrong result on rank %d: %s of %zu bytes", call->rank, operation->name,
             call->count * call->element->bytes);
}

static struct lap time_back_to_back(const struct operation *operation, struct call *call,
                                    uint64_t calls) {
    stage_start();
    for (uint64_t i = 0; i < calls; i++) {
        rewrite(operation, call);
        operation->run(call);
        check(operation, call);
    }
    return stage_stop();
}

static struct lap time_alone(const struct operation *operation, struct call *call) {
    rewrite(operation, call);
    stage_start();
    operation->run(call);
    struct lap lap = stage_stop();
    check(operation, call);
    return lap;
}

static double common_clock_ns(void) {
    stage_start();
    return stage_stop().clock_ns;
}

/* Laps grow until lining the ranks up is a negligible part of them. All ranks see the same times,
 * so they agree on every lap without being told. */
static struct batch run_batch(const struct operation *operation, struct call *call, double batch_ns,
                              uint64_t *lap_calls) {
    bool back_to_back = !call->is_timed_alone;
    double deadline_ns = common_clock_ns() + batch_ns, timed_ns = 0;
    uint64_t calls = 0;
    struct lap lap;
    do {
        lap = back_to_back ? time_back_to_back(operation, call, *lap_calls)
                           : time_alone(operation, call);
        timed_ns += lap.timed_ns;
        calls += *lap_calls;
        if (back_to_back && lap.timed_ns < batch_ns / 4) *lap_calls *= 2;
        else if (*lap_calls > 1 && lap.timed_ns > batch_ns * 2) *lap_calls /= 2;
    } while (lap.clock_ns < deadline_ns);
    return (struct batch){.unit_ns = timed_ns / (double)calls / operation->timed_units,
                          .calls = calls};
}

void measure(const struct operation *operation, struct call *call, const struct pace *pace,
             struct measurement *measurement) {
    uint64_t lap_calls = 1, calls = 0;
    /* Connections, registrations and the first touch of rings are paid for here, and that takes some calls. */
    double warm_ns = common_clock_ns() + WARM_UP_BATCHES_MAX * pace->batch_ns;
    uint64_t warm_calls = 0;
    do warm_calls += run_batch(operation, call, pace->batch_ns, &lap_calls).calls;
    while (warm_calls < WARM_UP_CALLS && common_clock_ns() < warm_ns);

    uint64_t tcp_bytes_before = tcp_bytes_received();
    double probe_ns = stage_probe_ns();
    /* Room for a few batches even where each is one long call, so that they have a median. */
    double deadline_ns = common_clock_ns() + 4 * pace->batches * pace->batch_ns;
    measurement->batch_count = 0;
    do {
        struct batch batch = run_batch(operation, call, pace->batch_ns, &lap_calls);
        batch.probe_before_ns = probe_ns;
        batch.probe_after_ns = probe_ns = stage_probe_ns();
        measurement->batches[measurement->batch_count++] = batch;
        calls += batch.calls;
    } while (measurement->batch_count < pace->batches && common_clock_ns() < deadline_ns);

    double tcp_bytes = stage_sum((double)tcp_bytes_received() - (double)tcp_bytes_before);
    measurement->tcp_bytes_per_unit = tcp_bytes / (double)calls / operation->timed_units;
}
